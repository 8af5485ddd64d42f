"""Queries over Redis lists: a client sends `LPUSH NS:queries QUERY`, then `BLPOP NS:answer:ID`.

Delivery is at least once. A worker moves queries to a list of its own, and deletes that after it has pushed the
responses. If its lease expires first, `WorkerRegistry` returns them to the queue.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, SentinelConnectionPool
from redis.backoff import NoBackoff

from nextpage.config.settings import Settings
from nextpage.errors import UnavailableError
from nextpage.storage.redis.connection import build_client, translate_errors
from nextpage.storage.redis.worker_registry import WorkerRegistry

_RESPONSE_TTL_S = 60
_POP_TIMEOUT_S = 2
_MAX_CLAIMED_BYTES = 1 << 20
_MAX_RESPONSES_PER_ID = 1000
"""Bounds the list of a client that reuses an ID and never pops, since each push renews its expiry."""

# KEYS: the queue and the claimed queries. ARGV: the limits on their count and their bytes.
_CLAIM_SCRIPT = """
local queries, byte_count = redis.call('LRANGE', KEYS[2], 0, -1), 0
while #queries < tonumber(ARGV[1]) and byte_count < tonumber(ARGV[2]) do
  local query = redis.call('LMOVE', KEYS[1], KEYS[2], 'RIGHT', 'RIGHT')
  if not query then break end
  queries[#queries + 1], byte_count = query, byte_count + #query
end
return queries
"""

type AnswerBatch = Callable[[Sequence[bytes]], Awaitable[list[tuple[str | int | None, bytes]]]]
"""Returns the id and the JSON response of each query."""


class QueryQueue:
    def __init__(self, settings: Settings, registry: WorkerRegistry) -> None:
        self._settings, self._queue_key, self._claimed_key = (
            settings,
            registry.queue_key,
            registry.claimed_key,
        )
        # A retry of `_claim_queries` would delete the queries that its first attempt claimed.
        self._redis: redis.asyncio.Redis = build_client(
            settings, redis.asyncio.Redis, redis.asyncio.Sentinel, retry=Retry(NoBackoff(), 0)
        )
        self._has_answered = False

    async def serve_batch(self, answer_batch: AnswerBatch, batch_size: int) -> None:
        """Claim up to `batch_size` queries, blocking for at most `_POP_TIMEOUT_S`, and push their responses.

        A query without an ID has no response key, so its response is dropped.
        """
        pool = self._redis.connection_pool
        with translate_errors(self._settings):
            try:
                if queries := await self._claim_queries(batch_size):
                    await self._answer_queries(answer_batch, queries)
                elif isinstance(pool, SentinelConnectionPool):
                    with suppress(MasterNotFoundError):  # As in `RedisConnection.check_primary`.
                        await pool.get_master_address()  # type: ignore[no-untyped-call]
            except redis.RedisError:
                await pool.disconnect()  # The server may no longer be the primary.
                raise

    async def _claim_queries(self, batch_size: int) -> list[bytes]:
        """Acknowledge the previous batch and claim the next, in one round trip."""
        pipeline, keys = self._redis.pipeline(transaction=False), (self._queue_key, self._claimed_key)
        if self._has_answered:
            self._has_answered = False
            pipeline.unlink(self._claimed_key)
        pipeline.blmove(*keys, _POP_TIMEOUT_S, "RIGHT", "RIGHT")
        pipeline.eval(_CLAIM_SCRIPT, 2, *keys, batch_size, _MAX_CLAIMED_BYTES)
        queries: list[bytes] = (await pipeline.execute())[-1]
        return queries

    async def _answer_queries(self, answer_batch: AnswerBatch, queries: list[bytes]) -> None:
        try:
            responses = await answer_batch(queries)
        except Exception as error:
            # A batch that raises an unexpected error would raise it again, and block the queue.
            self._has_answered = not isinstance(error, UnavailableError)
            raise
        pipeline, keys = self._redis.pipeline(transaction=False), []
        for query_id, response in responses:
            if query_id is not None:
                keys.append(key := f"{self._settings.namespace}:answer:{query_id}")
                # Push to the head, in case a client reuses an ID whose old response was never popped.
                pipeline.lpush(key, response)
                pipeline.expire(key, _RESPONSE_TTL_S)
        lengths: list[Any] = (await pipeline.execute(raise_on_error=False))[::2]
        for key, length in zip(keys, lengths, strict=True):
            if isinstance(length, int):
                if length > _MAX_RESPONSES_PER_ID:
                    await self._redis.ltrim(key, 0, _MAX_RESPONSES_PER_ID - 1)
            elif not str(length).startswith("WRONGTYPE"):  # The client has put another type at its key.
                raise length
        self._has_answered = True

    async def close(self) -> None:
        await self._redis.aclose()
