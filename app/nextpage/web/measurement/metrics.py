"""Converts the prefetch report to Prometheus metrics. They are gauges, because the report's window moves."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric

from nextpage.web.measurement.report import PrefetchReport

_TOTAL_DESCRIPTIONS = {
    "views": "Page views that the script measured",
    "clicks": "Page loads from a link on the site",
    "clicks_served": "Clicks that a prefetch served",
    "loads": "Prefetches issued",
    "loads_used": "Prefetches that served a navigation",
    "loads_wasted": "Prefetches that served no navigation",
}


def build_prefetch_metrics(report: PrefetchReport) -> Iterator[Metric]:
    def create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
        help_text = f"{description}, on all workers in the last {report['days']} days."
        return GaugeMetricFamily(f"nextpage_prefetch_{name}", help_text, labels=labels)

    arms: Mapping[str, Mapping[str, Any]] = report["arms"]
    for name, description in _TOTAL_DESCRIPTIONS.items():
        gauge = create_gauge(name, description, "arm")
        for arm, totals in arms.items():
            gauge.add_metric([arm], totals[name])
        yield gauge

    gauge = create_gauge("status_views", "Page views by whether or why nothing was prefetched", "status")
    for status, view_count in report["views_by_status"].items():
        gauge.add_metric([status], view_count)
    yield gauge

    description = "Load time of each arm and their difference, with confidence bounds"
    gauge = create_gauge("load_time_seconds", description, "timing", "percentile", "arm", "bound")
    rows: Sequence[Mapping[str, Any]] = report["load_times"]
    for row in rows:
        for arm in (*arms, "difference"):
            for bound, duration_ms in (row[arm] or {}).items():
                gauge.add_metric(
                    [row["timing"], f"{row['quantile'] * 100:g}", arm, bound], duration_ms / 1000
                )
    yield gauge
