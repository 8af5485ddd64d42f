"""Columns of raw field values, and their conversion to `PageViews`."""

import re
from collections.abc import Sequence
from itertools import compress, repeat
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from nextpage.arrays import Array, Hashes, Ints
from nextpage.bounded_cache import BoundedCache
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.bots import MOBILE_APP, classify_user_agent
from nextpage.ingest.dates import MISSING_TIME
from nextpage.ingest.failed_requests import MISSING_PAGE_STATUSES, NOTICE_USER_AGENT
from nextpage.ingest.page_views import PageViews, compute_witnesses
from nextpage.ingest.referrers import ReferrerResolver
from nextpage.ingest.times import parse_times
from nextpage.outcome import Outcome
from nextpage.urls.page_normalizer import PageNormalizer

_LOWER_CASE_PLACEHOLDERS = (
    "", " ", "-", "undefined", "null", "none", "nil", "nan", "n/a", "<na>", "\\n", "unknown", "anonymous",
    "guest", "(not set)", "(none)", "$posthog_cookieless", "00000000-0000-0000-0000-000000000000",
)  # fmt: skip
NULL_PLACEHOLDERS = frozenset(
    [
        "NaN",
        "NaT",
        "NA",
        "#N/A",
        "[object Object]",
        *(convert(text) for text in _LOWER_CASE_PLACEHOLDERS for convert in (str, str.upper, str.title)),
    ]
)
"""Strings that represent a missing value."""

_DEFAULTS = {
    "outcome": 0,
    "time": None,
    "sequence": None,
    "new_tab": None,
    **dict.fromkeys(("visitor", "page", "session", "agent", "witness", "address_hash", "referrer"), ""),
    "status": "",  # The HTTP status, which is retained with the page of a failed request.
}
_MAX_SEQUENCE = 2**32 - 1
_TRUE_VALUES = frozenset({"true", "True", "TRUE", "1"})
_match_scientific_notation = re.compile(r"\d(?:[.,](\d+))?[eE]\+(1[1-9]|[2-9]\d)").fullmatch
_ADDRESS_MASK = (1 << 24) - 1
_INVALID_STRING = "\ud800"
"""Replaces a value of an unsupported type. A lone surrogate fails UTF-8 encoding, so validation rejects it."""


class RawColumns:
    """Unvalidated field values. `columns` has a list for each key of `_DEFAULTS` that any record had."""

    def __init__(self) -> None:
        self.row_count = 0
        self.columns: dict[str, list[Any]] = {}
        self.record_indices: Ints | None = None
        """Each row's record, in ascending order. None if every record has exactly one row."""

    def append_rows(self, row_count: int, **columns: Sequence[Any]) -> RawColumns:
        """Append `row_count` rows, padding absent columns with their defaults. Returns `self`."""
        for name in self.columns.keys() | columns.keys():
            if name not in self.columns:
                self.columns[name] = [_DEFAULTS[name]] * self.row_count
            self.columns[name] += columns[name] if name in columns else [_DEFAULTS[name]] * row_count
        self.row_count += row_count
        return self

    def reorder_last_rows(self, target_indices: Sequence[int]) -> None:
        """Sort the last `len(target_indices)` rows by `target_indices`."""
        start = self.row_count - len(target_indices)
        order = (np.argsort(target_indices) + start).tolist()
        for column in self.columns.values():
            column[start:] = [column[row] for row in order]

    def filter_rows(self, mask: list[bool]) -> RawColumns:
        """Return the rows in `mask`, without the `outcome` and `time` columns."""
        filtered = RawColumns()
        filtered.row_count = mask.count(True)
        filtered.columns = {
            name: list(compress(column, mask))
            for name, column in self.columns.items()
            if name not in ("outcome", "time")
        }
        return filtered

    def __getitem__(self, name: str) -> list[Any]:
        return self.columns[name] if name in self.columns else [_DEFAULTS[name]] * self.row_count


def hash_visitor(visitor: str | int, salt: int) -> int:
    """Return the `PageViews.visitor` value for a visitor ID. 7 and "7" have the same hash."""
    return xxh3_64_intdigest(str(visitor).encode(errors="surrogatepass"), salt)


