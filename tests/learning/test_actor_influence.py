"""One visitor, or one address, has a bounded influence on predictions, and none on the exactness of counts."""

from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage.config.options import Options
from nextpage.learning.learner import Learner
from nextpage.mining import actor_quota
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
from nextpage.urls.canonical import hash_page_key
from tests.support import reference

ACTOR = 5000
"""Visitors above this number share one address."""
ATTACKS = {
    "alternation": [(index, ACTOR, ["/p", "/x"][index % 2]) for index in range(400)],
    "alternation on a known link": [(index, ACTOR, ["/p", "/c"][index % 2]) for index in range(400)],
    "many sessions": [(index, ACTOR, ["/p", "/x"][index % 2], 1 + index // 2) for index in range(400)],
    "many targets": [(index, ACTOR, ["/p", f"/x{index}"][index % 2]) for index in range(100)],
    "new ids": [(index, ACTOR + 1 + index // 2, ["/p", "/x"][index % 2]) for index in range(40)],
    "referrers": [(0, ACTOR, "/p")] + [(1 + index, ACTOR, f"/from-p/{index % 2}") for index in range(80)],
}


def learn_events(events):
    events, learner = sorted(events), Learner(Options())
    learner.learn_views(
        replace(
            reference.build_page_views(events),
            address=np.array([event[1] > ACTOR for event in events], np.uint32),
            referrer=np.array(
                [hash_page_key("/p", "") * ("from-p" in event[2]) for event in events], np.uint64
            ),
        )
    )
    return learner.take_snapshot()


def get_probabilities(snapshot, path):
    answer = Predictor(snapshot, PageFilter(snapshot.options, is_offline=True)).answer_query(Query(path=path))
    return Counter(
        {"exit": answer.exit_probability, **{item.page: item.probability for item in answer.predictions}}
    )


@pytest.mark.parametrize("start_s", [100, 201, 4000], ids=["during", "after", "much later"])
@pytest.mark.parametrize("attack", ATTACKS)
def test_one_actor_moves_no_probability_by_more_than_two_points(attack, start_s):
    targets = np.random.default_rng(3).choice(["/a", "/b", "/c"], 200, p=[0.5, 0.3, 0.2]).tolist()
    events = [
        (visitor + position / 5, visitor, page)
        for visitor, target in enumerate(targets)
        for position, page in enumerate(["/", "/p", target, "/end"][visitor % 2 :])
    ]
    attacked_events = events + [(start_s + index / 10, *rest) for index, *rest in ATTACKS[attack]]
    before, after = learn_events([*events, (start_s + 40, 999, "/")]), learn_events(attacked_events)
    for path in ("/p",), ("/", "/p"):
        expected, actual = get_probabilities(before, path), get_probabilities(after, path)
        assert max(abs(actual[page] - expected[page]) for page in actual | expected) <= 0.02
    if attack != "referrers":
        sessions, _ = reference.sessionize(sorted(attacked_events), 1800)
        assert reference.extract_counts(after)["recent"] == reference.count_recent_rules(sessions)


@given(st.lists(st.lists(st.integers(0, 5), max_size=20), max_size=8))
def test_ranks_match_a_plain_count(batches):
    quota, counts = actor_quota.ActorQuota(), Counter()
    with mock.patch.object(actor_quota, "_MIN_TIER_SIZE", 1):
        for batch in batches:
            quota, ranks = quota.add_views(np.array(batch, np.uint64) << np.uint64(60))
            for value, rank in zip(batch, ranks, strict=True):
                assert rank == min(counts[value], actor_quota.MAX_RANK)
                counts[value] += 1


def test_full_quota_table_keeps_the_repeating_actors():
    quota, _ = actor_quota.ActorQuota().add_views(np.array([7, 7, 7, *range(100, 200)], np.uint64))
    with mock.patch.object(actor_quota, "MAX_QUOTA_ENTRIES", 50):
        quota = quota.enforce_capacity()
    assert quota.add_views(np.array([7, 100], np.uint64))[1].tolist() == [3, 0]
