"""Extracts the fields of a `FieldMapping` from parsed records, one column at a time."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import orjson

from nextpage.ingest.dates import TIME_OF_DAY_REGEX
from nextpage.ingest.page_view_builder import NULL_PLACEHOLDERS, coerce_to_strings
from nextpage.ingest.page_views import TIE_BREAK_FLAG
from nextpage.ingest.parsers.access_log import AccessLogParser, ColumnsByField
from nextpage.ingest.parsers.clock_skew import correct_clock_skew
from nextpage.ingest.parsers.event_schemas import NATIVE
from nextpage.ingest.parsers.field_mapping import FieldMapping, KeyPath
from nextpage.ingest.parsers.unlabelled_fields import add_identified_columns
from nextpage.ingest.parsers.url_assembly import assemble_urls, decode_w3c_values, split_request_lines
from nextpage.outcome import Outcome

type ColumnGetter = Callable[[str], list[Any]]
"""Returns every record's value for a top-level key."""

_is_time_of_day = re.compile(rf"{TIME_OF_DAY_REGEX}(?: ?[a-z+-].*)?", re.IGNORECASE).fullmatch
_OUTPUT_FIELDS = frozenset({
    "outcome", "visitor", "page", "time", "session", "agent", "witness", "address_hash", "referrer", "sequence",
    "new_tab", "status",
})  # fmt: skip
_MINOR_ORDER_RANGE = 1024
_NULL_VALUES = NULL_PLACEHOLDERS | {None}


def extract_columns(
    mapping: FieldMapping, get_column: ColumnGetter, access_log_parser: AccessLogParser
) -> ColumnsByField:
    """Return columns for `RawColumns`. Records that may be HTTP requests go through `access_log_parser`."""
    schema, get_parent_column = mapping.schema, cache(lambda key: _decode_objects(get_column(key)))
    columns: ColumnsByField = {
        field: _coalesce_paths(paths, get_column, get_parent_column) for field, paths in mapping.paths.items()
    }
    if "date" in columns and "time" in columns:
        columns["time"] = [
            f"{date} {time}" if isinstance(time, str) and _is_time_of_day(time) else time
            for date, time in zip(columns["date"], columns["time"], strict=True)
        ]
    if "received_time" in columns and "time" in columns:
        columns["time"] = correct_clock_skew(columns)
    if "event_type" in columns:
        columns["outcome"] = _classify_event_types(columns["event_type"], schema.page_view_regex)
    if "order" in columns:
        columns.setdefault("sequence", _convert_orders(columns))
    if "unlabelled" in columns:
        add_identified_columns(columns)
    if "request_line" in columns:
        split_request_lines(columns)
    if schema.has_encoded_values:
        decode_w3c_values(columns)
    if "page" in columns:
        columns["page"] = assemble_urls(columns)
    if mapping.may_have_requests:
        columns = access_log_parser.parse_columns(columns, schema.is_request_log, schema is NATIVE)
    return {field: column for field, column in columns.items() if field in _OUTPUT_FIELDS}


def _classify_event_types(values: Sequence[Any], page_view_regex: str) -> list[int]:
    event_types = coerce_to_strings(values)
    is_page_view = re.compile(page_view_regex, re.IGNORECASE).fullmatch
    outcome_by_type = {
        event_type: 0 if is_page_view(event_type[:100]) else Outcome.OTHER_EVENT.value
        for event_type in set(event_types)
    }
    return list(map(outcome_by_type.__getitem__, event_types))


def _convert_orders(columns: ColumnsByField) -> list[int | None]:
    """Return sequence numbers that only break ties, from the `order` column and any `major_order` column."""

    def parse_integers(field: str) -> list[int | None]:
        texts = coerce_to_strings(columns[field])
        return [int(text) if text.isdecimal() and len(text) < 40 else None for text in texts]

    orders = parse_integers("order")
    if "major_order" in columns:
        orders = [
            (major or 0) * _MINOR_ORDER_RANGE + (minor or 0)
            for major, minor in zip(parse_integers("major_order"), orders, strict=True)
        ]
    return [None if order is None else TIE_BREAK_FLAG + order % (TIE_BREAK_FLAG - 1) for order in orders]


def _coalesce_paths(
    paths: list[KeyPath], get_column: ColumnGetter, get_parent_column: ColumnGetter
) -> Sequence[Any]:
    """Return each record's value at the first of `paths` that is neither None nor a null placeholder."""
    values = _extract_path(paths[0], get_column, get_parent_column)
    for path in paths[1:]:
        null_rows = _find_null_rows(values)
        if not null_rows:
            break
        fallback_values = _extract_path(path, get_column, get_parent_column)
        values = list(values)  # The list may be the caller's.
        for row in null_rows:
            if fallback_values[row] is not None:
                values[row] = fallback_values[row]
    return values


def _find_null_rows(values: list[Any]) -> list[int]:
    try:
        if _NULL_VALUES.isdisjoint(values):
            return []
    except TypeError:  # A value is unhashable.
        pass
    return [
        row
        for row, value in enumerate(values)
        if value is None or (type(value) is str and value in NULL_PLACEHOLDERS)
    ]


def _extract_path(path: KeyPath, get_column: ColumnGetter, get_parent_column: ColumnGetter) -> list[Any]:
    if len(path) == 1:
        return get_column(path[0])
    values = get_parent_column(path[0])
    for key in path[1:]:
        try:
            values = list(map(dict.get, values, repeat(key)))
        except TypeError:  # A value is not a dict.
            values = [None if value is None else _get_child(value, key) for value in values]
    return values


def _decode_objects(values: list[Any]) -> list[Any]:
    return list(map(_decode_object, values)) if str in set(map(type, values)) else values


def _decode_object(value: Any) -> Any:
    """Parse `value` if it is a JSON object or array in a string, as exports serialize nested values."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            return None
    return value


def _get_child(parent: Any, key: str) -> Any:
    """Return the member, array element or `{"key", "value"}` pair of `parent` that `key` names, or None."""
    parent = _decode_object(parent)
    if not isinstance(parent, list):
        return parent.get(key) if isinstance(parent, dict) else None
    if key.isdecimal():
        return parent[int(key)] if int(key) < len(parent) else None
    for pair in parent:
        if isinstance(pair, dict) and pair.get("key") == key:
            return pair.get("value")
    return None
