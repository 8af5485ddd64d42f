"""Progressive validation: the accuracy on sampled clicks, each predicted before it was learned."""

from math import sqrt
from typing import TypedDict

import numpy as np

from nextpage.arrays import Ints
from nextpage.storage.format.state import AccuracySums

_DECAY_SAMPLES = 5000
"""The number of later samples after which a sample's weight has decayed to 1/e."""
_TOLERATED_DEVIATIONS = 1.5
_MIN_LOGIT_SCALE = 0.6

AccuracyMetrics = TypedDict(
    "AccuracyMetrics",
    {"hit@1": float | None, "hit@3": float | None, "mrr@20": float | None, "predictions": int},
)


class AccuracyStatus(TypedDict):
    blend: AccuracyMetrics
    markov: AccuracyMetrics


def add_samples(sums: AccuracySums, ranks: Ints, expected_hits: float) -> AccuracySums:
    """Decay `sums`, and add the [2, samples] ranks of the targets: by `blend`, and by the Markov baseline.

    `expected_hits` is the sum of `blend`'s top probability over those samples.
    """
    sample_count = ranks.shape[1]
    decay = float(np.exp(-sample_count / _DECAY_SAMPLES))
    gains = np.array([ranks <= 1, ranks <= 3, (ranks <= 20) / ranks]).sum(2).T
    blend, markov = map(tuple, (decay * np.array([sums.blend, sums.markov]) + gains).tolist())
    weight, expected_hits = decay * sums.weight + sample_count, decay * sums.expected_hits + expected_hits
    return AccuracySums(sums.prediction_count + sample_count, weight, blend, markov, expected_hits)


def compute_logit_scale(sums: AccuracySums) -> float:
    """Return the inverse temperature: under 1 if the top prediction hits significantly less often than expected.

    The top probability is about proportional to this scale, so it is the ratio of hits to expected hits.

    >>> [compute_logit_scale(AccuracySums(blend=(hits, 0, 0), expected_hits=400)) for hits in (390, 290)]
    [1.0, 0.8]
    """
    tolerated_hits = sums.blend[0] + _TOLERATED_DEVIATIONS * sqrt(sums.expected_hits)
    if tolerated_hits >= sums.expected_hits:
        return 1.0
    return max(_MIN_LOGIT_SCALE, tolerated_hits / sums.expected_hits)


def summarize_accuracy(sums: AccuracySums) -> AccuracyStatus:
    def compute_metrics(totals: tuple[float, ...]) -> AccuracyMetrics:
        hit_1, hit_3, mrr = (round(total / sums.weight, 4) if sums.weight else None for total in totals)
        return {"hit@1": hit_1, "hit@3": hit_3, "mrr@20": mrr, "predictions": sums.prediction_count}

    return AccuracyStatus(blend=compute_metrics(sums.blend), markov=compute_metrics(sums.markov))
