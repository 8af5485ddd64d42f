"""Top-down Apriori (Suneetha and Krishnamoorti), extended to find all frequent itemsets.

Equal transactions are grouped, and counts propagate from the largest itemsets to their subsets. The paper
propagates them only to itemsets that equal a transaction, and so misses the others. Here they reach every subset.
"""

import numpy as np

from nextpage.arrays import Ints, concat_ranges, stable_argsort
from nextpage.mining.itemsets.collector import ItemsetCollector
from nextpage.mining.itemsets.transactions import Transactions, unpack_bitmasks
from nextpage.sessions.paths import Paths

_MAX_SUBSETS = 1 << 18
_MAX_MASK_ITEMS = 62


def mine_top_down(transactions: Transactions, collector: ItemsetCollector) -> None:
    collector.scans += 1
    _mine_projection(
        [],
        transactions.items,
        transactions.weights,
        np.arange(len(transactions.pages), dtype=np.int32),
        collector,
    )


def _mine_projection(
    prefix: list[int], transactions: Paths, weights: Ints, items: Ints, collector: ItemsetCollector
) -> None:
    """Collect the frequent itemsets of `prefix` plus two or more `items`. `transactions` has indices into `items`.

    If the transactions have too many subsets to enumerate, each item in turn is appended to `prefix`, and its
    projected database is mined recursively. Projection drops the locally infrequent items, which shortens the
    transactions.
    """
    item_count, max_suffix_size = len(items), collector.max_size - len(prefix)
    if item_count <= _MAX_MASK_ITEMS and max_suffix_size > 1:
        bitmasks = np.zeros(len(transactions), np.int64)
        np.add.at(bitmasks, transactions.path_index, np.int64(1) << transactions.pages)
        bitmasks, group_indices = np.unique(bitmasks, return_inverse=True)
        subset_count = min(2.0**item_count, (2.0 ** np.bitwise_count(bitmasks)).sum())
        if subset_count <= min(_MAX_SUBSETS, 16 * float(item_count) ** min(max_suffix_size, 8)):
            collector.consume_steps(int(subset_count) * item_count * 20 + 100_000)
            _propagate_counts(
                prefix, bitmasks, np.bincount(group_indices, weights).astype(np.int64), items, collector
            )
            return
    order = stable_argsort(transactions.pages)
    item_ends = np.bincount(transactions.pages, minlength=item_count).cumsum().tolist()
    for item in range(1, item_count):
        # The projection has the items that precede `item` in each transaction that contains it.
        occurrence_indices = order[item_ends[item - 1] : item_ends[item]]
        lengths = transactions.position.take(occurrence_indices)
        projected_weights = weights.take(transactions.path_index.take(occurrence_indices))
        collector.consume_steps(8 * int(lengths.sum()) + item + 30_000)
        projection = Paths(
            transactions.pages.take(concat_ranges(occurrence_indices - lengths, lengths)), lengths
        )
        counts = np.bincount(projection.pages, projected_weights.repeat(lengths), item).astype(np.int64)
        frequent_indices = np.flatnonzero(counts >= collector.min_count)
        extended_prefix = [*prefix, items.item(item)]
        _collect_itemsets(extended_prefix, items[frequent_indices, None], counts[frequent_indices], collector)
        if len(frequent_indices) > 1 and max_suffix_size > 2:
            projection = projection.filter_pages(counts.take(projection.pages) >= collector.min_count)
            projection = Paths(
                (np.cumsum(counts >= collector.min_count) - 1).take(projection.pages), projection.lengths
            )
            _mine_projection(
                extended_prefix, projection, projected_weights, items[frequent_indices], collector
            )


def _propagate_counts(
    prefix: list[int], bitmasks: Ints, weights: Ints, items: Ints, collector: ItemsetCollector
) -> None:
    """Propagate the `weights` of the distinct transactions `bitmasks` to their subsets, one size at a time.

    Items are removed from a transaction in ascending order, so its weight reaches each subset exactly once.
    """
    item_count, sizes = len(items), np.bitwise_count(bitmasks)
    # Parallel arrays from the previous size: a subset, the item removed to form it, and the weight it receives.
    subset_bitmasks, removed_items, subset_weights = bitmasks[:0], bitmasks[:0], weights[:0]
    for size in range(sizes.max(initial=0), 1, -1):
        size_mask = sizes == size
        level_bitmasks, row_indices = np.unique(
            np.append(subset_bitmasks, bitmasks[size_mask]), return_inverse=True
        )
        # Column 0 counts the sessions that equal the itemset, and column i + 1 those whose last removal was item i.
        incoming_weights = np.zeros((len(level_bitmasks), item_count + 1), np.int64)
        incoming_weights[row_indices[: len(subset_bitmasks)], removed_items + 1] = subset_weights
        incoming_weights[row_indices[len(subset_bitmasks) :], 0] = weights[size_mask]
        # Column i counts the sessions from which item i may still be removed. The last column is the total.
        cumulative_weights = incoming_weights.cumsum(axis=1)
        if len(prefix) + size <= collector.max_size:
            frequent_mask = cumulative_weights[:, -1] >= collector.min_count
            suffixes = unpack_bitmasks(level_bitmasks[frequent_mask], item_count).pages.reshape(-1, size)
            _collect_itemsets(prefix, items[suffixes], cumulative_weights[frequent_mask, -1], collector)
        level_items = unpack_bitmasks(level_bitmasks, item_count)
        subset_weights = cumulative_weights[level_items.path_index, level_items.pages]
        nonzero_indices = np.flatnonzero(subset_weights)
        removed_items = level_items.pages[nonzero_indices].astype(np.int64)
        subset_weights = subset_weights[nonzero_indices]
        subset_bitmasks = level_bitmasks[level_items.path_index[nonzero_indices]] ^ 1 << removed_items


def _collect_itemsets(prefix: list[int], suffixes: Ints, counts: Ints, collector: ItemsetCollector) -> None:
    if len(suffixes):
        collector.add_itemsets(
            np.hstack([np.full((len(suffixes), len(prefix)), prefix, np.int32), suffixes]), counts
        )
