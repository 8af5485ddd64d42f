"""Serves the dashboard's static files and the overview that it polls."""

from typing import TypedDict

from aiohttp import web

from nextpage.config.settings import Settings
from nextpage.evaluation.html_report import CHARTS_DIRECTORY
from nextpage.ingest.diagnostics import diagnose_drops
from nextpage.predict.flows import PageCount
from nextpage.serving.service import Service
from nextpage.snapshot.status import Status
from nextpage.web.common.assets import STATIC_DIRECTORY, build_asset_handler
from nextpage.web.common.responses import build_json_response
from nextpage.web.common.site_origins import SiteOrigins
from nextpage.web.operator.analytics_routes import AnalyticsRoutes
from nextpage.web.operator.near_matches import NearMatchRoutes
from nextpage.web.public.pattern_proposer import PatternProposal
from nextpage.web.public.routes import PublicRoutes

_TOP_PAGE_COUNT = 8


class DashboardSetup(TypedDict):
    """The settings that the dashboard displays."""

    topic: str | None
    """The events topic, or None under `serve`."""
    namespace: str
    origin: str | None
    port: int
    public_port: int
    half_life: float


class Overview(TypedDict):
    """The body of `/v1/overview`, which is internal to the dashboard."""

    status: Status
    problems: list[str]
    diagnostics: list[str]
    top_pages: list[PageCount]
    prefetch_proposals: list[PatternProposal]
    setup: DashboardSetup


class DashboardRoutes:
    def __init__(
        self,
        service: Service,
        settings: Settings,
        analytics: AnalyticsRoutes,
        public: PublicRoutes | None,
        events_topic: str | None,
    ) -> None:
        self._service, self._settings, self._analytics, self._public = service, settings, analytics, public
        self._events_topic = events_topic

    def build_routes(self) -> list[web.RouteDef]:
        files = [*(STATIC_DIRECTORY / "dashboard").iterdir(), *CHARTS_DIRECTORY.iterdir()]
        return [
            web.get("/", build_asset_handler(STATIC_DIRECTORY / "dashboard/index.html")),
            web.get("/v1/overview", self.handle_overview),
            *NearMatchRoutes(self._service).build_routes(),
            *(
                web.get(f"/static/{file.name}", build_asset_handler(file))
                for file in files
                if file.name.endswith((".js", ".css", ".svg"))
            ),
        ]

    async def handle_overview(self, _: web.Request) -> web.Response:
        status, settings = await self._service.get_status(count_rules=False), self._settings
        events = status["events"]
        diagnostics = [
            self._public.ip_resolver.get_diagnostic() if self._public else None,
            diagnose_drops(events["skipped"] | events["rejected"], events["read"]),
            f"Kafka deleted {status['gap']:,} records before they were learned" if status["gap"] else None,
            await self._public.pattern_proposer.get_diagnostic() if self._public else None,
        ]
        setup = DashboardSetup(
            topic=self._events_topic,
            origin=SiteOrigins(settings.site).default_origin if settings.site else None,
            namespace=settings.namespace,
            port=settings.port,
            public_port=settings.public_port,
            half_life=self._service.predictor.snapshot.options.half_life,
        )
        overview = Overview(
            status=status,
            problems=self._service.get_readiness_errors(),
            diagnostics=[diagnostic for diagnostic in diagnostics if diagnostic],
            top_pages=await self._analytics.get_top_pages(_TOP_PAGE_COUNT),
            prefetch_proposals=await self._public.pattern_proposer.get_proposals() if self._public else [],
            setup=setup,
        )
        return build_json_response(overview)
