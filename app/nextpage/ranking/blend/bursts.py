"""Adjusts probabilities for sudden traffic shifts, which weights fitted on stationary traffic would miss."""

from math import log

from nextpage.arrays import Floats
from nextpage.jit import kernel
from nextpage.mining.transitions import QUOTA_VIEWS
from nextpage.ranking.blend.candidate_sources import LONG_TERM_SLOT, SHORT_TERM_SLOT
from nextpage.ranking.blend.features import CandidateFeatures
from nextpage.ranking.blend.network import normalize_in_place

_MIN_SHORT_TERM_TOTAL = 2.0
_MIN_DEVIANCE, _MAX_DEVIANCE = 2.0, 4.0
"""The range of Poisson deviance over which the adjustment's strength rises from 0 to 1."""


@kernel
def adjust_for_bursts(probabilities: Floats, features: CandidateFeatures, slot_totals: Floats) -> Floats:
    """Adjust `probabilities` in place where a transition's short-term share differs significantly from its
    long-term share. A probability shifts by the difference of the shares, but not past the short-term share.
    """
    short_term_total = slot_totals[SHORT_TERM_SLOT]
    if short_term_total <= _MIN_SHORT_TERM_TOTAL:
        return probabilities
    for index, probability in enumerate(probabilities):
        long_term_share = features.long_term_counts[index] / (slot_totals[LONG_TERM_SLOT] + 1)
        short_term_share = features.short_term_counts[index] / (short_term_total + 1)
        expected = long_term_share * short_term_total + 1e-9
        observed = features.short_term_counts[index] + 1e-9
        observed = min(observed, max(observed - QUOTA_VIEWS, expected))  # One actor makes no burst.
        deviance = observed * log(observed / expected) - observed + expected
        strength = min(max(deviance - _MIN_DEVIANCE, 0.0) / (_MAX_DEVIANCE - _MIN_DEVIANCE), 1.0)
        lower_bound, upper_bound = min(probability, short_term_share), max(probability, short_term_share)
        shifted = probability + strength * (short_term_share - long_term_share)
        probabilities[index] = min(max(shifted, lower_bound), upper_bound)
    return normalize_in_place(probabilities)
