"""The reorder buffer and the learner, as a function of a sequence of messages. It has no server and no clock."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec.structs import replace

from nextpage.catalog.editor import CatalogEditor, delete_matching_entries, load_state
from nextpage.catalog.failures import FailureTracker
from nextpage.catalog.record import CatalogChange, WriteResult
from nextpage.choices import Action
from nextpage.config.options import Options
from nextpage.config.precedence import dump_explicit_options
from nextpage.learning.learner import Learner
from nextpage.learning.messages import EventBatch, ForgetOrder, Message, OffsetHeartbeat, RebuildOrder
from nextpage.learning.page_edits import edit_hidden_patterns, find_matching_pages
from nextpage.learning.reorder_buffer import BufferedViews, ReorderBuffer
from nextpage.sessions.vocabulary_builder import rank_hosts
from nextpage.storage.format.catalog_state import CatalogState
from nextpage.storage.format.state import Manifest
from nextpage.storage.format.stream_state import StreamState
from nextpage.urls.patterns import PagePatterns

_MAX_APPLIED_ORDERS = 16


class Pipeline:
    """`worker` feeds it from `NS.clicks`, and `serve` from a local queue and from files."""

    def __init__(self, options: Options, manifest: Manifest | None = None) -> None:
        model, stream = (manifest.model, manifest.stream) if manifest else (None, None)
        self.learner = Learner.from_state(model, options) if model else Learner(options)
        """The model that the messages are learned into."""
        options = self.learner.options
        self.outgoing_learner: Learner | None = None
        """During a rebuild, the model that readers see. It learns nothing, but edits apply to it."""
        if manifest and manifest.rebuilt_model:
            self.outgoing_learner = self.learner
            self.learner = Learner.from_state(manifest.rebuilt_model, options)
        for learner in self.learners:
            learner.catalog_state = load_state(learner.catalog_state)
        self.reorder_buffer = (
            ReorderBuffer.from_state(stream.reorder, options) if stream else ReorderBuffer(options)
        )
        self.offset = stream.offset if stream else 0
        """Of the next message."""
        self.origin = stream.origin if stream else None
        """Identifies the log of messages that the offsets belong to."""
        self.imported_at = stream.imported_at if stream else 0
        self._applied_orders = stream.applied_orders if stream else ()
        self._rebuild_cutoff = stream.rebuild_cutoff if stream else None
        self._rebuilt_at = stream.rebuilt_at if stream else 0
        self.unreadable_count = 0
        """The number of records skipped because they are no message. The caller may reset it."""
        self.model_version = 0
        """Increases whenever the model changes."""
        self.edit_version = 0
        """Increases whenever pages are hidden, unhidden or forgotten."""
        self._queued_chunks: list[BufferedViews] = []

    def attach_to_origin(self, origin: str, salt: int) -> None:
        """Continue with the messages of `origin`. A model of another origin keeps its source offsets."""
        if self.origin not in (None, origin):
            self.flush_buffer()
            self._close_sessions()
            previous_buffer = self.reorder_buffer
            self.reorder_buffer, self.offset = ReorderBuffer(self.learner.options), 0
            self.reorder_buffer.copy_positions(previous_buffer)
        self.origin, self.learner.salt = origin, salt

    def consume_messages(
        self, messages: Iterable[Message | None], start_offset: int, end_offset: int
    ) -> None:
        """Consume a range of messages. `start_offset` is beyond `offset` if Kafka has deleted some."""
        if start_offset > self.offset:
            self.reorder_buffer.mark_messages_lost()
        for message in messages:
            match message:
                case EventBatch():
                    chunk = self.reorder_buffer.add_batch(message)
                    self._record_failures()
                    self._queue_chunk(chunk)
                case OffsetHeartbeat():
                    self._queue_chunk(self.reorder_buffer.add_heartbeat(message))
                    if self.reorder_buffer.is_idle:
                        self._close_sessions()
                    if self.outgoing_learner:
                        self._finish_rebuild_if_complete(self.outgoing_learner, message)
                case ForgetOrder():
                    self.forget_pages(message.pattern)
                    if message.ordered_at:  # Intake omits the pages from records that precede the order.
                        self.reorder_buffer.invalidate_links(message.ordered_at)
                        self._record_order(message.ordered_at)
                case RebuildOrder() if message.ordered_at > self.imported_at:
                    self._start_rebuild()
                    self._record_order(message.ordered_at)
                case None:
                    self.unreadable_count += 1
        self._learn_queued_chunks()
        self.offset = end_offset

    def flush_buffer(self) -> None:
        """Learn every buffered row now, since no older one will follow."""
        self._queue_chunk(self.reorder_buffer.drain_rows())
        self._learn_queued_chunks()

    def apply_edit(self, action: Action, pattern: str) -> int:
        """Hide, unhide or forget the pages that match `pattern`, and return their number."""
        pages = find_matching_pages(self.learner.get_vocabulary(), self.reorder_buffer, pattern)
        self.set_hidden_patterns(edit_hidden_patterns(self.learner.hidden_patterns, action, pattern))
        if action == "forget":
            self.forget_pages(pattern)
            self.delete_catalog_entries(pattern)
        return len(pages)

    @property
    def catalog_state(self) -> CatalogState:
        return self.learner.catalog_state

    @property
    def primary_host(self) -> str:
        return self.learners[-1].vocabulary_builder.primary_host or ""

    def write_catalog(self, changes: Sequence[CatalogChange], merge: bool = False) -> WriteResult:
        state, result = self._catalog_editor.write_changes(
            self.catalog_state, changes, self.primary_host, merge
        )
        self.set_catalog_entries(state)
        return result

    def delete_catalog_entries(self, pattern: str) -> int:
        """Return their number. A `ForgetOrder` does not do this, since relearning would delete later entries too."""
        state, entry_count = delete_matching_entries(self.catalog_state, pattern)
        self.set_catalog_entries(state)
        return entry_count

    def set_catalog_entries(self, state: CatalogState) -> None:
        """Take all of `state` but its failures, which are learned from events."""
        if state is not self.catalog_state:
            for learner in self.learners:
                learner.catalog_state = replace(state, failures=learner.catalog_state.failures)
            self.model_version += 1

    def _record_failures(self) -> None:
        """Ignore history, since a later view of its pages may have been learned already."""
        learner, requests = self.learner, self.reorder_buffer.failed_requests
        while requests:
            failed = requests.pop()
            failed = failed.take(
                failed.time >= max(0, learner.sessionizer.watermark - learner.sessionizer.gap_us)
            )
            learner.catalog_state = self._failure_tracker.add_failures(
                learner.catalog_state, failed, learner.get_vocabulary
            )
            self.model_version += bool(len(failed))

    @cached_property
    def _failure_tracker(self) -> FailureTracker:
        return FailureTracker(self.learner.vocabulary_builder.default_host)

    @cached_property
    def _catalog_editor(self) -> CatalogEditor:
        return CatalogEditor(self.learner.options)

    def set_hidden_patterns(self, patterns: tuple[str, ...]) -> None:
        if patterns != self.learner.hidden_patterns:
            for learner in self.learners:
                learner.hidden_patterns = patterns
            self._count_edit()

    def forget_pages(self, pattern: str) -> None:
        """Delete the matching pages from the model and from the buffer."""
        self._learn_queued_chunks()
        for learner in self.learners:
            patterns = PagePatterns([pattern], learner.vocabulary_builder.default_host)
            learner.forget_pages(patterns)
            self.reorder_buffer.discard_pages(patterns.matches_page)
        self._count_edit()

    def dump_manifest(self) -> Manifest:
        self.learner.vocabulary_builder.pin_primary_host()
        stream = StreamState(
            self.origin,
            self.offset,
            self.reorder_buffer.dump_state(),
            self._applied_orders,
            self.imported_at,
            self._rebuild_cutoff,
            self._rebuilt_at,
        )
        return Manifest(
            (self.outgoing_learner or self.learner).dump_state(),
            stream,
            dump_explicit_options(self.learner.options),
            rebuilt_model=self.learner.dump_state() if self.outgoing_learner else None,
        )

    @property
    def learners(self) -> list[Learner]:
        return [learner for learner in (self.learner, self.outgoing_learner) if learner]

    def _record_order(self, ordered_at: int) -> None:
        self._applied_orders = (*self._applied_orders, ordered_at)[-_MAX_APPLIED_ORDERS:]

    def _start_rebuild(self) -> None:
        """Reset every position. The next batch of each source is then rejected, and intake starts again."""
        self.flush_buffer()
        outgoing = self.outgoing_learner = self.outgoing_learner or self.learner
        self.learner = Learner(outgoing.options, self.learner.salt)
        self.learner.hidden_patterns = outgoing.hidden_patterns
        self.learner.catalog_state = replace(outgoing.catalog_state, failures=None)
        self.reorder_buffer, self._rebuild_cutoff = ReorderBuffer(outgoing.options), None

    def _finish_rebuild_if_complete(self, outgoing: Learner, heartbeat: OffsetHeartbeat) -> None:
        if self._rebuild_cutoff is None:
            self._rebuild_cutoff = heartbeat.responded_at
        if self.reorder_buffer.has_emitted_all(self._rebuild_cutoff):
            self._learn_queued_chunks()
            old, new = outgoing.vocabulary_builder, self.learner.vocabulary_builder
            if len(new) and old.primary_host in rank_hosts(new.url_variants, new.stats, new.default_host):
                new.primary_host = old.primary_host
            self.outgoing_learner, self._rebuilt_at, self._rebuild_cutoff = None, self._rebuild_cutoff, None
            self._count_edit()

    def _count_edit(self) -> None:
        self.model_version += 1
        self.edit_version += 1

    def _queue_chunk(self, chunk: BufferedViews | None) -> None:
        """Chunks in time order are learned together. One with late views is learned alone, whatever the batching."""
        if chunk is None:
            return
        queued = self._queued_chunks
        newest_time = queued[-1].time[-1] if queued else self.learner.sessionizer.watermark
        is_late = not len(chunk) or chunk.time[0] < newest_time
        # Skewed clocks and sequence numbers also reorder a session.
        is_late = is_late or chunk.clock_skew_ms.any() or chunk.sequence.any()
        if is_late:
            self._learn_queued_chunks()
        self._queued_chunks.append(chunk)
        if is_late:
            self._learn_queued_chunks()

    def _learn_queued_chunks(self) -> None:
        if self._queued_chunks:
            views, self._queued_chunks = BufferedViews.concat(self._queued_chunks), []
            self.learner.learn_views(views, views.partition, views.seen_at)
            self.learner.catalog_state = self._failure_tracker.clear_failures(self.catalog_state, views)
            self.learner.add_drop_counts(self.reorder_buffer.drop_counts)
            self.reorder_buffer.drop_counts.clear()
            self.model_version += 1

    def _close_sessions(self) -> None:
        self._learn_queued_chunks()
        if not self.learner.sessionizer.is_empty:
            self.learner.close_sessions()
            self.model_version += 1
