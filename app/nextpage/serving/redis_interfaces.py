"""The part of the predict role that serves clients of Redis: the query queue and the precomputed predictions."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from nextpage.errors import NextpageError
from nextpage.serving.checkpoint_poller import CheckpointPoller
from nextpage.serving.prediction_service import QUERY_BATCH_SIZE
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.storage.redis.prediction_writer import PredictionWriter
from nextpage.storage.redis.query_queue import QueryQueue
from nextpage.storage.redis.worker_registry import WorkerRegistry

_HEARTBEAT_INTERVAL_S = 1


class RedisInterfaces:
    """Call `serve_queries` and `write_predictions` repeatedly, each in a task of its own."""

    def __init__(self, store: CheckpointStore, poller: CheckpointPoller) -> None:
        self._poller = poller
        self._registry = WorkerRegistry(store)
        self._writer = PredictionWriter(store, self._registry)
        self._queue = QueryQueue(store.settings, self._registry)
        self._executor = ThreadPoolExecutor(1, "precompute")
        self._has_lease, self._has_work = asyncio.Event(), asyncio.Event()
        self._has_work.set()
        self._loop = asyncio.get_running_loop()
        poller.on_install = self._wake_writer

    async def serve_queries(self) -> None:
        await self._has_lease.wait()  # Without one, no other worker would recover the claimed queries.
        await self._queue.serve_batch(self._poller.prediction_service.answer_batch, QUERY_BATCH_SIZE)

    async def write_predictions(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEARTBEAT_INTERVAL_S):
                await self._has_work.wait()
        self._has_work.clear()
        membership = await self._loop.run_in_executor(self._executor, self._registry.send_heartbeat)
        self._has_lease.set()
        if installed := self._poller.installed:
            write_keys = partial(self._writer.write_due_keys, membership, *installed)
            if await self._loop.run_in_executor(self._executor, write_keys):
                self._has_work.set()

    async def close(self) -> None:
        """Hand this worker's shard and claimed queries to the others. If that fails, its lease expires."""
        self._poller.on_install = None
        await self._queue.close()
        with suppress(NextpageError):
            await self._loop.run_in_executor(self._executor, self._registry.release_lease)

    def _wake_writer(self) -> None:
        self._loop.call_soon_threadsafe(self._has_work.set)
