"""Builds events and learners for the ranking tests."""

from nextpage.config.options import Options
from nextpage.learning.learner import Learner
from tests.support import reference


def build_events(sessions, start_s=0, interval_s=1):
    """Return sorted (time, visitor, page) events. Sessions start `interval_s` apart, and clicks are 1 s apart."""
    return sorted(
        (start_s + interval_s * index + position, start_s + index, page)
        for index, pages in enumerate(sessions)
        for position, page in enumerate(pages)
    )


def learn_events(events, **options):
    learner = Learner(Options(**options))
    learner.learn_views(reference.build_page_views(events))
    return learner
