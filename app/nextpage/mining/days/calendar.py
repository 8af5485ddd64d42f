"""Days and periods. A day is the ordinal of a local date, as in `date.toordinal`."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from nextpage.arrays import Ints

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MIN_TIME, _MAX_TIME = ((datetime(year, 6, 1, tzinfo=UTC) - _EPOCH) // _MICROSECOND for year in (1, 9999))
"""Times are clamped to this range, within which `datetime` cannot overflow."""


@dataclass(frozen=True)
class Period:
    """The days from `since` to `until`, which is exclusive. None leaves that end open."""

    since: date | None = None
    until: date | None = None

    @classmethod
    def from_date(cls, day: date) -> Self:
        return cls(day, day + timedelta(days=1) if day < date.max else None)

    @property
    def days(self) -> range:
        return range(
            self.since.toordinal() if self.since else 1,
            self.until.toordinal() if self.until else date.max.toordinal() + 1,
        )


def compute_days(times: Ints, timezone: str) -> Ints:
    """Return the day of each of the sorted `times`.

    >>> days = compute_days(np.array([0, 5 * 3600 * 10**6]), "America/New_York")
    >>> [format_day(day) for day in days]
    ['1969-12-31', '1970-01-01']
    """
    zone: tzinfo = UTC if timezone == "UTC" else ZoneInfo(timezone)
    times, days, start = times.clip(_MIN_TIME, _MAX_TIME), np.empty(len(times), np.int32), 0
    while start < len(times):
        day = (_EPOCH + int(times[start]) * _MICROSECOND).astimezone(zone).toordinal()
        midnight = datetime.combine(date.fromordinal(day + 1), time(), zone)
        end = max(start + 1, int(times.searchsorted((midnight - _EPOCH) // _MICROSECOND)))
        days[start:end], start = day, end
    return days


def format_day(day: int) -> str:
    return date.fromordinal(day).isoformat()
