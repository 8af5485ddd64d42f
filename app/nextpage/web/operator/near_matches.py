"""`/v1/near-matches`: suggestions for a misspelt page. It names withheld URLs, so it is for the operator only."""

import asyncio

import numpy as np
from aiohttp import web
from pydantic import BaseModel, ConfigDict, Field
from rapidfuzz import fuzz, process

from nextpage.predict.predictor import Predictor
from nextpage.predict.query import MAX_TEXT_LENGTH
from nextpage.serving.service import Service
from nextpage.web.common.responses import build_json_response
from nextpage.web.operator.parameters import parse_query

MAX_MATCHES = 3
_MIN_SIMILARITY = 60
"""The percentage of the characters of both names that are in their longest common subsequence."""
_MAX_COMPARED_LENGTH = 256


class NearMatchQuery(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    page: str = Field(max_length=MAX_TEXT_LENGTH)


def find_near_matches(predictor: Predictor, page: str) -> list[str]:
    """Return the pages whose names are most similar to `page`, ignoring case. Hidden pages are excluded."""
    vocabulary, hidden_mask = predictor.snapshot.vocabulary, predictor.hidden_mask
    visible_mask = vocabulary.live_mask if hidden_mask is None else vocabulary.live_mask & ~hidden_mask
    names = vocabulary.names[visible_mask]
    if isinstance(normalized_page := predictor.page_filter.normalizer.normalize_page(page), str):
        page = normalized_page
    # Unlike `process.extract`, `cdist` releases the GIL.
    [similarities] = process.cdist(
        [page[:_MAX_COMPARED_LENGTH]], names.tolist(), scorer=fuzz.ratio, processor=str.casefold
    )
    indices = np.argsort(-similarities, kind="stable")[:MAX_MATCHES]
    return list(names[indices[similarities[indices] >= _MIN_SIMILARITY]])


class NearMatchRoutes:
    """Runs one search at a time in a worker thread, so that predictions are not blocked."""

    def __init__(self, service: Service) -> None:
        self._service, self._search_lock = service, asyncio.Lock()

    def build_routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/near-matches", self.handle_near_matches)]

    async def handle_near_matches(self, request: web.Request) -> web.Response:
        page = parse_query(NearMatchQuery, request).page
        async with self._search_lock:
            matches = await asyncio.to_thread(find_near_matches, self._service.predictor, page)
        return build_json_response(matches)
