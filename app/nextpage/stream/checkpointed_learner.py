"""Runs the pipeline against Redis: loads it, commits it, and detects a checkpoint that has changed."""

import logging
import math
import time
from collections.abc import Sequence

from nextpage.arrays import SECOND
from nextpage.config.options import Options
from nextpage.config.precedence import dump_explicit_options
from nextpage.errors import MissingBlobError
from nextpage.ingest.diagnostics import diagnose_drops
from nextpage.learning.backpressure import select_sources_to_pause
from nextpage.learning.pipeline import Pipeline
from nextpage.storage.messages import decode_message
from nextpage.storage.redis.checkpoint_store import (
    Checkpoint,
    CheckpointStore,
    CorruptCheckpointError,
    StaleCheckpointError,
)

log = logging.getLogger(__name__)

AUDIT_INTERVAL_S = 1.0
_COMMIT_INTERVAL_S = 0.4
_MIN_CATCH_UP_INTERVAL_S, _MAX_CATCH_UP_INTERVAL_S = 4.0, 16.0
"""In a backlog the interval between commits grows, since each stores runs that the next would merge away."""
_BACKLOG_TIMEOUT_S = 2.0
_SESSIONIZER_DROP_LABELS = ("skipped.duplicate", "skipped.flood", "skipped.reload")
"""Intake reports the other reasons."""


