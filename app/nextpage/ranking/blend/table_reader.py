"""Reads rows from the count tables. Long rows are truncated and cached, so a hub page has a bounded cost."""

from typing import NamedTuple

import numpy as np

from nextpage.arrays import Bools, Hashes, Ints
from nextpage.jit import CACHE_LINE_BYTES, is_interpreting, kernel, noalloc_kernel, prefetch, to_typed_list
from nextpage.jit.primitives import contains_page, select_top_k
from nextpage.mining.count_table import PAGE_ID_LIMIT, SortedRun
from nextpage.ranking.blend.candidate_entries import (
    CandidateEntries,
    allocate_entries,
    factorize_pages,
    set_entry,
)
from nextpage.sessions.paths import UNKNOWN_PAGE

MAX_ROW_LENGTH = 256
"""A row with more pages is truncated to its top `TRUNCATED_ROW_LENGTH`."""
TRUNCATED_ROW_LENGTH = 96
_ROW_CACHE_SIZE = 8192
_CACHE_KEY_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ROW_KEY_SPAN = np.uint64(PAGE_ID_LIMIT)
"""An entry's key is its context plus its page id, so a row's keys are in [context, context + this)."""


class RunView(NamedTuple):
    """A `SortedRun` as kernels take it. Counts and scores are viewed as uint32, one or two words per entry."""

    keys: Hashes
    pages: Ints
    count_words: Ints
    score_words: Ints
    bucket_offsets: Ints
    """The index of the first entry for each value of `key >> bucket_shift`."""
    bucket_shift: np.uint64


class TableReader(NamedTuple):
    """One count table. What is read depends neither on how the table is split into runs nor on page ids."""

    runs: list[RunView]
    row_cache: dict[np.uint64, CandidateEntries]
    """Long rows after truncation, by `_compute_cache_key`."""
    click_weight: float
    """The stored score of one click at the current time. Score ÷ click weight is the decayed count."""


class RowTruncation(NamedTuple):
    """The parameters for truncating a row of more than `MAX_ROW_LENGTH` pages."""

    page_keys: Hashes
    scratch: Ints
    """For `factorize_pages`."""
    allowed: Bools
    """A mask by page id. An empty mask allows every page."""
    extended_row_length: int
    """If positive, keep this many allowed pages instead of the top `TRUNCATED_ROW_LENGTH`."""
    mask_id: int
    """Identifies `allowed` in the row cache. It is 0 for an empty mask."""


def build_table_reader(runs: list[SortedRun], click_weight: float) -> TableReader:
    views = [
        RunView(run.key, run.page, run.count.view(np.uint32), run.score.view(np.uint32), *run.bucket_index)
        for run in runs or [SortedRun.empty()]
    ]
    return TableReader(to_typed_list(views), {} if is_interpreting() else _create_row_cache(), click_weight)


@kernel
def _create_row_cache() -> dict[np.uint64, CandidateEntries]:
    row_cache = {np.uint64(0): allocate_entries(0)}  # numba infers the key and value types from this item.
    row_cache.clear()
    return row_cache


@kernel
def read_rows(
    reader: TableReader,
    contexts: Hashes,
    truncation: RowTruncation,
    entries: CandidateEntries,
    entry_count: int,
    output_ranges: Ints,
) -> int:
    """Append the row of each of `contexts` to `entries`, and return the new `entry_count`.

    Each row's start and end in `entries` are written to `output_ranges`, which is [contexts, 2]. A row adds at
    most `max(MAX_ROW_LENGTH, truncation.extended_row_length) + 1` entries.
    """
    run_ranges = np.empty(
        (len(reader.runs), len(contexts), 2), np.int64
    )  # Each row's start and end in each run.
    for run_index in range(len(run_ranges)):  # Each pass prefetches the memory that the next pass reads.
        _find_bucket_ranges(reader.runs[run_index], contexts, run_ranges[run_index])
    cached_mask = np.empty(len(contexts), np.bool_)
    for row, context in enumerate(contexts):
        cached_mask[row] = (
            _count_row_entries(run_ranges, row) > MAX_ROW_LENGTH
            and _compute_cache_key(context, truncation) in reader.row_cache
        )
        if cached_mask[row]:
            _clear_row_ranges(run_ranges, row)
    for run_index in range(len(run_ranges)):
        _narrow_ranges(reader.runs[run_index], contexts, run_ranges[run_index])
    for row, context in enumerate(contexts):
        output_ranges[row, 0] = entry_count
        if cached_mask[row]:
            entry_count += _copy_entries(
                reader.row_cache[_compute_cache_key(context, truncation)], entries, entry_count
            )
        elif _count_row_entries(run_ranges, row) > MAX_ROW_LENGTH:
            truncated_row = _read_long_row(reader, contexts, run_ranges, row, truncation)
            entry_count += _copy_entries(truncated_row, entries, entry_count)
        output_ranges[row, 1] = entry_count
        entry_count += _count_row_entries(run_ranges, row)
    for run_index in range(len(run_ranges)):
        _gather_entries(
            reader.runs[run_index],
            1 / reader.click_weight,
            contexts,
            run_ranges[run_index],
            output_ranges,
            entries,
        )
    if len(reader.row_cache) > _ROW_CACHE_SIZE:
        reader.row_cache.clear()
    return entry_count


