"""Training examples with sampled negatives, and the gradient of their sampled-softmax log loss."""

from dataclasses import dataclass
from math import exp, log
from typing import Any, Self

import numpy as np

from nextpage.arrays import Columns, Floats, Hashes
from nextpage.jit import kernel, noalloc_kernel
from nextpage.jit.primitives import select_top_k
from nextpage.ranking.blend.candidate_set import OTHER_CANDIDATE
from nextpage.ranking.blend.click_reservoir import mix_hash
from nextpage.ranking.blend.scorer import ScoredCandidates
from nextpage.storage.format.features import (
    CANDIDATE_FEATURE_COUNT,
    GATE_SCALE,
    HIDDEN_SIZE,
    INPUT_SCALE,
    PATH_FEATURE_COUNT,
    split_weights,
)

CANDIDATES_PER_SAMPLE = 24
_PADDING_LOGIT = -1e4
_FORCED_PRIORITY = 1e8
"""A sampling priority that guarantees selection."""
_mix_hash_kernel: Any = kernel(mix_hash)


@dataclass(frozen=True, eq=False)
class TrainingBatch(Columns):
    """One row per sampled click. Its first candidate is the positive, and the others are sampled negatives."""

    candidate_features: Floats
    """[samples, CANDIDATES_PER_SAMPLE, CANDIDATE_FEATURES]."""
    path_features: Floats
    """[samples, PATH_FEATURES]."""
    logit_offsets: Floats
    """[samples, CANDIDATES_PER_SAMPLE]: the logQ correction, −log(inclusion probability), or `_PADDING_LOGIT`."""

    @classmethod
    def allocate(cls, sample_count: int) -> Self:
        return cls(
            np.zeros((sample_count, CANDIDATES_PER_SAMPLE, CANDIDATE_FEATURE_COUNT), np.float32),
            np.zeros((sample_count, PATH_FEATURE_COUNT), np.float32),
            np.full((sample_count, CANDIDATES_PER_SAMPLE), _PADDING_LOGIT, np.float32),
        )


@kernel
def write_training_example(
    scored: ScoredCandidates,
    target_page: int,
    seed: np.uint64,
    page_keys: Hashes,
    candidate_features: Floats,
    path_features: Floats,
    logit_offsets: Floats,
) -> None:
    """Fill one row of a `TrainingBatch`, given as the last three arguments.

    Negatives are drawn by priority sampling, weighted by predicted probability. The random numbers are hashes
    of `seed` and the page key, so the draw is deterministic.
    """
    candidates, features, probabilities = scored
    row_count, positive_row = len(features.candidate_indices), OTHER_CANDIDATE
    pages, weights, priorities = np.empty(row_count, np.int32), np.empty(row_count), np.empty(row_count)
    for row, candidate in enumerate(features.candidate_indices):
        pages[row], weights[row] = candidates.pages[candidate], probabilities[candidate] + 1e-3
        priorities[row] = weights[row] / _hash_to_uniform(page_keys[pages[row]] + seed)
        positive_row = row if pages[row] == target_page else positive_row
    priorities[features.current_row] = 0
    priorities[OTHER_CANDIDATE], priorities[positive_row] = _FORCED_PRIORITY, 10 * _FORCED_PRIORITY
    sampled_rows = select_top_k(priorities, pages, page_keys, CANDIDATES_PER_SAMPLE + 1)
    has_unsampled_rows = len(sampled_rows) > CANDIDATES_PER_SAMPLE
    threshold = priorities[sampled_rows[CANDIDATES_PER_SAMPLE]] if has_unsampled_rows else 0.0
    for index, row in enumerate(sampled_rows[:CANDIDATES_PER_SAMPLE]):
        needs_correction = threshold > weights[row] and priorities[row] < _FORCED_PRIORITY
        logit_offsets[index] = log(threshold / weights[row]) if needs_correction else 0.0
        for feature in range(CANDIDATE_FEATURE_COUNT):
            candidate_features[index, feature] = INPUT_SCALE * features.candidate_features[row, feature]
    for feature in range(PATH_FEATURE_COUNT):
        path_features[feature] = INPUT_SCALE * features.path_features[feature]


@kernel
def _hash_to_uniform(value: np.uint64) -> float:
    """Return a pseudorandom number in (0, 1]."""
    return float((_mix_hash_kernel(value) >> np.uint64(40)) + np.uint64(1)) / (1 << 24)


def compute_gradient(
    weights: Floats, candidate_features: Floats, path_features: Floats, logit_offsets: Floats
) -> Floats:
    """Return the gradient, with respect to `weights`, of the summed log loss of these `TrainingBatch` columns."""
    candidate_weights, path_weights, output_weights = split_weights(weights)
    inputs = candidate_features.reshape(-1, candidate_features.shape[2])
    candidate_hidden, path_hidden = inputs @ candidate_weights.T, path_features @ path_weights.T
    output_gradient = np.zeros_like(output_weights)
    _backpropagate_loss(
        candidate_hidden.reshape(-1, CANDIDATES_PER_SAMPLE, HIDDEN_SIZE),
        path_hidden,
        output_weights,
        logit_offsets.copy(),
        output_gradient,
        np.empty_like(output_weights),
    )
    return np.concatenate(
        (candidate_hidden.T @ inputs, path_hidden.T @ path_features, output_gradient), axis=None
    )


@noalloc_kernel
def _backpropagate_loss(
    candidate_hidden: Floats,
    path_hidden: Floats,
    output_weights: Floats,
    logit_offsets: Floats,
    output_gradient: Floats,
    gated_weights: Floats,
) -> None:
    """Overwrite the two terms of the hidden pre-activations with the loss gradient with respect to them.

    `candidate_hidden` is [samples, candidates, hidden] and `path_hidden` is [samples, 2 × hidden]: the path's
    term and then the gates, which also get their gradient. That of `output_weights` is added to `output_gradient`.
    `logit_offsets` and `gated_weights`, which is [hidden], are overwritten as scratch space.
    """
    zero, gate_scale = np.float32(0), np.float32(GATE_SCALE)
    for sample in range(len(logit_offsets)):
        hidden, path_term, scores = candidate_hidden[sample], path_hidden[sample], logit_offsets[sample]
        gates, max_logit, total = path_term[HIDDEN_SIZE:], np.float32(_PADDING_LOGIT), zero
        for unit in range(len(output_weights)):
            gated_weights[unit], gates[unit] = output_weights[unit] + gate_scale * gates[unit], 0
        for candidate in range(CANDIDATES_PER_SAMPLE):
            logit = scores[candidate]
            for unit in range(len(output_weights)):
                hidden[candidate, unit] = max(hidden[candidate, unit] + path_term[unit], zero)
                logit += hidden[candidate, unit] * gated_weights[unit]
            scores[candidate], max_logit = logit, max(max_logit, logit)
        for candidate in range(CANDIDATES_PER_SAMPLE):
            scores[candidate] = exp(max(scores[candidate] - max_logit, np.float32(-30)))
            total += scores[candidate]
        for unit in range(len(output_weights)):
            path_term[unit] = 0
        for candidate in range(CANDIDATES_PER_SAMPLE):
            error = scores[candidate] / total - np.float32(candidate == 0)
            for unit in range(len(output_weights)):
                gates[unit] += error * hidden[candidate, unit]
                hidden[candidate, unit] = (
                    error * gated_weights[unit] * np.float32(hidden[candidate, unit] > 0)
                )
                path_term[unit] += hidden[candidate, unit]
        for unit in range(len(output_weights)):
            output_gradient[unit] += gates[unit]
            gates[unit] *= gate_scale
