"""The `blend` strategy: selects each path's top `k` candidates, explains them, and backfills short results."""

import weakref
from itertools import count

import numpy as np

from nextpage.arrays import Array, Bools, Floats, Hashes, Ints
from nextpage.jit import is_interpreting, kernel, noalloc_kernel, nogil_kernel, to_typed_list
from nextpage.jit.primitives import select_top_k
from nextpage.ranking.blend.candidate_set import (
    OTHER_CANDIDATE,
    CandidateSet,
    allocate_candidate_set,
    generate_candidates,
)
from nextpage.ranking.blend.candidate_sources import (
    FIRST_SECOND_HOP_SLOT,
    MAX_PATH_LENGTH,
    compute_contexts,
    compute_second_hop_contexts,
)
from nextpage.ranking.blend.network import normalize_in_place
from nextpage.ranking.blend.popularity import Popularity
from nextpage.ranking.blend.reasons import explain_predictions, get_antecedent_capacity
from nextpage.ranking.blend.scorer import Scorer, score_path
from nextpage.ranking.blend.table_reader import MAX_ROW_LENGTH, RowTruncation
from nextpage.ranking.blend.trainer import get_serving_weights
from nextpage.ranking.blend.url_index import get_current_location
from nextpage.ranking.ranked_pages import (
    ALLOW_ALL,
    PREDICTION_DTYPE,
    RankedPages,
    backfill_path,
    round_up_probability,
)
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.sessions.url_locations import get_unknown_locations
from nextpage.snapshot.model_snapshot import ModelSnapshot

_MASK_CACHE_SIZE = 256


class Blend:
    """Ranks the pages that any rule retrieves, then backfills to `k` by popularity."""

    def __init__(self, snapshot: ModelSnapshot) -> None:
        self._counts, self._page_keys = snapshot.counts, snapshot.vocabulary.keys
        self._popularity = Popularity(self._counts, snapshot.vocabulary)
        self._weights = get_serving_weights(snapshot.state.trainer)
        self._idle_scorers: list[list[Scorer]] = []
        self._mask_ids: dict[int, tuple[weakref.ref[Bools], int]] = {}
        self._unused_mask_ids = count(1)

    def rank_pages(
        self, paths: Paths, k: int, allowed: Bools | None = None, unseen: bool = False
    ) -> RankedPages:
        path_count = len(paths.lengths)
        boxed_scorer = [self._build_partial_scorer(paths)] if is_interpreting() else self._acquire_scorer()
        predictions = np.zeros((path_count, k), PREDICTION_DTYPE)
        lengths, antecedents, residual_probabilities, needs_backfill = _rank_paths(
            boxed_scorer,
            self._popularity.revisit_counts,
            *paths.to_kernel_arrays(),
            get_unknown_locations(paths),
            ALLOW_ALL if allowed is None else allowed,
            0 if allowed is None else self._get_mask_id(allowed),
            bool(unseen),
            predictions,
        )
        if not is_interpreting():
            self._idle_scorers.append(boxed_scorer)
        ranked = RankedPages(predictions, lengths, antecedents)
        if needs_backfill:
            if unseen:
                excluded = paths
            elif path_count == 1:  # Several times faster than the general case.
                excluded = Paths(paths.pages[-1:], np.minimum(paths.lengths, 1))
            else:
                excluded = paths.take_suffixes(1)
            pages = self._popularity.get_top_pages(k + max(excluded.lengths.tolist()), allowed)
            ranked.backfill_with_popular(
                excluded, residual_probabilities, pages, self._popularity.view_shares
            )
        return ranked

    def _get_mask_id(self, allowed: Bools) -> int:
        """Return a positive number that no other mask has had, not even one that is now freed."""
        entry = self._mask_ids.get(id(allowed))
        if entry is None or entry[0]() is not allowed:
            if len(self._mask_ids) >= _MASK_CACHE_SIZE:
                self._mask_ids = {}
            entry = self._mask_ids[id(allowed)] = weakref.ref(allowed), next(self._unused_mask_ids)
        return entry[1]

    def _acquire_scorer(self) -> list[Scorer]:
        """Return a scorer that no other thread is using, since the kernel writes to its buffers without the GIL."""
        try:
            return self._idle_scorers.pop()
        except IndexError:
            return to_typed_list([self._build_scorer()])

    def _build_scorer(self, contexts: Hashes | None = None) -> Scorer:
        return Scorer.from_counts(self._counts, self._page_keys, self._popularity, self._weights, contexts)

    def _build_partial_scorer(self, paths: Paths) -> Scorer:
        """Return a single-use scorer that fetches from the store only the rows that `paths` read."""
        clipped_paths = [_clip_path(np.array(path, np.int32)) for path in paths.tolist()]
        contexts = [
            np.empty(0, np.uint64),
            *(compute_contexts(path, self._page_keys) for path in clipped_paths),
        ]
        first_hop = self._build_scorer(np.concatenate(contexts))
        for path_index, path in enumerate(clipped_paths):
            location = get_current_location(
                first_hop.url_index, path, get_unknown_locations(paths), path_index
            )
            candidates = generate_candidates(
                first_hop.readers,
                first_hop.url_index,
                path,
                location,
                first_hop.truncation,
                first_hop.candidate_buffers,
            )
            contexts.append(compute_second_hop_contexts(candidates.neighbours, self._page_keys))
        return self._build_scorer(np.concatenate(contexts))


