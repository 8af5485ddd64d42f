"""Traffic over several days, and a plain count of each day."""

from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np

FIRST_DATE = date(2024, 3, 9)
"""In New York, daylight saving time begins on the next day."""
START_S = int(datetime(2024, 3, 9, tzinfo=UTC).timestamp())
DAY_S = 86400


def get_date(index):
    return FIRST_DATE + timedelta(days=index)


def generate_events(seed, session_count, day_count=3, page_count=8):
    """Return (seconds, visitor, page) in time order. A third of the sessions start shortly before midnight."""
    rng, events = np.random.default_rng(seed), []
    for visitor in range(session_count):
        start = rng.integers(day_count * DAY_S - 3600)
        if visitor % 3 == 0:
            start = rng.integers(1, day_count) * DAY_S - rng.integers(400)
        pages = rng.integers(1, page_count, rng.integers(1, 9)).cumsum() % page_count
        events += [
            (int(START_S + start + 70 * index), visitor, f"/{page}") for index, page in enumerate(pages)
        ]
    return sorted(events)


def to_columns(events):
    return dict(zip(("time", "visitor", "page"), map(list, zip(*events, strict=True)), strict=True))


def group_sessions(events, zone=UTC):
    """Return each visitor's list of (date, page)."""
    sessions = defaultdict(list)
    for seconds, visitor, page in events:
        sessions[visitor].append((datetime.fromtimestamp(seconds, zone).date(), page))
    return list(sessions.values())


def count_day(sessions, day):
    """Return the [views, entries, exits] of each page, and the count of each transition."""
    pages, transitions = defaultdict(lambda: [0, 0, 0]), Counter()
    for session in sessions:
        for index, (click_day, page) in enumerate(session):
            for column, flag in enumerate([True, index == 0, index == len(session) - 1] * (click_day == day)):
                pages[page][column] += flag
        transitions.update((first[1], second[1]) for first, second in pairwise(session) if second[0] == day)
    return dict(pages), transitions


def read_day(reader, day):
    """Return what `count_day` does, from a `Model` or a `Client`."""
    period = {"since": day, "until": day + timedelta(days=1)}
    pages = {row["page"]: [row["views"], row["entries"], row["exits"]] for row in reader.pages(**period)}
    rules = reader.rules("recent", max_size=2, **period)
    return pages, Counter({(*row["antecedent"], *row["consequent"]): row["count"] for row in rules})
