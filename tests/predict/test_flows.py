from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import orjson
from hypothesis import given
from hypothesis import strategies as st

from nextpage.config.options import Options
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.files.external_sort import sort_by_time
from nextpage.learning.learner import Learner
from nextpage.predict.flows import FlowAnalyzer

START_TIME = 1_700_000_000


def learn_snapshot(sessions, session_interval=10, **options):
    """Learn `sessions`, each starting `session_interval` seconds after the previous one."""
    events = [
        orjson.dumps(
            {"visitor": f"v{index}", "page": page, "time": START_TIME + session_interval * index + position}
        )
        for index, pages in enumerate(sessions)
        for position, page in enumerate(pages)
    ]
    learner, now_us = Learner(Options(**options)), 2 * START_TIME * 10**6
    views = RecordDecoder(learner.options, 0).decode_records(events, np.full(len(events), now_us), now_us, 0)
    learner.learn_views(sort_by_time(views))
    return learner.take_snapshot()


def compute_trend_paths(snapshot, span):
    trends = FlowAnalyzer(snapshot, None).compute_trends(span, 9)
    return {direction: [trend["path"] for trend in rows] for direction, rows in trends.items()}


@given(st.lists(st.lists(st.sampled_from("abcde"), min_size=1, max_size=8), min_size=1, max_size=12))
def test_flows_match_reference_counts(sessions):
    sessions = [[page for page, _ in groupby(pages)] for pages in sessions]
    transitions = Counter(pair for pages in sessions for pair in pairwise(pages))
    view_counts = Counter(page for pages in sessions for page in pages)
    snapshot = learn_snapshot(sessions)
    analyzer = FlowAnalyzer(snapshot, None)
    assert {row["page"]: row["count"] for row in analyzer.list_top_pages("", 9)} == view_counts
    for page in view_counts:
        flow = analyzer.get_page_flow(snapshot.vocabulary.find_page_id(page), 9)
        for side, pair_index, session_index in (("before", 1, 0), ("after", 0, -1)):
            expected = {
                pair[1 - pair_index]: count for pair, count in transitions.items() if pair[pair_index] == page
            }
            assert {row["page"]: row["count"] for row in flow[side]["pages"]} == expected
            assert flow[side]["none"] == sum(pages[session_index] == page for pages in sessions)


def test_pages_that_are_hidden_or_beyond_the_limit_are_counted_as_other():
    snapshot = learn_snapshot([["a", "secret"]] * 4 + [["a", "b"]] * 2 + [["a", "c"], ["a"]])
    analyzer = FlowAnalyzer(snapshot, snapshot.vocabulary.names == "secret")
    after = analyzer.get_page_flow(snapshot.vocabulary.find_page_id("a"), 1)["after"]
    assert after == {"pages": [{"page": "b", "count": 2}], "other": 5, "none": 1}
    assert analyzer.get_page_flow(snapshot.vocabulary.find_page_id("secret"), 1) is None
    assert analyzer.list_top_pages("SEC", 9) == []


def test_new_transition_is_rising_and_replaced_transition_is_fading():
    sessions = [["a", "old"], ["b", "c"]] * 500 + [["a", "new"], ["b", "c"]] * 100
    expected = {"rising": [["a", "new"]], "fading": [["a", "old"]]}
    assert compute_trend_paths(learn_snapshot(sessions), "minutes") == expected
    assert compute_trend_paths(learn_snapshot(sessions, 1000, half_life=86400), "days") == expected


def test_no_trends_for_stationary_traffic_without_decay_or_without_data():
    stationary = [["a", "b"], ["a", "c"], ["b", "c"]] * 300
    without_decay = learn_snapshot(stationary + [["x", "y"]] * 99, half_life=0)
    for snapshot in (learn_snapshot(stationary), without_decay, learn_snapshot([])):
        for span in ("minutes", "days"):
            assert compute_trend_paths(snapshot, span) == {"rising": [], "fading": []}