@noalloc_kernel
def _compute_cache_key(context: np.uint64, truncation: RowTruncation) -> np.uint64:
    return (
        context ^ np.uint64(truncation.mask_id << 32 | truncation.extended_row_length) * _CACHE_KEY_MULTIPLIER
    )


@noalloc_kernel
def _count_row_entries(run_ranges: Ints, row: int) -> int:
    count = 0
    for run_index in range(len(run_ranges)):
        count += run_ranges[run_index, row, 1] - run_ranges[run_index, row, 0]
    return count


@noalloc_kernel
def _clear_row_ranges(run_ranges: Ints, row: int) -> None:
    for run_index in range(len(run_ranges)):
        run_ranges[run_index, row, 1] = run_ranges[run_index, row, 0]


@noalloc_kernel
def _find_bucket_ranges(run: RunView, contexts: Hashes, ranges: Ints) -> None:
    """Write to `ranges` the start and end of the buckets that contain each context's row."""
    for row, context in enumerate(contexts):
        ranges[row, 0] = run.bucket_offsets[context >> run.bucket_shift]
        ranges[row, 1] = run.bucket_offsets[np.int64((context + _ROW_KEY_SPAN) >> run.bucket_shift) + 1]
    for row in range(len(contexts)):
        _prefetch_range(run.keys, ranges[row, 0], ranges[row, 1])


@noalloc_kernel
def _narrow_ranges(run: RunView, contexts: Hashes, ranges: Ints) -> None:
    """Narrow `ranges` from whole buckets to the keys of each context's row."""
    for row, context in enumerate(contexts):
        start = _bisect_left(run.keys, ranges[row, 0], ranges[row, 1], context)
        if start == ranges[row, 1] or run.keys[np.uint64(start)] >= context + _ROW_KEY_SPAN:
            ranges[row, 0] = ranges[row, 1]
            continue
        end = _bisect_left(run.keys, start, ranges[row, 1], context + _ROW_KEY_SPAN)
        ranges[row, 0], ranges[row, 1] = start, end
        for column in (run.pages, run.count_words, run.score_words):
            is_64_bit = int(len(column) > len(run.keys))
            _prefetch_range(column, start << is_64_bit, end << is_64_bit)


@noalloc_kernel
def _bisect_left(keys: Hashes, start: int, end: int, key: np.uint64) -> int:
    """Return the first index in `start:end` with `keys[index] >= key`, or `end`. The loop body is branchless."""
    length = end - start
    while length:
        half = length >> 1
        start += (length - half) * int(keys[np.uint64(start + half)] < key)
        length = half
    return start


