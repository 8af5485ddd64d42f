"""Interpolates the network's probabilities with the observed frequencies, for a common path of one or two pages."""

from math import exp

import numpy as np

from nextpage.arrays import Floats, Ints
from nextpage.jit import kernel
from nextpage.ranking.blend.candidate_sources import SLOT_BY_NAME
from nextpage.ranking.blend.feature_definitions import COUNT_DEFINITIONS
from nextpage.ranking.blend.features import CandidateFeatures
from nextpage.ranking.blend.network import normalize_in_place
from nextpage.storage.format.features import CANDIDATE_FEATURES

_MAX_FREQUENCY_WEIGHT = 0.75
_MIN_TOTAL = 30.0
"""The frequencies have no weight up to this total, and half their maximum at 3 × (next pages)² above it."""
_VISITED_SLOT, _VISITED_COUNT_FEATURE = SLOT_BY_NAME["visited"], CANDIDATE_FEATURES.index("visited_count")
_COUNT_COEFFICIENT = COUNT_DEFINITIONS["visited_count"]["visited"]


@kernel
def interpolate_frequencies(
    probabilities: Floats, features: CandidateFeatures, slot_totals: Floats, path: Ints
) -> None:
    """Move the shortlist's `probabilities` in place towards the shares of the `visited` row.

    That row conditions on every page of such a short path, so with large counts it is a better estimate than the
    network's, and one that a few clicks elsewhere cannot move.
    """
    total = slot_totals[_VISITED_SLOT]
    if len(path) > 2 or total <= _MIN_TOTAL:
        return
    counts, page_count = np.zeros(len(probabilities)), 0.0
    for row in range(len(counts)):
        log_count = np.float64(features.candidate_features[row, _VISITED_COUNT_FEATURE])
        if log_count > 0:
            counts[row] = (exp(log_count) - 1) / _COUNT_COEFFICIENT
            page_count += min(1.0, counts[row])
    excess = total - _MIN_TOTAL
    weight = _MAX_FREQUENCY_WEIGHT * excess / (excess + 3 * max(2.0, page_count) ** 2)
    for row in range(len(counts)):
        probabilities[row] += weight * (counts[row] / total - probabilities[row])
    normalize_in_place(probabilities)
