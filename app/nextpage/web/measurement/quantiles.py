"""Quantiles of a clustered histogram, with confidence intervals.

The clicks of a session share a device and a network, so they are not independent. The variance is therefore
estimated between clusters of sessions, and mapped to durations through the distribution (Woodruff's method).
"""

import math
from typing import NamedTuple

import numpy as np

from nextpage.arrays import Array, Ints
from nextpage.web.measurement.counters import BIN_EDGES_MS

MIN_SAMPLE_SIZE = 100
MIN_CLUSTER_COUNT = 20

# Student's t for `MIN_CLUSTER_COUNT` - 1 degrees of freedom, which is conservative for more clusters.
T_95 = 2.093
T_999 = 3.883


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def has_enough_samples(histograms: Ints) -> bool:
    return bool(histograms.sum() >= MIN_SAMPLE_SIZE and histograms.any(axis=1).sum() >= MIN_CLUSTER_COUNT)


def estimate_quantile(histograms: Ints, quantile: float, t_value: float) -> Interval:
    """`histograms` has a row of bin counts for each cluster, and must satisfy `has_enough_samples`."""
    cumulative_counts = np.pad(histograms.cumsum(axis=1), ((0, 0), (1, 0)))
    cluster_sizes = cumulative_counts[:, -1]
    cumulative_shares = cumulative_counts.sum(axis=0) / cluster_sizes.sum()
    estimate = _invert_distribution(cumulative_shares, quantile)
    counts_below = np.array([np.interp(estimate, BIN_EDGES_MS, row) for row in cumulative_counts])
    residuals = counts_below - quantile * cluster_sizes
    variance = residuals.var(ddof=1) * len(residuals) / cluster_sizes.sum() ** 2
    # Within one bin the clusters can agree exactly, so the variance of independent samples is a lower bound.
    margin = t_value * math.sqrt(max(variance, quantile * (1 - quantile) / cluster_sizes.sum()))
    return Interval(
        estimate, *(_invert_distribution(cumulative_shares, quantile + sign * margin) for sign in (-1, 1))
    )


def subtract_intervals(first: Interval, second: Interval) -> Interval:
    """Return the interval of `first` - `second`, for independent estimates with asymmetric intervals."""
    difference = first.estimate - second.estimate
    return Interval(
        difference,
        difference - math.hypot(first.estimate - first.low, second.high - second.estimate),
        difference + math.hypot(first.high - first.estimate, second.estimate - second.low),
    )


def _invert_distribution(cumulative_shares: Array, share: float) -> float:
    share = min(max(share, 1e-12), 1)
    end_index = int(cumulative_shares.searchsorted(share))
    edge_slice = slice(end_index - 1, end_index + 1)
    return float(np.interp(share, cumulative_shares[edge_slice], BIN_EDGES_MS[edge_slice]))
