"""Exports the status as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from aiohttp import web
from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nextpage.errors import UnavailableError
from nextpage.serving.health import Health
from nextpage.serving.service import Service
from nextpage.web.measurement.metrics import build_prefetch_metrics
from nextpage.web.measurement.routes import MEASUREMENT_RECORDER
from nextpage.web.operator.request_metrics import REQUEST_METRICS
from nextpage.web.public.routes import PublicRoutes

_STATUS_METRICS = (
    ("events_read_total", "events.read", "Records read."),
    ("events_learned_total", "events.learned", "Page views in the model."),
    ("events_pending", "events.pending", "Records read and not yet learned."),
    ("lag_records", "lag", "Source records beyond the checkpoint. Absent while Kafka is unavailable."),
    ("gap_records", "gap", "Records that retention deleted before they were learned."),
    ("sessions_open", "sessions.open", "Open sessions."),
    ("sessions_closed_total", "sessions.closed", "Closed sessions."),
    ("chunks_total", "chunks", "Chunks merged."),
    ("pages", "pages", "Pages in the model."),
    ("pages_budget", "budget.pages", "Maximum number of pages."),
    ("pages_dropped_total", "dropped.pages", "Pages evicted to stay within the budget."),
    ("stored_rules", "budget.stored_rules", "Counts in the model, of all kinds."),
    ("rules_budget", "budget.rules", "Maximum number of counts."),
    ("rules_dropped_total", "dropped.rules", "Counts evicted to stay within the budget."),
    ("checkpoint_timestamp_seconds", "committed_at", "When the last checkpoint was written."),
)
"""Each metric's name, its key path in the status, and its help text."""
_LEARNER_COMPONENTS = ("learn", "the learner")
"""The health component of a worker's learner and of `serve`'s. A standby reports no state for it."""


class MetricsExporter:
    def __init__(self, service: Service, public: PublicRoutes | None) -> None:
        self._service, self._public = service, public

    async def handle_scrape(self, request: web.Request) -> web.Response:
        """Respond even without a model, so that an alert can distinguish "not ready" from "down"."""
        is_ready = not self._service.get_readiness_errors()
        metrics = [
            _build_metric("ready", "Whether /readyz succeeds.", is_ready),
            *_build_health_metrics(self._service.health),
            *request.app[REQUEST_METRICS].collect_metrics(),
            *PROCESS_COLLECTOR.collect(),
        ]
        with suppress(UnavailableError):
            metrics += _build_status_metrics(await self._service.get_status(count_rules=False))
        if recorder := request.app.get(MEASUREMENT_RECORDER):
            with suppress(UnavailableError):
                metrics += build_prefetch_metrics(await recorder.get_report())
        if self._public:
            counts_by_status = {
                (str(code),): count for code, count in sorted(self._public.response_counts.items())
            }
            has_untrusted_proxy = bool(self._public.ip_resolver.untrusted_proxy)
            metrics += [
                _build_metric(
                    "public_requests_total", "Requests to the public port.", counts_by_status, "code"
                ),
                _build_metric(
                    "untrusted_proxy", "Whether an untrusted proxy hides client IPs.", has_untrusted_proxy
                ),
            ]
        return web.Response(
            body=generate_latest(_StaticCollector(metrics)),
            headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
        )


class _StaticCollector(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _build_health_metrics(health: Health) -> Iterator[Metric]:
    states = health.get_component_states()
    yield _build_metric("healthy", "Whether every component has started and works.", not health.get_errors())
    yield _build_metric(
        "component_healthy",
        "Whether the component's latest attempt succeeded.",
        {(component,): is_healthy for component, is_healthy in sorted(states.items())},
        "component",
    )
    yield _build_metric(
        "learner_active",
        "Whether this process is the active learner, and its latest attempt succeeded.",
        any(map(states.get, _LEARNER_COMPONENTS)),
    )


def _build_status_metrics(status: Mapping[str, Any]) -> Iterator[Metric]:
    for name, key_path, help_text in _STATUS_METRICS:
        group, _, field = key_path.rpartition(".")
        if (value := (status[group] if group else status)[field]) is not None:
            yield _build_metric(name, help_text, value)
    for kind in ("skipped", "rejected"):
        counts_by_reason = {(reason,): count for reason, count in status["events"][kind].items()}
        yield _build_metric(f"events_{kind}_total", f"Records {kind}.", counts_by_reason, "reason")
    if status["as_of"]:
        newest_click_time = datetime.fromisoformat(status["as_of"]).timestamp()
        yield _build_metric(
            "newest_click_timestamp_seconds", "The time of the newest click learned.", newest_click_time
        )
    scores = {
        (strategy, measure): value
        for strategy, measures in status["accuracy"].items()
        for measure, value in measures.items()
        if value is not None and measure != "predictions"
    }
    yield _build_metric(
        "accuracy", "Accuracy on sampled clicks, before each is learned.", scores, "strategy", "measure"
    )


def _build_metric(name: str, help_text: str, values: float | Mapping[Any, float], *labels: str) -> Metric:
    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(f"nextpage_{name}", help_text, labels=labels)
    for label_values, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(label_values, value)
    return family
