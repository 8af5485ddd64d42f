"""Finds the most frequent itemsets that fit in a limit, in one search that raises its threshold as it goes.

The search is depth-first, with LCM's occurrence deliver (Uno, 2004). It suits sparse transactions, where one pass
costs a fraction of a bisection over `eclat`.
"""

import numpy as np

from nextpage.arrays import Ints
from nextpage.jit import noalloc_kernel, nogil_kernel
from nextpage.mining.itemsets.collector import Itemsets
from nextpage.mining.itemsets.transactions import Transactions
from nextpage.sessions.paths import Paths

_STEP_LIMIT_EXCEEDED = -1


def mine_top_itemsets(
    transactions: Transactions, total: int, min_count: int, max_size: int, max_rules: int, max_steps: int
) -> tuple[Itemsets, int] | None:
    """Return the itemsets at the lowest threshold from `min_count` that fits the limits, and that threshold.

    The limits are `max_rules // 10` itemsets, and `max_rules` splits of them into antecedent and consequent.
    Returns None after `max_steps` reads of an item.
    """
    items, lengths = transactions.items.to_kernel_arrays()
    ends = lengths.cumsum()
    occurrences = np.empty((len(lengths) + max_size * len(items), 3), np.int64)
    occurrences[: len(lengths)] = np.column_stack([ends - lengths, ends, transactions.weights])
    rows = np.empty((2 * (max_rules // 10) + 1, 2 + max_size), np.int64)
    row_count, min_count = _search_itemsets(
        items, transactions.counts, occurrences, len(lengths), rows, min_count, max_rules, max_steps
    )
    if row_count == _STEP_LIMIT_EXCEEDED:
        return None
    counts, sizes = rows[:row_count, 0].copy(), rows[:row_count, 1].copy()
    pages = transactions.pages.take(rows[:row_count, 2:][np.arange(max_size) < sizes[:, None]])
    return Itemsets(Paths(pages, sizes), counts, total, 2), min_count


@nogil_kernel
def _search_itemsets(
    items: Ints,
    singleton_counts: Ints,
    occurrences: Ints,
    transaction_count: int,
    rows: Ints,
    min_count: int,
    max_rules: int,
    remaining_steps: int,
) -> tuple[int, int]:
    """Write each itemset to `rows` as its count, its size and its items. Returns their number and the threshold.

    `occurrences` is a stack of (start, end, weight), where `items[start:end]` can extend the itemset in one
    transaction. It starts with those of the empty set.
    """
    item_count, max_size = len(singleton_counts), rows.shape[1] - 2
    # Each pending itemset's last item, size, count, and range of `occurrences`. The first is the empty set.
    stack, stack_size = np.zeros((max_size * item_count + 1, 5), np.int64), 1
    stack[0, 2], stack[0, 4] = min_count, transaction_count
    counts, cursors = np.zeros(item_count, np.int64), np.zeros(item_count, np.int64)
    seen_items, prefix = np.empty(item_count + 1, np.int64), np.zeros(max_size, np.int64)
    histogram = np.zeros((max(min_count, singleton_counts[0] if item_count else 0) + 1, 2), np.int64)
    row_count = itemset_count = split_count = 0
    while stack_size:
        stack_size -= 1
        item, size, count = stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2]
        start, end = stack[stack_size, 3], stack[stack_size, 4]
        if count < min_count:
            continue
        if size:
            row_count = _drop_infrequent_rows(rows, min_count) if row_count == len(rows) else row_count
            prefix[size - 1], rows[row_count, 0], rows[row_count, 1] = item, count, size
            for index in range(size):
                rows[row_count, 2 + index] = prefix[index]
            row_count, itemset_count, split_count = (
                row_count + 1,
                itemset_count + 1,
                split_count + (1 << size) - 2,
            )
            histogram[count, 0] += 1
            histogram[count, 1] += (1 << size) - 2
            while itemset_count > max_rules // 10 or split_count > max_rules:
                itemset_count -= histogram[min_count, 0]
                split_count -= histogram[min_count, 1]
                min_count += 1
        seen_count, step_count = _count_items(items, occurrences[start:end], counts, cursors, seen_items)
        if (remaining_steps := remaining_steps - step_count) < 0:
            return _STEP_LIMIT_EXCEEDED, min_count
        # The most frequent singleton is popped first, which raises the threshold soonest.
        seen_count, top = seen_count if size else item_count, end
        for index in range(seen_count):
            item = seen_items[index] = seen_items[index] if size else item_count - 1 - index
            count, length = counts[item] if size else singleton_counts[item], cursors[item]
            counts[item], cursors[item] = 0, 0
            if count >= min_count:
                length *= int(size + 1 < max_size)
                stack[stack_size, 0], stack[stack_size, 1], stack[stack_size, 2] = item, size + 1, count
                stack[stack_size, 3], stack[stack_size, 4] = top, top + length
                cursors[item], stack_size, top = top, stack_size + 1, top + length
        if top > end:
            _deliver_occurrences(items, occurrences, start, end, cursors)
        for index in range(seen_count):
            cursors[seen_items[index]] = 0
    return _drop_infrequent_rows(rows[:row_count], min_count), min_count


@noalloc_kernel
def _count_items(
    items: Ints, occurrences: Ints, counts: Ints, lengths: Ints, seen_items: Ints
) -> tuple[int, int]:
    """Add up each item's weight and number of occurrences. Returns the number of `seen_items`, and of reads."""
    seen_count = step_count = 0
    for index in range(len(occurrences)):
        start, end, weight = occurrences[index, 0], occurrences[index, 1], occurrences[index, 2]
        step_count += end - start
        for position in range(start, end):
            item = np.uint32(items[np.uint64(position)])
            seen_items[np.uint32(seen_count)] = item
            seen_count += int(not lengths[item])
            counts[item] += weight
            lengths[item] += 1
    return seen_count, step_count


@noalloc_kernel
def _deliver_occurrences(items: Ints, occurrences: Ints, first: int, last: int, cursors: Ints) -> None:
    """Append what precedes each item in `occurrences[first:last]` at that item's cursor, unless that is 0."""
    for index in range(first, last):
        start, end, weight = occurrences[index, 0], occurrences[index, 1], occurrences[index, 2]
        for position in range(start, end):
            item = np.uint32(items[np.uint64(position)])
            cursor = np.uint64(cursors[item])
            if cursors[item]:
                occurrences[cursor, 0], occurrences[cursor, 1], occurrences[cursor, 2] = (
                    start,
                    position,
                    weight,
                )
                cursors[item] += 1


@noalloc_kernel
def _drop_infrequent_rows(rows: Ints, min_count: int) -> int:
    """Compact `rows` in place, and return their new number."""
    row_count = 0
    for row in range(len(rows)):
        if rows[row, 0] >= min_count:
            for column in range(rows.shape[1]):
                rows[row_count, column] = rows[row, column]
            row_count += 1
    return row_count
