"""Sorts the page views of many partitions by event time, and cuts them into chunks."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpage.arrays import NEVER, SECOND, Bools, Ints
from nextpage.config.session_options import SessionOptions
from nextpage.ingest.page_views import PageViews
from nextpage.learning.messages import EventBatch, OffsetHeartbeat
from nextpage.learning.partition_state import PartitionState
from nextpage.outcome import Outcome
from nextpage.storage.format import columns
from nextpage.storage.format.stream_state import (
    BackpressureState,
    PartitionBacklog,
    ReorderCounters,
    ReorderState,
)

BULK_ROWS = 1 << 15
"""This many rows move on without waiting for a heartbeat, or for their window to end."""
_MAX_PARTS = 64
"""More unreleased batches than this are concatenated."""
_MIN_DELAY_US = SECOND // 4
"""Applies even with no lateness, since one producer's batches reach their partitions a moment apart."""


@dataclass(frozen=True, eq=False)
class BufferedViews(PageViews):
    """Page views that have arrived and are not yet learned."""

    stored_names = columns.BUFFERED_VIEWS

    partition: Ints
    """The index of the source partition in `ReorderBuffer.partitions`."""
    seen_at: Ints
    """When the record was first known to be in its topic."""

    @classmethod
    def empty(cls) -> Self:
        partition, seen_at = np.empty(0, np.int32), np.empty(0, np.int64)
        return cls(**PageViews.empty().get_columns(), partition=partition, seen_at=seen_at)

    @classmethod
    def merge_by_time(cls, parts: list[Self]) -> Self:
        views = cls.concat([part for part in parts if len(part)] or parts[:1])
        return views.take(np.argsort(views.time, kind="stable")) if (np.diff(views.time) < 0).any() else views


