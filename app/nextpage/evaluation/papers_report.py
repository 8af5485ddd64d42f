"""The HTML report of `nextpage reproduce --report`, whose charts correspond to the figures of both papers."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from nextpage.arrays import Floats
from nextpage.evaluation.html_report import Block, Chart, ReportTable, Section, render_report
from nextpage.evaluation.kim import KINDS, MODELS, POSITIONS, KimExperiment
from nextpage.evaluation.miner_benchmark import ALGORITHMS, benchmark_miners
from nextpage.evaluation.published import METRICS, build_comparison_table, get_published_results
from nextpage.mining.itemsets.transactions import MAX_BITMASK_PAGES

KAPPAS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99)
_POSITION_LABELS = ("2nd page", "3rd page", "4th page")


def render_papers_report(experiment: KimExperiment, dataset_name: str, clock: Callable[[], float]) -> str:
    """Return the report's HTML. `clock` returns CPU seconds, and times the itemset miners."""
    sections = [
        _build_summary_section(experiment),
        _build_model_size_section(experiment),
        _build_per_chunk_section(
            experiment, "accuracy", "Figure 3: accuracy", "The fraction of next pages predicted correctly."
        ),
        _build_gain_section(experiment),
        _build_coverage_section(experiment),
        _build_merged_coverage_section(experiment),
        _build_per_chunk_section(
            experiment, "rule_accuracy", "Figure 7: rule accuracy", "Accuracy where a rule answered."
        ),
        _build_kappa_sweep_section(experiment),
        _build_apriori_section(experiment, clock),
    ]
    subtitle = (
        f"{dataset_name}: {len(experiment.sessions):,} sessions over {experiment.page_count:,} pages, "
        f"in {len(experiment.chunks)} chunks of {experiment.chunk_size:,}. "
        f"P = {experiment.options.record_length}, κ = {experiment.kappa:g}."
    )
    return render_report("Kim's SAR model and top-down Apriori", sections, subtitle)


def _build_summary_section(experiment: KimExperiment) -> Section:
    thresholds = (experiment.options.get_thresholds(kind, experiment.page_count) for kind in KINDS)
    text = (
        "Each chunk is predicted by the rules of the previous chunk (simple), of all earlier chunks (wrm), or of "
        "all earlier chunks, merged (rm). Figures are means over the chunks. The paper's are on the msnbc data, and "
        "a dash marks one that its text does not give. Minimum support and confidence are {:.3g} and {:.3g} for "
        "ordered rules, and {:.3g} and {:.3g} for boolean rules."
    ).format(*(threshold for pair in thresholds for threshold in pair))
    table = ReportTable(*build_comparison_table(experiment.build_rows()))
    return Section("Measured and published results", [text, table])


def _build_model_size_section(experiment: KimExperiment) -> Section:
    charts = []
    for kind in KINDS:
        rule_counts = {model: experiment.hit_counts[kind, model].rule_counts for model in MODELS}
        chunk_counts = range(1, len(experiment.chunks))
        charts.append(_build_chart(chunk_counts, rule_counts, "chunks mined", "rules", f"{kind} rules"))
    return Section("Figure 2: the size of each model", charts)


def _build_per_chunk_section(experiment: KimExperiment, metric: str, title: str, text: str) -> Section:
    blocks: list[Block] = [f"{text} A dashed line is the paper's mean."]
    for model, (column, label) in product(MODELS, enumerate(_POSITION_LABELS)):
        measured = _compute_per_chunk_percentages(experiment, model, metric, column)
        published = {kind: get_published_results(kind, model, POSITIONS[column])[metric] for kind in KINDS}
        references = {kind: 100 * fraction for kind, fraction in published.items() if fraction}
        chunk_numbers = _get_test_chunk_numbers(experiment)
        blocks.append(
            _build_chart(chunk_numbers, measured, "chunk", "%", f"{model}, {label}", references=references)
        )
    return Section(title, blocks)


def _build_gain_section(experiment: KimExperiment) -> Section:
    measured_gains, published_gains = {}, {}
    for model in MODELS:
        measured = (experiment.hit_counts[kind, model].compute_mean("accuracy") for kind in KINDS)
        measured_gains[model] = [
            100 * (ordered / boolean - 1) if boolean else np.nan
            for ordered, boolean in zip(*measured, strict=True)
        ]
        published = (
            [get_published_results(kind, model, position)["accuracy"] for kind in KINDS]
            for position in POSITIONS
        )
        published_gains[model] = [
            100 * (ordered / boolean - 1) if ordered and boolean else np.nan for ordered, boolean in published
        ]
    published_caption = "Published, where the paper's text gives both accuracies"
    charts = [
        _build_chart(_POSITION_LABELS, measured_gains, "", "gain, %", "Measured", "bar"),
        _build_chart(_POSITION_LABELS, published_gains, "", "gain, %", published_caption, "bar"),
    ]
    return Section("Figure 4: the accuracy that ordered rules gain over boolean ones", charts)