@kernel
def _clip_path(path: Ints) -> Ints:
    """Return the last `MAX_PATH_LENGTH` pages of `path`, or one `UNKNOWN_PAGE` if it is empty."""
    return path[max(0, len(path) - MAX_PATH_LENGTH) :] if len(path) else np.full(1, UNKNOWN_PAGE, np.int32)


@nogil_kernel
def _rank_paths(
    boxed_scorer: list[Scorer],
    revisit_counts: Floats,
    path_pages: Ints,
    path_lengths: Ints,
    unknown_locations: Ints,
    allowed: Bools,
    mask_id: int,
    unseen: bool,
    predictions: Array,
) -> tuple[Ints, Ints, Floats, bool]:
    """Fill `predictions`, which is [paths, k].

    Returns each row's length, the antecedents, each path's residual probability, and whether any length is below k.
    """
    scorer, path_count, k = boxed_scorer[0], len(predictions), predictions.shape[1]
    lengths, residual_probabilities = np.empty(path_count, np.int64), np.empty(path_count)
    antecedents = np.empty(4 * len(path_pages) + 2 * get_antecedent_capacity(1) * path_count, np.int32)
    path_end, antecedent_end, needs_backfill, page_keys = 0, 0, False, scorer.truncation.page_keys
    for path_index, path_length in enumerate(path_lengths):
        path_end += path_length
        full_path, row = path_pages[path_end - path_length : path_end], predictions[path_index]
        path = _clip_path(full_path)
        excluded = full_path if unseen else path[len(path) - 1 :]
        location = get_current_location(scorer.url_index, path, unknown_locations, path_index)
        candidates, _, probabilities = score_path(scorer, path, location)
        residual_probabilities[path_index] = probabilities[OTHER_CANDIDATE]
        top_indices = _select_predictions(row, candidates, probabilities, page_keys, allowed, excluded)
        antecedent_end = explain_predictions(
            row, top_indices, candidates, path, revisit_counts, antecedents, antecedent_end
        )
        length = len(top_indices)
        if length < k and _has_truncated_rows(candidates):
            # Backfill with the allowed pages that truncation dropped from long rows, by retrieval score.
            row_length = k + length + len(excluded)
            truncation = RowTruncation(page_keys, scorer.truncation.scratch, allowed, row_length, mask_id)
            candidates = generate_candidates(
                scorer.readers,
                scorer.url_index,
                path,
                location,
                truncation,
                allocate_candidate_set(row_length)
                if row_length > MAX_ROW_LENGTH
                else scorer.candidate_buffers,
            )
            fallbacks, shares = (
                np.zeros(row_length, PREDICTION_DTYPE),
                normalize_in_place(candidates.retrieval_scores),
            )
            top_indices = _select_predictions(fallbacks, candidates, shares, page_keys, allowed, excluded)
            antecedent_end = explain_predictions(
                fallbacks, top_indices, candidates, path, revisit_counts, antecedents, antecedent_end
            )
            residual_probabilities[path_index] /= 2
            length = backfill_path(
                row, length, excluded, residual_probabilities[path_index], fallbacks[: len(top_indices)]
            )
        lengths[path_index] = length
        needs_backfill |= length < k
    return lengths, antecedents[:antecedent_end], residual_probabilities, needs_backfill


@kernel
def _select_predictions(
    predictions: Array,
    candidates: CandidateSet,
    probabilities: Floats,
    page_keys: Hashes,
    allowed: Bools,
    excluded_pages: Ints,
) -> Ints:
    """Write the top candidates' pages and probabilities to `predictions`, and return their candidate indices."""
    scores, pages = np.empty(len(probabilities)), candidates.pages
    for candidate in range(len(scores)):
        scores[candidate] = probabilities[candidate] + 1e-30
    scores[OTHER_CANDIDATE] = 0
    for candidate in range(OTHER_CANDIDATE + 1, len(scores) if len(allowed) else 0):
        scores[candidate] *= allowed[pages[candidate]]
    for page in excluded_pages:
        for candidate in range(len(scores)):
            scores[candidate] *= pages[candidate] != page
    top_indices = select_top_k(scores, pages, page_keys, len(predictions))
    for rank, candidate in enumerate(top_indices):
        predictions[rank]["page"] = pages[candidate]
        predictions[rank]["probability"] = round_up_probability(scores[candidate])
    return top_indices


@noalloc_kernel
def _has_truncated_rows(candidates: CandidateSet) -> bool:
    """Return whether any first-hop row was truncated."""
    is_truncated = False
    for slot in range(FIRST_SECOND_HOP_SLOT):
        for entry in range(candidates.slot_ranges[slot, 0], candidates.slot_ranges[slot, 1]):
            is_truncated |= (
                candidates.entry_candidates[entry] == OTHER_CANDIDATE and candidates.entries.counts[entry] > 0
            )
    return is_truncated
