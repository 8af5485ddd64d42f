"""The results that Kim's paper gives in its text (section 4), all on the msnbc data."""

from typing import Any

METRICS = ("accuracy", "coverage", "rule_accuracy")

_PERCENTAGES: dict[tuple[str, str, str], dict[int, float]] = {
    ("ordered", "simple", "accuracy"): {2: 21.57, 3: 20.94, 4: 18.33},
    ("ordered", "simple", "coverage"): {4: 7.87},
    ("ordered", "simple", "rule_accuracy"): {3: 25.79, 4: 38.19},
    ("ordered", "wrm", "accuracy"): {2: 22.28},
    ("ordered", "wrm", "rule_accuracy"): {3: 29.33, 4: 29.33},
    ("ordered", "rm", "accuracy"): {2: 21.57},
    ("ordered", "rm", "rule_accuracy"): {3: 25.78, 4: 29.33},
    ("boolean", "simple", "accuracy"): {2: 17.73, 3: 8.22, 4: 18.72},
    ("boolean", "simple", "coverage"): {2: 99.96, 3: 83.54, 4: 38.01},
    ("boolean", "simple", "rule_accuracy"): {4: 24.54},
    ("boolean", "wrm", "accuracy"): {2: 14.16},
    ("boolean", "wrm", "rule_accuracy"): {4: 24.42},
    ("boolean", "rm", "accuracy"): {2: 16.51},
    ("boolean", "rm", "rule_accuracy"): {4: 23.59},
}
"""By rule kind, model and metric, then by the position of the predicted page."""
_RULE_COUNTS = {
    ("ordered", "simple"): 427,
    ("ordered", "wrm"): 8123,
    ("boolean", "simple"): 536,
    ("boolean", "wrm"): 10187,
    ("boolean", "rm"): 359,
}


def get_published_results(kind: str, model: str, position: int) -> dict[str, Any]:
    """Return each metric as a fraction, and the rule count. A value is None if the paper has only a chart."""
    percentages = {name: _PERCENTAGES.get((kind, model, name), {}).get(position) for name in METRICS}
    fractions = {name: percent and round(percent / 100, 4) for name, percent in percentages.items()}
    return fractions | {"rules": _RULE_COUNTS.get((kind, model))}


def build_comparison_table(rows: list[dict[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """Return the headers and cells for `KimExperiment.build_rows`, each measured value beside the published one."""
    headers = ["kind", "model", "page"]
    for name in ("accuracy", "coverage", "rule accuracy", "rules"):
        headers += [name, "paper"]
    return headers, list(map(_format_cells, rows))


def _format_cells(row: dict[str, Any]) -> list[Any]:
    cells = [row["representation"], row["model"], row["position"]]
    for name, format_spec in [*((metric, ".2%") for metric in METRICS), ("rules", ",")]:
        cells += [
            "–" if value is None else format(value, format_spec) for value in (row[name], row["paper"][name])
        ]
    return cells
