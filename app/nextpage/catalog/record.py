"""A validated catalog record, as on the topic `NS.pages`."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import batched
from typing import Any, NamedTuple, Self

import msgspec
import orjson

from nextpage.arrays import to_python_scalar
from nextpage.errors import NextpageError
from nextpage.ingest.dates import AMBIGUOUS_TIME
from nextpage.ingest.times import parse_time, parse_times
from nextpage.limits import MAX_URL_CHARS

MAX_TITLE_CHARS = 1000
MAX_ATTRIBUTES_BYTES = 8192
"""The maximum size of a record's attributes as JSON."""
MAX_ATTRIBUTE_DEPTH = 16
MAX_CATALOG_RECORD_BYTES = 128 << 10
_ROW_BATCH_SIZE = 4096
_FIELD_NAMES = frozenset(("page", "title", "published", "attributes", "removed"))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_TIME_US = 253402300800 * 10**6
"""The start of the year 10000."""


class CatalogRecord(msgspec.Struct, frozen=True, gc=False):
    """Create one with `parse`, which validates it."""

    page: str
    title: str | None = None
    published_at: int | None = None
    """In microseconds since the epoch."""
    attributes_json: str = "{}"
    """A JSON object with sorted keys."""
    is_removed: bool = False
    modified_at: int | None = None
    """A source's fallback for `published_at`, such as a sitemap's `lastmod`. It is not stored."""

    @classmethod
    def parse(cls, source: object, parsed_times: Mapping[str, int] | None = None) -> Self:
        """Validate `source`, which is JSON bytes or a mapping. Raises `NextpageError` if it is invalid.

        Unknown fields become attributes. None, NaN and "" count as missing. `parsed_times` has the results of
        `parse_time` that are already known.

        >>> CatalogRecord.parse({"page": "/a", "published": "2027-01-02", "type": "video"}).to_dict()
        {'page': '/a', 'published': '2027-01-02T00:00:00Z', 'attributes': {'type': 'video'}}
        """
        if isinstance(source, bytes):
            source = _decode_json(source)
        if not isinstance(source, (dict, Mapping)):
            raise NextpageError(f"expected an object with a page, got {type(source).__name__}")
        fields = {name: value for name, value in source.items() if not _is_missing(value)}
        is_removed = to_python_scalar(fields.get("removed", False))
        if is_removed not in (True, False):
            raise NextpageError(f"removed: expected true or false, got {repr(is_removed)[:40]}")
        if not (page := _parse_text(fields, "page", MAX_URL_CHARS)):
            raise NextpageError("page: the field is required")
        return cls(
            page,
            _parse_text(fields, "title", MAX_TITLE_CHARS),
            _parse_published(fields.get("published"), parsed_times or {}),
            _encode_attributes(fields),
            bool(is_removed),
        )

    def merge_into(self, previous: CatalogRecord | None) -> CatalogRecord:
        """Return this record with the fields that it lacks from `previous`. A removed `previous` is kept whole."""
        if previous is None:
            return self
        if previous.is_removed:
            return previous
        attributes_json = self.attributes_json
        if previous.attributes_json not in ("{}", attributes_json):
            attributes_json = _encode_attributes({"attributes": previous.attributes | self.attributes})
        published_at = previous.published_at if self.published_at is None else self.published_at
        title = self.title or previous.title
        return CatalogRecord(
            self.page, title, published_at, attributes_json, self.is_removed, self.modified_at
        )

    @property
    def attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = orjson.loads(self.attributes_json)
        return attributes

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, in the form that `parse` accepts."""
        fields: dict[str, Any] = {"page": self.page}
        if self.title is not None:
            fields["title"] = self.title
        if self.published_at is not None:
            published = _EPOCH + timedelta(microseconds=self.published_at)
            fields["published"] = published.isoformat().replace("+00:00", "Z")
        if self.attributes_json != "{}":
            fields["attributes"] = self.attributes
        if self.is_removed:
            fields["removed"] = True
        return fields

    def to_json(self) -> bytes:
        return orjson.dumps(self.to_dict())


class Tombstone(msgspec.Struct, frozen=True, gc=False):
    """Deletes the entry of `page`."""

    page: str


type CatalogChange = CatalogRecord | Tombstone


class WriteResult(NamedTuple):
    """What became of a sequence of changes."""

    changed_count: int
    unchanged_count: int
    """The changes that leave their entry as it is, or that a later change supersedes."""
    errors: list[tuple[int, str]]
    """The index and the reason of each change that was rejected."""


def parse_rows(rows: Any) -> tuple[list[CatalogRecord], list[int], list[tuple[int, str]]]:
    """Return the valid records of an iterable or a table, their row indices, and the errors of the other rows."""
    if hasattr(rows, "to_dicts"):  # polars
        rows = rows.to_dicts()
    elif hasattr(rows, "to_pylist"):  # pyarrow
        rows = rows.to_pylist()
    elif hasattr(rows, "to_dict") and hasattr(rows, "columns"):  # pandas
        rows = rows.to_dict("records")
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise NextpageError(f"rows: expected a list of dicts or a DataFrame, got {type(rows).__name__}")
    records, indices, errors = [], [], []
    for batch in batched(enumerate(rows), _ROW_BATCH_SIZE, strict=False):
        texts = [text for _, row in batch if type(row) is dict and type(text := row.get("published")) is str]
        parsed_times = dict(zip(texts, parse_times(texts).tolist(), strict=True))
        for index, row in batch:
            try:
                records.append(CatalogRecord.parse(row, parsed_times))
                indices.append(index)
            except NextpageError as error:
                errors.append((index, str(error)))
    return records, indices, errors


def _decode_json(text: bytes) -> object:
    if len(text) > MAX_CATALOG_RECORD_BYTES:
        raise NextpageError(f"the record has {len(text):,} bytes, limit is {MAX_CATALOG_RECORD_BYTES:,}")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise NextpageError(f"invalid JSON: {error.msg}") from None


def _is_missing(value: object) -> bool:
    if isinstance(value, str):
        return not value
    return value is None or (isinstance(value, (float, datetime)) and value != value)


def _parse_text(fields: dict[str, Any], name: str, max_chars: int) -> str | None:
    text = fields.get(name)
    if text is None:
        return None
    if not isinstance(text, str):
        if type(number := to_python_scalar(text)) is not int:
            raise NextpageError(f"{name}: expected a string, got {type(text).__name__}")
        text = str(number)
    if len(text) > max_chars:
        raise NextpageError(f"{name}: has {len(text):,} characters, limit is {max_chars:,}")
    if not text.isprintable():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise NextpageError(f"{name}: contains an unpaired surrogate") from None
        if name == "title":  # A title is one line, and must not carry terminal escape sequences.
            text = " ".join(text.translate(_CONTROL_TO_SPACE).split())
    return text.strip() or None


_CONTROL_TO_SPACE = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], " ")


def _parse_published(value: object, parsed_times: Mapping[str, int]) -> int | None:
    if value is None:
        return None
    published_at = parsed_times[value] if type(value) is str and value in parsed_times else parse_time(value)
    if published_at == AMBIGUOUS_TIME:
        raise NextpageError(f"published: the order of day and month in {value!r} is ambiguous; use ISO 8601")
    if not 0 <= published_at < _MAX_TIME_US:
        raise NextpageError(
            f"published: expected an ISO 8601 or Unix time since 1970, got {repr(value)[:40]}"
        )
    return published_at


def _encode_attributes(fields: dict[str, Any]) -> str:
    attributes = fields.get("attributes", {})
    if not isinstance(attributes, dict):
        raise NextpageError(f"attributes: expected an object, got {type(attributes).__name__}")
    if not _FIELD_NAMES.issuperset(fields):
        attributes = {name: value for name, value in fields.items() if name not in _FIELD_NAMES} | attributes
    try:
        encoded = orjson.dumps(attributes, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise NextpageError(f"attributes: cannot be encoded as JSON: {error}") from None
    if len(encoded) > MAX_ATTRIBUTES_BYTES:
        raise NextpageError(f"attributes: have {len(encoded):,} bytes, limit is {MAX_ATTRIBUTES_BYTES:,}")
    if encoded.count(b"{") + encoded.count(b"[") > MAX_ATTRIBUTE_DEPTH:
        _check_depth(attributes, 1)
    return encoded.decode()


def _check_depth(value: object, depth: int) -> None:
    if isinstance(value, dict | list | tuple):
        if depth > MAX_ATTRIBUTE_DEPTH:
            raise NextpageError(f"attributes: are nested deeper than the limit of {MAX_ATTRIBUTE_DEPTH}")
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)
