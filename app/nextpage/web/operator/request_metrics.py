"""Counts and times the HTTP requests of both ports."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate
from time import perf_counter

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

_BUCKET_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
_UNMATCHED_ROUTE = "unmatched"

type _RouteKey = tuple[str, str]
"""The port's name, and the route's template."""


class RequestMetrics:
    """A route label is a template from the router, never a client's text, so the number of series is bounded.

    Only the event loop updates the counters, so they need none of `prometheus_client.Histogram`'s locks.
    """

    def __init__(self) -> None:
        self._request_counts = Counter[tuple[_RouteKey, int]]()
        self._bucket_counts = defaultdict[_RouteKey, list[int]](lambda: [0] * (len(_BUCKET_BOUNDS_S) + 1))
        self._duration_sums = defaultdict[_RouteKey, float](float)

    def instrument_app(self, app: web.Application, port_name: str) -> web.Application:
        """Add the outermost middleware to `app`, so that refused requests are counted too. Returns `app`."""

        @web.middleware
        async def record_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            started_at, status = perf_counter(), 500
            try:
                response = await handler(request)
                status = response.status
            except web.HTTPException as error:
                status = error.status
                raise
            finally:
                duration, resource = perf_counter() - started_at, request.match_info.route.resource
                key = port_name, _UNMATCHED_ROUTE if resource is None else resource.canonical
                self._request_counts[key, status] += 1
                self._bucket_counts[key][bisect_left(_BUCKET_BOUNDS_S, duration)] += 1
                self._duration_sums[key] += duration
            return response

        app.middlewares.insert(0, record_request)
        return app

    def collect_metrics(self) -> list[Metric]:
        requests = CounterMetricFamily(
            "nextpage_http_requests_total", "HTTP requests.", labels=["port", "route", "code"]
        )
        for (key, status), count in sorted(self._request_counts.items()):
            requests.add_metric([*key, str(status)], count)
        durations = HistogramMetricFamily(
            "nextpage_http_request_duration_seconds", "Time in the request handler.", labels=["port", "route"]
        )
        bounds = [*map(str, _BUCKET_BOUNDS_S), "+Inf"]
        for key, counts in sorted(self._bucket_counts.items()):
            buckets = list(zip(bounds, accumulate(counts), strict=True))
            durations.add_metric(key, buckets, self._duration_sums[key])
        return [requests, durations]


REQUEST_METRICS = web.AppKey("request_metrics", RequestMetrics)
"""The operator app's instance, which `/metrics` exports."""
