"""Sessions in columnar form: a header for each, and its page views."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import (
    NEVER,
    Array,
    Bools,
    Columns,
    Hashes,
    Ints,
    collapse_constant,
    concat_ranges,
    repeat_value,
)
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.storage.format import session_state as stored_columns


class ViewKind(IntEnum):
    """How a view was classified within its session. The values are stored."""

    CLICK = 0
    RELOAD = 1
    FLOOD = 2
    DUPLICATE = 3
    UNCLASSIFIED = 4


@dataclass(frozen=True, eq=False)
class SessionHeaders(Columns):
    """Session metadata, one row per session."""

    stored_names = stored_columns.SESSION_HEADERS

    visitor: Hashes
    last_time: Ints
    """The time of the session's latest view, by the visitor's clock."""
    watermark: Ints
    """The watermark when a view last arrived. It exceeds `last_time` if that view was out of order."""
    arrival_time: Ints
    """When a view last arrived, by the server's clock, or `NEVER` for a file."""
    session_label: NDArray[np.uint32]
    """A hash of the record's session label, or 0 if it has none."""
    partition: Ints
    """The source partition of the latest view."""
    view_count: Ints

    @classmethod
    def empty(cls) -> Self:
        return cls(*(np.empty(0, dtype) for dtype in ("u8", "i8", "i8", "i8", "u4", "i4", "i2")))

    @cached_property
    def view_starts(self) -> Ints:
        starts: Ints = self.view_count.cumsum() - self.view_count
        return starts

    @cached_property
    def visitor_filter(self) -> tuple[Bools, np.uint64]:
        """A Bloom filter with one hash, `(cells, shift)`: `cells[visitor >> shift]` is true for every visitor."""
        bit_count = (4 * len(self)).bit_length()
        cells, shift = np.zeros(1 << bit_count, bool), np.uint64(64 - bit_count)
        cells[(self.visitor >> shift).view(np.int64)] = True
        return cells, shift

    @cached_property
    def min_watermark(self) -> int:
        return int(self.watermark.min(initial=-NEVER))

    @cached_property
    def min_last_time(self) -> int:
        return int(self.last_time.min(initial=-NEVER))


@dataclass(frozen=True, eq=False)
class SessionViews(Columns):
    """One row per view, with all that is needed to reorder it and to retract what it added to the counts."""

    stored_names = stored_columns.SESSION_VIEWS

    page: Ints
    time: Ints
    """By the visitor's clock."""
    sequence: NDArray[np.uint32]
    """As in `PageViews`."""
    referrer_page: Ints
    is_new_tab: Bools
    kind: NDArray[np.uint8]
    """A `ViewKind`."""
    age: Ints
    """`CountTables.age` at the view."""
    view_count: NDArray[np.uint32]
    """`CountTables.view_count` at the view, modulo 2**32."""
    view_rank: NDArray[np.uint8]
    """The number of earlier views of `page` by the same actor. See `ActorQuota`."""
    referrer_rank: NDArray[np.uint8]
    """The number of earlier views by the same actor that have `referrer_page` as their referrer."""
    day: Ints
    """The ordinal of the local date of the view's corrected time, or 0 if format 1 stored the view."""

    @classmethod
    def from_columns(cls, page: Ints, time: Ints, kind: ViewKind, **columns: Array) -> Self:
        """Return rows in which each column that is not given has its default."""
        defaults: dict[str, Any] = {
            "sequence": np.uint32(0),
            "referrer_page": np.int32(UNKNOWN_PAGE),
            "is_new_tab": np.False_,
            "kind": np.uint8(kind),
            "age": np.int64(0),
            "view_count": np.uint32(0),
            "view_rank": np.uint8(0),
            "referrer_rank": np.uint8(0),
            "day": np.int32(0),
        }
        for name, default in defaults.items():
            if name in columns:
                columns[name] = collapse_constant(columns[name].astype(default.dtype, copy=False))
            else:
                columns[name] = repeat_value(default, len(page))
        return cls(page, time, **columns)


@dataclass(frozen=True, eq=False)
class SessionBatch:
    headers: SessionHeaders
    views: SessionViews
    """The sessions' views, in the order of `headers`."""

    @classmethod
    def empty(cls) -> Self:
        views = SessionViews.from_columns(np.empty(0, np.int32), np.empty(0, np.int64), ViewKind.CLICK)
        return cls(SessionHeaders.empty(), views)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        parts = [part for part in parts if len(part)] or [cls.empty()]
        if len(parts) == 1:
            return parts[0]
        return cls(
            SessionHeaders.concat([part.headers for part in parts]),
            SessionViews.concat([part.views for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.headers)

    def take(self, indices: Ints) -> Self:
        headers = self.headers.take(indices)
        view_indices = concat_ranges(
            self.headers.view_starts.take(indices), headers.view_count.astype(np.int64)
        )
        return type(self)(headers, self.views.take(view_indices))

    def filter_sessions(self, mask: Bools) -> Self:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    @cached_property
    def click_indices(self) -> Ints:
        """[pages of `paths`] Indices into `views`."""
        return np.flatnonzero(self.views.kind == ViewKind.CLICK)

    @cached_property
    def paths(self) -> Paths:
        """The pages of each session's clicks, which are its views without reloads and floods."""
        if len(self.click_indices) == len(self.views):
            return Paths(self.views.page, self.headers.view_count.astype(np.int64))
        starts = self.click_indices.searchsorted(self.headers.view_starts)
        return Paths(
            self.views.page.take(self.click_indices), np.diff(starts, append=len(self.click_indices))
        )

    def get_referenced_pages(self) -> tuple[Ints, Ints]:
        """Return each page id that a session's counts name, and the index of that session."""
        session_indices = np.arange(len(self), dtype=np.int32).repeat(self.headers.view_count)
        origin_indices = np.flatnonzero(self.views.is_new_tab & (self.views.referrer_page != UNKNOWN_PAGE))
        return (
            np.concatenate([self.views.page, self.views.referrer_page[origin_indices]]),
            np.concatenate([session_indices, session_indices[origin_indices]]),
        )
