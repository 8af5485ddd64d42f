"""The stored state of the sessionizer, and the stored column names of the frames that describe visitors."""

from typing import Final

from msgspec import Struct, field

from nextpage.arrays import NEVER, Stored

SESSION_HEADERS: Final = ("visitor", "last", "mark", "arrival", "label", "lane", "length")
SESSION_VIEWS: Final = (
    "page",
    "time",
    "sequence",
    "referrer_page",
    "is_new_tab",
    "kind",
    "age",
    "view_count",
    "view_rank",
    "referrer_rank",
    "day",
)
QUOTA_RUN: Final = ("hash",)
LIVE_MASK: Final = ("is_live",)
FORMAT_1_SESSION_HEADERS: Final = ("visitor", "last", "mark", "label", "lane", "tied", "length")


class SegmentState(Struct, frozen=True):
    headers: Stored = field(name="headers")
    views: Stored = field(name="views")
    live_mask: Stored | None = field(name="live", default=None)
    """None if no session has been removed."""
    live_count: int = field(name="count", default=0)
    is_format_1: bool = field(name="format_1", default=False)
    """Whether `headers` has `FORMAT_1_SESSION_HEADERS`, and `views` only pages."""


class SessionStoreState(Struct, frozen=True):
    segments: tuple[SegmentState, ...] = field(name="segments", default=())

    @property
    def session_count(self) -> int:
        return sum(segment.live_count for segment in self.segments)


class SessionizerState(Struct, frozen=True):
    open_sessions: SessionStoreState = field(name="open")
    closed_count: int = field(name="closed")
    watermark: int = field(name="watermark")
    last_jump: tuple[int, int] = field(name="jump")
    """The watermark before and after its last advance by more than a session gap."""
    reopenable_sessions: SessionStoreState = field(name="reopenable", default=SessionStoreState())
    reopen_cutoff: int = field(name="reopen_cutoff", default=NEVER)
    """A closed session whose last view arrived at or before this time cannot be reopened."""
