"""A prefix tree of transactions. A transaction is the set of pages of a closed session."""

import numpy as np

from nextpage.arrays import Array, Bools, Hashes, Ints, stable_argsort
from nextpage.mining.contexts import CONTEXT_MASK, SET_MULTIPLIER, hash_root, traverse_levels
from nextpage.mining.count_table import SortedRun
from nextpage.mining.decay import BASE_WEIGHT
from nextpage.sessions.paths import Paths
from nextpage.storage.format import names as stored_names

TRANSACTION_ROOTS = np.array([hash_root(stored_names.TRANSACTIONS_ROOT)], np.uint64)


def count_transactions(sessions: Paths, counts: Ints, keys: Hashes) -> SortedRun:
    """Insert each session's distinct pages, sorted by key, as one branch. `counts` has each session's weight."""
    transactions = sessions.drop_revisits()
    key_order = stable_argsort(keys.take(transactions.pages))
    pages = transactions.pages.take(key_order.take(stable_argsort(transactions.path_index.take(key_order))))
    page_keys = keys.take(pages)
    prefix_sums = page_keys.cumsum() - page_keys
    contexts: Array = (
        prefix_sums - prefix_sums.take(transactions.starts.repeat(transactions.lengths)) + TRANSACTION_ROOTS
    ) & CONTEXT_MASK
    counts = counts.repeat(transactions.lengths)
    return SortedRun.aggregate_observations(contexts, pages, counts * BASE_WEIGHT, counts)


def read_transactions(run: SortedRun, keys: Hashes) -> tuple[Paths, Ints]:
    """Return the distinct transactions in `run`, and the number of sessions that had exactly each one."""
    levels = list(traverse_levels(run, TRANSACTION_ROOTS, keys, multiplier=SET_MULTIPLIER))
    transaction_parts, count_parts = [], [np.empty(0, np.int64)]
    for level, child_level in zip(levels, [*levels[1:], None], strict=False):
        # The transactions that end at a node are its count minus its children's counts.
        terminal_counts = run.count[level.entry_indices].astype(np.int64)
        if child_level:
            np.subtract.at(
                terminal_counts,
                child_level.parent_indices,
                run.count[child_level.entry_indices].astype(np.int64),
            )
        terminal_indices = np.flatnonzero(terminal_counts > 0)
        if len(terminal_indices):
            transaction_parts.append(level.trace_prefixes(run, terminal_indices)[1])
            count_parts.append(terminal_counts[terminal_indices])
    return Paths.concat(transaction_parts), np.concatenate(count_parts)


def remove_pages(run: SortedRun, keys: Hashes, page_mask: Bools) -> SortedRun:
    """Rebuild the tree in `run` without the page ids in `page_mask`."""
    transactions, counts = read_transactions(run, keys)
    return count_transactions(transactions.filter_pages(~page_mask[transactions.pages]), counts, keys)
