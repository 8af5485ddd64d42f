import time
from collections import Counter

import numpy as np
import pytest

from nextpage.simulation.event_formatter import FILE_HEADERS, EventFormatter
from nextpage.simulation.generator import SimulatedSite, SimulatedViews, simulate_traffic
from tests.ingest.helpers import read_file_sessions


def simulate_views(*arguments, **options):
    return SimulatedViews.concat(list(simulate_traffic(*arguments, **options)))


@pytest.mark.parametrize(("event_count", "page_count"), [(1, 3), (500, 4), (2000, 17), (150_000, 5000)])
def test_views_have_exact_count_are_sorted_and_cover_all_pages(event_count, page_count):
    views = simulate_views(event_count, page_count=page_count)
    assert len(views) == event_count and (np.diff(views.time) >= 0).all()
    assert views.page.min() >= 0 and views.page.max() < page_count
    paths = {SimulatedSite(page_count).get_path(page_id) for page_id in set(views.page.tolist())}
    assert event_count == 1 or len(paths) == page_count


def test_times_follow_rate_and_start_time():
    views = simulate_views(200_000, start_time=10**15, rate=5)
    assert 10**15 <= views.time[0] < 10**15 + 10**7
    assert len(views) / (np.ptp(views.time) / 1e6) == pytest.approx(5, rel=0.1)
    assert simulate_views(100_000, rate=0.001).time[-1] < time.time() * 1e6


def test_seed_determines_traffic():
    assert (
        simulate_views(999, 1).page.tolist()
        == simulate_views(999, 1).page.tolist()
        != simulate_views(999, 2).page.tolist()
    )


def test_second_order_context_improves_accuracy():
    views = simulate_views(200_000, page_count=30)
    views = views.take(np.argsort(views.visitor, kind="stable"))
    pages, same_visitor_mask = views.page.tolist(), views.visitor[2:] == views.visitor[:-2]
    trigrams = [pages[row : row + 3] for row in np.flatnonzero(same_visitor_mask).tolist()]

    def compute_best_accuracy(context_length):
        top_counts = {}
        for (*context, _), count in Counter(
            tuple(trigram[2 - context_length :]) for trigram in trigrams
        ).most_common():
            top_counts.setdefault(tuple(context), count)
        return sum(top_counts.values()) / len(trigrams)

    assert compute_best_accuracy(2) > compute_best_accuracy(1) + 0.02 > compute_best_accuracy(0) + 0.1


def test_all_formats_parse_to_the_same_sessions(save):
    def read_sessions(shape):
        lines = EventFormatter(SimulatedSite(200), shape).format_lines(simulate_views(1000))
        parsed_sessions, _ = read_file_sessions(save(FILE_HEADERS.get(shape, b"") + b"\n".join(lines)))
        return sorted(
            [page.removeprefix("https://www.example.com") for page in pages] for pages in parsed_sessions
        )

    assert read_sessions("events") == read_sessions("segment") == read_sessions("log") == read_sessions("csv")
