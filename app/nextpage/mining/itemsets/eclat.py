"""Eclat (Zaki, 2000): an itemset's transactions are the intersection of those of two of its subsets.

An itemset is extended only by items that are more frequent than its own. Itemsets of dense items store their
transactions as bitsets. An itemset with a sparse item is in few transactions, so it uses an occurrence list.
"""

import numpy as np

from nextpage.arrays import Hashes, Ints, enumerate_within_runs, mark_run_starts
from nextpage.mining.itemsets.bitsets import Bitsets
from nextpage.mining.itemsets.collector import ItemsetCollector
from nextpage.mining.itemsets.transactions import (
    Transactions,
    aggregate_by_key,
    pair_with_predecessors,
    split_by_size,
)

_MIN_DENSE_SUPPORT = 1 / 100
"""The item support from which bitsets are faster than occurrence lists."""
_LIST_JOIN_STEPS = 50
"""The cost of joining two occurrences."""
_WORD_BATCH_SIZE = 1 << 22
_PAIR_BATCH_SIZE = 1 << 17


def mine_eclat(transactions: Transactions, collector: ItemsetCollector) -> None:
    collector.scans += 1
    items, item_count = transactions.items, len(transactions.pages)
    singletons = np.arange(item_count, dtype=np.int32)[:, None]
    dense_count = int(
        np.count_nonzero(transactions.counts >= _MIN_DENSE_SUPPORT * transactions.weights.sum())
    )
    list_steps = _LIST_JOIN_STEPS * int((items.lengths**2).sum())
    if list_steps < dense_count**2 * _estimate_bitset_join_steps(len(items) // 64):
        dense_count = 0  # Few pairs occur, and bitsets would test every pair.
    if dense_count > 1:
        bitsets = Bitsets.from_transactions(items, transactions.weights, dense_count)
        _extend_with_bitsets(
            singletons[:dense_count], bitsets.rows, np.arange(dense_count), bitsets, collector
        )
    if dense_count < item_count:
        weights = (
            transactions.weights.repeat(items.lengths) if transactions.weights.max(initial=1) > 1 else None
        )
        predecessor_counts = items.position * (items.pages >= dense_count)
        _extend_with_occurrence_lists(singletons, items.pages, predecessor_counts, weights, collector)


def _estimate_bitset_join_steps(word_count: int) -> int:
    """Return the cost of intersecting and counting two bitsets of `word_count` words."""
    return 2 * word_count + 50


def _extend_with_bitsets(
    itemsets: Ints,
    itemset_bits: Hashes,
    predecessor_counts: Ints,
    bitsets: Bitsets,
    collector: ItemsetCollector,
) -> None:
    """Join `itemsets[i]` with its `predecessor_counts[i]` predecessors, and recurse on the frequent results.

    Those predecessors differ from it only in the last item. `itemsets` is [itemsets, size], and `itemset_bits`
    is [itemsets, words].
    """
    word_count, block_size = max(1, itemset_bits.shape[1]), bitsets.rows_in_cache
    for batch in split_by_size(predecessor_counts, _WORD_BATCH_SIZE // word_count + 1):
        left_indices, right_indices = pair_with_predecessors(
            np.arange(batch.start, batch.stop), predecessor_counts[batch]
        )
        collector.consume_steps(len(left_indices) * _estimate_bitset_join_steps(word_count))
        counts = np.empty(len(left_indices), np.int64)
        for start in range(0, len(left_indices), block_size):
            intersections = itemset_bits.take(left_indices[start : start + block_size], axis=0)
            intersections &= itemset_bits.take(right_indices[start : start + block_size], axis=0)
            counts[start : start + block_size] = bitsets.count_sessions(intersections)
        frequent_indices = np.flatnonzero(counts >= collector.min_count)
        left_indices, right_indices = (
            left_indices.take(frequent_indices),
            right_indices.take(frequent_indices),
        )
        extensions = np.column_stack(
            [itemsets.take(left_indices, axis=0), itemsets[:, -1].take(right_indices)]
        )
        collector.add_itemsets(extensions, counts.take(frequent_indices))
        if len(extensions) > 1 and extensions.shape[1] < collector.max_size:
            collector.consume_steps(len(left_indices) * 3 * word_count)
            intersections = itemset_bits.take(left_indices, axis=0)
            intersections &= itemset_bits.take(right_indices, axis=0)
            _extend_with_bitsets(
                extensions,
                intersections,
                enumerate_within_runs(mark_run_starts(left_indices)),
                bitsets,
                collector,
            )


def _extend_with_occurrence_lists(
    itemsets: Ints,
    occurrences: Ints,
    predecessor_counts: Ints,
    weights: Ints | None,
    collector: ItemsetCollector,
) -> None:
    """Join occurrence i with its `predecessor_counts[i]` predecessors, and recurse on the frequent results.

    Those predecessors are in the same transaction. `occurrences[i]` is a row index into the [itemsets, size]
    `itemsets`, and `weights[i]` is the weight of its transaction. `weights` is None if all are 1.
    """
    joinable_indices = np.flatnonzero(predecessor_counts)
    order, offsets, pair_counts = aggregate_by_key(
        occurrences.take(joinable_indices), predecessor_counts.take(joinable_indices)
    )
    joinable_indices, offsets = joinable_indices.take(order), np.append(offsets, len(joinable_indices))
    for batch in split_by_size(pair_counts, _PAIR_BATCH_SIZE):
        collector.consume_steps(_LIST_JOIN_STEPS * int(pair_counts[batch].sum()))
        batch_indices = joinable_indices[offsets[batch.start] : offsets[batch.stop]]
        left_indices, right_indices = pair_with_predecessors(
            batch_indices, predecessor_counts.take(batch_indices)
        )
        pair_keys = occurrences.take(left_indices) * np.int64(len(itemsets)) + occurrences.take(right_indices)
        order, key_starts, counts = aggregate_by_key(
            pair_keys, None if weights is None else weights.take(left_indices)
        )
        frequent_indices = np.flatnonzero(counts >= collector.min_count)
        parent_rows, sibling_rows = np.divmod(
            pair_keys.take(order.take(key_starts.take(frequent_indices))), len(itemsets)
        )
        extensions = np.column_stack([itemsets.take(parent_rows, axis=0), itemsets[:, -1].take(sibling_rows)])
        collector.add_itemsets(extensions, counts.take(frequent_indices))
        if len(extensions) > 1 and extensions.shape[1] < collector.max_size:
            # Map each pair to its row of `extensions`, or to -1 if it is infrequent.
            extension_by_key = np.full(len(key_starts), -1, np.int32)
            extension_by_key[frequent_indices] = np.arange(len(frequent_indices))
            extension_by_pair = np.empty(len(pair_keys), np.int32)
            extension_by_pair[order] = extension_by_key.repeat(np.diff(key_starts, append=len(pair_keys)))
            frequent_pair_indices = np.flatnonzero(extension_by_pair >= 0)
            left_indices = left_indices.take(frequent_pair_indices)
            extension_weights = None if weights is None else weights.take(left_indices)
            _extend_with_occurrence_lists(
                extensions,
                extension_by_pair.take(frequent_pair_indices),
                enumerate_within_runs(mark_run_starts(left_indices)),
                extension_weights,
                collector,
            )
