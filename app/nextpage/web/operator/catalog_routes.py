"""`PUT /v1/catalog`."""

import asyncio
from io import BytesIO
from typing import TypedDict

from aiohttp import web

from nextpage.catalog.record_collector import RecordCollector
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.ingest.files.chunks import read_stream_chunks
from nextpage.serving.service import Service
from nextpage.web.common.responses import build_json_response

MAX_BODY_BYTES = 64 << 20


class RejectedRow(TypedDict):
    line: int
    error: str


class CatalogWriteReport(TypedDict):
    """Counts of rows. `errors` describes the first 1,000 that were rejected."""

    changed: int
    unchanged: int
    rejected: int
    errors: list[RejectedRow]


class CatalogRoutes:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings

    def build_routes(self) -> list[web.RouteDef]:
        return [web.put("/v1/catalog", self.handle_put)]

    async def handle_put(self, request: web.Request) -> web.Response:
        if not self._settings.token:
            raise web.HTTPForbidden(text="writing to the catalog over HTTP requires NEXTPAGE_TOKEN to be set")
        # A browser sends Origin with every PUT, and may attach the credentials that it cached for the dashboard.
        if "Origin" in request.headers:
            raise web.HTTPForbidden(
                text="browsers cannot write to the catalog: the request has an Origin header"
            )
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
        body = await request.clone(client_max_size=MAX_BODY_BYTES).read()
        collector = RecordCollector(self._settings.date_order)
        chunks = read_stream_chunks(BytesIO(body), lambda _: None)
        if await asyncio.to_thread(collector.add_document, "the body", chunks):
            raise NextpageError("the body is a sitemap index; set NEXTPAGE_SITEMAP to its URL")
        result = await self._service.write_catalog(collector.records, merge=collector.is_partial)
        collector.add_write_errors(result)
        report = CatalogWriteReport(
            changed=result.changed_count,
            unchanged=result.unchanged_count,
            rejected=collector.error_count,
            errors=[RejectedRow(line=error.line_number, error=error.reason) for error in collector.errors],
        )
        if collector.errors and len(collector.records) == len(result.errors):
            raise NextpageError(f"no row is valid in {collector.errors[0]}")
        return build_json_response(report)
