"""Says which days a model keeps, and which part of a period it cannot answer for."""

from typing import TypedDict

from nextpage.errors import NextpageError
from nextpage.mining.days.calendar import Period, format_day
from nextpage.mining.days.day_store import get_day_state, get_kept_days
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.day_state import DayStoreState


class KeptDays(TypedDict):
    """The dates that can be analyzed. `first` and `last` are inclusive, and null if there are none."""

    timezone: str
    keep_days: int
    first: str | None
    last: str | None


def describe_kept_days(snapshot: ModelSnapshot) -> KeptDays:
    state = get_day_state(snapshot.state, snapshot.options)
    days = get_kept_days(state)
    first, last = (format_day(days[0]), format_day(days[-1])) if days else (None, None)
    return KeptDays(timezone=state.timezone, keep_days=state.keep_days, first=first, last=last)


def clip_period(period: Period, state: DayStoreState) -> tuple[range, str | None]:
    """Return the days of `period` that are kept, and a warning if it has others.

    Raises `NextpageError` if all of its clicks have been deleted or were never stored.
    """
    requested, kept = period.days, get_kept_days(state)
    days = range(max(requested.start, kept.start), min(requested.stop, kept.stop))
    extent = (
        f"the model keeps the days from {format_day(kept[0])} to {format_day(kept[-1])} ({state.timezone})"
        if kept
        else "the model keeps no day"
    )
    has_deleted_days = kept.start > state.first_day > 0
    if has_deleted_days and requested.start < kept.start:
        is_evicted = kept.start > state.last_day - state.keep_days + 1
        reason = (
            "earlier ones exceeded NEXTPAGE_MAX_DAY_BYTES, or were deleted"
            if is_evicted
            else f"NEXTPAGE_KEEP_DAYS is {state.keep_days}"
        )
    elif requested.start <= state.upgrade_day:
        reason = f"the clicks up to the upgrade, the last on {format_day(state.upgrade_day)}, have no day"
    elif not days:
        return days, f"the period has no clicks: {extent}"
    elif days.start <= state.timezone_change_day:
        return (
            days,
            f"the clicks up to {format_day(state.timezone_change_day)} have the dates of an earlier time zone",
        )
    elif period.since and requested.start < kept.start:
        return days, f"the period starts before the first click: {extent}"
    else:
        return days, None
    if not days:
        raise NextpageError(f"the period is not kept: {extent}, because {reason}")
    return days, f"the start of the period is not kept: {extent}, because {reason}"
