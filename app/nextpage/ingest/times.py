"""Vectorized parsing of a column of timestamps, in any mix of formats.

`python -m benchmarks.plumbing` compares it with date-parsing libraries.
"""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from nextpage.arrays import Array, Floats, Ints
from nextpage.ingest.dates import INVALID_TIME, MISSING_TIME, compute_epoch_microseconds, match_date

_MIN_VECTORIZED_ROWS = 24
"""For fewer values, scalar parsing is faster."""
_MAX_TIMESTAMP_CHARS = 80
_NUMERIC_TYPES = {int, float, np.int64, np.float64}
_MAX_TEMPLATES = 16
_EPOCH = re.compile(r"\d+(?:[.,]\d+)?|\d\.\d{9,}e\+?\d\d?", re.IGNORECASE | re.ASCII)
_EPOCH_WITH_SEPARATORS = re.compile(r"\d{1,3}(?:[,.' ]\d{3}){3,}", re.ASCII)
_DAY_AND_MONTH = re.compile(r" *(\d\d?)[-/](\d\d?)[-/]\d")

# The magnitude of a Unix timestamp determines its unit: seconds, milliseconds, microseconds or nanoseconds.
_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1, 1e-3])
_MAX_EPOCH = 1e20


def parse_times(values: Sequence[Any], date_order: str | None = None) -> Ints:
    """Return microseconds since the epoch, or `MISSING_TIME`, `INVALID_TIME` or `AMBIGUOUS_TIME`.

    `date_order` is "dmy", "mdy" or None. A time without a UTC offset is in UTC.

    >>> parse_times(["1970-01-01T01:00:02+01:00", 3, "4.5"]).tolist()
    [2000000, 3000000, 4500000]
    """
    value_types = set(map(type, values))
    if value_types <= _NUMERIC_TYPES:
        try:
            return convert_epochs(np.array(values, np.float64))
        except OverflowError:
            pass
    elif value_types == {type(None)}:
        return np.full(len(values), MISSING_TIME)
    elif len(values) >= _MIN_VECTORIZED_ROWS and value_types == {str}:
        return _parse_strings(values, date_order)
    elif all(issubclass(value_type, date | np.datetime64) for value_type in value_types):
        return parse_times(list(map(str, values)), date_order)
    elif len(values) >= _MIN_VECTORIZED_ROWS and len(value_types) > 1:
        times = np.empty(len(values), np.int64)
        for value_type in value_types:
            rows = [row for row, value in enumerate(values) if type(value) is value_type]
            times[rows] = parse_times([values[row] for row in rows], date_order)
        return times
    return np.array([parse_time(value, date_order) for value in values], np.int64)


def parse_time(value: Any, date_order: str | None = None) -> int:
    """The scalar form of `parse_times`."""
    if value is None:
        return MISSING_TIME
    if isinstance(value, date | np.datetime64):
        value = str(value)
    if isinstance(value, str) and len(value) <= _MAX_TIMESTAMP_CHARS:
        text = " ".join(value.split())
        if match := match_date(text):
            return int(compute_epoch_microseconds(match, lambda group: int(match[group]), date_order))
        if _EPOCH_WITH_SEPARATORS.fullmatch(text):
            text = re.sub(r"\D", "", text)
        value = float(text.replace(",", ".")) if _EPOCH.fullmatch(text) else None
    if (
        isinstance(value, int | float | np.integer | np.floating)
        and type(value) is not bool
        and 0 <= value < _MAX_EPOCH
    ):
        return int(convert_epochs(np.array([value], np.float64))[0])
    return INVALID_TIME


def convert_epochs(epochs: Floats) -> Ints:
    """Convert Unix timestamps of any unit to microseconds, or to `INVALID_TIME` if out of range."""
    valid_mask = (epochs >= 0) & (epochs < _MAX_EPOCH)
    if not valid_mask.all():
        return np.where(valid_mask, convert_epochs(np.where(valid_mask, epochs, 0)), INVALID_TIME)
    scales: Floats = _MICROSECONDS_PER_UNIT[_UNIT_BOUNDS.searchsorted(epochs, "right")]
    return np.rint(epochs * scales).astype(np.int64)