@noalloc_kernel
def _prefetch_range(column: Ints, start: int, end: int) -> None:
    if 0 < end - start <= MAX_ROW_LENGTH:
        for index in range(start, end, CACHE_LINE_BYTES // column.itemsize):
            prefetch(column, index)
        prefetch(column, end - 1)


@noalloc_kernel
def _gather_entries(
    run: RunView,
    score_scale: float,
    contexts: Hashes,
    ranges: Ints,
    output_ranges: Ints,
    entries: CandidateEntries,
) -> None:
    """Copy each of the `ranges` of `run` to `entries` at the end of its output range, and advance that end."""
    has_64_bit_counts = int(len(run.count_words) > len(run.keys))
    has_64_bit_scores = int(len(run.score_words) > len(run.keys))
    for row, context in enumerate(contexts):
        start, end, output_start = ranges[row, 0], ranges[row, 1], output_ranges[row, 1]
        output_ranges[row, 1] += end - start
        for offset in range(end - start):
            source, target = np.uint64(start + offset), np.uint64(output_start + offset)
            # About one row in a million overlaps the key range of another.
            is_in_row = int(run.keys[source] - run.pages[source] == context)
            entries.pages[target] = run.pages[source] if is_in_row else UNKNOWN_PAGE
            entries.decayed_counts[target] = (
                is_in_row * _read_integer(run.score_words, source, has_64_bit_scores) * score_scale
            )
            entries.counts[target] = is_in_row * _read_integer(run.count_words, source, has_64_bit_counts)


@noalloc_kernel
def _read_integer(words: Ints, index: np.uint64, is_64_bit: int) -> int:
    if is_64_bit:
        high_word = np.int64(words[index + index + np.uint64(1)])  # A retraction is negative.
        return int(words[index + index]) + int(high_word - (high_word >> 31 << 32) << 32)
    return int(words[index])


@kernel
def _read_long_row(
    reader: TableReader, contexts: Hashes, run_ranges: Ints, row: int, truncation: RowTruncation
) -> CandidateEntries:
    """Return the truncated row, and clear its `run_ranges` so that the caller does not gather it again."""
    full_row = allocate_entries(_count_row_entries(run_ranges, row))
    output_range, row_slice = np.zeros((1, 2), np.int64), slice(row, row + 1)
    for run_index in range(len(run_ranges)):
        run, ranges = reader.runs[run_index], run_ranges[run_index][row_slice]
        _gather_entries(run, 1 / reader.click_weight, contexts[row_slice], ranges, output_range, full_row)
    _clear_row_ranges(run_ranges, row)
    # A page occurs once in each run, so such a row is certain to be truncated.
    is_filtered = len(truncation.allowed) > 0 and len(full_row.pages) > (MAX_ROW_LENGTH + 1) * len(run_ranges)
    if is_filtered:
        full_row = _merge_disallowed_entries(full_row, truncation.allowed)
    truncated_row = _truncate_row(full_row, truncation, is_filtered)
    if truncation.extended_row_length <= MAX_ROW_LENGTH:
        reader.row_cache[_compute_cache_key(contexts[row], truncation)] = truncated_row
    return truncated_row


@kernel
def _merge_disallowed_entries(row: CandidateEntries, allowed: Bools) -> CandidateEntries:
    """Compact `row` in place to its `allowed` entries and one for the remainder, which is cheaper than grouping it."""
    pages, decayed_counts, counts = row
    length, remaining_decayed_count, remaining_count = 0, 0.0, 0
    for entry, page in enumerate(pages):
        if page != UNKNOWN_PAGE and allowed[page]:
            set_entry(row, length, page, decayed_counts[entry], counts[entry])
            length += 1
        else:
            remaining_decayed_count += decayed_counts[entry]
            remaining_count += counts[entry]
    if length < len(pages):
        set_entry(row, length, UNKNOWN_PAGE, remaining_decayed_count, remaining_count)
        length += 1
    return CandidateEntries(pages[:length], decayed_counts[:length], counts[:length])


@kernel
def _truncate_row(
    full_row: CandidateEntries, truncation: RowTruncation, is_filtered: bool
) -> CandidateEntries:
    """Sum the entries by page. Above `MAX_ROW_LENGTH` pages, keep the top pages and one entry for the remainder."""
    codes, pages = np.empty(len(full_row.pages), np.uint32), np.empty(len(full_row.pages), np.int32)
    pages = pages[: factorize_pages(full_row.pages, codes, pages, 0, truncation.scratch)]
    decayed_counts, counts = np.zeros(len(pages)), np.zeros(len(pages), np.int64)
    for entry in range(len(codes)):
        decayed_counts[codes[entry]] += full_row.decayed_counts[entry]
        counts[codes[entry]] += full_row.counts[entry]
    if not is_filtered and len(pages) - contains_page(pages, UNKNOWN_PAGE) <= MAX_ROW_LENGTH:
        return CandidateEntries(pages, decayed_counts, counts)
    scores, remaining_decayed_count, remaining_count = np.empty(len(pages)), 0.0, 0
    for code, page in enumerate(pages):
        is_eligible = page != UNKNOWN_PAGE and (not len(truncation.allowed) or truncation.allowed[page])
        scores[code] = decayed_counts[code] + 1e-30 if is_eligible else 0.0
        remaining_decayed_count += decayed_counts[code]
        remaining_count += counts[code]
    limit = truncation.extended_row_length or TRUNCATED_ROW_LENGTH
    top_codes = select_top_k(scores, pages, truncation.page_keys, limit)
    truncated_row = allocate_entries(len(top_codes) + 1)
    for rank, code in enumerate(top_codes):
        set_entry(truncated_row, rank, pages[code], decayed_counts[code], counts[code])
        remaining_decayed_count -= decayed_counts[code]
        remaining_count -= counts[code]
    set_entry(truncated_row, len(top_codes), UNKNOWN_PAGE, max(remaining_decayed_count, 0.0), remaining_count)
    return truncated_row


@noalloc_kernel
def _copy_entries(source: CandidateEntries, target: CandidateEntries, offset: int) -> int:
    """Copy all of `source` into `target` at `offset`, and return the number of entries copied."""
    pages, decayed_counts, counts = (
        target.pages[offset:],
        target.decayed_counts[offset:],
        target.counts[offset:],
    )
    for index in range(len(source.pages)):
        pages[index], decayed_counts[index], counts[index] = (
            source.pages[index],
            source.decayed_counts[index],
            source.counts[index],
        )
    return len(source.pages)
