"""Runs a frequent itemset search with the selected algorithm."""

import numpy as np

from nextpage.arrays import Hashes, Ints
from nextpage.choices import Algorithm
from nextpage.mining.itemsets.apriori import mine_apriori
from nextpage.mining.itemsets.collector import (
    MAX_ITEMSETS,
    MAX_STEPS,
    STEPS_PER_CLICK,
    ItemsetCollector,
    Itemsets,
    SearchLimitError,
)
from nextpage.mining.itemsets.eclat import mine_eclat
from nextpage.mining.itemsets.top_down import mine_top_down
from nextpage.mining.itemsets.transactions import MAX_BITMASK_PAGES, Transactions, group_by_bitmask
from nextpage.mining.rules import compute_min_count
from nextpage.sessions.paths import Paths

ALGORITHMS = {"eclat": mine_eclat, "top-down": mine_top_down, "apriori": mine_apriori}


def mine_frequent_itemsets(
    sessions: Paths,
    keys: Hashes,
    min_support: float,
    max_size: int | None = None,
    algorithm: Algorithm = "eclat",
    weights: Ints | None = None,
) -> Itemsets:
    """Return every set of at most `max_size` pages that a fraction `min_support` or more of `sessions` contain.

    `keys` has a hash for each page id. `weights[i]` is the number of sessions that path i represents.
    Raises `SearchLimitError` if the search exceeds its itemset limit or its step limit.

    >>> sessions = Paths.from_lists([[0, 1, 0], [1, 0, 2], [1]])
    >>> itemsets = mine_frequent_itemsets(sessions, np.arange(3, dtype=np.uint64), 0.5)
    >>> itemsets.sets.tolist(), itemsets.count.tolist()
    ([[1], [0], [0, 1]], [3, 2, 2])
    """
    total = len(sessions) if weights is None else int(weights.sum())
    min_count = compute_min_count(min_support, total)
    collector = ItemsetCollector(
        min_count, max_size, MAX_ITEMSETS, MAX_STEPS + STEPS_PER_CLICK * len(sessions.pages)
    )
    if weights is None and len(keys) <= MAX_BITMASK_PAGES and algorithm != "apriori":
        sessions, weights = group_by_bitmask(sessions, len(keys))
    try:
        return search_itemsets(
            Transactions.from_sessions(sessions, weights, keys, min_count), total, collector, algorithm
        )
    except SearchLimitError as error:
        if algorithm == "eclat" or not collector.is_step_limit_exceeded:
            raise
        raise SearchLimitError(f"{error}, or try --algorithm eclat") from None


def search_itemsets(
    transactions: Transactions, total: int, collector: ItemsetCollector, algorithm: Algorithm = "eclat"
) -> Itemsets:
    """Mine `transactions`, which must have been built with a `min_count` of at most `collector.min_count`."""
    frequent_items = np.flatnonzero(transactions.counts >= collector.min_count).astype(np.int32)
    collector.add_itemsets(frequent_items[:, None], transactions.counts[frequent_items])
    if collector.max_size > 1 and len(frequent_items) > 1:
        ALGORITHMS[algorithm](transactions, collector)
    return collector.build_itemsets(transactions.pages, total)