def _build_coverage_section(experiment: KimExperiment) -> Section:
    blocks: list[Block] = [
        "The fraction of predictions that came from a rule. The rest came from popularity."
    ]
    for model in MODELS:
        means = {
            kind: 100 * np.array(experiment.hit_counts[kind, model].compute_mean("coverage"))
            for kind in KINDS
        }
        blocks.append(_build_chart(_POSITION_LABELS, means, "", "%", model, "bar"))
    return Section("Figure 5: rule coverage", blocks)


def _build_merged_coverage_section(experiment: KimExperiment) -> Section:
    charts, chunk_numbers = [], _get_test_chunk_numbers(experiment)
    for column in (1, 2):
        coverage = _compute_per_chunk_percentages(experiment, "rm", "coverage", column)
        charts.append(_build_chart(chunk_numbers, coverage, "chunk", "%", _POSITION_LABELS[column]))
    return Section("Figure 6: the coverage of the merged model, chunk by chunk", charts)


def _build_kappa_sweep_section(experiment: KimExperiment) -> Section:
    blocks: list[Block] = [
        "The paper does not give its κ. These are the simple models, with the paper's figures dashed."
    ]
    for kind in KINDS:
        counts_by_kappa = experiment.score_model(kind, "simple", KAPPAS)
        for metric in METRICS:
            means = 100 * np.array([hit_counts.compute_mean(metric) for hit_counts in counts_by_kappa])
            measured = dict(zip(_POSITION_LABELS, means.T, strict=True))
            published = (get_published_results(kind, "simple", position)[metric] for position in POSITIONS)
            references = {
                label: 100 * fraction
                for label, fraction in zip(_POSITION_LABELS, published, strict=True)
                if fraction
            }
            caption = f"{kind}, {metric.replace('_', ' ')}"
            blocks.append(_build_chart(KAPPAS, measured, "κ", "%", caption, references=references))
    return Section("A sweep of κ", blocks)


def _build_apriori_section(experiment: KimExperiment, clock: Callable[[], float]) -> Section:
    max_size = None if experiment.page_count <= MAX_BITMASK_PAGES else 3
    timings = benchmark_miners(experiment.sessions, experiment.keys, max_size, clock)
    text = (
        "Suneetha and Krishnamoorti claim half the scans and about 60% of the time. As published, their algorithm "
        "finds only the itemsets that equal a full transaction; ours finds all. Eclat is the default of nextpage "
        f"itemsets. Each was timed once.{f' Itemsets have up to {max_size} pages.' if max_size else ''}"
    )
    supports = [timing.support for timing in timings]
    milliseconds = {name: [1000 * timing.seconds[name] for timing in timings] for name in ALGORITHMS}
    scans = {name: [timing.scans[name] for timing in timings] for name in ALGORITHMS}
    rows = [
        [timing.support, timing.itemset_count, timing.full_transaction_count]
        + [f"{cost['top-down'] / max(cost['apriori'], 1e-9):.0%}" for cost in (timing.scans, timing.seconds)]
        for timing in timings
    ]
    headers = [
        "support",
        "frequent itemsets",
        "found as published",
        "top-down's share of scans",
        "and of time",
    ]
    charts = [
        _build_chart(supports, milliseconds, "minimum support", "CPU ms", "Time"),
        _build_chart(supports, scans, "minimum support", "scans", "Scans of the sessions", "bar"),
    ]
    return Section("Top-down against classical Apriori", [text, *charts, ReportTable(headers, rows)])


def _compute_per_chunk_percentages(
    experiment: KimExperiment, model: str, metric: str, column: int
) -> dict[str, Floats]:
    """Return, by rule kind, `metric` for each test chunk at `POSITIONS[column]`."""
    return {
        kind: 100 * experiment.hit_counts[kind, model].compute_metric(metric)[:, column] for kind in KINDS
    }


def _get_test_chunk_numbers(experiment: KimExperiment) -> range:
    """Return the one-based numbers of the predicted chunks, which are all but the first."""
    return range(2, len(experiment.chunks) + 1)


def _build_chart(
    categories: Sequence[Any],
    values_by_name: Mapping[Any, Any],
    x_label: str,
    y_label: str,
    caption: str,
    series_type: str = "line",
    references: Mapping[str, float] | None = None,
) -> Chart:
    """Each of `references` is drawn as a dashed horizontal line, in the colour of the series with its name."""
    series: list[dict[str, Any]] = [
        {"name": name, "type": series_type, "data": np.round(values, 2).tolist()}
        for name, values in values_by_name.items()
    ]
    dashed_style = {"lineStyle": {"type": "dashed", "width": 1}, "symbol": "none", "tooltip": {"show": False}}
    for name, value in (references or {}).items():
        series.append({"name": name, "type": "line", "data": [value] * len(categories), **dashed_style})
    option = {
        "legend": {},
        "tooltip": {"trigger": "axis"},
        "xAxis": {
            "type": "category",
            "data": list(categories),
            "name": x_label,
            "nameLocation": "middle",
            "nameGap": 26,
        },
        "yAxis": {"type": "value", "name": y_label, "scale": series_type == "line"},
        "series": series,
    }
    return Chart(option, caption)