class PageViewBuilder:
    """Normalizes, hashes and classifies `RawColumns`, whatever schema or file format they came from."""

    def __init__(self, options: TrafficOptions, salt: int) -> None:
        self.normalizer = PageNormalizer(options)
        self.salt = salt
        self._date_order = options.date_order
        self._agent_cache = BoundedCache(classify_user_agent)
        self._referrer_resolver = ReferrerResolver(self.normalizer)
        self._placeholder_hashes = np.sort(self.hash_strings(list(NULL_PLACEHOLDERS)))

    def build_views(self, raw_columns: RawColumns, time: Ints | None = None) -> PageViews:
        """Return the rows of `raw_columns`. A row without a time gets `MISSING_TIME`."""
        if time is None:
            time = parse_times(raw_columns["time"], self._date_order)
        parser_outcomes = bytes(raw_columns.columns.get("outcome", ()))
        if not parser_outcomes.strip(b"\0"):
            return self._classify_rows(raw_columns, time)
        # Skip the rows that the parser already dropped, which are most of an access log.
        views = PageViews.from_outcome(raw_columns.row_count, Outcome.VIEW)
        views.outcome[:] = np.frombuffer(parser_outcomes, np.uint8)
        pending_mask = views.outcome == 0
        classified = self._classify_rows(raw_columns.filter_rows(pending_mask.tolist()), time[pending_mask])
        for column, values in zip(
            views.get_columns().values(), classified.get_columns().values(), strict=True
        ):
            column[pending_mask] = values
        if Outcome.ERROR.value in parser_outcomes:
            self._retain_failed_pages(raw_columns, views, time)
        return views

    def _retain_failed_pages(self, raw_columns: RawColumns, views: PageViews, time: Ints) -> None:
        """Set the page and the time of each 404 or 410 response that would otherwise have been a page view."""
        statuses, targets, agents = raw_columns["status"], raw_columns["page"], raw_columns["agent"]
        for row in np.flatnonzero(views.outcome == Outcome.ERROR).tolist():
            if statuses[row] not in MISSING_PAGE_STATUSES:
                continue
            if is_notice := agents[row] == NOTICE_USER_AGENT:
                views.outcome[row] = Outcome.FAILURE_NOTICE
            if is_notice or not self._agent_cache[agents[row]]:
                page = self.normalizer.normalize_page(targets[row])
                if isinstance(page, str) and not self.normalizer.is_group_name(page):
                    views.page[row], views.time[row] = page, time[row]

    def _classify_rows(self, raw_columns: RawColumns, time: Ints) -> PageViews:
        page, outcome = self.normalize_pages(raw_columns["page"])
        try:
            visitor = self.hash_strings(raw_columns["visitor"])
            bad_visitor_mask = None
        except TypeError, UnicodeEncodeError:
            visitor_ids = coerce_to_strings(raw_columns["visitor"])
            visitor, bad_visitor_mask = self._hash_with_surrogates(visitor_ids), ~_mark_encodable(visitor_ids)

        # A later assignment overrides an earlier one, but a skip never overrides a rejection.
        valid_mask = outcome < Outcome.BAD_JSON.value
        if "agent" in raw_columns.columns:
            agents = coerce_to_strings(raw_columns["agent"])
            agent_outcome = np.frombuffer(bytearray(self._agent_cache.get_many(agents)), np.uint8)
            for row in np.flatnonzero(agent_outcome == MOBILE_APP).tolist():
                is_request = "status" in raw_columns.columns and raw_columns["status"][row] != ""
                agent_outcome[row] = Outcome.HTTP_CLIENT * is_request
            np.copyto(outcome, agent_outcome, where=valid_mask & (agent_outcome != 0))
        outcome[valid_mask & self._mark_placeholders(visitor)] = Outcome.NO_VISITOR.value
        outcome[valid_mask & (time < 0) & (time != MISSING_TIME)] = Outcome.BAD_TIME.value
        if bad_visitor_mask is not None:
            outcome[bad_visitor_mask] = Outcome.BAD_VISITOR
        for name in raw_columns.columns.keys() & {"visitor", "page", "session"}:
            if rounded_rows := _find_rounded_ids(raw_columns[name]):
                outcome[rounded_rows] = Outcome.ROUNDED_ID
        page[outcome != 0] = ""
        columns = self._hash_addresses(raw_columns, visitor)
        if "session" in raw_columns.columns:
            columns["session"] = self._hash_labels(raw_columns["session"])
        if "referrer" in raw_columns.columns:
            referrers = coerce_to_strings(raw_columns["referrer"])
            columns["referrer"] = self._referrer_resolver.resolve_keys(referrers, page.tolist(), outcome == 0)
        if "sequence" in raw_columns.columns:
            columns["sequence"] = _convert_sequences(raw_columns["sequence"])
        if "new_tab" in raw_columns.columns:
            flags = [
                value is True or (type(value) in (str, int) and str(value) in _TRUE_VALUES)
                for value in raw_columns["new_tab"]
            ]
            columns["is_new_tab"] = np.array(flags, bool)
        return PageViews.from_columns(outcome, time, visitor, page, **columns)

    def normalize_pages(self, raw_pages: Sequence[Any]) -> tuple[Array, Array]:
        """Return the `page` and `outcome` columns. Where the outcome is not `VIEW`, both hold the outcome."""
        pages: list[Any] = self.normalizer.cache.get_many(coerce_to_strings(raw_pages))
        if _are_all_strings(pages):
            outcomes = bytearray(len(pages))
        else:
            outcomes = bytearray([0 if type(page) is str else page for page in pages])
        return np.fromiter(pages, object, len(pages)), np.frombuffer(outcomes, np.uint8)

    def hash_strings(self, strings: Sequence[str]) -> Hashes:
        digests = map(xxh3_64_intdigest, map(str.encode, strings), repeat(self.salt))
        return np.fromiter(digests, np.uint64, len(strings))

    def _hash_with_surrogates(self, strings: Sequence[str]) -> Hashes:
        """Like `hash_strings`, but accepts strings that contain lone surrogates."""
        try:
            return self.hash_strings(strings)
        except UnicodeEncodeError:
            return np.array([hash_visitor(string, self.salt) for string in strings], np.uint64)

    def _mark_placeholders(self, hashes: Hashes) -> Array:
        """Return a mask of the `hashes` that belong to `NULL_PLACEHOLDERS`."""
        indices = self._placeholder_hashes.searchsorted(hashes)
        mask: Array = self._placeholder_hashes.take(indices, mode="clip") == hashes
        return mask

    def _hash_addresses(self, raw_columns: RawColumns, visitor: Hashes) -> dict[str, Array]:
        """Return the `witness` and `address` columns, if any record has a witness or an address hash."""
        columns, witness_hashes = {}, visitor
        for name in ("witness", "address_hash"):
            if name in raw_columns.columns:
                labels = self._hash_labels(raw_columns[name])
                witness_hashes = np.where(labels, labels, witness_hashes)
                columns["witness"] = compute_witnesses(witness_hashes)
                if name == "address_hash":
                    columns["address"] = np.maximum(labels & _ADDRESS_MASK, labels != 0)
        return columns

    def _hash_labels(self, labels: Sequence[Any]) -> Array:
        """Return nonzero 32-bit hashes, or 0 where a label is missing."""
        label_hashes = self._hash_with_surrogates(coerce_to_strings(labels))
        return np.maximum(label_hashes.astype(np.uint32), 1) * ~self._mark_placeholders(label_hashes)


