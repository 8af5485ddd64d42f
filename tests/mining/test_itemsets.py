"""Compares each itemset algorithm with a brute-force reference."""

from collections import Counter
from contextlib import nullcontext
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage.jit import interpret_kernels
from nextpage.mining.boolean import MAX_SERVED_ITEMSET_SIZE, generate_boolean_rules, mine_bounded_itemsets
from nextpage.mining.itemsets import eclat, top_down
from nextpage.mining.itemsets.collector import SearchLimitError
from nextpage.mining.itemsets.search import ALGORITHMS, mine_frequent_itemsets
from nextpage.mining.itemsets.top_k import mine_top_itemsets
from nextpage.mining.itemsets.transactions import Transactions
from nextpage.sessions.paths import Paths

KEYS = np.random.default_rng(1).integers(1 << 64, size=300, dtype=np.uint64)
SESSIONS = st.lists(st.lists(st.integers(0, 8), max_size=9), max_size=25)
parametrize_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def mine_brute_force(sessions, min_count, max_size=None):
    counts = Counter(
        frozenset(pages)
        for session in map(set, sessions)
        for size in range(1, min(len(session), max_size or 99) + 1)
        for pages in combinations(session, size)
    )
    return {pages: count for pages, count in counts.items() if count >= min_count}


def to_count_dict(itemsets):
    counts = dict(zip(map(frozenset, itemsets.sets.tolist()), itemsets.count.tolist(), strict=True))
    assert len(counts) == len(itemsets)
    return counts


@parametrize_algorithm
@given(SESSIONS, st.integers(1, 4), st.none() | st.integers(1, 4), st.sampled_from([9, 300]), st.booleans())
def test_itemsets_equal_brute_force(algorithm, sessions, min_count, max_size, page_count, use_sparse_path):
    """`use_sparse_path` makes Eclat use occurrence lists, and top-down use projected databases."""
    with (
        mock.patch.multiple(
            eclat, _MIN_DENSE_SUPPORT=0.6 if use_sparse_path else 0.01, _PAIR_BATCH_SIZE=7, _WORD_BATCH_SIZE=5
        ),
        mock.patch.object(top_down, "_MAX_SUBSETS", 8 if use_sparse_path else 1 << 18),
    ):
        itemsets = mine_frequent_itemsets(
            Paths.from_lists(sessions),
            KEYS[:page_count],
            min_count / max(1, len(sessions)),
            max_size,
            algorithm,
        )
    assert to_count_dict(itemsets) == mine_brute_force(sessions, min_count, max_size)


@parametrize_algorithm
@given(SESSIONS, st.randoms())
def test_weights_are_equivalent_to_repeated_sessions(algorithm, sessions, rng):
    weights = [rng.randint(1, 70) for _ in sessions]
    repeated_sessions = [
        session for session, weight in zip(sessions, weights, strict=True) for _ in range(weight)
    ]
    itemsets = mine_frequent_itemsets(
        Paths.from_lists(sessions), KEYS, 0.25, 3, algorithm, np.array(weights, int)
    )
    assert to_count_dict(itemsets) == mine_brute_force(repeated_sessions, len(repeated_sessions) / 4, 3)


@parametrize_algorithm
def test_itemsets_of_zipf_distributed_pages_equal_brute_force(algorithm):
    rng = np.random.default_rng(2)
    sessions = [(rng.zipf(1.3, rng.integers(1, 9)) % 300).tolist() for _ in range(2000)]
    itemsets = mine_frequent_itemsets(Paths.from_lists(sessions), KEYS, 0.001, None, algorithm)
    assert to_count_dict(itemsets) == mine_brute_force(sessions, 2)


@parametrize_algorithm
@pytest.mark.parametrize(("count", "total", "support"), [(7, 100, 0.07), (1, 3, 1 / 3), (55, 100, 0.55)])
def test_min_support_is_inclusive(algorithm, count, total, support):
    sessions = Paths.from_lists([[0, 1]] * count + [[2]] * (total - count))
    assert frozenset({0, 1}) in to_count_dict(
        mine_frequent_itemsets(sessions, KEYS, support, None, algorithm)
    )
    assert frozenset({0, 1}) not in to_count_dict(
        mine_frequent_itemsets(sessions, KEYS, support + 1e-9, None, algorithm)
    )


def mine_top_down_as_published(sessions, min_count):
    """Apply steps 1 to 12 of Suneetha and Krishnamoorti literally."""
    frequent_pages = set().union(*mine_brute_force(sessions, min_count, 1))
    transaction_counts = Counter(frozenset(session) & frequent_pages for session in sessions)
    counts = {
        pages: sum(count for transaction, count in transaction_counts.items() if pages <= transaction)
        for pages in transaction_counts
    }
    return {pages: count for pages, count in counts.items() if count >= min_count}


