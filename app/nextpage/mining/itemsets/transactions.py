"""Encodes sessions as transactions of frequent items, and provides the array helpers of the algorithms."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from nextpage.arrays import Hashes, Ints, concat_ranges, mark_run_starts, stable_argsort
from nextpage.sessions.paths import Paths

MAX_BITMASK_PAGES = 20
"""The maximum page count for `group_by_bitmask`, which allocates a counter for every possible itemset."""
_SESSION_BATCH_SIZE = 1 << 15


@dataclass(frozen=True, eq=False)
class Transactions:
    """Transactions of two or more items in ascending order. Items are frequency ranks: 0 is the most frequent page."""

    items: Paths
    weights: Ints
    """[transactions] The number of sessions that each transaction represents."""
    pages: Ints
    """[items] The page id of each item."""
    counts: Ints
    """[items] The number of sessions that contain each item, including the sessions with only one item."""

    @classmethod
    def from_sessions(cls, sessions: Paths, weights: Ints | None, keys: Hashes, min_count: int) -> Self:
        """Drop revisits and the pages below `min_count`. Frequency ties are ordered by `keys`, not by page id."""
        # A page's view count is an upper bound of its session count, and is cheaper to compute.
        view_counts = _count_values(
            sessions.pages, None if weights is None else weights.take(sessions.path_index), len(keys)
        )
        pages = np.flatnonzero(view_counts >= min_count)
        pages = pages[np.lexsort((keys[pages], -view_counts[pages]))]
        session_indices, items = _encode_items(sessions, pages, len(keys))
        counts = _count_values(items, None if weights is None else weights.take(session_indices), len(pages))
        starts = np.flatnonzero(mark_run_starts(session_indices))
        transactions = Paths(items, np.diff(starts, append=len(items)))
        transaction_weights = (
            np.ones(len(starts), np.int64) if weights is None else weights.take(session_indices.take(starts))
        )
        if (
            counts != view_counts[pages]
        ).any():  # There are revisits, so rank the items again by session count.
            order = np.lexsort((keys[pages], -counts))[: np.count_nonzero(counts >= min_count)]
            session_indices, items = _encode_items(transactions, order, len(pages))
            transactions = Paths(items, np.bincount(session_indices, minlength=len(transactions)))
            pages, counts = pages[order], counts[order]
        multi_item_indices = np.flatnonzero(transactions.lengths > 1)
        return cls(
            transactions.take(multi_item_indices),
            transaction_weights.take(multi_item_indices),
            pages.astype(np.int32),
            counts,
        )


def _count_values(values: Ints, weights: Ints | None, min_length: int) -> Ints:
    return np.bincount(values, weights, min_length).astype(np.int64, copy=False)


def _encode_items(sessions: Paths, pages: Ints, page_count: int) -> tuple[Ints, Ints]:
    """Return the sorted distinct (session index, index into `pages`) pairs. Pages not in `pages` are dropped."""
    item_bits = len(pages).bit_length()
    dtype: type[np.signedinteger[Any]] = np.int32 if len(sessions).bit_length() + item_bits < 32 else np.int64
    item_by_page = np.full(page_count, -1, dtype)
    item_by_page[pages] = np.arange(len(pages))
    items = item_by_page.take(sessions.pages)
    encoded_indices = np.flatnonzero(items >= 0)
    session_indices = np.bincount(sessions.lengths.cumsum()).cumsum(dtype=dtype)  # Faster than `repeat`.
    pairs = session_indices.take(encoded_indices) << item_bits | items.take(encoded_indices)
    pairs.sort()
    pairs = pairs.compress(mark_run_starts(pairs))
    return pairs >> item_bits, (pairs & (1 << item_bits) - 1).astype(np.int32, copy=False)


def group_by_bitmask(sessions: Paths, page_count: int) -> tuple[Paths, Ints]:
    """Return the distinct page sets of `sessions` and their counts. `page_count` is at most `MAX_BITMASK_PAGES`."""
    bitmasks, start = np.empty(len(sessions), np.intp), 0
    for batch_start in range(0, len(sessions), _SESSION_BATCH_SIZE):  # A batch fits in the CPU cache.
        batch = slice(batch_start, batch_start + _SESSION_BATCH_SIZE)
        end = start + int(sessions.lengths[batch].sum())
        bitmasks[batch], start = _build_bitmasks(sessions.pages[start:end], sessions.lengths[batch]), end
    counts = np.bincount(bitmasks)
    distinct_bitmasks = np.flatnonzero(counts > 0)
    return unpack_bitmasks(distinct_bitmasks, page_count), counts[distinct_bitmasks]


def _build_bitmasks(pages: Ints, lengths: Ints) -> Ints:
    """Return the bitmask of each session's pages.

    A sum of bits is much faster than a bitwise OR, and equal to it unless a page repeats. A repeat makes the
    population count lower than the session's length, and only those sessions are recomputed with OR.
    """
    bits, ends = np.left_shift(1, pages, dtype=np.int32), lengths.cumsum()
    prefix_sums = np.zeros(len(bits) + 1, np.int32)
    bits.cumsum(out=prefix_sums[1:], dtype=np.int32)
    bitmasks = np.diff(prefix_sums.take(ends), prepend=prefix_sums[:1])
    recompute_indices = np.flatnonzero(np.bitwise_count(bitmasks.view(np.uint32)) != lengths)
    recompute_lengths = lengths[recompute_indices]
    session_bits = Paths(
        bits.take(concat_ranges(ends[recompute_indices] - recompute_lengths, recompute_lengths)),
        recompute_lengths,
    )
    bitmasks[recompute_indices] = np.bitwise_or.reduceat(session_bits.pages, session_bits.starts)
    return bitmasks


def unpack_bitmasks(bitmasks: Ints, bit_count: int) -> Paths:
    """Return the indices of the set bits in each of `bitmasks`, in ascending order."""
    bit_matrix = (bitmasks[:, None] >> np.arange(bit_count) & 1).astype(bool)
    return Paths(
        (np.flatnonzero(bit_matrix) % max(bit_count, 1)).astype(np.int32),
        np.bitwise_count(bitmasks).astype(np.int64),
    )


def pair_with_predecessors(indices: Ints, predecessor_counts: Ints) -> tuple[Ints, Ints]:
    """Pair each `indices[i]` with each of the `predecessor_counts[i]` indices directly below it."""
    return indices.repeat(predecessor_counts), concat_ranges(indices - predecessor_counts, predecessor_counts)


def split_by_size(sizes: Ints, target_size: int) -> Iterator[slice]:
    """Split `sizes` into non-empty consecutive slices that each sum to about `target_size`."""
    starts = np.flatnonzero(mark_run_starts((sizes.cumsum() - sizes) // target_size))
    return (slice(*bounds) for bounds in pairwise([*starts.tolist(), len(sizes)]))


def aggregate_by_key(keys: Ints, weights: Ints | None) -> tuple[Ints, Ints, Ints]:
    """Return the argsort of `keys`, and each distinct key's start offset in that order and total weight."""
    order = stable_argsort(keys)
    starts = np.flatnonzero(mark_run_starts(keys.take(order)))
    if weights is None:
        return order, starts, np.diff(starts, append=len(keys))
    return order, starts, np.add.reduceat(weights.take(order), starts)
