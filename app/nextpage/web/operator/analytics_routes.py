"""The analytics routes of the operator port: pages, paths, itemsets, changes, flows and trends."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import orjson
from aiohttp import web
from cachetools import LRUCache

from nextpage.errors import NextpageError
from nextpage.predict.flow_steps import FlowsQuery, TrendsQuery, compute_flow
from nextpage.predict.flows import FlowAnalyzer, PageCount
from nextpage.predict.listing import (
    CompareQuery,
    ItemsetQuery,
    Listing,
    ListingQuery,
    PageQuery,
    PathQuery,
    select_changes,
    select_itemsets,
    select_pages,
    select_paths,
)
from nextpage.predict.periods import select_period
from nextpage.predict.predictor import Predictor
from nextpage.serving.service import Service
from nextpage.snapshot.period_coverage import describe_kept_days
from nextpage.web.common.responses import build_json_response
from nextpage.web.operator.parameters import parse_query
from nextpage.web.operator.rule_routes import MAX_PAGE_SIZE, RuleRoutes, build_listing_headers

_RESPONSE_CACHE_SIZE = 32
_MAX_CACHED_RESPONSE_BYTES = 1 << 20

type _Result = tuple[Any, dict[str, str]]
"""The body and the headers of a response."""


class _SnapshotCache:
    """The flow analyzer and the responses, by request URL, for one model snapshot."""

    def __init__(self, predictor: Predictor) -> None:
        self.flows = FlowAnalyzer(predictor.snapshot, predictor.hidden_mask)
        self.responses: LRUCache[str, _Result] = LRUCache(_RESPONSE_CACHE_SIZE)


class AnalyticsRoutes:
    """Runs one query at a time in a worker thread, so that predictions are not blocked."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._caches = WeakKeyDictionary[Predictor, _SnapshotCache]()
        self._query_lock = asyncio.Lock()

    def build_routes(self) -> list[web.RouteDef]:
        return [
            *RuleRoutes(self._service).build_routes(),
            web.get("/v1/pages", partial(self.handle_listing, PageQuery, select_pages)),
            web.get("/v1/paths", partial(self.handle_listing, PathQuery, select_paths)),
            web.get("/v1/itemsets", partial(self.handle_listing, ItemsetQuery, select_itemsets)),
            web.get("/v1/compare", partial(self.handle_listing, CompareQuery, select_changes)),
            web.get("/v1/flows", self.handle_flows),
            web.get("/v1/trends", self.handle_trends),
            web.get("/v1/days", self.handle_days),
        ]

    async def handle_listing[Q: ListingQuery](
        self, query_class: type[Q], select: Callable[[Predictor, Q], Listing[Any]], request: web.Request
    ) -> web.Response:
        query = parse_query(query_class, request)
        if not 0 < query.limit <= MAX_PAGE_SIZE:
            raise NextpageError(f"limit: expected 1 to {MAX_PAGE_SIZE}; use offset for further rows")

        def compute_result(predictor: Predictor, _: FlowAnalyzer) -> _Result:
            listing = select(predictor, query)
            return listing.to_list(), build_listing_headers(listing.total_count, listing.warning)

        return await self._build_response(request, compute_result)

    async def get_top_pages(self, limit: int) -> list[PageCount]:
        """Return the `limit` most viewed pages. This is cheap, so it does not acquire the query lock."""
        predictor = self._service.predictor
        return await asyncio.to_thread(lambda: self._get_cache(predictor).flows.list_top_pages("", limit))

    async def handle_flows(self, request: web.Request) -> web.Response:
        query = parse_query(FlowsQuery, request)

        def compute_result(predictor: Predictor, flows: FlowAnalyzer) -> _Result:
            period_predictor, warning = select_period(predictor, query.period)
            if period_predictor is not predictor:
                flows = FlowAnalyzer(period_predictor.snapshot, period_predictor.hidden_mask)
            if not (flow := compute_flow(period_predictor, flows, query)):
                raise web.HTTPNotFound(text=query.describe_unknown_page())
            return flow, build_listing_headers(None, warning)

        return await self._build_response(request, compute_result)

    async def handle_trends(self, request: web.Request) -> web.Response:
        query = parse_query(TrendsQuery, request)
        return await self._build_response(
            request, lambda _, flows: (flows.compute_trends(query.span, query.limit), {})
        )

    async def handle_days(self, _: web.Request) -> web.Response:
        return build_json_response(describe_kept_days(self._service.predictor.snapshot))

    async def _build_response(
        self, request: web.Request, compute_result: Callable[[Predictor, FlowAnalyzer], _Result]
    ) -> web.Response:
        """Return the cached response to `request`, or run `compute_result` and serialize its result."""

        def get_or_compute(predictor: Predictor) -> _Result:
            cache = self._get_cache(predictor)
            if (response := cache.responses.get(request.raw_path)) is None:
                value, headers = compute_result(predictor, cache.flows)
                response = orjson.dumps(value), headers
                if len(response[0]) <= _MAX_CACHED_RESPONSE_BYTES:
                    cache.responses[request.raw_path] = response
            return response

        async with self._query_lock:
            body, headers = await asyncio.to_thread(get_or_compute, self._service.predictor)
        return build_json_response(body, headers=headers)

    def _get_cache(self, predictor: Predictor) -> _SnapshotCache:
        return self._caches.get(predictor) or self._caches.setdefault(predictor, _SnapshotCache(predictor))
