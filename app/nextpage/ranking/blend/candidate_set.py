"""Candidate retrieval: collects every source's entries for one path, and gives each page a retrieval score."""

from typing import NamedTuple

import numpy as np

from nextpage.arrays import Floats, Ints
from nextpage.jit import kernel, noalloc_kernel
from nextpage.jit.primitives import select_top_k
from nextpage.ranking.blend.candidate_entries import (
    CandidateEntries,
    allocate_entries,
    factorize_pages,
    set_entry,
)
from nextpage.ranking.blend.candidate_sources import (
    FIRST_HISTORY_SLOT,
    FIRST_SECOND_HOP_SLOT,
    FOLLOWED_SLOT,
    HISTORY_SOURCES,
    LANDING_SLOT,
    LONG_TERM_SLOT,
    MAX_PATH_LENGTH,
    NEIGHBOUR_COUNT,
    PRECEDED_SLOT,
    SECOND_HOP_SOURCES,
    SECTION_SLOT,
    SERIES_SLOT,
    SLOT_BY_LAG,
    SLOT_COUNT,
    TABLE_SOURCES,
    URL_SOURCES,
    compute_contexts,
    compute_second_hop_contexts,
)
from nextpage.ranking.blend.table_reader import MAX_ROW_LENGTH, RowTruncation, TableReader, read_rows
from nextpage.ranking.blend.url_index import (
    MAX_URL_ENTRIES,
    UrlIndex,
    add_section_entries,
    add_series_entries,
)
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.storage.format.names import LATEST_VIEWS_TABLE, SHORT_TERM_TABLE, TRANSITION_TABLE

SOURCE_TABLES = (SHORT_TERM_TABLE, LATEST_VIEWS_TABLE, TRANSITION_TABLE)
"""The tables of slot 0, of slot 1, and of all later slots."""
_FIRST_TRANSITION_SLOT = SOURCE_TABLES.index(TRANSITION_TABLE)
_SOURCE_WEIGHTS = np.array(
    [source.weight for source in TABLE_SOURCES]
    + [0.9] * len(SECOND_HOP_SOURCES)
    + [100.0] * len(HISTORY_SOURCES)
    + list(URL_SOURCES.values())
)
_MAX_BACKOFF_DEPARTURES = 10.0
"""`URL_SOURCES` are read only if the decayed count of transitions from the current page is below this."""
_SMOOTHING_COUNT = 1.5
"""Added to a row's total, so that a single observation does not get a share of 1."""
OTHER_CANDIDATE = 0
"""The index of the candidate `UNKNOWN_PAGE`, which stands for all pages that were not retrieved."""


class CandidateSet(NamedTuple):
    entries: CandidateEntries
    entry_candidates: Ints
    """[entries]: the candidate index of each entry's page."""
    pages: Ints
    """[candidates]."""
    retrieval_scores: Floats
    """[candidates]: the sum of decayed count × entry weight over the candidate's entries."""
    current_candidate: int
    """The candidate index of the path's last page."""

    slot_ranges: Ints
    """[slots, 2]: the start and end of the slot's entries."""
    slot_totals: Floats
    """[slots]: the sum of the slot's decayed counts."""
    slot_weights: Floats
    """[slots]: 1, except that a second-hop slot has its neighbour's share of the neighbours' retrieval scores."""
    entry_weights: Floats
    """[slots]: slot weight × source weight ÷ smoothed slot total."""
    neighbours: Ints
    """The page ids that the second hop starts from, best first."""


