"""Starts the HTTP servers on the operator port and the public port."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.predict.query import MAX_QUERY_BYTES
from nextpage.serving.service import Service
from nextpage.serving.sitemap_refresher import SitemapRefresher
from nextpage.web.common.responses import handle_errors
from nextpage.web.measurement.local_store import LocalCounterStore
from nextpage.web.measurement.recorder import CounterStore, MeasurementRecorder
from nextpage.web.measurement.routes import MEASUREMENT_RECORDER, handle_prefetch_report
from nextpage.web.operator.analytics_routes import AnalyticsRoutes
from nextpage.web.operator.api import ApiRoutes
from nextpage.web.operator.auth import build_auth_middlewares, check_bind_address
from nextpage.web.operator.catalog_routes import CatalogRoutes
from nextpage.web.operator.dashboard import DashboardRoutes
from nextpage.web.operator.health_routes import HealthRoutes
from nextpage.web.operator.metrics import MetricsExporter
from nextpage.web.operator.request_metrics import REQUEST_METRICS, RequestMetrics
from nextpage.web.public.routes import PublicRoutes

log = logging.getLogger(__name__)

_MAX_URL_BYTES = 1 << 16
_SHUTDOWN_TIMEOUT_S = 3
_KEEPALIVE_TIMEOUT_S = 620
"""Longer than load balancers' idle timeouts, so that they never reuse a connection that is being closed."""

# Malformed requests get a 400 but are not logged, or any client could fill the log with tracebacks and IPs.
_http_log = logging.getLogger("nextpage.web.http")
_http_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


def build_operator_app(
    service: Service,
    settings: Settings,
    public: PublicRoutes | None = None,
    events_topic: str | None = None,
    recorder: MeasurementRecorder | None = None,
) -> web.Application:
    app = web.Application(
        middlewares=[*build_auth_middlewares(settings), handle_errors], client_max_size=MAX_QUERY_BYTES
    )
    analytics = AnalyticsRoutes(service)
    app.add_routes(ApiRoutes(service, settings).build_routes())
    app.add_routes(CatalogRoutes(service, settings).build_routes())
    app.add_routes(HealthRoutes(service).build_routes())
    app.add_routes(analytics.build_routes())
    app.add_routes(DashboardRoutes(service, settings, analytics, public, events_topic).build_routes())
    app.router.add_get("/metrics", MetricsExporter(service, public).handle_scrape)
    if recorder:
        app[MEASUREMENT_RECORDER] = recorder
        app.router.add_get("/v1/prefetch", handle_prefetch_report)
    app[REQUEST_METRICS] = RequestMetrics()
    return app[REQUEST_METRICS].instrument_app(app, "operator")


@asynccontextmanager
async def serve_http(
    service: Service, settings: Settings, events_topic: str | None = None, state_directory: Path | None = None
) -> AsyncIterator[None]:
    """Serve HTTP while the block runs. On exit, in-flight requests get `_SHUTDOWN_TIMEOUT_S` to finish.

    `events_topic` is the Kafka topic that `service` consumes, if any. The dashboard displays it. With a topic,
    prefetch measurements are stored in Redis, and otherwise in `state_directory`, or only in memory.
    """
    check_bind_address(settings)
    store = _create_redis_store(settings) if events_topic else LocalCounterStore(state_directory)
    recorder = MeasurementRecorder(store, settings)
    public = PublicRoutes(service, settings, recorder) if settings.site else None
    async with recorder.flush_periodically(), AsyncExitStack() as stack:
        operator_app = build_operator_app(service, settings, public, events_topic, recorder)
        operator_server = listen_on_port(operator_app, settings.host, settings.port)
        messages = [f"Dashboard and API at {await stack.enter_async_context(operator_server)}/"]
        if public:
            public_app = operator_app[REQUEST_METRICS].instrument_app(public.build_app(), "public")
            public_server = listen_on_port(public_app, settings.public_host, settings.public_port, "PUBLIC_")
            messages.append(f"Browser script at {await stack.enter_async_context(public_server)}/nextpage.js")
        if public and not settings.sitemap:  # A catalog allows its own pages to be prefetched.
            stack.callback(asyncio.create_task(public.pattern_proposer.log_proposals()).cancel)
        if settings.sitemap:
            stack.callback(
                asyncio.create_task(SitemapRefresher(service, settings).refresh_periodically()).cancel
            )
        for message in messages:
            log.info("%s", message)
        yield


def _create_redis_store(settings: Settings) -> CounterStore:
    # Imported here, so that `serve` does not load the Redis client.
    from nextpage.storage.redis.counter_store import RedisCounterStore

    return RedisCounterStore(settings)


@asynccontextmanager
async def listen_on_port(
    app: web.Application, host: str, port: int, setting_prefix: str = ""
) -> AsyncIterator[str]:
    """Serve `app` and yield its URL. `setting_prefix` selects the host and port settings that an error names."""
    runner = web.AppRunner(
        app,
        logger=_http_log,
        access_log=None,
        shutdown_timeout=_SHUTDOWN_TIMEOUT_S,
        keepalive_timeout=_KEEPALIVE_TIMEOUT_S,
        max_line_size=_MAX_URL_BYTES,
        auto_decompress=False,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise NextpageError(
                f"cannot listen on {host}:{port} ({reason}): free the port, or change "
                f"NEXTPAGE_{setting_prefix}PORT or NEXTPAGE_{setting_prefix}HOST"
            ) from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
