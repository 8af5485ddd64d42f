"""Shortlists the candidates with a high retrieval score, and computes the network's input features for them."""

from itertools import chain
from math import log
from typing import NamedTuple

import numpy as np

from nextpage.arrays import Floats, Ints
from nextpage.jit import kernel, noalloc_kernel, prefetch
from nextpage.jit.primitives import log_in_place
from nextpage.ranking.blend.candidate_set import OTHER_CANDIDATE, CandidateSet, get_entry_range
from nextpage.ranking.blend.candidate_sources import (
    LONG_TERM_SLOT,
    SECTION_SLOT,
    SHORT_TERM_SLOT,
    SLOT_BY_NAME,
    SLOT_COUNT,
    find_distinct_pages,
)
from nextpage.ranking.blend.feature_definitions import COUNT_DEFINITIONS, SHARE_DEFINITIONS, TOTAL_DEFINITIONS
from nextpage.ranking.blend.url_index import UrlIndex, write_url_features
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.storage.format.features import (
    CANDIDATE_FEATURE_COUNT,
    CANDIDATE_FEATURES,
    PAGE_FEATURES,
    PATH_FEATURE_COUNT,
    PATH_FEATURES,
    SHARE_FEATURES,
    TOTAL_FEATURES,
    URL_FEATURES,
)

MIN_RETRIEVAL_SCORE = 0.0201
"""Candidates up to this score are merged into `OTHER_CANDIDATE`, which bounds the network's work per query."""
_OVERFLOW_BIN_COUNT = 8
"""The merged candidates' counts go to this many accumulators, so that consecutive additions are independent."""

_FIRST_SHARE_FEATURE = CANDIDATE_FEATURES.index(SHARE_FEATURES[0])
_FIRST_PAGE_FEATURE = CANDIDATE_FEATURES.index(PAGE_FEATURES[0])
_FIRST_URL_FEATURE = CANDIDATE_FEATURES.index(URL_FEATURES[0])
_FIRST_TOTAL_FEATURE = PATH_FEATURES.index(TOTAL_FEATURES[0])
_DISTINCT_PAGES_FEATURE, _BIAS_FEATURE = PATH_FEATURES.index("distinct_pages"), PATH_FEATURES.index("bias")


def _build_coefficient_matrix() -> tuple[Ints, Ints, Floats]:
    """Return the [slots, count and share features] matrix in CSR form: offsets, feature indices, coefficients."""
    definitions_by_name = COUNT_DEFINITIONS | SHARE_DEFINITIONS
    definitions = [definitions_by_name[name] for name in CANDIDATE_FEATURES[:_FIRST_PAGE_FEATURE]]
    rows = [
        [
            (feature, definition[source])
            for feature, definition in enumerate(definitions)
            if source in definition
        ]
        for source in SLOT_BY_NAME
    ]
    feature_indices, coefficients = zip(*chain.from_iterable(rows), strict=True)
    return np.cumsum([0, *map(len, rows)]), np.array(feature_indices), np.array(coefficients, float)


_SLOT_OFFSETS, _FEATURE_INDICES, _COEFFICIENTS = _build_coefficient_matrix()
_TOTAL_COEFFICIENTS = np.array(
    [[TOTAL_DEFINITIONS[name].get(source, 0.0) for source in SLOT_BY_NAME] for name in TOTAL_FEATURES], float
)


class CandidateFeatures(NamedTuple):
    """The shortlist that the network scores, in candidate order. Row 0 stands for all other pages."""

    candidate_indices: Ints
    """[shortlist]: indices into the `CandidateSet`."""
    current_row: int
    """The row of the path's last page."""
    short_term_counts: Floats
    """[shortlist]: the decayed count of the transition from the current page, in `SHORT_TERM_SLOT`."""
    long_term_counts: Floats
    """[shortlist]: the same in `LONG_TERM_SLOT`."""
    candidate_features: Floats
    """[shortlist, CANDIDATE_FEATURES]."""
    path_features: Floats
    """[PATH_FEATURES]."""


@kernel
def compute_features(
    candidates: CandidateSet, path: Ints, location: Ints, page_features: Floats, url_index: UrlIndex
) -> CandidateFeatures:
    candidate_indices = np.empty(len(candidates.pages), np.int64)
    row_by_candidate = np.empty(len(candidates.pages), np.uint32)
    row_count = _select_shortlist(candidates, page_features, candidate_indices, row_by_candidate)
    slot_counts = np.zeros((3, row_count + _OVERFLOW_BIN_COUNT))
    feature_sums = np.zeros((_FIRST_PAGE_FEATURE, row_count))
    _accumulate_feature_sums(candidates, row_by_candidate, slot_counts, feature_sums)
    candidate_features = np.zeros((row_count, CANDIDATE_FEATURE_COUNT), np.float32)
    current_row = int(row_by_candidate[candidates.current_candidate])
    current_row = current_row if current_row < row_count else OTHER_CANDIDATE
    _write_log_sums(feature_sums, np.empty(feature_sums.size, np.uint32), candidate_features.reshape(-1))
    pages = np.empty(row_count, np.int32)
    for row in range(row_count):
        pages[row] = page = candidates.pages[candidate_indices[row]]
        for feature in range(_FIRST_URL_FEATURE - _FIRST_PAGE_FEATURE):
            candidate_features[row, _FIRST_PAGE_FEATURE + feature] = page_features[page, feature]
    # The current page's URL features are relative to the previous page, and so describe the last transition.
    pages[current_row], current_rows = UNKNOWN_PAGE, slice(current_row, current_row + 1)
    write_url_features(url_index, location, pages, candidate_features, _FIRST_URL_FEATURE)
    if len(path) > 1 and path[-2] != path[-1] and current_row != OTHER_CANDIDATE:
        pages[current_row], previous_location = path[-1], url_index.locations[path[-2]]
        write_url_features(
            url_index,
            previous_location,
            pages[current_rows],
            candidate_features[current_rows],
            _FIRST_URL_FEATURE,
        )
    path_features = np.empty(PATH_FEATURE_COUNT)
    distinct_page_count = len(find_distinct_pages(path))
    _write_path_features(
        candidates.slot_totals, distinct_page_count, candidate_features[current_row], path_features
    )
    return CandidateFeatures(
        candidate_indices=candidate_indices[:row_count],
        current_row=current_row,
        short_term_counts=slot_counts[0, :row_count],
        long_term_counts=slot_counts[1, :row_count],
        candidate_features=candidate_features,
        path_features=path_features,
    )


