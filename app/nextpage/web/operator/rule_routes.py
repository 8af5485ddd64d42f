"""`/v1/rules`: a page of rules or an export of all of them, streamed in bounded memory."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, nullcontext
from itertools import chain
from typing import Literal
from weakref import WeakKeyDictionary

from aiohttp import web
from cachetools import LRUCache
from pydantic import BaseModel, ConfigDict

from nextpage.errors import UnavailableError
from nextpage.predict.listing import RuleQuery, RuleRow, select_rules
from nextpage.predict.listing.encoding import encode_csv, encode_json_array
from nextpage.predict.predictor import Predictor
from nextpage.serving.service import Service
from nextpage.web.operator.parameters import extract_parameters, parse_query

TOTAL_COUNT_HEADER = "X-Total-Count"
WARNING_HEADER = "X-Period-Warning"
MAX_PAGE_SIZE = 1000
"""A request with a greater `limit`, or with none, is an export."""
MAX_ACTIVE_EXPORTS = 2
"""Each export keeps the rules of one model version in memory."""
MAX_QUEUED_EXPORTS = 8
WRITE_TIMEOUT_S = 60
_BATCH_SIZE = 128
"""Rows are encoded on the event loop, about a millisecond at a time. A thread would hold the GIL for longer."""
_LOOP_ITERATIONS_PER_BATCH = 6
"""A prediction takes several iterations of the event loop, and must not wait for a batch in each."""
_PAGE_CACHE_SIZE = 32
_JSON_HEADERS = {"Content-Type": "application/json"}
_CSV_HEADERS = {
    "Content-Disposition": 'attachment; filename="rules.csv"',
    "Content-Type": "text/csv; charset=utf-8",
}


class FormatQuery(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format: Literal["json", "csv"] = "json"


type _Headers = dict[str, str]
type _Page = tuple[_Headers, list[RuleRow]]


def build_listing_headers(total_count: int | None, warning: str | None) -> _Headers:
    headers = {TOTAL_COUNT_HEADER: total_count, WARNING_HEADER: warning}
    return {name: str(value) for name, value in headers.items() if value is not None}


class RuleRoutes:
    """Mines and sorts for one request at a time, in a worker thread."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._page_caches = WeakKeyDictionary[Predictor, LRUCache[RuleQuery, _Page]]()
        self._mining_lock = asyncio.Lock()
        self._export_semaphore = asyncio.Semaphore(MAX_ACTIVE_EXPORTS)
        self._export_count = 0

    def build_routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/rules", self.handle_rules)]

    async def handle_rules(self, request: web.Request) -> web.StreamResponse:
        is_csv = parse_query(FormatQuery, request).format == "csv"
        parameters = extract_parameters(request)
        parameters.pop("format", None)
        query = RuleQuery.parse(parameters)
        is_export = not 0 < query.limit <= MAX_PAGE_SIZE
        async with self._acquire_export_slot() if is_export else nullcontext():
            async with self._mining_lock:
                select_batches = self._select_export if is_export else self._select_page
                headers, batches = await asyncio.to_thread(select_batches, self._service.predictor, query)
            # Without a byte order mark, Excel does not decode the file as UTF-8.
            chunks = chain([BOM_UTF8], encode_csv(batches, query)) if is_csv else encode_json_array(batches)
            headers = (_CSV_HEADERS if is_csv else _JSON_HEADERS) | headers
            if request.method == "HEAD":
                return web.StreamResponse(headers=headers)
            if not is_export:
                return web.Response(body=b"".join(chunks), headers=headers)
            return await _stream_chunks(request, web.StreamResponse(headers=headers), chunks)

    def _select_export(
        self, predictor: Predictor, query: RuleQuery
    ) -> tuple[_Headers, Iterator[list[RuleRow]]]:
        listing = select_rules(predictor, query)
        return build_listing_headers(listing.total_count, listing.warning), listing.iter_batches(_BATCH_SIZE)

    def _select_page(
        self, predictor: Predictor, query: RuleQuery
    ) -> tuple[_Headers, Iterator[list[RuleRow]]]:
        cache = self._page_caches.setdefault(predictor, LRUCache(_PAGE_CACHE_SIZE))
        if query not in cache:
            listing = select_rules(predictor, query)
            cache[query] = build_listing_headers(listing.total_count, listing.warning), listing.to_list()
        headers, rows = cache[query]
        return headers, iter([rows] if rows else [])

    @asynccontextmanager
    async def _acquire_export_slot(self) -> AsyncIterator[None]:
        if self._export_count >= MAX_ACTIVE_EXPORTS + MAX_QUEUED_EXPORTS:
            raise UnavailableError(
                f"{self._export_count} exports are running or queued: retry later, "
                f"or use offset with a limit from 1 to {MAX_PAGE_SIZE}"
            )
        self._export_count += 1
        try:
            async with self._export_semaphore:
                yield
        finally:
            self._export_count -= 1


async def _stream_chunks(
    request: web.Request, response: web.StreamResponse, chunks: Iterator[bytes]
) -> web.StreamResponse:
    """Abort the connection if the client stops reading, so that it cannot take a prefix for the whole body."""
    try:
        await response.prepare(request)
        for chunk in chunks:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await response.write(chunk)
            for _ in range(_LOOP_ITERATIONS_PER_BATCH):
                await asyncio.sleep(0)
    except ConnectionError, TimeoutError:
        if request.transport:
            request.transport.abort()
    return response
