"""A sparse table of (context, page) counts, stored as size-tiered sorted runs like an LSM tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import Array, Columns, Hashes, Ints, Stored, concat_ranges, mark_run_starts
from nextpage.jit import is_interpreting, is_numba_loaded, noalloc_kernel
from nextpage.storage.format import columns as stored_columns
from nextpage.storage.format.state import CountTableState

PAGE_ID_LIMIT = 1 << 24
"""The exclusive upper bound of page ids."""
_TIER_GROWTH_FACTOR = 2
_MIN_TIER_SIZE = 1 << 15
_MIN_ENTRIES_FOR_JIT = 1 << 21
"""A merge of fewer entries uses a numpy sort, unless numba is already loaded."""
_INDEX_BUCKET_SIZE = 32
_ZERO_ONE = np.arange(2, dtype=np.uint32)


@dataclass(frozen=True, eq=False)
class SortedRun(Columns):
    """Entries sorted by `key`, which is a 63-bit context hash plus `page`. A row is one context's entries."""

    stored_names = stored_columns.SORTED_RUN

    key: Hashes
    page: NDArray[np.uint32]
    count: Ints
    """The number of observations, without decay."""
    score: Ints
    """The sum of the observations' decay weights. Integer, so that it is independent of summation order."""

    @classmethod
    def empty(cls) -> Self:
        return cls(np.empty(0, np.uint64), *(np.empty(0, np.uint32) for _ in range(3)))

    @classmethod
    def aggregate_observations(
        cls, contexts: Hashes, pages: Ints, scores: Ints, counts: Ints | None = None
    ) -> SortedRun:
        """Sum `scores` and `counts` by (context, page). `counts` defaults to 1 for each observation."""
        pages = pages.astype(np.uint32)
        counts = np.ones(len(pages), np.uint32) if counts is None else counts
        unsorted = SortedRun(
            contexts + pages, pages, _cast_to_fit(counts, counts.sum()), _cast_to_fit(scores, scores.sum())
        )
        return _narrow_columns(_sum_duplicates(unsorted, _argsort_observations(contexts, unsorted)))

    @cached_property
    def bucket_index(self) -> tuple[Ints, np.uint64]:
        """A radix index `(offsets, shift)`. The keys with `key >> shift == b` are at `offsets[b]:offsets[b + 1]`."""
        bit_count = (len(self) // _INDEX_BUCKET_SIZE + 1).bit_length()
        starts = self.key.searchsorted(np.arange(1 << bit_count, dtype=np.uint64) << 64 - bit_count)
        return np.append(starts, len(self)).astype(np.uint32), np.uint64(64 - bit_count)

    def find_entries(self, contexts: Hashes) -> tuple[Ints, Ints]:
        """Return, for each entry in the rows of `contexts`, its index into `contexts` and into this run."""
        starts = self.key.searchsorted(contexts)
        lengths = self.key.searchsorted(contexts + PAGE_ID_LIMIT) - starts
        context_indices, entry_indices = (
            np.arange(len(contexts)).repeat(lengths),
            concat_ranges(starts, lengths),
        )
        match_mask = self.key.take(entry_indices) - self.page.take(entry_indices) == contexts.take(
            context_indices
        )
        if match_mask.all():  # Only about one row in a million has a key range that overlaps another row's.
            return context_indices, entry_indices
        return context_indices[match_mask], entry_indices[match_mask]


class TableRows(NamedTuple):
    """Entries sorted by `context_index`, the index of the queried context, and then by `page`."""

    context_index: Ints
    page: Ints
    counts: Ints
    scores: Ints


class CountTable:
    """An immutable sum of sorted runs, each a few times smaller than the previous one.

    Adding a chunk rewrites only the small runs, which keeps checkpoint writes and reader fetches small.
    The first `finalized_run_count` runs are the table as of the last step boundary.
    """

    def __init__(self, stored_runs: Sequence[Stored] = (), finalized_run_count: int = 0) -> None:
        self.stored_runs = tuple(stored_runs)
        self.finalized_run_count = finalized_run_count

    def __len__(self) -> int:
        """Return the number of stored entries. A key that is in several runs counts once for each."""
        return sum(map(len, self.stored_runs))

    @cached_property
    def runs(self) -> list[SortedRun]:
        return [run.load_rows(SortedRun) for run in self.stored_runs]

    def load_runs_for(self, contexts: Hashes) -> list[SortedRun]:
        """Return the runs. If they are not yet in memory, load only the blocks with the rows of `contexts`."""
        if "runs" in self.__dict__ or all(isinstance(run, SortedRun) for run in self.stored_runs):
            return self.runs
        return [run.load_rows(SortedRun, (contexts, contexts + PAGE_ID_LIMIT)) for run in self.stored_runs]

    def get_rows(self, contexts: Hashes) -> TableRows:
        """Return the entries of `contexts`, summed over all runs."""
        matches = []
        for run in self.load_runs_for(contexts) or [SortedRun.empty()]:
            context_indices, entry_indices = run.find_entries(contexts)
            pages = run.page.take(entry_indices)
            keys = (context_indices * PAGE_ID_LIMIT + pages).view(np.uint64)
            matches.append(
                SortedRun(keys, pages, run.count.take(entry_indices), run.score.take(entry_indices))
            )
        total = merge_runs(matches)
        context_indices = total.key.view(np.int64) // PAGE_ID_LIMIT
        return TableRows(
            context_indices,
            total.page.view(np.int32),
            total.count.astype(np.int64),
            total.score.astype(np.int64),
        )

    def add_run(self, run: SortedRun) -> CountTable:
        """Return the table with `run` added. Finalized runs are not compacted."""
        if not len(run):
            return self
        pending_runs = _compact_tiers([*self.runs[self.finalized_run_count :], run])
        return CountTable([*self.runs[: self.finalized_run_count], *pending_runs], self.finalized_run_count)

    def subtract_run(self, run: SortedRun) -> CountTable:
        """Return the table with `run` retracted. No total falls below 0, though eviction has removed part of it.

        A retraction is a run of negative entries, which cancel the others when their runs are merged.
        """
        counts, scores = np.zeros((2, len(run)), np.int64)
        for stored in filter(len, self.runs):
            indices = stored.key.searchsorted(run.key).clip(max=len(stored) - 1)
            match_mask = stored.key.take(indices) == run.key
            counts += stored.count.take(indices) * match_mask
            scores += stored.score.take(indices) * match_mask
        scores = np.where(counts > run.count, np.minimum(scores, run.score), scores)
        return self.add_run(
            SortedRun(run.key, run.page, -np.minimum(counts, run.count), -scores).take(counts > 0)
        )

    def finalize_step(self) -> CountTable:
        """Return the table with the current step's runs compacted into the finalized runs."""
        runs = self.runs[: self.finalized_run_count]
        if self.finalized_run_count < len(self.runs):
            runs = _compact_tiers([*runs, merge_runs(self.runs[self.finalized_run_count :])])
        return CountTable(runs, len(runs))

    def at_step_boundary(self) -> CountTable:
        """Return the table as of the last `finalize_step`."""
        return CountTable(self.stored_runs[: self.finalized_run_count], self.finalized_run_count)

    def to_single_run(self) -> SortedRun:
        return merge_runs(self.runs)

    def dump_state(self) -> CountTableState:
        return CountTableState(self.stored_runs, self.finalized_run_count)

    @classmethod
    def from_state(cls, state: CountTableState) -> Self:
        return cls(state.runs, state.finalized_run_count)


def _compact_tiers(runs: list[SortedRun]) -> list[SortedRun]:
    """Merge trailing runs until the previous one has `_TIER_GROWTH_FACTOR` times their total size, and at
    least `_MIN_TIER_SIZE` entries."""
    start, merged_size = len(runs) - 1, len(runs[-1])
    while start and len(runs[start - 1]) < max(_TIER_GROWTH_FACTOR * merged_size, _MIN_TIER_SIZE):
        start -= 1
        merged_size += len(runs[start])
    return [*runs[:start], merge_runs(runs[start:])]


def merge_runs(runs: Sequence[SortedRun]) -> SortedRun:
    """Merge `runs` into one, summing the counts and scores of equal keys. Entries that cancel are dropped."""
    runs = sorted((run for run in runs if len(run)), key=len)
    if len(runs) < 2:
        return runs[0] if runs else SortedRun.empty()
    if not any(map(_has_retractions, runs)):
        count_dtype = _select_dtype(sum(int(run.count.max()) for run in runs))
        return _merge_as(runs, count_dtype, _select_dtype(sum(int(run.score.max()) for run in runs)))
    merged = _merge_as(runs, np.int64, np.int64)
    mask = (merged.count != 0) | (merged.score != 0)
    merged = SortedRun(*(column[mask] for column in merged.get_columns().values()))
    return merged if _has_retractions(merged) else _narrow_columns(merged)


def _has_retractions(run: SortedRun) -> bool:
    return any(column.dtype == np.int64 and column.min(initial=0) < 0 for column in (run.count, run.score))


def _narrow_columns(run: SortedRun) -> SortedRun:
    return SortedRun(
        run.key, run.page, *(_cast_to_fit(sums, sums.max(initial=0)) for sums in (run.count, run.score))
    )


def _merge_as(runs: Sequence[SortedRun], count_dtype: Any, score_dtype: Any) -> SortedRun:
    start = end = entry_count = sum(map(len, runs))
    run_columns = (
        (
            run.key,
            run.page,
            run.count.astype(count_dtype, copy=False),
            run.score.astype(score_dtype, copy=False),
        )
        for run in runs
    )
    if is_interpreting() or (entry_count < _MIN_ENTRIES_FOR_JIT and not is_numba_loaded()):
        unsorted = SortedRun(*map(np.concatenate, zip(*run_columns, strict=True)))
        return _sum_duplicates(unsorted, np.argsort(unsorted.key, kind="stable"))
    output = tuple(np.empty(entry_count, dtype) for dtype in (np.uint64, np.uint32, count_dtype, score_dtype))
    for columns in run_columns:
        start, end = start - len(columns[0]), _merge_in_place(columns, output, start, end, _ZERO_ONE)
    return SortedRun(*(column[:end] for column in output))


@noalloc_kernel
def _merge_in_place(
    run: tuple[Array, ...], output: tuple[Array, ...], start: int, end: int, zero_one: Ints
) -> int:
    """Merge the columns of `run` with the entries `start:end` of `output`, and return the result's end offset.

    The result starts at `start` minus the length of `run`. `zero_one` is [0, 1], passed at run time because
    the compiler would turn multiplication by a known 0 or 1 into unpredictable branches.
    """
    (run_keys, run_pages, run_counts, run_scores), (keys, pages, counts, scores) = run, output
    run_index, read_index, write_index = np.uint64(0), np.uint64(start), np.uint64(start - len(run_keys))
    one = np.uint64(1)
    while run_index < np.uint64(len(run_keys)) and read_index < np.uint64(end):
        run_step = np.uint32(run_keys[run_index] <= keys[read_index])
        read_step = np.uint32(keys[read_index] <= run_keys[run_index])
        run_factor, read_factor = zero_one[run_step], zero_one[read_step]
        keys[write_index] = keys[read_index] + run_factor * (run_keys[run_index] - keys[read_index])
        pages[write_index] = pages[read_index] + run_factor * (run_pages[run_index] - pages[read_index])
        counts[write_index] = run_factor * run_counts[run_index] + read_factor * counts[read_index]
        scores[write_index] = run_factor * run_scores[run_index] + read_factor * scores[read_index]
        run_index, read_index, write_index = run_index + run_step, read_index + read_step, write_index + one
    for index in range(run_index, np.uint64(len(run_keys))):
        entry = run_keys[index], run_pages[index], run_counts[index], run_scores[index]
        keys[write_index], pages[write_index], counts[write_index], scores[write_index] = entry
        write_index += one
    for index in range(read_index, np.uint64(end)):
        entry = keys[index], pages[index], counts[index], scores[index]
        keys[write_index], pages[write_index], counts[write_index], scores[write_index] = entry
        write_index += one
    return np.int64(write_index).item()


def _argsort_observations(contexts: Hashes, observations: SortedRun) -> Ints:
    """Return an argsort of the keys, in two thirds of the time that `np.argsort` takes.

    It sorts words that pack a context's high bits, the page and the index, and then fixes the few collisions.
    """
    index_bits, page_bits = len(contexts).bit_length(), int(observations.page.max(initial=0)).bit_length()
    words = contexts >> index_bits + page_bits
    words <<= page_bits
    words |= observations.page
    words <<= index_bits
    words |= np.arange(len(contexts), dtype=np.uint64)
    words.sort()
    words &= (1 << index_bits) - 1
    order = words.view(np.int64)
    keys = observations.key.take(order)
    return order.take(np.argsort(keys, kind="stable")) if (keys[1:] < keys[:-1]).any() else order


def _sum_duplicates(unsorted: SortedRun, order: Ints) -> SortedRun:
    """Sort `unsorted` by `order`, an argsort of its keys, and sum the counts and scores of equal keys."""
    first_mask = mark_run_starts(unsorted.key.take(order))
    run = unsorted.take(order[first_mask])
    duplicate_indices = np.flatnonzero(~first_mask)
    target_indices = duplicate_indices - np.arange(1, len(duplicate_indices) + 1)
    source_indices = order.take(duplicate_indices)
    np.add.at(run.count, target_indices, unsorted.count.take(source_indices))
    np.add.at(run.score, target_indices, unsorted.score.take(source_indices))
    return run


def _select_dtype(max_value: int) -> Any:
    return np.uint32 if max_value < 1 << 32 else np.int64


def _cast_to_fit(values: Ints, max_value: int | np.integer[Any]) -> Ints:
    return values.astype(_select_dtype(int(max_value)), copy=False)