class ReorderBuffer:
    """Consumes event batches and heartbeats, and emits chunks that depend on their sequence alone.

    A view is released once every partition has either advanced its watermark past the view's time by the
    lateness, or been read to its end a full lateness after the view was first seen in the topic. Released views
    form the open chunk, which is emitted when its window ends in event time, or after one window by the stream
    clock. The stream clock is the last time at which every partition had been read to its end, so it stops
    during a backlog or an outage.
    """

    def __init__(self, options: SessionOptions) -> None:
        self._window_us, self._lateness_us, self._gap_us = (
            round(seconds * SECOND) for seconds in (options.window, options.lateness, options.session_gap)
        )
        self._delay_us = max(self._lateness_us, _MIN_DELAY_US)
        self.partitions: dict[str, PartitionState] = {}
        self.counters = ReorderCounters()
        self.drop_counts = Counter[str]()
        """Records that were not page views, by label. The caller may clear it."""
        self.failed_requests: list[PageViews] = []
        """New rows of `PageViews.mark_failures`. They are not stored, so the caller takes them after each batch."""
        self._unreleased = [BufferedViews.empty()]
        self._open_chunk = BufferedViews.empty()

    def __len__(self) -> int:
        return sum(map(len, self._unreleased)) + len(self._open_chunk)

    @property
    def stream_clock(self) -> int:
        return min((partition.drained_at for partition in self.partitions.values()), default=NEVER)

    @property
    def is_idle(self) -> bool:
        """Whether a whole session gap has passed with no page view."""
        return not len(self) and self.stream_clock > self.counters.last_read_at + self._gap_us

    @property
    def due_at(self) -> int | None:
        """The earliest time at which a heartbeat would move a row on, or None if the buffer is empty."""
        times = [int(views.seen_at.min()) + self._delay_us for views in self._unreleased if len(views)]
        if len(self._open_chunk):
            times.append(self.counters.chunk_opened_at + self._window_us)
        return min(times, default=None)

    def add_batch(self, batch: EventBatch) -> BufferedViews | None:
        """Buffer the rows whose offsets no earlier batch had. Returns a chunk if one is complete."""
        partition, counters = self._get_partition(batch.source), self.counters
        if not partition.accept_batch(batch):
            return None
        counters.lost_record_count += batch.link.skipped_count if batch.link else 0
        if batch.fingerprint:
            # If the first batches were lost, there is no fingerprint to compare with.
            is_comparable = partition.fingerprint or not counters.has_lost_start
            if partition.next_offset > 0 and is_comparable and batch.fingerprint != partition.fingerprint:
                partition = self.partitions[batch.source] = PartitionState(batch.source)  # A recreated topic.
            partition.fingerprint = batch.fingerprint
        if partition.next_offset >= 0 or counters.has_lost_start:
            counters.lost_record_count += max(0, batch.start_offset - max(partition.next_offset, 0))
        new_rows = slice(batch.offsets.searchsorted(partition.next_offset), None)
        views, offsets = batch.views.take(new_rows), batch.offsets[new_rows]
        self.drop_counts += views.count_drops()
        accepted = views.select_accepted()
        if len(accepted) < len(views) and (failure_mask := views.mark_failures()).any():
            self.failed_requests.append(views.take(failure_mask))
        if len(accepted):
            indices = np.full(len(accepted), list(self.partitions).index(batch.source), np.int32)
            seen_at = partition.get_first_seen_times(offsets[views.outcome == Outcome.VIEW], batch.read_at)
            self._unreleased.append(
                BufferedViews(**accepted.get_columns(), partition=indices, seen_at=seen_at)
            )
            partition.advance_watermark(accepted.time, self._lateness_us, self._gap_us)
            counters.arrived_count += len(accepted)
            counters.last_read_at = max(counters.last_read_at, batch.read_at)
        partition.advance_offset(max(batch.end_offset, partition.next_offset))
        return self._release_rows() if counters.arrived_count >= max(BULK_ROWS, len(self) // 2) else None

    def add_heartbeat(self, heartbeat: OffsetHeartbeat) -> BufferedViews | None:
        """Advance the stream clock. Returns a chunk if one is complete."""
        drained_before = [partition.drained_at for partition in self.partitions.values()]
        self.counters.has_heartbeat = True
        for source, end_offset in heartbeat.end_offsets.items():
            lost_count = self._get_partition(source).add_heartbeat(end_offset, heartbeat)
            self.counters.lost_record_count += lost_count
        for source, partition in self.partitions.items():
            partition.is_source = source in heartbeat.end_offsets
            if not partition.is_source:  # No row waits for it any more.
                partition.pending_heartbeats = []
                partition.drained_at = max(partition.drained_at, heartbeat.requested_at)
        has_advanced = drained_before != [partition.drained_at for partition in self.partitions.values()]
        return self._release_rows() if self.counters.arrived_count or has_advanced else None

    def mark_messages_lost(self) -> None:
        """Record that retention has deleted unread messages. Each partition continues at its next batch."""
        self.counters.has_lost_start = True
        for partition in self.partitions.values():
            partition.accepts_any_link = True

    def invalidate_links(self, token: int) -> None:
        """Reject the batches in transit, so that intake encodes their records again."""
        for partition in self.partitions.values():
            partition.token = token

    def copy_positions(self, other: ReorderBuffer) -> None:
        """Continue each source at its position in `other`. It is no source until a heartbeat lists it."""
        self.partitions = {
            source: PartitionState(
                source, each.next_offset, each.fingerprint, each.token, each.anchors, is_source=False
            )
            for source, each in other.partitions.items()
        }

    def has_emitted_all(self, cutoff: int) -> bool:
        """Return whether every view that the sources held at the wall-clock time `cutoff` has been emitted."""
        return self.stream_clock >= cutoff and not any(
            (views.seen_at <= cutoff).any() for views in (self._open_chunk, *self._unreleased)
        )

    def drain_rows(self) -> BufferedViews:
        """Remove and return every row in time order, whether or not it is due."""
        views = BufferedViews.merge_by_time([self._open_chunk, *self._unreleased])
        self._unreleased, self._open_chunk = [BufferedViews.empty()], BufferedViews.empty()
        return views

    def get_pages(self) -> set[str]:
        return {page for views in (self._open_chunk, *self._unreleased) for page in views.page.tolist()}

    def discard_pages(self, matches_page: Callable[[str], bool]) -> None:
        """Drop the rows of the matching pages, and count them as `ignored`."""
        pages, row_count = set(filter(matches_page, self.get_pages())), len(self)
        self._open_chunk, *self._unreleased = (
            views.take(~np.fromiter(map(pages.__contains__, views.page), bool, len(views)))
            for views in (self._open_chunk, *self._unreleased)
        )
        self.drop_counts[Outcome.IGNORED.label] += row_count - len(self)

    def get_backlog(self) -> BackpressureState:
        partitions = np.concatenate([part.partition for part in self._unreleased])
        row_counts = np.bincount(partitions, minlength=len(self.partitions)).tolist()
        oldest_time = min(int(part.time.min(initial=-NEVER)) for part in self._unreleased)
        backlogs = {
            source: PartitionBacklog(
                partition.next_offset, row_count, partition.watermark - self._lateness_us <= oldest_time
            )
            for (source, partition), row_count in zip(self.partitions.items(), row_counts, strict=True)
        }
        return BackpressureState(backlogs, len(self), self.due_at, self.get_rejected_run_ids())

    def get_rejected_run_ids(self) -> dict[str, int]:
        return {
            source: each.rejected_run_id for source, each in self.partitions.items() if each.rejected_run_id
        }

    def _get_partition(self, source: str) -> PartitionState:
        if source not in self.partitions:
            self.partitions[source] = PartitionState(source, accepts_any_link=self.counters.has_lost_start)
        return self.partitions[source]

    def _release_rows(self) -> BufferedViews | None:
        self.counters.arrived_count = 0
        if not len(self) or not self.counters.has_heartbeat:
            return None
        if released_parts := self._take_releasable():
            if not len(self._open_chunk):
                self.counters.chunk_opened_at = self.stream_clock
            self._open_chunk = BufferedViews.merge_by_time([self._open_chunk, *released_parts])
        return self._emit_chunk() if len(self._open_chunk) else None

    def _take_releasable(self) -> list[BufferedViews]:
        """Remove and return the rows that are due. The others, which may be a large backlog, are not copied."""
        parts = self._unreleased
        times = np.concatenate([part.time for part in parts])
        release_mask = self._mark_releasable(times, np.concatenate([part.seen_at for part in parts]))
        released_parts, self._unreleased = [], []
        for part, mask in zip(parts, np.split(release_mask, np.cumsum(list(map(len, parts)))), strict=False):
            if not (released_count := int(np.count_nonzero(mask))):
                self._unreleased += [part] if len(part) else []
            elif released_count == len(part):
                released_parts.append(part)
            else:
                is_prefix = mask[:released_count].all()
                released_parts.append(part.take(slice(released_count) if is_prefix else mask))
                self._unreleased.append(part.take(slice(released_count, None) if is_prefix else ~mask))
        if not 0 < len(self._unreleased) <= _MAX_PARTS:
            self._unreleased = [BufferedViews.concat(self._unreleased or [BufferedViews.empty()])]
        return released_parts

    def _mark_releasable(self, times: Ints, seen_at: Ints) -> Bools:
        partitions = sorted(self.partitions.values(), key=lambda partition: partition.drained_at)
        drained_at = np.array([partition.drained_at for partition in partitions])
        # time_limits[n] is the event time that the n least recently drained partitions have all passed.
        watermarks = (partition.watermark - self._lateness_us for partition in partitions)
        time_limits = np.minimum.accumulate([-NEVER, *watermarks])
        release_mask: Bools = times < time_limits[drained_at.searchsorted(seen_at + self._delay_us)]
        if release_mask.any():
            # Releasing a view also releases the older ones, which would otherwise be late. Views before a pause
            # of a whole session gap share no session with it, and are released independently.
            order = np.argsort(times, kind="stable")
            segment = (np.diff(times.take(order), prepend=NEVER) > self._gap_us).cumsum()
            due_segments = np.where(release_mask.take(order), segment, len(segment) + 1)
            release_mask[order] = np.minimum.accumulate(due_segments[::-1])[::-1] == segment
        return release_mask

    def _emit_chunk(self) -> BufferedViews | None:
        views, counters = self._open_chunk, self.counters
        window_start = int(views.time[-1]) // self._window_us * self._window_us
        row_count = int(views.time.searchsorted(window_start)) if window_start > counters.window_start else 0
        counters.window_start = max(counters.window_start, window_start)
        has_timed_out = not row_count and self.stream_clock >= counters.chunk_opened_at + self._window_us
        if has_timed_out or len(views) - row_count >= BULK_ROWS:
            row_count = len(views)
        if not row_count:
            return None
        self._open_chunk = views.take(np.arange(row_count, len(views)))
        counters.chunk_opened_at = self.stream_clock
        return views.take(slice(row_count))

    def dump_state(self) -> ReorderState:
        self._unreleased = [BufferedViews.concat(self._unreleased)]
        return ReorderState(
            tuple(map(PartitionState.copy_from, self.partitions.values())),
            copy(self.counters),
            dict(self.drop_counts),
            self._unreleased[0],
            self._open_chunk,
        )

    @classmethod
    def from_state(cls, state: ReorderState, options: SessionOptions) -> Self:
        self = cls(options)
        self.partitions = {
            progress.source: PartitionState.copy_from(progress) for progress in state.partitions
        }
        self.counters, self.drop_counts = copy(state.counters), Counter(state.drop_counts)
        self._unreleased = [state.unreleased.load_rows(BufferedViews)]
        self._open_chunk = state.open_chunk.load_rows(BufferedViews)
        return self
