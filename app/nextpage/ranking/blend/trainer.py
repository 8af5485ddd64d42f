"""Online training with progressive validation.

Each sampled click is predicted from the counts at the start of its learning step, and is then trained on.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nextpage.arrays import Floats, Hashes, Ints
from nextpage.jit import kernel, noalloc_kernel, to_typed_list
from nextpage.mining.count_tables import CountTables
from nextpage.ranking.blend.adam import AdamState
from nextpage.ranking.blend.candidate_set import OTHER_CANDIDATE, CandidateSet
from nextpage.ranking.blend.candidate_sources import LONG_TERM_SLOT
from nextpage.ranking.blend.click_reservoir import ClickReservoir
from nextpage.ranking.blend.network import load_prior
from nextpage.ranking.blend.popularity import Popularity
from nextpage.ranking.blend.scorer import PATH_BATCH_SIZE, Scorer, score_path
from nextpage.ranking.blend.training_batch import TrainingBatch, write_training_example
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.snapshot import accuracy
from nextpage.storage.format.features import HIDDEN_SIZE, split_weights
from nextpage.storage.format.state import AccuracySums, TrainerState

MIN_SAMPLING_RATE = 1 / 200
MIN_SAMPLES_PER_STEP = 32
LEARNING_RATE = 0.01
AVERAGING_SAMPLES = 4000
"""The serving weights are averaged over this many samples, so that no single step moves an answer far."""
_MISS_RANK = 1 << 30
_PROBABILITY_UNITS = 1000
"""Probabilities are summed as integers, so that the sum does not depend on rounding."""


def compute_sampling_rate(view_count: int) -> float:
    """Return the share of clicks to sample after `view_count` page views.

    A new model needs every sample at first. A plateau follows, since later samples are more like future queries.

    >>> [round(compute_sampling_rate(count), 3) for count in (0, 2000, 20_000, 200_000, 2_000_000)]
    [1.0, 0.5, 0.198, 0.1, 0.005]
    """
    return max(2000 / (2000 + view_count), 0.2 / (1 + (view_count / 200_000) ** 2), MIN_SAMPLING_RATE)


def compute_sample_quota(previous_view_count: int, step_view_count: int) -> int:
    """Return the maximum number of clicks to sample in a step that starts after `previous_view_count` views."""
    return max(MIN_SAMPLES_PER_STEP, int(step_view_count * compute_sampling_rate(previous_view_count)))


def get_serving_weights(state: TrainerState) -> Floats:
    """Return the weights that queries use: the averaged ones, with temperature scaling."""
    weights: Floats = AdamState.from_stored(state.optimizer).averaged_weights.copy()
    _, path_weights, output_weights = split_weights(weights)
    for logit_weights in path_weights[HIDDEN_SIZE:], output_weights:
        logit_weights *= accuracy.compute_logit_scale(state.accuracy)
    return weights


@dataclass(frozen=True, eq=False)
class Trainer:
    """Immutable, like `CountTables`. The weights depend only on the clicks, not on batching or page ids."""

    optimizer: AdamState
    reservoir: ClickReservoir
    accuracy_state: AccuracySums

    @classmethod
    def from_prior(cls) -> Self:
        return cls(AdamState.from_weights(*load_prior()), ClickReservoir.empty(), AccuracySums())

    def sample_clicks(
        self, sessions: Paths, click_indices: Ints, times: Ints, page_keys: Hashes, capacity: int
    ) -> Self:
        """Add clicks to the current step's reservoir, which keeps at most `capacity` samples."""
        reservoir = self.reservoir.add_clicks(sessions, click_indices, times, page_keys, capacity)
        return replace(self, reservoir=reservoir)

    def train_step(
        self, step_start_counts: CountTables, vocabulary: PageVocabulary, max_samples: int
    ) -> Self:
        """End a learning step: train on up to `max_samples` of its samples, and discard the reservoir."""
        if not len(self.reservoir):
            return self
        batch, outcomes = self.build_training_batch(step_start_counts, vocabulary, max_samples)
        expected_hits = int(outcomes[:, 2].sum()) / _PROBABILITY_UNITS
        accuracy_state = accuracy.add_samples(self.accuracy_state, outcomes[:, :2].T, expected_hits)
        optimizer = self.optimizer.train_epoch(batch, LEARNING_RATE, AVERAGING_SAMPLES)
        return type(self)(optimizer, ClickReservoir.empty(), accuracy_state)

    def build_training_batch(
        self, step_start_counts: CountTables, vocabulary: PageVocabulary, max_samples: int
    ) -> tuple[TrainingBatch, Ints]:
        """Predict the sampled clicks from `step_start_counts`.

        Returns their training examples, and their outcomes as [samples, 3]: the target's rank under `blend` and
        under Markov, and `blend`'s top probability in `_PROBABILITY_UNITS`.
        """
        popularity = Popularity(step_start_counts, vocabulary)
        samples = self.reservoir.take_lowest_hashes(max_samples)
        weights = self.optimizer.averaged_weights
        scorer = Scorer.from_counts(step_start_counts, vocabulary.keys, popularity, weights)
        boxed_scorer, known_mask = to_typed_list([scorer]), popularity.view_shares > 0
        paths, targets = samples.paths, samples.headers.target
        locations = vocabulary.locations.take(paths.take_suffixes(1).pages, axis=0)
        paths = Paths(np.where(known_mask.take(paths.pages), paths.pages, UNKNOWN_PAGE), paths.lengths)
        targets = np.where(known_mask.take(targets), targets, UNKNOWN_PAGE).astype(np.int64)
        batch, outcomes = TrainingBatch.allocate(len(samples)), np.empty((len(samples), 3), np.int64)
        for start in range(0, len(samples), PATH_BATCH_SIZE):
            rows = slice(start, start + PATH_BATCH_SIZE)
            chunk = batch.take(rows)
            _score_samples(
                boxed_scorer,
                *paths.take(rows).to_kernel_arrays(),
                locations[rows],
                targets[rows],
                samples.headers.sample_hash[rows],
                (chunk.candidate_features, chunk.path_features, chunk.logit_offsets),
                outcomes[rows],
            )
        return batch, outcomes

    def dump_state(self) -> TrainerState:
        return TrainerState(self.optimizer, self.reservoir.dump_state(), self.accuracy_state)

    @classmethod
    def from_state(cls, state: TrainerState) -> Self:
        return cls(
            AdamState.from_stored(state.optimizer), ClickReservoir.from_state(state.reservoir), state.accuracy
        )


