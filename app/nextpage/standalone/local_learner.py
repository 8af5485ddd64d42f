"""Runs the pipeline for `serve`: reads files and posted events into it, and saves it to the state file."""

import secrets
import time
from collections.abc import Iterator, Sequence
from threading import Event

import numpy as np
from msgspec.structs import replace

from nextpage.arrays import SECOND
from nextpage.config.options import Options
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.ingest.page_views import PageViews
from nextpage.learning.pipeline import Pipeline
from nextpage.standalone.event_log import EventLog
from nextpage.standalone.local_transport import EVENTS_SOURCE, FILES_SOURCE, ORIGIN, LocalTransport
from nextpage.standalone.recovery import replay_event_log
from nextpage.standalone.state_store import StateStore
from nextpage.storage.format.state import Manifest

_MAX_READ_S = 0.5


class LocalLearner:
    """Every method blocks, and must be called from one thread."""

    def __init__(self, options: Options, manifest: Manifest, store: StateStore | None) -> None:
        self.pipeline = Pipeline(options, manifest)
        learner = self.pipeline.learner
        self.pipeline.attach_to_origin(ORIGIN, learner.salt or secrets.randbits(63))  # An export has no salt.
        # Time while the process was stopped does not close sessions: the files may continue them.
        self.pipeline.reorder_buffer.counters.last_read_at = time.time_ns() // 1000
        self.saved_at = manifest.committed_at
        self._store = store
        self.event_log = EventLog(store.directory, learner.salt) if store else None
        if self.event_log:
            replay_event_log(self.event_log, self.pipeline, manifest)
        self._transport = LocalTransport(self.pipeline)
        self._decoder = RecordDecoder(learner.options, learner.salt)
        self._source: ResumableFileSource | None = None
        self._file_batches: Iterator[PageViews] = iter(())

    def learn_history(self, source: ResumableFileSource, follow: bool, stop: Event) -> None:
        """Learn all that the files hold now, unless `stop` is set."""
        self._source = source
        self._file_batches = source.follow_views() if follow else source.read_views()
        for views in self._file_batches:
            if stop.is_set() or not len(views):
                break
            # History did not arrive now, so reading it must not keep its sessions open.
            read_at = min(int(views.select_accepted().time.max(initial=0)), time.time_ns() // 1000)
            self._transport.send_views(FILES_SOURCE, views, read_at=read_at)
            self.pipeline.flush_buffer()  # The source has sorted them.
        if not follow:
            source.check_readable()
            if len(self.pipeline.reorder_buffer):  # Recovered events may continue the open sessions.
                self.pipeline.flush_buffer()
            cutoff = time.time() * SECOND - self.pipeline.learner.sessionizer.gap_us
            self.pipeline.learner.close_sessions(
                lambda batch: np.maximum(batch.headers.last_time, batch.headers.arrival_time) < cutoff
            )

    def consume_events(self, events: Sequence[bytes], received_at: int) -> None:
        if events:
            lateness_us = round(self.pipeline.learner.options.lateness * SECOND)
            timestamps = np.full(len(events), received_at)
            views = self._decoder.decode_records(events, timestamps, received_at, lateness_us)
            self._transport.send_views(EVENTS_SOURCE, views)

    def poll_files(self, polled_at: int) -> None:
        """Consume what the followed files have gained, and send a heartbeat if that was all."""
        deadline = time.monotonic() + _MAX_READ_S
        for views in self._file_batches:
            if not len(views):
                break
            self._transport.send_views(FILES_SOURCE, views)
            # Dropped rows precede their batch, which the file cursors already cover, so never stop between the two.
            if time.monotonic() > deadline and not views.outcome.any():
                return
        self._transport.send_heartbeat(polled_at)

    def get_version(self) -> tuple[int, ...]:
        """Return a value that changes whenever the state does, other than by the passing of time."""
        return self.pipeline.model_version, *map(
            self._transport.get_next_offset, (EVENTS_SOURCE, FILES_SOURCE)
        )

    def save_state(self) -> None:
        if self._store and self._source:
            cursors, now = tuple(self._source.dump_cursors()), time.time()
            self._store.save_manifest(
                replace(self.pipeline.dump_manifest(), file_cursors=cursors, committed_at=now)
            )
            self.saved_at = now
