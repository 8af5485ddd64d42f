"""The accepted date and time formats, and their conversion to microseconds since the epoch."""

import re
from collections.abc import Callable
from typing import Any

from nextpage.arrays import NEVER, SECOND

# Negative sentinels that stand in for a timestamp.
MISSING_TIME = NEVER
INVALID_TIME = -1
AMBIGUOUS_TIME = -2
"""The date is valid both as day/month and as month/day."""

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = rf"(?P<month_name>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
TIME_OF_DAY_REGEX = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d{0,6})?)?"
    r"(?: ?(?P<meridiem>[ap])\.?m\.?)?"
)
_UTC_OFFSET = (
    r" ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<offset_hours>\d\d?)(?::?(?P<offset_minutes>\d\d))?(?: [a-z]{3,5}| \(.*\))?)?"
)
_DATE_FORMATS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]{_MONTH_NAME}[-/ ]{_YEAR}",
    rf"(?P<first_field>\d\d?)(?P<separator>[-/.])(?P<second_field>\d\d?)[-/.]{_YEAR}",
    rf"{_WEEKDAY}{_MONTH_NAME} +(?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
)
_COMPACT_FORMAT = (
    r"(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)"
    r"(?:[T ]?(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)(?:\.(?P<fraction>\d{1,6}))?)?"
)
_TIMESTAMP_PATTERNS = [
    re.compile(pattern + _UTC_OFFSET, re.IGNORECASE | re.ASCII)
    for pattern in [
        *(rf"{date}(?:(?:[T:_]|,? +| at ){TIME_OF_DAY_REGEX})?" for date in _DATE_FORMATS),
        _COMPACT_FORMAT,
    ]
]


def match_date(text: str) -> re.Match[str] | None:
    for pattern in _TIMESTAMP_PATTERNS:
        if match := pattern.fullmatch(text):
            return match
    return None


def compute_epoch_microseconds(
    match: re.Match[str], get_number: Callable[[str], Any], date_order: str | None
) -> Any:
    """Return the timestamp of a `match_date` result, or `INVALID_TIME` or `AMBIGUOUS_TIME`.

    `get_number` returns the integer value of a named group. It may return an array, with one element for each
    of many strings of the same format, so the arithmetic never branches on a value.
    """
    groups = match.groupdict()

    def get_optional_number(name: str) -> Any:
        return get_number(name) if groups.get(name) else 0

    year = get_number("year")
    if len(groups["year"]) == 2:
        year = year + 2000 - 100 * (year >= 70)
    month, day, is_ambiguous = _resolve_month_and_day(groups, get_number, date_order)
    hour, minute = get_optional_number("hour"), get_optional_number("minute")
    second = get_optional_number("second")
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (hour < 24) & (minute < 60) & (second <= 60)
    if groups.get("meridiem"):
        is_valid = is_valid & (hour <= 12)
        hour = hour % 12 + 12 * (groups["meridiem"] in "pP")
    if groups["sign"]:
        utc_offset = get_number("offset_hours") * 60 + get_optional_number("offset_minutes")
        is_valid = is_valid & (utc_offset < 24 * 60)
        minute = minute - utc_offset if groups["sign"] == "+" else minute + utc_offset
    days = _count_days_before(year, month) + day - 1
    is_valid = is_valid & (days < _count_days_before(year, month + 1))
    time = (days * 86400 + (hour * 60 + minute) * 60 + second) * SECOND
    if groups["fraction"]:
        time = time + get_number("fraction") * 10 ** (6 - len(groups["fraction"]))
    time = (time - INVALID_TIME) * (is_valid & (time >= 0)) + INVALID_TIME
    return time + (AMBIGUOUS_TIME - time) * is_ambiguous if "first_field" in groups else time


def _resolve_month_and_day(
    groups: dict[str, str], get_number: Callable[[str], Any], date_order: str | None
) -> tuple[Any, Any, Any]:
    """Return (month, day, is_ambiguous).

    Without `date_order`, a dot separator implies day first; otherwise a field over 12 is the day.
    """
    if "month_name" in groups:
        return _MONTHS.index(groups["month_name"].lower()) + 1, get_number("day"), False
    if "first_field" not in groups:
        return get_number("month"), get_number("day"), False
    first_field, second_field = get_number("first_field"), get_number("second_field")
    if date_order == "mdy":
        return first_field, second_field, False
    if date_order == "dmy" or groups["separator"] == ".":
        return second_field, first_field, False
    month = first_field + (second_field - first_field) * (first_field > 12)
    is_ambiguous = (first_field <= 12) & (second_field <= 12) & (first_field != second_field)
    return month, first_field + second_field - month, is_ambiguous


def _count_days_before(year: Any, month: Any) -> Any:
    """Count days from 1970-01-01 to the start of `month`. Years start in March here, so a leap day is last."""
    is_before_march = month <= 2
    year, month = year - is_before_march, month + 12 * is_before_march - 3
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719468
