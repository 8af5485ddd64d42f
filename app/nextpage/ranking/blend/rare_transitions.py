"""Caps the probability of a transition that one actor could have made alone."""

import numpy as np

from nextpage.arrays import Floats, Ints
from nextpage.jit import kernel
from nextpage.jit.primitives import contains_page
from nextpage.mining.transitions import QUOTA_VIEWS, SEQUENCE_DEPTH
from nextpage.ranking.blend.candidate_set import CandidateSet
from nextpage.ranking.blend.candidate_sources import LONG_TERM_SLOT, SLOT_BY_NAME
from nextpage.ranking.blend.features import CandidateFeatures
from nextpage.storage.format.features import CANDIDATE_FEATURES

_MAX_RARE_PROBABILITY = 0.014
_UNCAPPED_DEPARTURES = 30.0
"""The cap exceeds 1 on a page with fewer departures, and falls with the fourth power of their number."""
_SUFFIX_SLOTS = np.array([SLOT_BY_NAME[f"recent{length + 1}"] for length in range(SEQUENCE_DEPTH)])
_EARLIER_PAGE_FEATURES = np.array(
    [
        CANDIDATE_FEATURES.index(f"{direction}{lags}_share")
        for direction in ("after", "before")
        for lags in ("1", "2_to_3", "4_to_7")
    ]
)


@kernel
def cap_rare_transitions(
    probabilities: Floats, features: CandidateFeatures, candidates: CandidateSet, path: Ints
) -> None:
    """Cap the shortlist's `probabilities` in place, and scale the uncapped ones so that the sum stays 1.

    The network's inputs are logarithms, so it overrates the first few clicks on a link. A return to a page of
    `path` is not capped. A page that occurs with the path's earlier pages is capped only if that path is common.
    """
    page_cap = _compute_cap(candidates.slot_totals[LONG_TERM_SLOT])
    path_cap = _compute_cap(candidates.slot_totals[_SUFFIX_SLOTS[min(len(path), SEQUENCE_DEPTH) - 1]])
    caps, removed_sum, capped_sum = np.zeros(len(probabilities)), 0.0, 0.0
    for row in range(1, len(probabilities)):
        if probabilities[row] <= page_cap:
            continue
        cap = page_cap
        for feature in _EARLIER_PAGE_FEATURES:
            cap = path_cap if features.candidate_features[row, feature] else cap
        cap *= max(1.0, features.long_term_counts[row] / QUOTA_VIEWS) ** 2
        if probabilities[row] > cap and not contains_page(
            path, candidates.pages[features.candidate_indices[row]]
        ):
            caps[row] = cap + 0.1 * cap * (probabilities[row] - cap)  # Capped pages keep their order.
            removed_sum, capped_sum = removed_sum + probabilities[row], capped_sum + caps[row]
    if removed_sum:
        scale = (1 - capped_sum) / max(1 - removed_sum, 1e-12)
        for row in range(len(probabilities)):
            probabilities[row] = caps[row] if caps[row] else probabilities[row] * scale


@kernel
def _compute_cap(departures: float) -> float:
    return _MAX_RARE_PROBABILITY + (_UNCAPPED_DEPARTURES / (departures + 1)) ** 4
