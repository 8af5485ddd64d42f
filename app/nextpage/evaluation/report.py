"""The HTML report of `nextpage evaluate --report`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nextpage.arrays import Array, Bools, Ints
from nextpage.evaluation.click_results import CALIBRATION_BINS, TOP_PREDICTIONS
from nextpage.evaluation.evaluator import EvaluationResults
from nextpage.evaluation.html_report import Chart, ReportTable, Section, render_report
from nextpage.ranking.baselines import BASELINES

PREFETCH_THRESHOLDS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MAX_PERIODS = 40
_MIN_CLICKS_PER_POINT = 20
"""A chart point with fewer clicks would be mostly sampling noise."""
_MAX_POSITION = 15


def build_score_table(results: EvaluationResults) -> tuple[list[str], list[list[Any]]]:
    """Return the headers, and a row of metrics for each strategy and baseline."""
    scores = results.compute_scores()
    rows = [[name, *map(_format_metric, metrics.values())] for name, metrics in scores.items()]
    return ["strategy", *next(iter(scores.values()))], rows


def _format_metric(value: float) -> int | str | None:
    return value if isinstance(value, int) else None if np.isnan(value) else f"{value:.3f}"


def write_report(report_path: Path, results: EvaluationResults, input_paths: list[str]) -> None:
    protocol = "by a model frozen after training" if results.frozen else "each chunk before it was learned"
    source = ", ".join(Path(path).name for path in input_paths) or "Sessions"
    definitions = (
        "hit@k is the fraction of clicks whose page was among the top k predictions, and mrr@20 is the mean "
        "reciprocal rank. Coverage is the fraction that a rule answered. ece is the expected calibration error "
        "of the top prediction, and exit_ece that of the exit probability, which all strategies share."
    )
    sections = [
        Section("Scores", [ReportTable(*build_score_table(results)), definitions]),
        _build_time_section(results),
        _build_position_section(results),
        _build_calibration_section(results),
        _build_prefetching_section(results),
    ]
    subtitle = f"{source}: {len(results.time):,} clicks predicted, {protocol}."
    html = render_report("Next-page prediction accuracy", sections, subtitle)
    report_path.write_text(html, "utf-8", errors="replace")


def _build_time_section(results: EvaluationResults) -> Section:
    order, click_count = np.argsort(results.time, kind="stable"), len(results.time)
    period_count = max(1, min(_MAX_PERIODS, click_count // (10 * _MIN_CLICKS_PER_POINT)))
    periods = np.empty(click_count, np.int64)
    periods[order] = np.arange(click_count) * period_count // click_count
    x_axis = {"type": "time", "name": "event time (UTC)"}
    text = "Each point covers the same number of clicks. Data without timestamps gets synthetic ones."
    charts = _build_accuracy_charts(results, periods, results.time // 1000, x_axis)
    return Section("Accuracy over time", [text, *charts])


def _build_position_section(results: EvaluationResults) -> Section:
    positions = np.minimum(results.position, _MAX_POSITION)
    x_axis = {"name": f"pages before the click (capped at {_MAX_POSITION})", "min": 1, "minInterval": 1}
    charts = _build_accuracy_charts(results, positions, positions, x_axis)
    return Section("Accuracy by position in the session", charts)


def _build_accuracy_charts(
    results: EvaluationResults, groups: Ints, x_values: Array, x_axis: Mapping[str, Any]
) -> list[Chart]:
    """Plot the mean hit@1 and mrr@20 of each group. `groups` and `x_values` have one element per click."""
    group_sizes = np.bincount(groups)
    plotted_mask = _mark_plotted_groups(group_sizes)

    def compute_points(y_values: Array) -> Array:
        sums = np.array([np.bincount(groups, values)[plotted_mask] for values in (x_values, y_values)])
        points: Array = (sums / group_sizes[plotted_mask]).T
        return points

    by_strategy = results.click_results.items()
    hit_lines = {name: compute_points(clicks.rank == 1) for name, clicks in by_strategy}
    mrr_lines = {name: compute_points(clicks.reciprocal_rank) for name, clicks in by_strategy}
    return [_build_line_chart(hit_lines, x_axis, "hit@1"), _build_line_chart(mrr_lines, x_axis, "mrr@20")]


def _mark_plotted_groups(group_sizes: Ints) -> Bools:
    """Return a mask of the groups with `_MIN_CLICKS_PER_POINT` clicks or, if there is none, of the largest."""
    return group_sizes >= min(_MIN_CLICKS_PER_POINT, int(group_sizes.max()))


def _build_calibration_section(results: EvaluationResults) -> Section:
    reliability_lines, histograms = {}, {}
    for name, click_results in results.click_results.items():
        if not click_results.has_probabilities:
            continue
        click_counts, expected_hits, observed_hits = click_results.compute_calibration()
        plotted_mask = _mark_plotted_groups(click_counts)
        hit_sums = np.array([expected_hits[plotted_mask], observed_hits[plotted_mask]]).T
        reliability_lines[name] = hit_sums / click_counts[plotted_mask, None]
        bin_centers = (np.arange(len(click_counts)) + 0.5) / CALIBRATION_BINS
        histograms[name] = np.array([bin_centers, click_counts / len(click_results)]).T
    x_axis = {"name": "probability of the top prediction", "min": 0, "max": 1}
    diagonal = {
        "type": "line",
        "data": [[0, 0], [1, 1]],
        "symbol": "none",
        "color": "#888",
        "silent": True,
        "lineStyle": {"type": "dotted", "width": 1},
    }
    text = "On the dotted line, the observed hit rate equals the predicted probability."
    charts = [
        _build_line_chart(reliability_lines, x_axis, "observed hit rate", diagonal),
        _build_line_chart(histograms, x_axis, "fraction of all clicks"),
    ]
    return Section("Calibration", [text, *charts])


def _build_prefetching_section(results: EvaluationResults) -> Section:
    """The chart shows every strategy, and the table only the first."""
    tradeoffs = {
        name: np.array([results.simulate_prefetching(name, threshold) for threshold in PREFETCH_THRESHOLDS])
        for name, click_results in results.click_results.items()
        if click_results.has_probabilities
    }
    first_name, first_tradeoff = next(iter(tradeoffs.items()))
    rows = [
        [
            f"{threshold:.2f}",
            f"{100 * hits:.1f}",
            f"{100 * wasted_loads:.1f}",
            f"{wasted_loads / hits:.2f}" if hits else None,
        ]
        for threshold, (hits, wasted_loads) in zip(PREFETCH_THRESHOLDS, first_tradeoff.tolist(), strict=True)
    ]
    text = (
        f"At each page, up to {TOP_PREDICTIONS} predictions are loaded if probability × (1 − exit probability) "
        "reaches the threshold. Figures are per 100 clicks. Every load on a session's last page is wasted."
    )
    lines = {name: 100 * tradeoff[:, ::-1] for name, tradeoff in tradeoffs.items()}
    table = ReportTable(["threshold", "hits", "wasted loads", "wasted per hit"], rows, first_name)
    return Section(
        "Prefetching: hits against wasted loads",
        [text, _build_line_chart(lines, {"name": "wasted loads"}, "hits"), table],
    )


def _build_line_chart(
    lines: Mapping[str, Array], x_axis: Mapping[str, Any], y_label: str, *extra_series: Mapping[str, Any]
) -> Chart:
    """`lines` maps each strategy or baseline to its points, of shape [points, 2]."""
    series = [
        {
            "type": "line",
            "name": name,
            "data": points.round(4).tolist(),
            "symbolSize": 4,
            "lineStyle": {"type": "dashed" if name in BASELINES else "solid"},
        }
        for name, points in lines.items()
    ]
    option = {
        "useUTC": True,
        "legend": {"type": "scroll"},
        "grid": {"top": 60},
        "xAxis": {"type": "value", "nameLocation": "middle", "nameGap": 26, **x_axis},
        "yAxis": {"type": "value", "name": y_label, "nameTextStyle": {"align": "left"}},
        "series": [*series, *extra_series],
    }
    return Chart(option)