def infer_date_order(values: Sequence[Any]) -> str | None:
    """Return "dmy" or "mdy" if some value has a day over 12 and no value implies the opposite order."""
    matches = [_DAY_AND_MONTH.match(value) for value in values if isinstance(value, str)]
    date_orders = {
        "dmy" if int(match[1]) > 12 else "mdy"
        for match in matches
        if match and (int(match[1]) > 12) != (int(match[2]) > 12)
    }
    return date_orders.pop() if len(date_orders) == 1 else None


def _parse_strings(strings: Sequence[str], date_order: str | None) -> Ints:
    """Take the first unparsed string as a template, and parse all that differ from it only in their digits.

    After `_MAX_TEMPLATES` templates, the remaining strings are parsed individually.
    """
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    offsets = lengths.cumsum() - lengths
    buffer = np.frombuffer("".join(strings).encode("ascii", "replace"), np.uint8)
    times = np.empty(len(strings), np.int64)
    pending_mask = np.ones(len(strings), bool)
    for _ in range(_MAX_TEMPLATES):
        template = strings[template_row := int(pending_mask.argmax())]
        if not pending_mask[template_row]:
            return times
        rows = np.flatnonzero(pending_mask & (lengths == len(template)))
        result = None
        if 0 < len(template) <= _MAX_TIMESTAMP_CHARS and len(rows) >= _MIN_VECTORIZED_ROWS:
            if len(rows) == len(strings):
                characters = buffer.reshape(len(rows), -1).T.copy()
            else:
                characters = buffer[offsets[rows] + np.arange(len(template))[:, None]]
            result = _parse_with_template(template, characters, date_order)
        if result is None:
            times[template_row], pending_mask[template_row] = parse_time(template, date_order), False
        else:
            matched_indices, matched_times = result
            times[rows[matched_indices]], pending_mask[rows[matched_indices]] = matched_times, False
    pending_rows = np.flatnonzero(pending_mask).tolist()
    times[pending_mask] = [parse_time(strings[row], date_order) for row in pending_rows]
    return times


def _parse_with_template(
    template: str, characters: Array, date_order: str | None
) -> tuple[Ints, Ints] | None:
    """Return the indices and times of the strings in the format of `template`, or None if not vectorizable.

    `characters` holds ASCII codes, with shape (len(template), string count).
    """
    match = match_date(template) if template.isascii() else None
    integer_part = template.partition(".")[0]
    # Whether such a string is a compact date or a Unix timestamp depends on the values of its digits.
    if len(integer_part) >= 8 and integer_part[:8].isdigit():
        match = None
    is_epoch = not match and len(integer_part) not in (8, 14) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", template)
    if not match and not is_epoch:
        return None
    template_codes = np.frombuffer(template.encode(), np.uint8)
    digit_mask = template_codes - np.uint8(48) < 10
    # In a matching string, the difference is 0 to 9 at the template's digits, and 0 elsewhere.
    differences = characters - np.where(digit_mask, np.uint8(48), template_codes)[:, None]
    matched_indices = np.flatnonzero((differences <= (digit_mask * np.uint8(9))[:, None]).all(axis=0))
    if match is None:
        epoch_strings = (
            np.ascontiguousarray(characters[:, matched_indices].T).view(f"S{len(template)}").ravel()
        )
        epochs = np.fromiter(map(float, epoch_strings.tolist()), np.float64, len(matched_indices))
        return matched_indices, convert_epochs(epochs)
    digits = differences if len(matched_indices) == differences.shape[1] else differences[:, matched_indices]

    def parse_group(group: str) -> Ints:
        start, end = match.span(group)
        value: Ints = digits[start].astype(np.int64)
        for position in range(start + 1, end):
            value *= 10
            value += digits[position]
        return value

    return matched_indices, compute_epoch_microseconds(match, parse_group, date_order)