class CheckpointedLearner:
    """One loaded checkpoint and all that has been learned since. After any error, discard it and load another.

    Every method blocks. `options` default to the settings of `store`.
    """

    def __init__(self, store: CheckpointStore, options: Options | None = None) -> None:
        self._store = store
        self.checkpoint, self.pipeline = _load_pipeline(store, options)
        # An import leaves no back-pressure state. After one, or with other options, a new epoch begins.
        has_same_options = self.checkpoint.manifest.writer_options == dump_explicit_options(
            self.pipeline.learner.options
        )
        is_resumed = has_same_options and store.get_backpressure_state().partitions
        self._committed_position = self._get_position() if self.checkpoint.token else None
        self._published_backlog = self.pipeline.reorder_buffer.get_backlog()
        self._committed_model_version, self._committed_edit_version = -1, 0 if is_resumed else -1
        self._committed_age = self.pipeline.learner.counts.age
        self._is_catching_up = self._has_warned = False
        self._catch_up_interval_s = _MIN_CATCH_UP_INTERVAL_S
        self.next_poll_s = math.inf
        """How soon `process_messages` must be called again, even with no message."""
        self._committed_at = self._audited_at = self._model_committed_at = time.monotonic()
        self._bulk_learned_at = -math.inf

    def process_messages(
        self, records: Sequence[bytes | None], start_offset: int, end_offset: int, has_backlog: bool
    ) -> bool:
        """Consume `records`, which may be empty, and commit or audit if that is due. Returns True after a commit."""
        learner, previous_age = self.pipeline.learner, self.pipeline.learner.counts.age
        self.pipeline.consume_messages(map(decode_message, records), start_offset, end_offset)
        if learner.counts.age - previous_age > 2 * learner.options.window * SECOND:
            self._bulk_learned_at = time.monotonic()
        self.next_poll_s = self._get_commit_delay_s()
        if not self.next_poll_s:
            self.commit_checkpoint(has_backlog)
            self.next_poll_s = math.inf
            return True
        if self._would_resume_intake():  # `NS.clicks` retains what the checkpoint lacks.
            self._published_backlog = self.pipeline.reorder_buffer.get_backlog()
            self._store.publish_backpressure_state(self.checkpoint, self._published_backlog)
        if time.monotonic() > self._audited_at + AUDIT_INTERVAL_S:
            self._audited_at = time.monotonic()
            if self._store.get_token() != self.checkpoint.token:
                raise StaleCheckpointError
        return False

    def commit_checkpoint(self, has_backlog: bool = False) -> None:
        pipeline, buffer = self.pipeline, self.pipeline.reorder_buffer
        has_unread = any(partition.unread_count for partition in buffer.partitions.values())
        is_drained = not (has_backlog or has_unread or len(buffer))
        if pipeline.model_version != self._committed_model_version:
            self._is_catching_up = has_backlog or self._is_faster_than_real_time()
            self._committed_age, self._model_committed_at = pipeline.learner.counts.age, time.monotonic()
        self._is_catching_up &= not is_drained
        next_interval_s = min(2 * self._catch_up_interval_s, _MAX_CATCH_UP_INTERVAL_S)
        self._catch_up_interval_s = next_interval_s if self._is_catching_up else _MIN_CATCH_UP_INTERVAL_S
        pipeline.learner.vocabulary_builder.pin_primary_host()
        self._published_backlog = buffer.get_backlog()
        try:
            self._commit_manifest()
        except MissingBlobError:  # A repair reads the stored days, of which no learner has a copy.
            for learner in pipeline.learners:
                learner.days.drop_missing_segments()
            self._commit_manifest()
        for learner in pipeline.learners:
            learner.days.release_blobs(self.checkpoint.fetch_blobs)
        self._committed_position = self._get_position()
        self._committed_model_version, self._committed_edit_version = (
            pipeline.model_version,
            pipeline.edit_version,
        )
        self._committed_at = self._audited_at = time.monotonic()
        self._warn_about_drops()

    def _commit_manifest(self) -> None:
        self.checkpoint = self._store.commit_manifest(
            self.checkpoint,
            self.pipeline.dump_manifest(),
            self._published_backlog,
            keeps_epoch=self.pipeline.edit_version == self._committed_edit_version,
            is_catching_up=self._is_catching_up,
        )

    def _get_position(self) -> tuple[object, ...]:
        pipeline = self.pipeline
        return pipeline.origin, pipeline.offset, pipeline.model_version, pipeline.learner.salt

    def _get_commit_delay_s(self) -> float:
        """Return the time until a commit is due, which is infinite if nothing has changed."""
        if self._get_position() == self._committed_position:
            return math.inf
        pipeline = self.pipeline
        has_learned = pipeline.model_version != self._committed_model_version
        is_catching_up = self._is_faster_than_real_time() if has_learned else self._is_catching_up
        has_edit = pipeline.edit_version != self._committed_edit_version
        buffer = pipeline.reorder_buffer
        # Intake restarts a rejected run from the checkpoint, so only a commit may publish a rejection.
        has_rejection = buffer.get_rejected_run_ids() != self._published_backlog.rejected_run_ids
        if is_catching_up and len(buffer) and not has_edit and not has_rejection:
            # The long interval ends with the backlog, so that live clicks are fresh again.
            backlog_s = self._bulk_learned_at - self._committed_at + _BACKLOG_TIMEOUT_S
            interval_s = min(self._catch_up_interval_s, max(_MIN_CATCH_UP_INTERVAL_S, backlog_s))
        else:
            interval_s = 0 if self._would_resume_intake() else _COMMIT_INTERVAL_S
        return max(0, self._committed_at + interval_s - time.monotonic())

    def _is_faster_than_real_time(self) -> bool:
        """Return whether event time has advanced much faster than the clock since the model was last committed."""
        learner = self.pipeline.learner
        advance_s = (learner.counts.age - self._committed_age) / SECOND
        return advance_s > 2 * (time.monotonic() - self._model_committed_at + learner.options.window)

    def _would_resume_intake(self) -> bool:
        buffer = self.pipeline.reorder_buffer
        sent_offsets = {
            source: range(partition.next_offset) for source, partition in buffer.partitions.items()
        }
        paused_sources = select_sources_to_pause(sent_offsets, self._published_backlog)
        return bool(
            paused_sources and paused_sources - select_sources_to_pause(sent_offsets, buffer.get_backlog())
        )

    def _warn_about_drops(self) -> None:
        learner = self.pipeline.learner
        drop_counts = {label: learner.drop_counts[label] for label in _SESSIONIZER_DROP_LABELS}
        if not self._has_warned and (diagnostic := diagnose_drops(drop_counts, learner.progress.read_count)):
            log.warning("%s", diagnostic)
            self._has_warned = True


def _load_pipeline(store: CheckpointStore, options: Options | None) -> tuple[Checkpoint, Pipeline]:
    """Load the checkpoint. A worker, which passes no `options`, replaces a corrupt one by an empty one."""

    def read_pipeline(checkpoint: Checkpoint) -> tuple[Checkpoint, Pipeline]:
        if not checkpoint.token:
            store.blobs.delete_orphans(store.checkpoint_key)
        return checkpoint, Pipeline(options or store.settings, checkpoint.manifest)

    try:
        return store.read_checkpoint(read_pipeline)
    except CorruptCheckpointError as error:
        if options:
            raise
        log.error("The Redis key %s is missing or corrupt. Relearning the model from Kafka", error.key)
        store.discard_checkpoint(error.token)
        return store.read_checkpoint(read_pipeline)
