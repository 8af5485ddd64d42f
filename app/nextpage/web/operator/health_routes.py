"""The liveness and readiness probes."""

from typing import TypedDict

from aiohttp import web

from nextpage.serving.service import Service
from nextpage.web.common.responses import build_json_response


class Liveness(TypedDict):
    """`alive` is false if the process is stalled and must be restarted."""

    alive: bool


class Readiness(TypedDict):
    """`ready` says whether the service can answer. `problems` also lists the outages that only stop learning."""

    ready: bool
    problems: list[str]


class HealthRoutes:
    def __init__(self, service: Service) -> None:
        self._service = service

    def build_routes(self) -> list[web.RouteDef]:
        return [web.get("/healthz", self.handle_liveness), web.get("/readyz", self.handle_readiness)]

    async def handle_liveness(self, _: web.Request) -> web.Response:
        is_stalled = self._service.is_stalled()
        return build_json_response(Liveness(alive=not is_stalled), 503 if is_stalled else 200)

    async def handle_readiness(self, _: web.Request) -> web.Response:
        readiness_errors = self._service.get_readiness_errors()
        problems = readiness_errors or self._service.health.get_errors()
        readiness = Readiness(ready=not readiness_errors, problems=problems)
        return build_json_response(readiness, 503 if readiness_errors else 200)
