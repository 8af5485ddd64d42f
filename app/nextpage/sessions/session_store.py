"""A set of sessions, indexed by visitor. An update costs in proportion to the sessions that it touches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpage.arrays import NEVER, Bools, Columns, Hashes, Ints, concat_ranges, stable_argsort
from nextpage.sessions.paths import PageSequence, Paths
from nextpage.sessions.session_batch import SessionBatch, SessionHeaders, SessionViews, ViewKind
from nextpage.storage.format import session_state
from nextpage.storage.format.session_state import SegmentState, SessionStoreState

type SessionPredicate = Callable[[SessionBatch], Bools | None]
"""Returns a mask of a segment's sessions. None selects none of them, without a scan."""

_MERGE_FAN_IN = 4
_MIN_SEGMENT_SIZE = 2048
"""A segment of fewer sessions is merged with the next one."""
_MAX_SEGMENT_SIZE = 2_000_000
"""Bounds the memory that a merge needs."""


@dataclass(frozen=True, eq=False)
class _LiveMask(Columns):
    stored_names = session_state.LIVE_MASK

    is_live: Bools


@dataclass(frozen=True, eq=False)
class _Segment:
    """Immutable sessions, sorted by visitor. Removing one only replaces `live_mask`."""

    sessions: SessionBatch
    live_count: int
    live_mask: _LiveMask | None = None

    @property
    def is_live(self) -> Bools:
        return np.ones(len(self.sessions), bool) if self.live_mask is None else self.live_mask.is_live

    def filter_live(self, indices: Ints) -> Ints:
        return indices if self.live_mask is None else indices[self.live_mask.is_live.take(indices)]

    def find_visitors(self, visitors: Hashes) -> Ints:
        column = self.sessions.headers.visitor
        if len(visitors) > 1:  # The filter costs one cache miss, and a binary search many.
            cells, shift = self.sessions.headers.visitor_filter
            visitors = visitors[cells.take((visitors >> shift).view(np.int64))]
        starts = column.searchsorted(visitors)
        found_indices = np.flatnonzero(column.take(starts, mode="clip") == visitors)
        starts = starts.take(found_indices)
        ends = starts + 1
        # Few visitors have several sessions, so the second search is short.
        multiple_indices = np.flatnonzero(column.take(ends, mode="clip") == column.take(starts))
        ends[multiple_indices] = column.searchsorted(column.take(starts[multiple_indices]), "right")
        return self.filter_live(concat_ranges(starts, ends - starts))

    def find_matches(self, predicate: SessionPredicate) -> Ints:
        mask = predicate(self.sessions)
        if mask is None:
            return np.empty(0, np.int64)
        return np.flatnonzero(mask if self.live_mask is None else mask & self.live_mask.is_live)

    def remove(self, indices: Ints) -> _Segment:
        if not len(indices):
            return self
        is_live = self.is_live.copy()
        is_live[indices] = False
        return _Segment(self.sessions, self.live_count - len(indices), _LiveMask(is_live))