@noalloc_kernel
def _select_shortlist(
    candidates: CandidateSet, page_features: Floats, candidate_indices: Ints, row_by_candidate: Ints
) -> int:
    """Write the shortlist to `candidate_indices`, and return its length.

    `row_by_candidate` gets each candidate's row in the shortlist, or else an overflow bin after the last row.
    """
    row_count = 0
    for candidate in range(len(row_by_candidate)):
        is_selected = (candidates.retrieval_scores[candidate] > MIN_RETRIEVAL_SCORE) | (
            candidate == OTHER_CANDIDATE
        )
        candidate_indices[np.uint32(row_count)] = candidate
        row_count += int(is_selected)
    for candidate in range(len(row_by_candidate)):
        row_by_candidate[candidate] = row_count + (candidate & _OVERFLOW_BIN_COUNT - 1)
    for row in range(row_count):
        row_by_candidate[candidate_indices[row]] = row
        prefetch(page_features[candidates.pages[candidate_indices[row]]], 0)
    return row_count


@noalloc_kernel
def _accumulate_feature_sums(
    candidates: CandidateSet, row_by_candidate: Ints, slot_counts: Floats, feature_sums: Floats
) -> None:
    """Fill `feature_sums`, which is [count and share features, shortlist].

    `slot_counts` is [3, shortlist + overflow bins]. It gets the decayed counts of `SHORT_TERM_SLOT`, those of
    `LONG_TERM_SLOT`, and temporarily those of each other slot.
    """
    row_count = feature_sums.shape[1]
    for slot in range(SECTION_SLOT):  # No sum has a later slot.
        if not candidates.slot_totals[slot] and slot != LONG_TERM_SLOT:
            continue
        counts_by_row = slot_counts[0 if slot == SHORT_TERM_SLOT else 1 if slot == LONG_TERM_SLOT else 2]
        entry_range = get_entry_range(candidates, slot)
        entry_candidates = candidates.entry_candidates[entry_range]
        decayed_counts = candidates.entries.decayed_counts[entry_range]
        for row in range(len(counts_by_row)):
            counts_by_row[row] = 0
        for entry in range(len(decayed_counts)):
            counts_by_row[row_by_candidate[entry_candidates[entry]]] += decayed_counts[entry]
        for overflow_bin in range(_OVERFLOW_BIN_COUNT):
            counts_by_row[OTHER_CANDIDATE] += counts_by_row[np.uint32(row_count + overflow_bin)]
        if slot == LONG_TERM_SLOT:  # A newly popular page may have been truncated from the long-term row.
            for row in range(row_count):
                counts_by_row[row] = max(counts_by_row[row], slot_counts[0, row])
        for index in range(_SLOT_OFFSETS[slot], _SLOT_OFFSETS[slot + 1]):
            sums, coefficient = feature_sums[_FEATURE_INDICES[index]], _COEFFICIENTS[index]
            if _FEATURE_INDICES[index] >= _FIRST_SHARE_FEATURE:
                coefficient *= candidates.slot_weights[slot] / (candidates.slot_totals[slot] + 1)
            for row in range(row_count):
                sums[row] += coefficient * counts_by_row[row]


@kernel
def _write_log_sums(feature_sums: Floats, targets: Ints, flat_features: Floats) -> None:
    """Write log(1 + `feature_sums`), transposed, to the zeroed `flat_features`. It overwrites the other arguments."""
    values, row_count, nonzero_count = feature_sums.reshape(-1), feature_sums.shape[1], 0
    for feature in range(_FIRST_PAGE_FEATURE):
        for row in range(row_count):  # Most sums are 0, unpredictably, so compact without a branch.
            value, index = feature_sums[feature, row], np.uint32(nonzero_count)
            values[index], targets[index] = 1 + value, row * CANDIDATE_FEATURE_COUNT + feature
            nonzero_count += int(value != 0)
    log_in_place(values[:nonzero_count])
    for nonzero in range(nonzero_count):
        flat_features[targets[nonzero]] = values[nonzero]


@noalloc_kernel
def _write_path_features(
    slot_totals: Floats, distinct_page_count: int, current_page_features: Floats, path_features: Floats
) -> None:
    for feature in range(CANDIDATE_FEATURE_COUNT):
        path_features[feature] = current_page_features[feature]
    for feature in range(len(_TOTAL_COEFFICIENTS)):
        total = 0.0
        for slot in range(SLOT_COUNT):
            total += _TOTAL_COEFFICIENTS[feature, slot] * slot_totals[slot]
        path_features[_FIRST_TOTAL_FEATURE + feature] = log(1 + total)
    path_features[_DISTINCT_PAGES_FEATURE] = log(1 + 6 * distinct_page_count)
    path_features[_BIAS_FEATURE] = log(1 + 50)
