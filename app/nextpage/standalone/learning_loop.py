"""The learner thread of `serve`: learns, publishes, applies edits and saves."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from threading import Event
from typing import NamedTuple

from nextpage.catalog.record import CatalogRecord, WriteResult
from nextpage.errors import NextpageError, UnavailableError
from nextpage.ingest.diagnostics import diagnose_drops
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.serving.health import Health
from nextpage.serving.prediction_service import PredictionService
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.standalone.edit_queue import EditQueue, apply_request
from nextpage.standalone.local_learner import LocalLearner
from nextpage.storage.format.stream_state import StreamState

log = logging.getLogger(__name__)

SAVE_INTERVAL_S = 60
_POLL_INTERVAL_S = 0.25
_MIN_EVENTS_FOR_DIAGNOSTIC = 100
_LEARNER, _STATE_FILE = "the learner", "the state file"


class PublishedVersion(NamedTuple):
    snapshot: ModelSnapshot
    stream: StreamState | None
    consumed_count: int
    """The posted events that this version accounts for."""


class CatalogWrite(NamedTuple):
    records: Sequence[CatalogRecord]
    merge: bool
    result: Future[WriteResult]


class LearningLoop:
    """`run_loop` blocks. Other threads append to the queues, and read `published` and `prediction_service`."""

    def __init__(self, learner: LocalLearner, edit_queue: EditQueue | None, health: Health) -> None:
        self.learner, self._edit_queue, self._health = learner, edit_queue, health
        self.prediction_service = PredictionService(learner.pipeline.learner.options)
        self.event_queue = deque[bytes]()
        self.catalog_queue = deque[CatalogWrite]()
        self.stop_requested = Event()
        self.published: PublishedVersion | None = None
        self._consumed_count = 0
        self._published_version = self._saved_version = learner.get_version()
        self._save_attempted_at = time.monotonic()
        self._has_diagnosed = False
        health.register_components(_LEARNER)

    def run_loop(self, source: ResumableFileSource, follow: bool, on_ready: Callable[[], object]) -> None:
        """Learn the files, and then poll until a stop is requested. Then learn what is queued, and save."""
        if self.learner.pipeline.learner.progress.read_count:
            self._publish_version(has_new_model=True)
        self.learner.learn_history(source, follow, self.stop_requested)
        if self.stop_requested.is_set():
            return
        with self._truncate_event_log():
            self._save_state()
        self._publish_version(has_new_model=True)
        self._has_diagnosed = bool(source.record_count)
        log.info("Learned %s page views", f"{self.learner.pipeline.learner.progress.learned_count:,}")
        on_ready()
        self._health.mark_available()
        self._health.report_result(_LEARNER, None)
        try:
            while not self.stop_requested.wait(_POLL_INTERVAL_S):
                self._run_iteration()
                self._health.report_result(_LEARNER, None)
        finally:
            self.stop_requested.set()
            for write in self._take_catalog_writes():
                write.result.set_exception(UnavailableError("the service is shutting down"))
            with self._truncate_event_log():
                if len(self.learner.pipeline.reorder_buffer):
                    self.learner.pipeline.flush_buffer()
                if self.learner.get_version() != self._saved_version:
                    self._save_state()

    def _run_iteration(self) -> None:
        now = time.time_ns() // 1000
        self._consume_queued_events(now)
        self.learner.poll_files(now)
        if self.learner.get_version() != self._published_version:
            self._publish_version()
            self._warn_about_drops()
        if self._edit_queue:
            self._apply_edits(self._edit_queue)
        if self.catalog_queue:
            self._apply_catalog_writes()
        is_save_due = time.monotonic() >= self._save_attempted_at + SAVE_INTERVAL_S
        if is_save_due and self.learner.get_version() != self._saved_version:
            # A full disk must not stop the answers, and the next interval retries.
            with suppress(UnavailableError), self._report_save_result(), self._truncate_event_log():
                self._save_state()

    def _consume_queued_events(self, now: int) -> None:
        events = [self.event_queue.popleft() for _ in range(len(self.event_queue))]
        self.learner.consume_events(events, now)
        self._consumed_count += len(events)

    def _publish_version(self, has_new_model: bool = False) -> None:
        pipeline = self.learner.pipeline
        if has_new_model or pipeline.model_version != self._published_version[0]:
            self.prediction_service.install_snapshot(pipeline.learner.take_snapshot())
        snapshot = self.prediction_service.predictor.snapshot
        self.published = PublishedVersion(snapshot, pipeline.dump_manifest().stream, self._consumed_count)
        self._published_version = self.learner.get_version()

    def _warn_about_drops(self) -> None:
        learner = self.learner.pipeline.learner
        drop_counts = learner.drop_counts + self.learner.pipeline.reorder_buffer.drop_counts
        read_count = learner.progress.learned_count + drop_counts.total()
        if not self._has_diagnosed and read_count >= _MIN_EVENTS_FOR_DIAGNOSTIC:
            self._has_diagnosed = True
            if diagnostic := diagnose_drops(drop_counts, read_count):
                log.warning("%s", diagnostic)

    def _apply_edits(self, edit_queue: EditQueue) -> None:
        for request_path, kind, argument in edit_queue.list_requests():
            try:
                with self._report_save_result(), self._truncate_event_log():
                    response = apply_request(self.learner.pipeline, kind, argument)
                    self._publish_version()
                    self._save_state()
            except NextpageError as error:
                response = str(error)
            edit_queue.send_response(request_path, response)

    def _take_catalog_writes(self) -> list[CatalogWrite]:
        writes = [self.catalog_queue.popleft() for _ in range(len(self.catalog_queue))]
        return [write for write in writes if write.result.set_running_or_notify_cancel()]

    def _apply_catalog_writes(self) -> None:
        """Apply every queued write, and acknowledge them after one save."""
        writes = self._take_catalog_writes()
        try:
            results = [self.learner.pipeline.write_catalog(each.records, each.merge) for each in writes]
            if self.learner.get_version() != self._saved_version:
                with self._report_save_result(), self._truncate_event_log():
                    self._publish_version()
                    self._save_state()
        except Exception as error:
            for write in writes:
                write.result.set_exception(error)
            if not isinstance(error, UnavailableError):
                raise
        else:
            for write, result in zip(writes, results, strict=True):
                write.result.set_result(result)

    @contextmanager
    def _truncate_event_log(self) -> Iterator[None]:
        """Consume every acknowledged event, and delete those from the log after the block has saved them."""
        event_log = self.learner.event_log
        segment_paths = event_log.rotate_segment() if event_log else []
        self._consume_queued_events(time.time_ns() // 1000)
        yield
        if event_log:
            event_log.delete_segments(segment_paths)

    def _save_state(self) -> None:
        self._save_attempted_at = time.monotonic()
        self.learner.save_state()
        self._saved_version = self.learner.get_version()

    @contextmanager
    def _report_save_result(self) -> Iterator[None]:
        """Convert an `OSError` to `UnavailableError`, and report the result to the health check."""
        try:
            yield
        except OSError as error:
            failure = UnavailableError(f"cannot save the model: {error}")
            self._health.report_result(_STATE_FILE, failure)
            raise failure from None
        self._health.mark_idle(_STATE_FILE)
