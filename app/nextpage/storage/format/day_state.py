"""The stored state of the day store. A day is the ordinal of a local date, as in `date.toordinal`."""

from typing import Final

from msgspec import Struct, field

from nextpage.arrays import Stored

DAY_CLICKS: Final = ("page", "referrer_page", "day", "flags")


class DaySegmentState(Struct, frozen=True):
    """Whole sessions. Their page ids are indices into `pages`, so they are independent of the vocabulary."""

    clicks: Stored = field(name="clicks")
    pages: Stored = field(name="pages")
    first_day: int = field(name="first")
    last_day: int = field(name="last")
    byte_count: int = field(name="bytes")


class DayStoreState(Struct, frozen=True):
    timezone: str = field(name="timezone")
    keep_days: int = field(name="keep_days")
    segments: tuple[DaySegmentState, ...] = field(name="segments", default=())
    pending_clicks: tuple[Stored, ...] = field(name="pending", default=())
    """The sessions that are in no segment yet. Their page ids are those of the vocabulary."""
    first_day: int = field(name="first", default=0)
    """The earliest day of any view, or 0 if there is none."""
    last_day: int = field(name="last", default=0)
    sealed_day: int = field(name="sealed", default=0)
    """`last_day` when a segment was last sealed."""
    dropped_day: int = field(name="dropped", default=0)
    """The latest day of which clicks were deleted. It and all earlier days are no longer kept."""
    upgrade_day: int = field(name="upgrade", default=0)
    """The day of the newest click that was learned without a day store."""
    timezone_change_day: int = field(name="rezoned", default=0)
    """The day of the newest click that was learned in another time zone."""
