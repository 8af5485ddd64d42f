"""Session windows in event time."""

from typing import Self

import numpy as np

from nextpage.arrays import NEVER, SECOND, Bools, Ints, mark_run_starts
from nextpage.ingest.page_views import PageViews
from nextpage.limits import MAX_CLOCK_SKEW_S
from nextpage.sessions.extension import Extension, extend_sessions
from nextpage.sessions.paths import Paths
from nextpage.sessions.session_batch import SessionBatch, SessionHeaders, SessionViews, ViewKind
from nextpage.sessions.session_store import SessionPredicate, SessionStore
from nextpage.storage.format.session_state import SessionizerState

MAX_REOPENABLE_SESSIONS = 100_000


class Sessionizer:
    """Groups views into sessions. For views in time order, the result is independent of batch boundaries.

    The watermark is the maximum event time so far. A session closes when the watermark is more than `gap_us`
    past its value at the session's last view. A watermark jump of more than `gap_us` may be a live view in
    the middle of a replay, so it closes no session until the watermark advances by another `gap_us`, or jumps
    again. A view more than `gap_us` behind the watermark is historical, and closes the sessions of its partition
    that ended more than `gap_us` before it.

    These rules also close the session of a visitor whose clock is slow, which cannot be told from a replay. So
    a session can be reopened until `gap_us` after its last view arrived.

    A batch takes two calls, `merge_views` and `store_extension`, between which the caller counts its clicks.
    """

    def __init__(self, gap_us: int) -> None:
        self.gap_us = gap_us
        self.open_sessions = SessionStore()
        self.closed_count = 0
        self.watermark = NEVER
        self._last_jump = (NEVER, NEVER)
        """The watermark before and after its last advance by more than `gap_us`."""
        self._reopenable_sessions = SessionStore()
        self._reopen_cutoff = NEVER

    def merge_views(
        self,
        views: PageViews,
        pages: Ints,
        partitions: Ints,
        arrival_times: Ints | None = None,
        **columns: Ints,
    ) -> tuple[Extension, Paths]:
        """Merge `views`, which must be sorted by time. `columns` are further columns of `SessionViews`.

        Also returns the paths of the closed sessions that were reopened.
        """
        own_times = views.time + views.clock_skew_ms.astype(np.int64) * 1000
        batch = SessionBatch(
            SessionHeaders(
                views.visitor,
                own_times,
                np.maximum(views.time, self.watermark),
                np.full(len(views), NEVER) if arrival_times is None else arrival_times,
                views.session,
                partitions.astype(np.int32, copy=False),
                np.ones(len(views), np.int16),
            ),
            SessionViews.from_columns(
                pages,
                own_times,
                ViewKind.UNCLASSIFIED,
                sequence=views.sequence,
                is_new_tab=views.is_new_tab,
                **columns,
            ),
        )
        visitors = np.sort(views.visitor)
        previous = self.open_sessions.pop_visitor_sessions(visitors[mark_run_starts(visitors)])
        irregular_mask = (views.time < self.watermark) | (views.clock_skew_ms != 0)
        reopened = self._reopenable_sessions.pop_visitor_sessions(np.unique(views.visitor[irregular_mask]))
        self.closed_count -= len(reopened)
        return extend_sessions(SessionBatch.concat([reopened, previous]), batch, self.gap_us), reopened.paths

    def store_extension(self, extension: Extension, times: Ints, partitions: Ints) -> SessionBatch:
        """Advance the watermark by the batch's `times`, and return the sessions that close."""
        historical_count = times.searchsorted(self.watermark - self.gap_us)
        historical_watermarks = np.full(partitions[:historical_count].max(initial=-1) + 2, NEVER)
        np.maximum.at(historical_watermarks, partitions[:historical_count], times[:historical_count])
        self._advance_watermark(times)
        jump_start, jump_end = self._last_jump
        cutoff = (jump_start if self.watermark <= jump_end + self.gap_us else self.watermark) - self.gap_us

        def mark_expired(sessions: SessionBatch) -> Bools | None:
            headers = sessions.headers
            if headers.min_last_time + self.gap_us < historical_watermarks.max():
                limits = historical_watermarks.take(headers.partition, mode="clip")
                return (headers.watermark < cutoff) | (headers.last_time + self.gap_us < limits)
            return headers.watermark < cutoff if headers.min_watermark < cutoff else None

        sessions, expired_mask = extension.sessions, mark_expired(extension.sessions)
        closed_mask = extension.relabelled_mask | (False if expired_mask is None else expired_mask)
        closed = SessionBatch.concat(
            [self.open_sessions.pop_matches(mark_expired), sessions.filter_sessions(closed_mask)]
        )
        self.open_sessions.add_sessions(sessions.filter_sessions(~closed_mask))
        self._retain_reopenable(closed, int(sessions.headers.arrival_time.max(initial=NEVER)))
        self.closed_count += len(closed)
        return closed

    def close_sessions(self, predicate: SessionPredicate | None = None) -> SessionBatch:
        """Close the open sessions that `predicate` marks, or all of them for good, and return them."""
        closed = self.open_sessions.pop_matches(predicate or (lambda sessions: np.ones(len(sessions), bool)))
        if predicate is None:
            self.discard_reopenable()
        self.closed_count += len(closed)
        return closed

    def discard_reopenable(self) -> None:
        """Discard the closed sessions, so that only open ones refer to page ids."""
        self._reopenable_sessions = SessionStore()

    @property
    def is_empty(self) -> bool:
        return not len(self.open_sessions) and not len(self._reopenable_sessions)

    def _advance_watermark(self, times: Ints) -> None:
        watermarks = np.append(self.watermark, times[times.searchsorted(self.watermark) :])
        jump_indices = np.flatnonzero(np.diff(watermarks) > self.gap_us)
        if len(jump_indices):
            self._last_jump = (int(watermarks[jump_indices[-1]]), int(watermarks[jump_indices[-1] + 1]))
        self.watermark = int(watermarks[-1])

    def _retain_reopenable(self, closed: SessionBatch, arrival_time: int) -> None:
        """Retain the `closed` sessions that a wrong clock could explain, and release the least recently arrived."""
        store, headers = self._reopenable_sessions, closed.headers
        cutoff = max(self._reopen_cutoff, arrival_time - self.gap_us)
        plausible_mask = headers.last_time > headers.arrival_time - MAX_CLOCK_SKEW_S * SECOND
        store.add_sessions(closed.filter_sessions(plausible_mask & (headers.arrival_time > cutoff)))
        if len(store) > MAX_REOPENABLE_SESSIONS:
            times = np.concatenate([sessions.headers.arrival_time for sessions in store.iterate_batches()])
            cutoff = max(cutoff, int(np.sort(times)[-MAX_REOPENABLE_SESSIONS - 1]))
        store.pop_matches(lambda sessions: sessions.headers.arrival_time <= cutoff)
        self._reopen_cutoff = cutoff

    def dump_state(self) -> SessionizerState:
        return SessionizerState(
            self.open_sessions.dump_state(),
            self.closed_count,
            self.watermark,
            self._last_jump,
            self._reopenable_sessions.dump_state(),
            self._reopen_cutoff,
        )

    @classmethod
    def from_state(cls, state: SessionizerState, gap_us: int, age: int, view_count: int) -> Self:
        """`age` and `view_count` are the decay clocks of the model's counts."""
        self = cls(gap_us)
        self.open_sessions = SessionStore.from_state(state.open_sessions, age, view_count)
        self._reopenable_sessions = SessionStore.from_state(state.reopenable_sessions, age, view_count)
        self.closed_count, self._reopen_cutoff = state.closed_count, state.reopen_cutoff
        self.watermark, self._last_jump = state.watermark, state.last_jump
        return self