class SessionStore:
    """A log-structured merge tree of sessions, so that a checkpoint also writes only what has changed."""

    def __init__(self, segments: Sequence[_Segment] = ()) -> None:
        self._segments = list(segments)

    def __len__(self) -> int:
        return sum(segment.live_count for segment in self._segments)

    def iterate_batches(self) -> Iterator[SessionBatch]:
        """Yield all sessions, in batches of bounded size."""
        return (segment.sessions.filter_sessions(segment.is_live) for segment in self._segments)

    def to_batch(self) -> SessionBatch:
        return SessionBatch.concat(list(self.iterate_batches()))

    def get_visitor_sessions(self, visitors: Hashes) -> SessionBatch:
        return SessionBatch.concat(
            [segment.sessions.take(segment.find_visitors(visitors)) for segment in self._segments]
        )

    def pop_visitor_sessions(self, visitors: Hashes) -> SessionBatch:
        """Remove and return the sessions of `visitors`, which must be distinct, and are best sorted."""
        return self._pop_sessions(lambda segment: segment.find_visitors(visitors))

    def pop_matches(self, predicate: SessionPredicate) -> SessionBatch:
        return self._pop_sessions(lambda segment: segment.find_matches(predicate))

    def _pop_sessions(self, find_indices: Callable[[_Segment], Ints]) -> SessionBatch:
        parts, segments = [], []
        for segment in self._segments:
            indices = find_indices(segment)
            if len(indices):
                is_whole = len(indices) == len(segment.sessions)
                parts.append(segment.sessions if is_whole else segment.sessions.take(indices))
                segment = segment.remove(indices)
            if segment.live_count:
                is_sparse = 3 * segment.live_count < len(segment.sessions)
                segments.append(_merge_segments([segment]) if is_sparse else segment)
        self._segments = segments
        return SessionBatch.concat(parts)

    def add_sessions(self, sessions: SessionBatch) -> None:
        if not len(sessions):
            return
        segments, visitors = self._segments, sessions.headers.visitor
        if (visitors[1:] < visitors[:-1]).any():
            sessions = sessions.take(stable_argsort(visitors))
        segments.append(_Segment(sessions, len(sessions)))
        while (merge_count := _count_segments_to_merge([segment.live_count for segment in segments])) > 1:
            segments[-merge_count:] = [_merge_segments(segments[-merge_count:])]

    def dump_state(self) -> SessionStoreState:
        return SessionStoreState(
            tuple(
                SegmentState(
                    segment.sessions.headers, segment.sessions.views, segment.live_mask, segment.live_count
                )
                for segment in self._segments
            )
        )

    @classmethod
    def from_state(cls, state: SessionStoreState, age: int, view_count: int) -> Self:
        """Format 1 stores no decay clocks for a view, so its views get the model's `age` and `view_count`."""
        segments = []
        for segment in state.segments:
            if segment.is_format_1:
                sessions = _load_format_1_sessions(segment, age, view_count)
            else:
                sessions = SessionBatch(
                    segment.headers.load_rows(SessionHeaders), segment.views.load_rows(SessionViews)
                )
            live_mask = None if segment.live_mask is None else segment.live_mask.load_rows(_LiveMask)
            segments.append(_Segment(sessions, segment.live_count, live_mask))
        return cls(segments)


def _count_segments_to_merge(sizes: list[int]) -> int:
    """Return how many trailing segments form a full tier. Each session is then rewritten O(log n) times."""
    if len(sizes) > 1 and sizes[-2] < _MIN_SEGMENT_SIZE:
        return 2
    total_size = 0
    for count, size in enumerate(reversed(sizes), 1):
        total_size += size
        if total_size > _MAX_SEGMENT_SIZE:
            break
        if total_size >= _MERGE_FAN_IN * size:
            return count
    return 1


def _merge_segments(segments: Sequence[_Segment]) -> _Segment:
    sessions = SessionBatch.concat([segment.sessions for segment in segments])
    indices = np.flatnonzero(np.concatenate([segment.is_live for segment in segments]))
    if len(segments) > 1:
        indices = indices.take(stable_argsort(sessions.headers.visitor.take(indices)))
    return _Segment(sessions.take(indices), len(indices))


@dataclass(frozen=True, eq=False)
class _Format1Headers(Columns):
    stored_names = session_state.FORMAT_1_SESSION_HEADERS

    visitor: Hashes
    last_time: Ints
    watermark: Ints
    session_label: Ints
    partition: Ints
    tie_count: Ints
    """The number of trailing pages that were viewed at `last_time`."""
    length: Ints


def _load_format_1_sessions(segment: SegmentState, age: int, view_count: int) -> SessionBatch:
    """Format 1 has only a session's last time. The earlier views get times a microsecond apart before it."""
    stored = segment.headers.load_rows(_Format1Headers)
    paths = Paths(segment.views.load_rows(PageSequence).page, stored.length.astype(np.int64))
    lags = ((paths.lengths - stored.tie_count).repeat(paths.lengths) - paths.position).clip(min=0)
    headers = SessionHeaders(
        stored.visitor,
        stored.last_time,
        stored.watermark,
        np.full(len(stored), NEVER),
        stored.session_label.astype(np.uint32),
        stored.partition,
        stored.length,
    )
    views = SessionViews.from_columns(
        paths.pages,
        stored.last_time.repeat(paths.lengths) - lags,
        ViewKind.CLICK,
        age=np.full(len(lags), age),
        view_count=np.full(len(lags), view_count),
    )
    return SessionBatch(headers, views)