@kernel
def _score_samples(
    boxed_scorer: list[Scorer],
    path_pages: Ints,
    path_lengths: Ints,
    locations: Ints,
    targets: Ints,
    sample_hashes: Hashes,
    batch_columns: tuple[Floats, Floats, Floats],
    outcomes: Ints,
) -> None:
    """Score each sample's path, and fill its row of `batch_columns` and of `outcomes`."""
    scorer, (candidate_features, path_features, logit_offsets) = boxed_scorer[0], batch_columns
    page_keys, path_end = scorer.truncation.page_keys, 0
    for sample, path_length in enumerate(path_lengths):
        path_end += path_length
        path, target = path_pages[path_end - path_length : path_end], targets[sample]
        scored = score_path(scorer, path, locations[sample])
        write_training_example(
            scored,
            target,
            sample_hashes[sample],
            page_keys,
            candidate_features[sample],
            path_features[sample],
            logit_offsets[sample],
        )
        candidates = scored.candidates
        transition_counts = np.zeros(len(candidates.pages))
        for entry in range(
            candidates.slot_ranges[LONG_TERM_SLOT, 0], candidates.slot_ranges[LONG_TERM_SLOT, 1]
        ):
            transition_counts[candidates.entry_candidates[entry]] += candidates.entries.counts[entry]
        outcomes[sample, 0] = _compute_target_rank(target, candidates, scored.probabilities, page_keys)
        outcomes[sample, 1] = _compute_target_rank(target, candidates, transition_counts, page_keys)
        outcomes[sample, 2] = round(scored.probabilities.max() * _PROBABILITY_UNITS)


@noalloc_kernel
def _compute_target_rank(target: int, candidates: CandidateSet, scores: Floats, page_keys: Hashes) -> int:
    """Return the 1-based rank of page `target`, or `_MISS_RANK` if it has no positive score.

    The `scores` of `OTHER_CANDIDATE` and of the current page are set to 0 first.
    """
    scores[OTHER_CANDIDATE] = scores[candidates.current_candidate] = target_score = np.float32(0)
    for candidate, page in enumerate(candidates.pages):
        target_score = np.float32(scores[candidate]) if page == target else target_score
    if not target_score:
        return _MISS_RANK
    rank = 1
    for candidate, page in enumerate(candidates.pages):
        score = np.float32(scores[candidate])
        rank += int(score > target_score or (score == target_score and page_keys[page] < page_keys[target]))
    return rank
