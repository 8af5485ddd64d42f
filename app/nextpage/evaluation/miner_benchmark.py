"""The experiment of Suneetha and Krishnamoorti: top-down against classical Apriori, as the support falls."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nextpage.arrays import Hashes
from nextpage.choices import Algorithm
from nextpage.mining.boolean import hash_itemsets
from nextpage.mining.itemsets.collector import Itemsets, SearchLimitError
from nextpage.mining.itemsets.search import mine_frequent_itemsets
from nextpage.sessions.paths import Paths

SUPPORTS = (0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
ALGORITHMS: tuple[Algorithm, ...] = ("apriori", "top-down", "eclat")


@dataclass(frozen=True)
class MinerTimings:
    """The CPU time and the scan count of each algorithm at one minimum `support`."""

    support: float
    itemset_count: int
    full_transaction_count: int
    """The itemsets that equal a full transaction. The algorithm as published finds only these."""
    seconds: dict[str, float]
    scans: dict[str, int]


def benchmark_miners(
    sessions: Paths, keys: Hashes, max_size: int | None, clock: Callable[[], float]
) -> list[MinerTimings]:
    """Time `ALGORITHMS` at each of `SUPPORTS`, stopping when one raises `SearchLimitError`."""
    timings: list[MinerTimings] = []
    transactions = sessions.drop_revisits()
    for support in SUPPORTS:
        seconds: dict[str, float] = {}
        scans: dict[str, int] = {}
        for algorithm in ALGORITHMS:
            start = clock()
            try:
                itemsets = mine_frequent_itemsets(transactions, keys, support, max_size, algorithm)
            except SearchLimitError:
                return timings
            seconds[algorithm], scans[algorithm] = clock() - start, itemsets.scans
        full_transaction_count = _count_full_transactions(itemsets, transactions, keys)
        timings.append(MinerTimings(support, len(itemsets), full_transaction_count, seconds, scans))
    return timings


def _count_full_transactions(itemsets: Itemsets, transactions: Paths, keys: Hashes) -> int:
    """Count the `itemsets` that equal one of `transactions` after its infrequent pages are removed."""
    frequent_mask = np.zeros(len(keys), bool)
    frequent_mask[itemsets.sets.pages] = True
    trimmed = (
        transactions
        if frequent_mask[:-1].all()
        else transactions.filter_pages(frequent_mask[transactions.pages])
    )
    transaction_hashes = hash_itemsets(Paths(trimmed.pages, trimmed.lengths[trimmed.lengths > 0]), keys)
    transaction_hashes.sort()
    itemset_hashes = hash_itemsets(itemsets.sets, keys)
    candidates = transaction_hashes.take(transaction_hashes.searchsorted(itemset_hashes), mode="clip")
    return int((candidates == itemset_hashes).sum())
