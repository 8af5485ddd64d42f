"""The routes of the public port: the browser scripts, prefetch plans, recommendations and beacons."""

import asyncio
import time
from collections import Counter
from itertools import islice
from urllib.parse import unquote

import msgspec
import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.predict.query import Answer
from nextpage.serving.service import Service
from nextpage.web.common.assets import STATIC_DIRECTORY, build_asset_handler
from nextpage.web.common.responses import build_json_error, build_json_response, handle_errors
from nextpage.web.common.site_origins import SiteOrigins
from nextpage.web.measurement.counters import assign_arm
from nextpage.web.measurement.recorder import MeasurementRecorder
from nextpage.web.public.beacon_parser import Beacon, BeaconParser, MeasurementBeacon, RequestMetadata
from nextpage.web.public.client_ip_resolver import ClientIpResolver
from nextpage.web.public.pattern_proposer import PatternProposer
from nextpage.web.public.prefetch_planner import PrefetchPlan, PrefetchPlanner
from nextpage.web.public.prefetch_policy import PrefetchPolicy
from nextpage.web.public.rate_limiter import RateLimiter
from nextpage.web.public.recommendations import LinkBuilder, RecommendationQuery
from nextpage.web.public.speculation_rules import build_speculation_rules

MAX_EVENT_BYTES = 8192
MAX_PENDING_EVENTS = 2000
MAX_PATH_LENGTH = 10

_RULE_CANDIDATE_COUNT = 20
_PLAN_CANDIDATE_COUNT = 100
"""Larger, because the script also loads an improbable page when its link is pressed."""
_NO_STORE_HEADERS = {"Cache-Control": "no-store"}
_BODY_TIMEOUT_S = 10
_IMMEDIATE_REJECTIONS_PER_SECOND = 300
_REJECTION_DELAY_S = 0.2
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "POST",
    "Access-Control-Allow-Headers": "Content-Type",
    "Access-Control-Max-Age": "7200",
}


