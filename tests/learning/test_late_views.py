"""Views that arrive late, from wrong clocks, or with referrers and sequence numbers."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.arrays import SECOND
from nextpage.config.options import Options
from nextpage.learning.learner import Learner
from nextpage.sessions import session_store
from nextpage.snapshot.status import build_status
from nextpage.urls.canonical import hash_page_key
from tests.support import reference
from tests.support.comparison import compute_digests

NOW = 1_800_000_000
HOUR = 3600


def learn_arrivals(arrivals, options, window=10, **columns):
    """Learn (arrival time, (time, visitor, page)) in chunks of `window` seconds of arrival time."""
    learner, chunks = Learner(options, fits_weights=False), {}
    for index, (arrival, _) in enumerate(arrivals):
        chunks.setdefault(arrival // window, []).append(index)
    for _, indices in sorted(chunks.items()):
        indices.sort(key=lambda index: min(arrivals[index][0], arrivals[index][1][0]))
        views = reference.build_page_views([arrivals[index][1] for index in indices])
        arrival_times = np.rint([arrivals[index][0] * SECOND for index in indices]).astype(np.int64)
        skews = (views.time - arrival_times).clip(min=0) // 1000
        chunk_columns = {
            name: np.array(values, getattr(views, name).dtype)[indices] for name, values in columns.items()
        }
        views = replace(
            views, time=views.time - skews * 1000, clock_skew_ms=skews.astype(np.int32), **chunk_columns
        )
        learner.learn_views(views, arrival_times=arrival_times)
        learner = Learner.from_state(learner.dump_state(), options)
    return learner


def extract_final_counts(learner):
    learner.close_sessions()
    return reference.extract_counts(learner.take_snapshot())


def generate_visits(rng, visitor_count, click_count):
    return [
        (NOW + int(start + offset), visitor, f"/{rng.integers(5)}")
        for visitor, start in enumerate(rng.integers(0, 200, visitor_count))
        for offset in rng.integers(6, 11, click_count).cumsum()
    ]


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, -1]), st.sampled_from([1, 2048]))
def test_late_views_and_wrong_clocks_give_the_counts_of_sorted_input(seed, clock_sign, min_segment_size):
    rng = np.random.default_rng(seed)
    events = generate_visits(rng, 8, 10)
    errors = clock_sign * rng.integers(1, 13, 8) * HOUR * (rng.random(8) < 0.8)
    arrivals = [
        (time + int(rng.integers(60)), (time + int(errors[visitor]), visitor, page))
        for time, visitor, page in events
    ]
    arrivals += [(arrival + 15, event) for arrival, event in arrivals[::7]]
    with mock.patch.object(session_store, "_MIN_SEGMENT_SIZE", min_segment_size):
        learner = learn_arrivals(arrivals, Options(record_length=3))
    sessions, skipped = reference.sessionize(sorted(events + events[::7]), 1800)
    assert extract_final_counts(learner) == reference.compute_expected_counts(sessions, 3)
    status = build_status(learner.take_snapshot())
    assert (status["events"]["skipped"], status["events"]["learned"]) == (skipped, sum(map(len, sessions)))
    assert status["sessions"] == {"open": 0, "closed": 8}


def test_retraction_restores_the_scores_too():
    rng = np.random.default_rng(1)
    events = [
        (time, visitor, f"/{index % 9}")
        for index, (time, visitor, _) in enumerate(generate_visits(rng, 30, 8))
    ]
    late, in_order = (
        learn_arrivals(
            [(event[0] + int(rng.integers(delay)), event) for event in events], Options(half_life=0)
        )
        for delay in (60, 1)
    )
    tables = "moves", "ordered", "exits"
    assert compute_digests(late.take_snapshot(), tables) == compute_digests(in_order.take_snapshot(), tables)


def test_late_view_joins_two_sessions():
    arrivals = [(0, (0, 1, "/a")), (150, (150, 1, "/c")), (160, (80, 1, "/b"))]
    learner = learn_arrivals(
        [(NOW + 100 + arrival / 10, (NOW + time - 100, *rest)) for arrival, (time, *rest) in arrivals],
        Options(session_gap=100),
        1,
    )
    assert extract_final_counts(learner) == reference.compute_expected_counts([["/a", "/b", "/c"]])


@pytest.mark.parametrize(
    ("times", "sequences", "expected"),
    [
        ([0, 1, 12], [1, 3, 2], "acb"),
        ([0, 0, 0], [3, 2, 1], "cba"),
        ([0, 1, 200], [2, 3, 1], "abc"),
        ([0, 1, 2], [1, 2, 1], "abc"),
        ([0, 5, 5], [2**31 + 9, 2**31 + 2, 2**31 + 1], "acb"),
    ],
    ids=["overtaken", "equal times", "long pause", "restarted counter", "ties only"],
)
def test_sequence_numbers_order_a_session(times, sequences, expected):
    arrivals = [(NOW + time, (NOW + time, 1, page)) for time, page in zip(times, "abc", strict=True)]
    learner = learn_arrivals(arrivals, Options(), sequence=sequences)
    assert extract_final_counts(learner) == reference.compute_expected_counts([list(expected)])


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from([1, 60]))
def test_transitions_start_at_the_referrer(seed, max_delay):
    rng, pages = np.random.default_rng(seed), [f"/{number}" for number in range(5)]
    events = [(NOW - 1000, 100 + index, page) for index, page in enumerate(pages)] + generate_visits(
        rng, 4, 12
    )
    referrers = [None] * 5 + [[*pages, None][rng.integers(6)] for _ in events[5:]]
    tab_flags = rng.random(len(events)) < 0.5
    learner = learn_arrivals(
        [(event[0] + int(rng.integers(max_delay)), event) for event in events],
        Options(),
        referrer=[hash_page_key(page, "") if page else 0 for page in referrers],
        is_new_tab=tab_flags,
    )
    expected = Counter()
    for visitor in range(4):
        views = [
            (event[2], *rest)
            for event, *rest in zip(events, referrers, tab_flags, strict=True)
            if event[1] == visitor
        ]
        clicks = views[:1] + [view for previous, view in pairwise(views) if view[0] != previous[0]]
        for path in reference.complete_paths(clicks):
            expected.update(tuple(path[-length:]) for length in range(2, min(len(path), 4) + 1))
    assert extract_final_counts(learner)["recent"] == expected
