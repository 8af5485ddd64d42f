"""The forward pass: one ReLU hidden layer gives each candidate a logit, followed by a softmax per path.

The output weights depend on the path: they are constants plus gates, which are linear in the path's features.
"""

from functools import cache
from importlib.resources import files
from math import exp

import numpy as np
import orjson

from nextpage.arrays import Floats
from nextpage.jit import CACHE_LINE_BYTES, kernel, multiply_sparse
from nextpage.ranking.blend.candidate_set import OTHER_CANDIDATE
from nextpage.ranking.blend.features import CandidateFeatures
from nextpage.storage.format.features import (
    CANDIDATE_FEATURE_COUNT,
    GATE_SCALE,
    HIDDEN_SIZE,
    INPUT_SCALE,
    PATH_FEATURE_COUNT,
    WEIGHT_COUNT,
    split_weights,
)

_FIRST_GATE_ROW = CANDIDATE_FEATURE_COUNT + PATH_FEATURE_COUNT
_OUTPUT_ROW = _FIRST_GATE_ROW + PATH_FEATURE_COUNT


@cache
def load_prior() -> Floats:
    """Return [2, WEIGHT_COUNT]: the pretrained weights that every model starts from, and their gradient variances.

    `python -m benchmarks.prior` fits them.
    """
    return np.array(orjson.loads((files(__package__) / "prior.json").read_bytes()), np.float32)


def build_weight_matrix(weights: Floats) -> Floats:
    """Return [rows, HIDDEN_SIZE]: a row per input, a row of gate weights per path input, and the output weights.

    It is float32, and its rows are aligned to cache lines.
    """
    candidate_weights, path_weights, output_weights = split_weights(weights.astype(np.float32))
    buffer = np.empty(WEIGHT_COUNT + CACHE_LINE_BYTES, np.float32)
    aligned_start = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    matrix = buffer[aligned_start:][:WEIGHT_COUNT].reshape(-1, HIDDEN_SIZE)
    blocks = candidate_weights, path_weights[:HIDDEN_SIZE], path_weights[HIDDEN_SIZE:] * GATE_SCALE
    return np.concatenate([*(block.T * INPUT_SCALE for block in blocks), output_weights[None]], out=matrix)


@kernel
def compute_probabilities(weight_matrix: Floats, features: CandidateFeatures) -> Floats:
    """Return the softmax over the shortlist in `features`, with the current page masked out."""
    row_count, max_logit = len(features.candidate_indices), -np.inf
    path_hidden, hidden = np.empty(HIDDEN_SIZE, np.float32), np.empty(HIDDEN_SIZE, np.float32)
    scores, path_weights = np.empty(row_count), weight_matrix[CANDIDATE_FEATURE_COUNT:]
    multiply_sparse(features.path_features, path_weights, path_hidden, PATH_FEATURE_COUNT, HIDDEN_SIZE)
    gate_weights, output_weights = weight_matrix[_FIRST_GATE_ROW:], np.empty(HIDDEN_SIZE)
    multiply_sparse(features.path_features, gate_weights, hidden, PATH_FEATURE_COUNT, HIDDEN_SIZE)
    for unit in range(HIDDEN_SIZE):
        output_weights[unit] = hidden[unit] + weight_matrix[_OUTPUT_ROW, unit]
    for row in range(row_count):
        multiply_sparse(
            features.candidate_features[row], weight_matrix, hidden, CANDIDATE_FEATURE_COUNT, HIDDEN_SIZE
        )
        logit = 0.0  # In float64, so that rounding the results hides the order of summation.
        for unit in range(HIDDEN_SIZE):
            activation = max(path_hidden[unit] + hidden[unit], np.float32(0))
            logit += float(np.float64(activation) * output_weights[unit])
        scores[row], max_logit = logit, max(max_logit, logit)
    for row in range(row_count):
        # An unknown current page shares the row of `OTHER_CANDIDATE`, which is never masked.
        is_eligible = row != features.current_row or row == OTHER_CANDIDATE
        scores[row] = 1e-30 + (exp(scores[row] - max_logit) if is_eligible else 0.0)
    return normalize_in_place(scores)


@kernel
def normalize_in_place(scores: Floats) -> Floats:
    """Scale `scores` to sum to 1, and return the same array."""
    total = 0.0
    for score in scores:
        total += score
    for index in range(len(scores)):
        scores[index] /= total
    return scores