class PublicRoutes:
    def __init__(self, service: Service, settings: Settings, recorder: MeasurementRecorder) -> None:
        self.ip_resolver = ClientIpResolver(settings)
        self.response_counts = Counter[int]()
        """The number of responses by HTTP status code."""
        self._service = service
        self._site = SiteOrigins(settings.site)
        self._beacon_parser = BeaconParser(settings, self._site)
        policy = PrefetchPolicy(settings, self._has_catalog)
        self._link_builder = LinkBuilder(settings, self._site)
        self.pattern_proposer = PatternProposer(service, policy)
        self._planner = PrefetchPlanner(policy, settings.prefetch_budget)
        self._recorder, self._holdout = recorder, settings.holdout
        self._limiter = RateLimiter(settings.public_rate)
        self._rejection_limiter = RateLimiter(_IMMEDIATE_REJECTIONS_PER_SECOND)
        self._pending_event_count = 0

    def build_app(self) -> web.Application:
        app = web.Application(
            middlewares=[self._apply_rate_limit_and_cors, handle_errors], client_max_size=MAX_EVENT_BYTES
        )
        app.add_routes(
            [
                *(
                    web.get(f"/{name}", build_asset_handler(STATIC_DIRECTORY / name, "public, max-age=3600"))
                    for name in ("nextpage.js", "nextpage-links.js")
                ),
                web.get("/recommendations", self.handle_recommendations),
                web.get("/speculation-rules", self.handle_speculation_rules),
                web.get("/prefetch-plan", self.handle_prefetch_plan),
                web.post("/events", self.handle_beacon),
                web.post("/measurements", self.handle_measurement),
                web.options("/events", self.handle_preflight),
            ]
        )
        return app

    @web.middleware
    async def _apply_rate_limit_and_cors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        now = time.monotonic()
        if self._limiter.try_acquire(self.ip_resolver.resolve_ip(request), now):
            response = await handler(request)
        else:
            # Rejections are throttled too: a flood of immediate 429s would starve the learner of CPU.
            if not self._rejection_limiter.try_acquire("all", now):
                await asyncio.sleep(_REJECTION_DELAY_S)
            response = build_json_error("too many requests from this address", 429, {"Retry-After": "1"})
        origin = request.headers.get("Origin", "")
        if self._site.match_origin(origin) == origin:
            response.headers["Access-Control-Allow-Origin"] = origin
        response.headers.add("Vary", "Origin")
        response.headers["X-Content-Type-Options"] = "nosniff"
        self.response_counts[response.status] += 1
        return response

    async def handle_preflight(self, _: web.Request) -> web.Response:
        return web.Response(status=204, headers=_PREFLIGHT_HEADERS)

    async def handle_beacon(self, request: web.Request) -> web.Response:
        metadata, body = await self._read_request(request)
        if self._pending_event_count >= MAX_PENDING_EVENTS:
            return _build_unavailable_response()
        self._pending_event_count += 1
        try:
            beacon = Beacon.parse(body)
            event = self._beacon_parser.encode_event(
                beacon, metadata, time.time_ns() // 1000, self._service.address_key
            )
            await self._service.record_event(event.key, event.value)
        except UnavailableError:
            return _build_unavailable_response()
        finally:
            self._pending_event_count -= 1
        self._record_measurement(beacon, metadata)
        return (
            build_json_response({"skipped": event.outcome.name.lower()}, 202)
            if event.outcome
            else web.Response(status=204)
        )

    async def handle_measurement(self, request: web.Request) -> web.Response:
        metadata, body = await self._read_request(request)
        self._record_measurement(MeasurementBeacon.parse(body), metadata)
        return web.Response(status=204)

    async def _read_request(self, request: web.Request) -> tuple[RequestMetadata, bytes]:
        headers = request.headers
        origin = self._site.match_origin(headers.get("Origin", ""))
        if not origin:
            raise web.HTTPForbidden(text="the Origin header must name one of the origins in NEXTPAGE_SITE")
        metadata = RequestMetadata(
            origin,
            self.ip_resolver.resolve_ip(request),
            headers.get("User-Agent", ""),
            headers.get("Sec-Purpose") or headers.get("Purpose", ""),
            headers.get("Referer", "") if headers.get("Sec-Fetch-Site") == "same-origin" else "",
        )
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                return metadata, await request.read()
        except TimeoutError:
            raise web.HTTPRequestTimeout from None

    def _record_measurement(self, beacon: MeasurementBeacon, metadata: RequestMetadata) -> None:
        if beacon.measurement and not metadata.get_skip_outcome():
            self._recorder.record_measurement(beacon.visitor, beacon.measurement, isinstance(beacon, Beacon))

    async def handle_prefetch_plan(self, request: web.Request) -> web.Response:
        try:
            plan, _ = await self._build_plan(request, _PLAN_CANDIDATE_COUNT)
        except UnavailableError:
            return _build_unavailable_response()
        return build_json_response(msgspec.json.encode(plan), headers=_NO_STORE_HEADERS)

    async def handle_speculation_rules(self, request: web.Request) -> web.Response:
        try:
            plan, origin = await self._build_plan(request, _RULE_CANDIDATE_COUNT)
        except UnavailableError:
            return _build_unavailable_response()
        body = orjson.dumps(build_speculation_rules(plan, origin))
        return web.Response(
            body=body.replace(b"<", b"\\u003c"),  # A server may inline the rules in a <script> element.
            content_type="application/speculationrules+json",
            headers=_NO_STORE_HEADERS,
        )

    async def handle_recommendations(self, request: web.Request) -> web.Response:
        query = RecommendationQuery.from_request(request)
        path, origin = self._resolve_path(request)
        try:
            answer = Answer.from_json(await self._service.answer_query(query.build_query(path)))
        except UnavailableError:
            return _build_unavailable_response()
        links = self._link_builder.build_links(answer.predictions, origin or self._site.default_origin)
        body = msgspec.json.encode({"predictions": list(islice(links, query.k))})
        return build_json_response(body.replace(b"<", b"\\u003c"), headers=_NO_STORE_HEADERS)

    async def _build_plan(self, request: web.Request, candidate_count: int) -> tuple[PrefetchPlan, str]:
        """Return the plan for the current page, and that page's origin."""
        path, origin = self._resolve_path(request)
        if not origin:
            return PrefetchPlan(), origin
        if not path:
            raise NextpageError("page: expected the visitor's current page, as in ?page=/news")
        visitor = request.query.get("visitor")
        if visitor and assign_arm(visitor, self._holdout) == "holdout":
            return PrefetchPlan(status="holdout"), origin
        answer = Answer.from_json(await self._service.answer_query({"path": path, "k": candidate_count}))
        return self._planner.build_plan(answer.predictions, answer.exit_probability, origin), origin

    def _resolve_path(self, request: web.Request) -> tuple[list[str], str]:
        """Return the `page` parameters and the origin of the last one, or `[], ""` if it is on another site.

        Without one, as when a Speculation-Rules header points to the route, the page is the referrer.
        """
        referrer = request.headers.get("Referer", "")
        path = _parse_page_parameters(request.rel_url.raw_query_string) or [referrer]
        if not path[-1]:
            return [], self._site.default_origin
        if path[-1].startswith("/"):
            origin = (
                self._site.match_origin(request.headers.get("Origin", referrer)) or self._site.default_origin
            )
        elif not (origin := self._site.match_origin(path[-1]) or ""):
            return [], origin
        return [self._site.resolve_page(page, origin) for page in path], origin

    def _has_catalog(self) -> bool:
        try:
            return bool(self._service.predictor.snapshot.catalog.segments)
        except UnavailableError:
            return False


def _parse_page_parameters(query: str) -> list[str]:
    """`+` is not decoded as a space, because a web server that builds this URL in a header cannot escape it."""
    return [unquote(pair[5:]) for pair in query.split("&") if pair.startswith("page=")][-MAX_PATH_LENGTH:]


def _build_unavailable_response() -> web.Response:
    """The cause contains internal host names, so only the log and the operator port report it."""
    return build_json_error("the service is temporarily unavailable", 503, {"Retry-After": "5"})