@kernel
def allocate_candidate_set(extended_row_length: int) -> CandidateSet:
    """Return uninitialized buffers that fit any path, for that `RowTruncation.extended_row_length`."""
    capacity = 3 * MAX_PATH_LENGTH + 2 + FIRST_HISTORY_SLOT * (max(MAX_ROW_LENGTH, extended_row_length) + 1)
    capacity += MAX_URL_ENTRIES
    return CandidateSet(
        entries=allocate_entries(capacity),
        entry_candidates=np.empty(capacity, np.uint32),
        pages=np.empty(capacity, np.int32),
        retrieval_scores=np.empty(capacity),
        current_candidate=OTHER_CANDIDATE,
        slot_ranges=np.empty((SLOT_COUNT, 2), np.int64),
        slot_totals=np.empty(SLOT_COUNT),
        slot_weights=np.empty(SLOT_COUNT),
        entry_weights=np.empty(SLOT_COUNT),
        neighbours=np.empty(NEIGHBOUR_COUNT, np.int32),
    )


@kernel
def generate_candidates(
    readers: tuple[TableReader, ...],
    url_index: UrlIndex,
    path: Ints,
    location: Ints,
    truncation: RowTruncation,
    buffers: CandidateSet,
) -> CandidateSet:
    """Retrieve the candidates for `path`, which has 1 to `MAX_PATH_LENGTH` pages.

    `readers` correspond to `SOURCE_TABLES`, and `location` is that of the current page, which may be unknown.
    `buffers` comes from `allocate_candidate_set` and is overwritten: the result is a view of it.
    """
    entries, entry_candidates, pages, retrieval_scores, _, ranges, totals, slot_weights, entry_weights, _ = (
        buffers
    )
    for slot in range(SLOT_COUNT):
        ranges[slot, 0], ranges[slot, 1], totals[slot], slot_weights[slot], entry_weights[slot] = (
            0,
            0,
            0,
            1,
            0,
        )

    contexts = compute_contexts(path, truncation.page_keys)
    entry_count, transition_reader = (
        _add_history_entries(path, entries, ranges),
        readers[_FIRST_TRANSITION_SLOT],
    )
    for slot in range(_FIRST_TRANSITION_SLOT):
        entry_count = read_rows(
            readers[slot], contexts[slot : slot + 1], truncation, entries, entry_count, ranges[slot:]
        )
    first_hop_end = read_rows(
        transition_reader,
        contexts[_FIRST_TRANSITION_SLOT:],
        truncation,
        entries,
        entry_count,
        ranges[_FIRST_TRANSITION_SLOT:],
    )
    departures = entries.decayed_counts[get_entry_range(buffers, LONG_TERM_SLOT)].sum()
    needs_backoff = np.float32(departures) < _MAX_BACKOFF_DEPARTURES
    if needs_backoff:
        first_hop_end = add_section_entries(
            url_index, location, entries, first_hop_end, ranges[SECTION_SLOT:]
        )
    candidate_count = _aggregate_entries(buffers, 0, first_hop_end, 0, truncation.scratch)

    unvisited_scores = retrieval_scores[:candidate_count].copy()
    for entry in range(len(path) + 1):
        unvisited_scores[entry_candidates[entry]] = 0
    top_candidates = select_top_k(unvisited_scores, pages, truncation.page_keys, NEIGHBOUR_COUNT)
    neighbours, score_sum = buffers.neighbours[: len(top_candidates)], 0.0
    for rank, candidate in enumerate(top_candidates):
        neighbours[rank] = pages[candidate]
        score_sum += retrieval_scores[candidate]
    for offset in range(2 * len(top_candidates)):
        slot_weights[FIRST_SECOND_HOP_SLOT + offset] = (
            retrieval_scores[top_candidates[offset // 2]] / score_sum
        )
    # A hub is a neighbour of most pages, so the second hop always uses the default truncation, which is cached.
    default_truncation = RowTruncation(truncation.page_keys, truncation.scratch, truncation.allowed[:0], 0, 0)
    contexts = compute_second_hop_contexts(neighbours, truncation.page_keys)
    entry_count = read_rows(
        transition_reader,
        contexts,
        default_truncation,
        entries,
        first_hop_end,
        ranges[FIRST_SECOND_HOP_SLOT:],
    )
    if needs_backoff:
        entry_count = add_series_entries(url_index, location, entries, entry_count, ranges[SERIES_SLOT])
    candidate_count = _aggregate_entries(
        buffers, first_hop_end, entry_count, candidate_count, truncation.scratch
    )
    return CandidateSet(
        entries=entries,
        entry_candidates=entry_candidates,
        pages=pages[:candidate_count],
        retrieval_scores=retrieval_scores[:candidate_count],
        current_candidate=int(entry_candidates[1]),
        slot_ranges=ranges,
        slot_totals=totals,
        slot_weights=slot_weights,
        entry_weights=entry_weights,
        neighbours=neighbours,
    )


@noalloc_kernel
def _add_history_entries(path: Ints, entries: CandidateEntries, slot_ranges: Ints) -> int:
    """Write a zero entry for `OTHER_CANDIDATE`, then the `HISTORY_SOURCES` from lag 0. Returns the entry count."""
    last = len(path) - 1
    set_entry(entries, OTHER_CANDIDATE, UNKNOWN_PAGE, 0.0, 0)
    for lag in range(len(path)):
        entry_count = _append_entry(entries, slot_ranges, lag + 1, SLOT_BY_LAG[lag], path[last - lag])
    entry_count = _append_entry(entries, slot_ranges, entry_count, LANDING_SLOT, path[0])
    for position in range(last - 1):
        if path[position] == path[last]:
            entry_count = _append_entry(entries, slot_ranges, entry_count, FOLLOWED_SLOT, path[position + 1])
    for position in range(last - 1):
        if path[position + 1] == path[last]:
            entry_count = _append_entry(entries, slot_ranges, entry_count, PRECEDED_SLOT, path[position])
    return entry_count


@noalloc_kernel
def _append_entry(
    entries: CandidateEntries, slot_ranges: Ints, entry_count: int, slot: int, page: int
) -> int:
    set_entry(entries, entry_count, page, 1.0, 1)
    slot_ranges[slot, 0], slot_ranges[slot, 1] = slot_ranges[slot, 0] or entry_count, entry_count + 1
    return entry_count + 1


@noalloc_kernel
def _aggregate_entries(
    candidates: CandidateSet, start: int, end: int, candidate_count: int, scratch: Ints
) -> int:
    """Add the entries in `start:end` to the slot totals and retrieval scores. Returns the new `candidate_count`."""
    entries, retrieval_scores = candidates.entries, candidates.retrieval_scores
    new_candidate_count = factorize_pages(
        entries.pages[start:end],
        candidates.entry_candidates[start:end],
        candidates.pages,
        candidate_count,
        scratch,
    )
    for candidate in range(candidate_count, new_candidate_count):
        retrieval_scores[np.uint32(candidate)] = 0
    for slot in range(SLOT_COUNT):
        if candidates.slot_ranges[slot, 0] >= start:
            entry_range = get_entry_range(candidates, slot)
            entry_candidates = candidates.entry_candidates[entry_range]
            decayed_counts = entries.decayed_counts[entry_range]
            total = 0.0
            for entry in range(len(decayed_counts)):
                total += decayed_counts[entry]
            entry_weight = candidates.slot_weights[slot] * _SOURCE_WEIGHTS[slot] / (total + _SMOOTHING_COUNT)
            candidates.slot_totals[slot], candidates.entry_weights[slot] = total, entry_weight
            for entry in range(len(decayed_counts)):
                retrieval_scores[entry_candidates[entry]] += decayed_counts[entry] * entry_weight
    return new_candidate_count


@noalloc_kernel
def is_url_candidate(candidates: CandidateSet, candidate: int) -> bool:
    """Return whether any of the `URL_SOURCES` retrieved `candidate`."""
    is_retrieved = False
    for slot in range(SECTION_SLOT, SERIES_SLOT + 1):
        for other_candidate in candidates.entry_candidates[get_entry_range(candidates, slot)]:
            is_retrieved |= other_candidate == candidate
    return is_retrieved


@noalloc_kernel
def get_entry_range(candidates: CandidateSet, slot: int) -> slice:
    return slice(candidates.slot_ranges[slot, 0], candidates.slot_ranges[slot, 1])
