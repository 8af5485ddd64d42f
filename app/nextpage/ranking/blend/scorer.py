"""Maps a path to candidate probabilities. Training, batch queries and single queries all use `score_path`."""

from typing import NamedTuple

import numpy as np

from nextpage.arrays import Floats, Hashes, Ints
from nextpage.jit import kernel
from nextpage.mining.count_tables import CountTables
from nextpage.ranking.blend.bursts import adjust_for_bursts
from nextpage.ranking.blend.candidate_set import (
    OTHER_CANDIDATE,
    SOURCE_TABLES,
    CandidateSet,
    allocate_candidate_set,
    generate_candidates,
)
from nextpage.ranking.blend.features import CandidateFeatures, compute_features
from nextpage.ranking.blend.network import build_weight_matrix, compute_probabilities
from nextpage.ranking.blend.popularity import Popularity
from nextpage.ranking.blend.rare_transitions import cap_rare_transitions
from nextpage.ranking.blend.short_paths import interpolate_frequencies
from nextpage.ranking.blend.table_reader import RowTruncation, TableReader, build_table_reader
from nextpage.ranking.blend.url_index import UrlIndex

PATH_BATCH_SIZE = 64
"""The maximum number of paths per kernel call, which bounds how long the GIL is held."""
_UNRETRIEVED_SCORE = 0.5
"""The retrieval score that is assumed for all unretrieved pages together."""


class Scorer(NamedTuple):
    """One model version, as kernels take it. Passing it from Python is faster inside `to_typed_list`."""

    readers: tuple[TableReader, ...]
    truncation: RowTruncation
    page_features: Floats
    url_index: UrlIndex
    weight_matrix: Floats
    candidate_buffers: CandidateSet
    """Overwritten by each call of `score_path`. So only one thread may use a scorer at a time."""

    @classmethod
    def from_counts(
        cls,
        counts: CountTables,
        page_keys: Hashes,
        popularity: Popularity,
        weights: Floats,
        contexts: Hashes | None = None,
    ) -> Scorer:
        """With `contexts`, a lazily loaded table fetches only what those rows need, and may lack all others."""

        def build_reader(table_name: str) -> TableReader:
            table = counts.tables[table_name]
            runs = table.runs if contexts is None else table.load_runs_for(contexts)
            return build_table_reader(runs, counts.get_click_weight(table_name))

        readers = tuple(map(build_reader, SOURCE_TABLES))
        truncation = RowTruncation(page_keys, np.zeros(len(page_keys), np.uint32), np.empty(0, bool), 0, 0)
        return cls(
            readers,
            truncation,
            popularity.page_features,
            popularity.url_index,
            build_weight_matrix(weights),
            allocate_candidate_set(0),
        )


class ScoredCandidates(NamedTuple):
    candidates: CandidateSet
    features: CandidateFeatures
    probabilities: Floats
    """[candidates]. `OTHER_CANDIDATE` has the residual probability of all unretrieved pages."""


@kernel
def score_path(scorer: Scorer, path: Ints, location: Ints) -> ScoredCandidates:
    """Retrieve and score the candidates for `path`, which has 1 to `MAX_PATH_LENGTH` pages.

    `location` is that of the current page, which has one even if it is `UNKNOWN_PAGE`.
    """
    candidates = generate_candidates(
        scorer.readers, scorer.url_index, path, location, scorer.truncation, scorer.candidate_buffers
    )
    features = compute_features(candidates, path, location, scorer.page_features, scorer.url_index)
    shortlist_probabilities = compute_probabilities(scorer.weight_matrix, features)
    interpolate_frequencies(shortlist_probabilities, features, candidates.slot_totals, path)
    adjust_for_bursts(shortlist_probabilities, features, candidates.slot_totals)
    cap_rare_transitions(shortlist_probabilities, features, candidates, path)
    # Split the probability of `OTHER_CANDIDATE` among the pages outside the shortlist, by retrieval score.
    probabilities, score_sum = candidates.retrieval_scores.copy(), 0.0
    for candidate in features.candidate_indices:
        probabilities[candidate] = 0
    probabilities[OTHER_CANDIDATE] = _UNRETRIEVED_SCORE
    for retrieval_score in probabilities:
        score_sum += retrieval_score
    for candidate in range(len(probabilities)):
        probabilities[candidate] *= shortlist_probabilities[OTHER_CANDIDATE] / score_sum
    for row in range(1, len(shortlist_probabilities)):
        probabilities[features.candidate_indices[row]] = shortlist_probabilities[row]
    return ScoredCandidates(candidates, features, probabilities)
