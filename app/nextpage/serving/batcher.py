"""Batches concurrent queries, and caches the responses to repeated ones."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Mapping
from itertools import chain, repeat
from weakref import WeakKeyDictionary

import orjson

from nextpage.predict.predictor import Predictor, ResolvedPath
from nextpage.predict.query import Query

_CACHE_MAX_BYTES = 16 << 20
_NULL_ID_PREFIX_LENGTH = len(b'{"id":null')


class _ResponseCache:
    """The JSON responses of one model version, without their leading `id` field. It is cleared when full."""

    def __init__(self) -> None:
        self.response_suffixes: dict[tuple[Hashable, ResolvedPath], bytes] = {}
        self._size_bytes = 0

    def add_suffixes(self, options: Hashable, suffixes: Mapping[ResolvedPath, bytes]) -> None:
        added_bytes = (
            sum(map(len, suffixes.values()))
            + sum(
                40 * len(page_ids) + sum(map(len, raw_path), 60 * len(raw_path))
                for page_ids, raw_path in suffixes
            )
            + (len(repr(options)) + 400) * len(suffixes)
        )
        self._size_bytes += added_bytes
        if self._size_bytes > _CACHE_MAX_BYTES:
            self.response_suffixes.clear()
            self._size_bytes = added_bytes
        self.response_suffixes.update(zip(zip(repeat(options), suffixes), suffixes.values(), strict=True))


class Batcher:
    """A path's response is independent of the rest of its batch, so batching and caching change no result."""

    def __init__(self) -> None:
        self._caches = WeakKeyDictionary[Predictor, _ResponseCache]()
        self._batches: dict[tuple[Predictor, Hashable], dict[ResolvedPath, list[asyncio.Future[bytes]]]] = {}

    async def answer_query(self, predictor: Predictor, query: Query) -> bytes:
        path, options = predictor.resolve_path(query.path, query.visitor), predictor.get_options_key(query)
        cache = self._caches.get(predictor)
        suffix = (cache and cache.response_suffixes.get((options, path))) or await self._enqueue_query(
            predictor, query, options, path
        )
        return b'{"id":%b%b' % (orjson.dumps(query.id), suffix)

    def _enqueue_query(
        self, predictor: Predictor, query: Query, options: Hashable, path: ResolvedPath
    ) -> asyncio.Future[bytes]:
        """Add `path` to the pending batch, which runs once the event loop has handled the queries already read."""
        loop = asyncio.get_running_loop()
        if (batch := self._batches.get((predictor, options))) is None:
            batch = self._batches[predictor, options] = defaultdict(list)
            loop.call_soon(self._run_batch, predictor, query, options)
        batch[path].append(future := loop.create_future())
        return future

    def _run_batch(self, predictor: Predictor, query: Query, options: Hashable) -> None:
        batch = self._batches.pop((predictor, options))
        cache = self._caches.setdefault(predictor, _ResponseCache())
        try:
            responses = predictor.encode_answers(list(batch), query)
            suffixes = {
                path: response[_NULL_ID_PREFIX_LENGTH:]
                for path, response in zip(batch, responses, strict=True)
            }
            cache.add_suffixes(options, suffixes)
            for path, suffix in suffixes.items():
                for future in batch[path]:
                    if not future.done():
                        future.set_result(suffix)
        except Exception as error:
            for future in chain.from_iterable(batch.values()):
                if not future.done():
                    future.set_exception(error)