def _convert_sequences(values: Sequence[Any]) -> Array:
    """Return the `PageViews.sequence` column: each non-negative integer plus 1, and 0 for any other value."""
    if set(map(type, values)) == {int} and min(values) >= 0 and max(values) < _MAX_SEQUENCE:
        return np.array(values, np.uint32) + 1
    return np.array(
        [
            int(text) % _MAX_SEQUENCE + 1 if text.isdecimal() and len(text) < 40 else 0
            for text in coerce_to_strings(values)
        ],
        np.uint32,
    )


def _find_rounded_ids(values: Sequence[Any]) -> list[int]:
    """Return the rows whose value is an integer in scientific notation that has lost digits."""
    try:
        text = "".join(values)
    except TypeError:
        text = "".join(values := coerce_to_strings(values))
    if "+" not in text or not ("E+" in text or "e+" in text):
        return []
    matches = enumerate(map(_match_scientific_notation, values))
    return [row for row, match in matches if match and len(match[1] or "") < int(match[2])]


def coerce_to_strings(values: Sequence[Any]) -> Sequence[str]:
    """Convert integral numbers to decimal strings, nulls to "", and unsupported values to `_INVALID_STRING`."""
    if _are_all_strings(values):
        return values
    return [
        value if type(value) is str else str(value) if type(value) is int else _coerce_to_string(value)
        for value in values
    ]


def _coerce_to_string(value: Any) -> str:
    if isinstance(value, float | np.floating):
        if value != value:  # NaN
            return ""
        return str(int(value)) if value.is_integer() and abs(float(value)) <= 2**53 else _INVALID_STRING
    if isinstance(value, bool | list | dict | bytes):
        return _INVALID_STRING
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def _are_all_strings(values: Sequence[Any]) -> bool:
    try:
        "".join(values)
    except TypeError:
        return False
    return True


def _mark_encodable(strings: Sequence[str]) -> Array:
    """Return a mask of the `strings` that can be encoded as UTF-8."""
    if "".join(strings).isascii():
        return np.ones(len(strings), bool)
    return np.array([string.encode(errors="replace").decode() == string for string in strings], bool)
