"""Encodes page views as JSON events in nextpage's native schema."""

import re
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np

from nextpage.arrays import Array, Hashes, Ints, Texts
from nextpage.bounded_cache import BoundedCache
from nextpage.ingest.failed_requests import NOTICE_USER_AGENT
from nextpage.ingest.page_views import PageViews, compute_witnesses
from nextpage.ingest.referrers import get_origin
from nextpage.urls.canonical import hash_page_key

# A client address and user agent joined by a tab, an e-mail address, an IP address, or a JSON Web Token.
_find_personal_data = re.compile(r"\t|@|(?<![\d.])(?:\d{1,3}\.){3}\d{1,3}(?!\d)|:[\da-fA-F]*:|eyJ").search
_PERSONAL_DATA_SUBSTRINGS = ("\t", "@", ".", ":", "eyJ")
"""A fast prefilter: every match of `_find_personal_data` contains one of these."""
_HASHED_VISITOR_MIN_CHARS = 200
"""A visitor ID of this length or more is too long for a record key, so it is hashed."""
_MAX_SENT_PAGES = 200_000
_encode_lines = msgspec.json.Encoder().encode_lines
_NUMERIC_TIME_RANGE = (10**14, 2**53)
"""`parse_times` reads numbers in this range as microseconds, without loss of precision."""


@dataclass(frozen=True, eq=False)
class RawVisitorViews(PageViews):
    raw_visitor: Texts
    """The unhashed visitor ID, as it appears in the input file."""


@dataclass(frozen=True, eq=False)
class EncodedEvents:
    """Record keys and values in time order, ready to produce to a topic."""

    keys: list[bytes]
    values: list[bytes]
    time: Ints
    failure_count: int = 0
    """The first events, which are failed requests and not page views."""

    def __len__(self) -> int:
        return len(self.values)


class _Event(msgspec.Struct, omit_defaults=True, gc=False):
    visitor: str
    page: str
    time: int | str
    session: str | None = None
    witness: str | None = None
    referrer: str | None = None
    sequence: int | None = None
    new_tab: bool | None = None


class EventWriter:
    """Encodes events. A visitor ID that contains personal data is replaced by its hash, keyed by `salt`."""

    def __init__(self, salt: bytes, default_host: str = "") -> None:
        self._default_host = default_host
        self._page_by_key: dict[int, str] = {}
        self._sent_pages: set[str] = set()
        self._hash_key = blake2b(salt).digest()
        self._visitor_cache = BoundedCache(self._pseudonymize_visitor, 16 << 20)

    def encode_views(self, views: RawVisitorViews) -> EncodedEvents:
        visitors = views.raw_visitor.tolist()
        has_long_id = max(map(len, visitors), default=0) >= _HASHED_VISITOR_MIN_CHARS
        if has_long_id or any(map("".join(visitors).__contains__, _PERSONAL_DATA_SUBSTRINGS)):
            visitors = self._visitor_cache.get_many(visitors)
        columns: list[list[Any]] = [visitors, views.page.tolist(), _format_times(views.time)]
        columns += _format_optional_columns(views, self._format_referrers(views.referrer, columns[1]))
        values = _encode_lines(list(map(_Event, *columns, strict=False))).split(b"\n")[:-1]
        return EncodedEvents(list(map(str.encode, visitors)), values, views.time)

    def prepend_failures(self, events: EncodedEvents, failed: PageViews) -> EncodedEvents:
        """Return `events` after an event with the status 404, and no real visitor, for each `failed` request."""
        pages = failed.page.tolist()
        values = [
            msgspec.json.encode(
                {"visitor": "log", "page": page, "time": time, "status": 404, "user_agent": NOTICE_USER_AGENT}
            )
            for page, time in zip(pages, _format_times(failed.time), strict=True)
        ]
        keys = [b"log"] * len(values) + events.keys
        return EncodedEvents(keys, values + events.values, np.append(failed.time, events.time), len(values))

    def _format_referrers(self, keys: Hashes, pages: list[str]) -> list[str | None]:
        """Return the pages with `keys`. A referrer matters only if it is a page that was sent earlier."""
        if len(self._sent_pages) > _MAX_SENT_PAGES:
            self._sent_pages.clear()
            self._page_by_key.clear()
        new_pages = set(pages) - self._sent_pages
        self._sent_pages |= new_pages
        self._page_by_key.update(
            (hash_page_key(page, self._default_host), page) for page in sorted(new_pages)
        )
        if not keys.any():
            return []
        return list(map(_format_referrer, map(self._page_by_key.get, keys.tolist()), pages, strict=True))

    def _pseudonymize_visitor(self, visitor: str) -> str:
        if len(visitor) >= _HASHED_VISITOR_MIN_CHARS or _find_personal_data(visitor):
            return blake2b(visitor.encode(), key=self._hash_key, digest_size=12).hexdigest()
        return visitor


def _format_times(time: Ints) -> list[Any]:
    """Return integers if all times are in `_NUMERIC_TIME_RANGE`, and otherwise ISO 8601 strings."""
    is_in_range = ((time >= _NUMERIC_TIME_RANGE[0]) & (time < _NUMERIC_TIME_RANGE[1])).all()
    column = time if is_in_range else np.datetime_as_string(time.astype("M8[us]"), timezone="UTC")
    return list(column.tolist())


def _format_referrer(referrer: str | None, page: str) -> str | None:
    """Return `referrer`, as a path if it is the home page of `page`: a bare origin may be a truncation."""
    if referrer and referrer[0] != "/" and referrer.count("/") <= 3:
        origin = get_origin(page)
        return "/" if origin and referrer.rstrip("/") == origin else referrer
    return referrer


def _format_optional_columns(views: PageViews, referrers: list[str | None]) -> list[list[Any]]:
    """Return the columns for the optional fields of `_Event`, up to the last one that any row has."""

    def format_hashes(hashes: Array) -> list[str | None]:
        return [f"{value:x}" if value else None for value in hashes.tolist()] if hashes.any() else []

    columns: list[list[Any]] = [
        format_hashes(views.session),
        format_hashes(views.witness * (views.witness != compute_witnesses(views.visitor))),
        referrers,
        [value - 1 if value else None for value in views.sequence.tolist()] if views.sequence.any() else [],
        [is_new_tab or None for is_new_tab in views.is_new_tab.tolist()] if views.is_new_tab.any() else [],
    ]
    while columns and not columns[-1]:
        columns.pop()
    return [column or [None] * len(views) for column in columns]
