"""Builds the body of `/v1/prefetch` from the stored counters."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, TypedDict, get_args

import numpy as np

from nextpage.arrays import Ints
from nextpage.web.measurement.counters import (
    ARMS,
    BIN_EDGES_MS,
    CLUSTER_COUNT,
    TIMINGS,
    Arm,
    PrefetchStatus,
    Timing,
)
from nextpage.web.measurement.quantiles import (
    T_95,
    T_999,
    Interval,
    estimate_quantile,
    has_enough_samples,
    subtract_intervals,
)

WINDOW_DAYS = 14
QUANTILES = (0.5, 0.75)

Verdict = Literal["faster", "slower", "no_clear_difference", "too_little_data", "no_holdout"]


class DurationEstimate(TypedDict):
    """Milliseconds, with the bounds of a confidence interval."""

    estimate: float
    low: float
    high: float


class ArmTotals(TypedDict):
    views: int
    clicks: int
    """Page loads that followed a link or a form on the site."""
    clicks_served: int
    loads: int
    loads_used: int
    """`clicks_served`, plus the prefetches that served another navigation, such as a typed URL."""
    loads_wasted: int
    """Includes the loads of pages that are still open, which a click may yet use."""


class LoadTime(TypedDict):
    """One quantile of one timing. An estimate is null while an arm has too little data."""

    timing: Literal["lcp", "ttfb"]
    quantile: float
    sample_sizes: dict[str, int]
    prefetch: DurationEstimate | None
    """With a 95% confidence interval, as is `holdout`."""
    holdout: DurationEstimate | None
    difference: DurationEstimate | None
    """`prefetch` minus `holdout`, with a 99.9% interval, because it is read repeatedly and for four rows."""
    verdict: Verdict


class PrefetchReport(TypedDict):
    """What browsers reported in the last `days` days under the current `holdout` share."""

    days: int
    holdout: float
    budget: float
    arms: dict[str, ArmTotals]
    load_times: list[LoadTime]
    verdict: Verdict
    """The verdict on the median largest contentful paint."""
    views_by_status: dict[str, int]


def build_report(cells: Mapping[str, Counter[str]], holdout: float, budget: float) -> PrefetchReport:
    clusters = {
        arm: [cells.get(f"{arm}:{index}", Counter()) for index in range(CLUSTER_COUNT)] for arm in ARMS
    }
    totals = {arm: Counter[str]() for arm in ARMS}
    for arm in ARMS:
        for counters in clusters[arm]:
            totals[arm].update(counters)
    load_times = []
    for timing in TIMINGS:
        histograms = {arm: _extract_histograms(clusters[arm], timing) for arm in ARMS}
        load_times += [_compare_arms(histograms, timing, quantile, holdout) for quantile in QUANTILES]
    return PrefetchReport(
        days=WINDOW_DAYS,
        holdout=holdout,
        budget=budget,
        arms={arm: _build_totals(totals[arm]) for arm in ARMS},
        load_times=load_times,
        verdict=load_times[0]["verdict"],
        views_by_status={
            status: sum(totals[arm][f"status:{status}"] for arm in ARMS)
            for status in get_args(PrefetchStatus)
        },
    )


def _build_totals(counters: Counter[str]) -> ArmTotals:
    return ArmTotals(
        views=counters["views"],
        clicks=counters["clicks"],
        clicks_served=counters["served_clicks"],
        loads=counters["loads"],
        loads_used=counters["served"],
        loads_wasted=max(0, counters["loads"] - counters["served"]),
    )


def _extract_histograms(clusters: list[Counter[str]], timing: Timing) -> Ints:
    names = [f"{timing}:{bin_index}" for bin_index in range(len(BIN_EDGES_MS) - 1)]
    return np.array([[counters.get(name, 0) for name in names] for counters in clusters], np.int64)


def _compare_arms(histograms: dict[Arm, Ints], timing: Timing, quantile: float, holdout: float) -> LoadTime:
    estimates = {
        arm: _round_interval(estimate_quantile(histograms[arm], quantile, T_95))
        for arm in ARMS
        if has_enough_samples(histograms[arm])
    }
    difference = None
    verdict: Verdict = "too_little_data" if holdout else "no_holdout"
    if len(estimates) == len(ARMS):
        intervals = [estimate_quantile(histograms[arm], quantile, T_999) for arm in ARMS]
        difference = _round_interval(subtract_intervals(*intervals))
        verdict = (
            "faster"
            if difference["high"] < 0
            else "slower"
            if difference["low"] > 0
            else "no_clear_difference"
        )
    return LoadTime(
        timing=timing,
        quantile=quantile,
        sample_sizes={arm: int(histograms[arm].sum()) for arm in ARMS},
        prefetch=estimates.get("prefetch"),
        holdout=estimates.get("holdout"),
        difference=difference,
        verdict=verdict,
    )


def _round_interval(interval: Interval) -> DurationEstimate:
    estimate, low, high = (round(value, 1) for value in interval)
    return DurationEstimate(estimate=estimate, low=low, high=high)
