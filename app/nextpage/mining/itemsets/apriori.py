"""Classical Apriori (Agrawal and Srikant, 1994): one scan of the transactions for each itemset size."""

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
from nextpage.sessions.paths import Paths

_TRANSACTION_BATCH_SIZE = 1 << 14
_PAIR_BATCH_SIZE = 1 << 20


def mine_apriori(transactions: Transactions, collector: ItemsetCollector) -> None:
    item_hashes = np.random.default_rng(0).integers(1 << 64, size=len(transactions.pages), dtype=np.uint64)
    itemsets, counts = _count_pairs(transactions, collector)
    while True:
        collector.scans += 1
        itemsets, counts = itemsets[counts >= collector.min_count], counts[counts >= collector.min_count]
        collector.add_itemsets(itemsets, counts)
        if itemsets.shape[1] == collector.max_size or not len(
            itemsets := _generate_candidates(itemsets, item_hashes, collector)
        ):
            return
        counts = _count_candidates(itemsets, transactions, collector)


def _count_pairs(transactions: Transactions, collector: ItemsetCollector) -> tuple[Ints, Ints]:
    """Return the [pairs, 2] item pairs that occur, and their counts.

    Every pair of frequent items is a candidate, so this is cheaper than enumerating the candidates.
    """
    items, item_count = transactions.items, max(1, len(transactions.pages))
    collector.consume_steps(50 * int(items.position.sum()))
    key_parts: list[Ints] = [np.empty(0, np.int64)]  # Part 0 is already aggregated.
    count_parts = key_parts.copy()
    for batch in split_by_size(items.position, _PAIR_BATCH_SIZE):
        left_indices, right_indices = pair_with_predecessors(
            np.arange(batch.start, batch.stop), items.position[batch]
        )
        key_parts.append(
            items.pages.take(left_indices) * np.int64(item_count) + items.pages.take(right_indices)
        )
        count_parts.append(transactions.weights.take(items.path_index.take(left_indices)))
        if batch.stop == len(items.pages) or sum(map(len, key_parts[1:])) > len(key_parts[0]):
            pair_keys = np.concatenate(key_parts)
            order, starts, totals = aggregate_by_key(pair_keys, np.concatenate(count_parts))
            key_parts, count_parts = [pair_keys.take(order.take(starts))], [totals]
    return np.column_stack(np.divmod(key_parts[0], item_count)).astype(np.int32), count_parts[0]


def _generate_candidates(itemsets: Ints, item_hashes: Hashes, collector: ItemsetCollector) -> Ints:
    """Apply Apriori's join and prune steps to the sorted [itemsets, size] frequent `itemsets`.

    Two itemsets are joined if they differ only in the last item, and the result is kept if all its subsets are
    frequent.
    """
    itemset_hashes = item_hashes[itemsets].sum(axis=1)
    sorted_hashes = np.sort(itemset_hashes)
    predecessor_counts = enumerate_within_runs(mark_run_starts(itemset_hashes - item_hashes[itemsets[:, -1]]))
    collector.consume_steps(100 * itemsets.shape[1] * int(predecessor_counts.sum()))
    candidate_parts = [np.empty((0, itemsets.shape[1] + 1), np.int32)]
    for batch in split_by_size(predecessor_counts, _PAIR_BATCH_SIZE):
        left_indices, right_indices = pair_with_predecessors(
            np.arange(batch.start, batch.stop), predecessor_counts[batch]
        )
        for removed_items in itemsets.T[:-1]:
            subset_hashes = (
                itemset_hashes[left_indices]
                + item_hashes[itemsets[right_indices, -1]]
                - item_hashes[removed_items[left_indices]]
            )
            frequent_mask = (
                sorted_hashes.take(sorted_hashes.searchsorted(subset_hashes), mode="clip") == subset_hashes
            )
            left_indices, right_indices = left_indices[frequent_mask], right_indices[frequent_mask]
        candidate_parts.append(np.column_stack([itemsets[left_indices], itemsets[right_indices, -1]]))
    return np.concatenate(candidate_parts)


def _count_candidates(candidates: Ints, transactions: Transactions, collector: ItemsetCollector) -> Ints:
    """Return the count of each of the [candidates, size] `candidates`, in one batched scan of `transactions`."""
    collector.consume_steps(candidates.size * (len(transactions.items) // 64 + 1))
    used_items = np.unique(candidates)
    row_by_item = np.full(len(transactions.pages), len(used_items), np.int32)
    row_by_item[used_items] = np.arange(len(used_items))
    candidate_rows, counts = row_by_item[candidates.T], np.zeros(len(candidates), np.int64)
    for batch_start in range(0, len(transactions.items), _TRANSACTION_BATCH_SIZE):
        batch = slice(batch_start, batch_start + _TRANSACTION_BATCH_SIZE)
        items = transactions.items.take(batch)
        bitsets = Bitsets.from_transactions(
            Paths(row_by_item[items.pages], items.lengths), transactions.weights[batch], len(used_items)
        )
        for start in range(0, len(candidates), block_size := bitsets.rows_in_cache):
            intersections = np.bitwise_and.reduce(bitsets.rows[candidate_rows[:, start : start + block_size]])
            counts[start : start + block_size] += bitsets.count_sessions(intersections)
    return counts