def test_top_down_finds_itemsets_that_the_published_steps_miss():
    sessions = [[1, 2, 5], [2, 4], [2, 3], [1, 2, 4], [1, 3], [2, 3], [1, 3], [1, 2, 3, 5], [1, 2, 3]]
    apriori_itemsets, top_down_itemsets = (
        mine_frequent_itemsets(Paths.from_lists(sessions), KEYS, 2 / 9, None, algorithm)
        for algorithm in ("apriori", "top-down")
    )
    published_counts, counts = mine_top_down_as_published(sessions, 2), to_count_dict(top_down_itemsets)
    assert counts == to_count_dict(apriori_itemsets) and len(counts) == 13
    assert published_counts.items() < counts.items()
    assert {pages for pages in counts.keys() - published_counts if len(pages) > 1} == set(
        map(frozenset, [(1, 2), (1, 5), (2, 5)])
    )
    assert (top_down_itemsets.scans, apriori_itemsets.scans) == (2, 3)
    interest = dict(zip(counts, top_down_itemsets.interest.tolist(), strict=True))
    assert interest[frozenset({1, 2, 5})] == pytest.approx((2 / 9) / (6 / 9 * 7 / 9 * 2 / 9))


@parametrize_algorithm
def test_search_limit_error_names_the_options_to_change(algorithm):
    sessions = Paths.from_lists([range(250)] * 3)
    with pytest.raises(SearchLimitError, match="--min-support or lower --max-size"):
        mine_frequent_itemsets(sessions, KEYS, 0.5, None, algorithm)
    assert len(mine_frequent_itemsets(sessions, KEYS, 0.5, 2, algorithm)) == 250 * 251 // 2


def test_bounded_search_raises_support_to_exclude_long_sessions():
    transactions = Paths.from_lists([range(10, 290), range(10, 280), range(8)])
    counts = to_count_dict(mine_bounded_itemsets(transactions, np.array([1, 1, 20]), KEYS, 0.01))
    assert counts == mine_brute_force([range(8)] * 20, 1, MAX_SERVED_ITEMSET_SIZE)


@pytest.mark.parametrize("context", [nullcontext, interpret_kernels])
@pytest.mark.parametrize("max_rules", [0, 90, 300, 10_000])
def test_top_itemsets_have_the_lowest_threshold_that_fits(context, max_rules):
    rng = np.random.default_rng(max_rules)
    sessions, weights = (
        [rng.integers(9, size=rng.integers(1, 8)).tolist() for _ in range(30)],
        rng.integers(1, 4, 30),
    )
    repeated = [session for session, weight in zip(sessions, weights, strict=True) for _ in range(weight)]
    for min_count in range(2, len(repeated) + 2):
        expected = mine_brute_force(repeated, min_count, 4)
        if len(expected) <= max_rules // 10 and sum(2 ** len(pages) - 2 for pages in expected) <= max_rules:
            break
    transactions = Transactions.from_sessions(Paths.from_lists(sessions), weights, KEYS, 2)
    with context():
        itemsets, threshold = mine_top_itemsets(transactions, len(repeated), 2, 4, max_rules, 1 << 30)
        assert mine_top_itemsets(transactions, len(repeated), 2, 4, max_rules, 10) is None
    assert (to_count_dict(itemsets), threshold) == (expected, min_count)


@given(st.lists(st.lists(st.integers(0, 5), max_size=6), max_size=20), st.sampled_from([0, 0.5, 2 / 3, 1]))
def test_boolean_rules_are_all_splits_that_reach_min_confidence(sessions, min_confidence):
    counts = mine_brute_force(sessions, 1)
    expected = {
        (antecedent, pages - antecedent): (count, counts[antecedent], counts[pages - antecedent])
        for pages, count in counts.items()
        for antecedent in counts
        if antecedent < pages and count / counts[antecedent] >= min_confidence
    }
    rules = generate_boolean_rules(
        mine_frequent_itemsets(Paths.from_lists(sessions), KEYS, 0), KEYS, min_confidence
    )
    splits = zip(
        *(map(frozenset, paths.tolist()) for paths in (rules.antecedent, rules.consequent)), strict=True
    )
    rule_counts = zip(rules.count, rules.antecedent_count, rules.consequent_count, strict=True)
    assert dict(zip(splits, rule_counts, strict=True)) == expected
