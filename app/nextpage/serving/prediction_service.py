"""Answers live queries from the current model snapshot."""

import asyncio
from collections.abc import Sequence
from typing import Any

from nextpage.config.options import Options
from nextpage.errors import NextpageError, UnavailableError
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query, build_error_response
from nextpage.serving.batcher import Batcher
from nextpage.snapshot.model_snapshot import ModelSnapshot

type QueryResponse = tuple[str | int | None, bytes]
QUERY_BATCH_SIZE = 64
"""The maximum number of queries per `answer_batch` call, so that one transport cannot starve the others."""


class PredictionService:
    """Swaps in each snapshot atomically once it is loaded and warm, so no query waits for a merge."""

    def __init__(self, options: Options) -> None:
        self._options, self._page_filter = options, PageFilter(options)
        self._batcher = Batcher()
        self._predictor: Predictor | None = None

    @property
    def predictor(self) -> Predictor:
        if self._predictor is None:
            raise UnavailableError("the model has not loaded yet")
        return self._predictor

    def install_snapshot(self, snapshot: ModelSnapshot) -> None:
        """Preload all data that a query may need, so that queries succeed during a Redis outage. This call blocks."""
        _ = (
            snapshot.pending_day_clicks,
            snapshot.open_sessions,
            [table.runs for table in snapshot.counts.tables.values()],
        )
        if snapshot.options != self._options:
            self._options, self._page_filter = snapshot.options, PageFilter(snapshot.options)
        predictor = Predictor(snapshot, self._page_filter)
        for strategy in {"blend", snapshot.options.strategy}:
            predictor.encode_answers([predictor.resolve_path(["/"])], Query.parse({"strategy": strategy}))
        predictor.warm_up_catalog()
        self._predictor = predictor

    async def answer_query(self, query: bytes | dict[str, Any] | Query) -> bytes:
        parsed_query = query if isinstance(query, Query) else Query.parse(query)
        predictor = self.predictor
        if predictor.is_warm(parsed_query):
            return await self._batcher.answer_query(predictor, parsed_query)
        return (await asyncio.to_thread(predictor.answer_query, parsed_query)).to_json()

    async def answer_batch(self, queries: Sequence[bytes]) -> list[QueryResponse]:
        """Return the ID and the JSON response, an answer or an error, of each of `queries`."""
        _ = self.predictor
        if len(queries) == 1:
            return [await self._build_response(queries[0])]
        return await asyncio.gather(*map(self._build_response, queries))

    async def _build_response(self, query: bytes) -> QueryResponse:
        try:
            parsed_query = Query.parse(query)
            return parsed_query.id, await self.answer_query(parsed_query)
        except NextpageError as error:
            return build_error_response(query, error)
