"""The routes for predictions, the status and the OpenAPI document."""

import asyncio
import json
from typing import Any

import msgspec
from aiohttp import web

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.predict.query import build_error_response
from nextpage.serving.service import Service
from nextpage.web.common.responses import build_json_error, build_json_response, get_http_status
from nextpage.web.operator.openapi import build_openapi_document

MAX_BATCH_QUERIES = 1000
_LIST_PARAMETERS = {
    "page": "path",
    "path": "path",
    "only": "only",
    "exclude": "exclude",
    "where": "where",
    "candidate": "candidates",
    "candidates": "candidates",
}
"""Maps each repeatable URL parameter to its `Query` field."""


class ApiRoutes:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings

    def build_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/predict", self.handle_predict),
            web.post("/v1/predict", self.handle_predict),
            web.get("/v1/status", self.handle_status),
            web.get("/openapi.json", self.handle_openapi),
        ]

    async def handle_predict(self, request: web.Request) -> web.Response:
        query = await request.read() if request.method == "POST" else _extract_query_fields(request)
        if isinstance(query, bytes) and query.lstrip().startswith(b"["):
            return await self._handle_batch(query)
        return build_json_response(*await self._answer_query(query))

    async def _handle_batch(self, body: bytes) -> web.Response:
        """Answer an array of queries. An invalid one gets an error at its index, and costs no other its answer."""
        try:
            queries = msgspec.json.decode(body, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            return build_json_error(f"the array of queries is not valid JSON: {error}", 400)
        if len(queries) > MAX_BATCH_QUERIES:
            return build_json_error(f"the array has more than the limit of {MAX_BATCH_QUERIES} queries", 400)
        _ = self._service.predictor  # Without a model, the whole request is unavailable.
        responses = await asyncio.gather(*(self._answer_query(bytes(query)) for query in queries))
        return build_json_response(b"[%b]" % b",".join(response for response, _ in responses))

    async def _answer_query(self, query: bytes | dict[str, Any]) -> tuple[bytes, int]:
        """Return the JSON response and its HTTP status."""
        try:
            return await self._service.answer_query(query), 200
        except NextpageError as error:
            query_json = query if isinstance(query, bytes) else json.dumps(query).encode()
            return build_error_response(query_json, error)[1], get_http_status(error)

    async def handle_status(self, _: web.Request) -> web.Response:
        return build_json_response(await self._service.get_status())

    async def handle_openapi(self, _: web.Request) -> web.Response:
        return build_json_response(build_openapi_document(self._settings.token is not None))


def _extract_query_fields(request: web.Request) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in request.query.items():
        if name in _LIST_PARAMETERS:
            fields.setdefault(_LIST_PARAMETERS[name], []).append(value)
        else:
            fields[name] = value
    return fields
