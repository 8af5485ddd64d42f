"""The `Service` behind the HTTP routes of `serve`."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any

from nextpage.catalog.record import CatalogRecord, WriteResult
from nextpage.errors import UnavailableError
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.predict.predictor import Predictor
from nextpage.serving.health import Health
from nextpage.snapshot.status import Status, build_status
from nextpage.standalone.edit_queue import EditQueue
from nextpage.standalone.group_commit import GroupCommitter
from nextpage.standalone.learning_loop import CatalogWrite, LearningLoop
from nextpage.standalone.local_learner import LocalLearner

MAX_PENDING_EVENTS = 100_000
_READY_TIMEOUT_S = 10
_EVENT_LOG = "the event log"


class LocalService:
    """One thread runs the learning loop. The event loop only queues events and reads published versions."""

    def __init__(self, learner: LocalLearner, edit_queue: EditQueue | None) -> None:
        self.health = Health()
        self._loop = LearningLoop(learner, edit_queue, self.health)
        self._accepted_count = 0
        self._committer = learner.event_log and GroupCommitter(
            partial(learner.event_log.commit_events, on_commit=self._enqueue_events)
        )
        self._has_commit_failed = False
        self._ready = asyncio.Event()

    @property
    def predictor(self) -> Predictor:
        return self._loop.prediction_service.predictor

    @property
    def address_key(self) -> bytes:
        return str(self._loop.learner.pipeline.learner.salt).encode()

    async def answer_query(self, query: bytes | dict[str, Any]) -> bytes:
        if not self._loop.published:
            await self._wait_until_ready()
        return await self._loop.prediction_service.answer_query(query)

    async def get_status(self, count_rules: bool = True) -> Status:
        if not self._loop.published:
            await self._wait_until_ready()
        assert self._loop.published
        snapshot, stream, consumed_count = self._loop.published
        queued_count = self._accepted_count - consumed_count
        status = await asyncio.to_thread(
            build_status, snapshot, stream, self._loop.learner.saved_at, count_rules
        )
        status["events"]["read"] += queued_count
        status["events"]["pending"] += queued_count
        status["lag"] = 0 if self._ready.is_set() else 1
        return status

    async def record_event(self, visitor: bytes, event: bytes) -> None:
        if not self._ready.is_set():
            await self._wait_until_ready()
        if self._loop.stop_requested.is_set():
            raise UnavailableError("the service is shutting down")
        if (pending_count := len(self._loop.event_queue)) >= MAX_PENDING_EVENTS:
            raise UnavailableError(
                f"event queue is full: {pending_count} events pending, limit is {MAX_PENDING_EVENTS}"
            )
        if not self._committer:
            self._enqueue_events([event])
            return
        try:
            await self._committer.commit_event(event)
        except OSError as error:
            failure = UnavailableError(f"cannot write the event log: {error.strerror}")
            self._has_commit_failed = True
            self.health.report_result(_EVENT_LOG, failure)
            raise failure from None
        if self._has_commit_failed:
            self._has_commit_failed = False
            self.health.mark_idle(_EVENT_LOG)

    async def write_catalog(self, records: Sequence[CatalogRecord], merge: bool = False) -> WriteResult:
        if not records:
            return WriteResult(0, 0, [])
        await self._wait_until_ready()
        self._loop.catalog_queue.append(write := CatalogWrite(records, merge, Future()))
        if self._loop.stop_requested.is_set() and write.result.cancel():
            raise UnavailableError("the service is shutting down")
        return await asyncio.wrap_future(write.result)

    @property
    def is_learning(self) -> bool:
        return self._ready.is_set()

    def _enqueue_events(self, events: Sequence[bytes]) -> None:
        self._accepted_count += len(events)
        self._loop.event_queue.extend(events)

    def get_readiness_errors(self) -> list[str]:
        return self.health.get_readiness_errors()

    def is_stalled(self) -> bool:
        return self.health.is_stalled()

    async def run_until_stopped(self, source: ResumableFileSource, follow: bool, stop: asyncio.Event) -> bool:
        """Learn until `stop` is set, and return whether the learner thread has ended.

        A stop does not wait for a long file or an idle pipe. Until the files are learned nothing is accepted or
        saved, so nothing is lost if the thread is abandoned.
        """
        event_loop, result = asyncio.get_running_loop(), Future[None]()

        def run_learner() -> None:
            try:
                self._loop.run_loop(source, follow, lambda: event_loop.call_soon_threadsafe(self._ready.set))
            except BaseException as error:
                result.set_exception(error)
            else:
                result.set_result(None)
            self._loop.stop_requested.set()
            with suppress(RuntimeError):  # The event loop has closed.
                event_loop.call_soon_threadsafe(stop.set)

        Thread(target=run_learner, name="learner", daemon=True).start()
        await stop.wait()
        self._loop.stop_requested.set()
        if self._ready.is_set() or result.done():
            await asyncio.wrap_future(result)
        return result.done()

    async def _wait_until_ready(self) -> None:
        try:
            await asyncio.wait_for(self._ready.wait(), _READY_TIMEOUT_S)
        except TimeoutError:
            raise UnavailableError("the learner is still reading the files") from None
