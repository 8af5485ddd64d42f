"""Kim's boolean association rules: sessions that contain some pages also contain others, in any order."""

from math import isqrt

import numpy as np

from nextpage.arrays import Hashes, Ints
from nextpage.mining.itemsets.collector import ItemsetCollector, Itemsets, SearchLimitError
from nextpage.mining.itemsets.search import search_itemsets
from nextpage.mining.itemsets.top_k import mine_top_itemsets
from nextpage.mining.itemsets.transactions import Transactions
from nextpage.mining.rules import Rules, compute_min_count
from nextpage.sessions.paths import Paths

MAX_RULES = 5_000_000
"""The maximum number of antecedent/consequent splits that `generate_boolean_rules` evaluates."""
MAX_SERVED_ITEMSET_SIZE = 6
"""The maximum number of pages in a rule that a model serves."""
MAX_SERVED_RULES = 1_000_000


def drop_singletons(transactions: Paths, weights: Ints) -> tuple[Paths, Ints]:
    """Keep the transactions of two or more pages, as Kim does: a single page yields no rule."""
    multi_page_mask = transactions.lengths > 1
    return transactions.take(multi_page_mask), weights[multi_page_mask]


def mine_bounded_itemsets(
    transactions: Paths, weights: Ints, keys: Hashes, min_support: float, max_rules: int = MAX_SERVED_RULES
) -> Itemsets:
    """Return the frequent itemsets of at most `MAX_SERVED_ITEMSET_SIZE` pages.

    If the search exceeds the limits derived from `max_rules`, `min_support` is raised by bisection.
    """
    total, max_steps = int(weights.sum()), 400 * max_rules + 200 * len(transactions.pages)
    low, high = compute_min_count(min_support, total), total + 1
    encoded = Transactions.from_sessions(transactions, weights, keys, low)
    top_result = mine_top_itemsets(encoded, total, low, MAX_SERVED_ITEMSET_SIZE, max_rules, max_steps // 10)

    def try_search(min_count: int) -> Itemsets | None:
        if top_result:  # It has the answer for every `min_count`. Dense transactions need bitsets instead.
            itemsets, lowest_count = top_result
            return itemsets.take(itemsets.count >= min_count) if min_count >= lowest_count else None
        collector = ItemsetCollector(min_count, MAX_SERVED_ITEMSET_SIZE, max_rules // 10, max_steps)
        try:
            itemsets = search_itemsets(
                Transactions.from_sessions(transactions, weights, keys, min_count), total, collector
            )
        except SearchLimitError:
            return None
        return itemsets if _count_splits(itemsets) <= max_rules else None

    if (best := try_search(low)) is not None:
        return best
    while (
        high > low + 1 + low // 4
    ):  # Invariant: a `min_count` of `low` exceeds the limits, and `high` does not.
        middle = max(low + 1, isqrt(low * high))
        if (itemsets := try_search(middle)) is None:
            low = middle
        else:
            best, high = itemsets, middle
    return Itemsets(Paths.from_lists([]), weights[:0], total, 0) if best is None else best


def generate_boolean_rules(itemsets: Itemsets, keys: Hashes, min_confidence: float) -> Rules:
    """Return every split of an itemset into antecedent and consequent that reaches `min_confidence`.

    A consequent may have several pages.
    """
    if _count_splits(itemsets) > MAX_RULES:
        raise SearchLimitError(
            f"there are more than {MAX_RULES:,} candidate boolean rules: raise --min-support or lower --max-size"
        )
    hashes = hash_itemsets(itemsets.sets, keys)
    order = hashes.argsort()
    sorted_hashes, sorted_counts = hashes[order], itemsets.count[order]
    rule_parts = []
    for size in range(2, itemsets.sets.lengths.max(initial=0) + 1):
        same_size_itemsets = itemsets.take(itemsets.sets.lengths == size)
        pages = same_size_itemsets.sets.pages.reshape(-1, size)
        # [splits, size] True for the pages of the antecedent.
        split_masks = (np.arange(1, (1 << size) - 1)[:, None] >> np.arange(size) & 1).astype(bool)
        # [itemsets, splits] The count of each antecedent.
        subset_counts = sorted_counts[
            sorted_hashes.searchsorted(keys[pages] @ split_masks.T.astype(np.uint64))
        ]
        itemset_indices, split_indices = np.nonzero(
            same_size_itemsets.count[:, None] / subset_counts >= min_confidence
        )
        antecedent_mask, rule_pages = split_masks[split_indices], pages[itemset_indices]
        antecedent, consequent = (
            Paths(rule_pages[mask], mask.sum(axis=1)) for mask in (antecedent_mask, ~antecedent_mask)
        )
        rule_parts.append(
            Rules.from_counts(
                antecedent,
                consequent,
                start=-1,
                count=same_size_itemsets.count[itemset_indices],
                antecedent_count=subset_counts[itemset_indices, split_indices],
                # Reversing the order of the splits complements each of them.
                consequent_count=subset_counts[itemset_indices, len(split_masks) - 1 - split_indices],
                total=itemsets.total,
            )
        )
    return Rules.concat(rule_parts)


def hash_itemsets(itemsets: Paths, keys: Hashes) -> Hashes:
    """Return a hash of each itemset that is independent of page order and page ids. None may be empty."""
    return np.add.reduceat(keys.take(itemsets.pages), itemsets.starts)


def _count_splits(itemsets: Itemsets) -> int:
    return int(((1 << itemsets.sets.lengths) - 2).sum())
