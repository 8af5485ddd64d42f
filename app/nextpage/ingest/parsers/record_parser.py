"""Parses records of any supported format, from a Kafka topic or from the lines of a file."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import orjson

from nextpage.bounded_cache import BoundedCache
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.page_view_builder import RawColumns
from nextpage.ingest.parsers.access_log import AccessLogParser
from nextpage.ingest.parsers.envelopes import Envelope, detect_envelope
from nextpage.ingest.parsers.event_models import EventColumns, validate_event_columns
from nextpage.ingest.parsers.event_schemas import SNOWPLOW_COLUMN_COUNT, SNOWPLOW_COLUMN_INDICES
from nextpage.ingest.parsers.extraction import extract_columns
from nextpage.ingest.parsers.field_mapping import (
    FieldMapping,
    RecognizedFormat,
    get_configured_fields,
    resolve_field_mapping,
)
from nextpage.ingest.parsers.log_formats import WRAPPER_PATTERN
from nextpage.ingest.parsers.log_lines import LogLineParser, RowGroup
from nextpage.ingest.parsers.tracker_decoders import DECODE_ERRORS, TrackerDecoder, get_tracker_decoders
from nextpage.limits import MAX_RECORD_BYTES
from nextpage.outcome import Outcome

type Record = bytes | dict[str, Any] | Outcome | None
"""Serialized, already decoded, already classified, or a Kafka tombstone."""
type _RowKind = FieldMapping | TrackerDecoder | Outcome | None
"""How to extract the fields of a row, or its outcome if it is dropped, or None for an access log line."""
type _Row = tuple[_RowKind, Any]

UTF8_BOM = b"\xef\xbb\xbf"
MAX_ENVELOPE_DEPTH = 4

_FIELD_BY_NATIVE_KEY = {key: key.removeprefix("user_") for key in EventColumns.__annotations__}
_PARSE_BATCH_SIZE = 400
"""Records parsed together: few enough to stay in the CPU cache."""
_MAX_INTERNED_MAPPINGS = 1000


class RecordParser:
    """Extracts each record's fields. The result for a record never depends on the rest of its batch."""

    def __init__(self, options: TrafficOptions) -> None:
        self._options = options
        self.access_log_parser = AccessLogParser(options)
        self._line_parser = LogLineParser(options, self.access_log_parser)
        self._mapping_cache = BoundedCache(self._resolve_mapping)
        self._interned_mappings: dict[str, FieldMapping] = {}
        self.recognized_formats: list[RecognizedFormat] = []
        """The distinct formats that `parse_records` has seen, in order of appearance."""
        configured_fields = get_configured_fields(options)
        self._tracker_decoders = [] if configured_fields else get_tracker_decoders()
        self._snowplow_mapping = resolve_field_mapping(list(SNOWPLOW_COLUMN_INDICES), options)
        native_paths = resolve_field_mapping(list(_FIELD_BY_NATIVE_KEY), options).paths
        self._remaps_native_fields = any(native_paths.get(field) != [(field,)] for field in configured_fields)
        self._native_keys: tuple[str, ...] = ()
        custom_format = self._line_parser.custom_format
        self._has_json_log_format = bool(custom_format and custom_format.pattern.pattern.startswith(r"\{"))

    def parse_records(self, records: Sequence[Record]) -> RawColumns:
        """Return the rows of `records`, in order. A record has one, or one for each event that it batches."""
        output, row_counts = RawColumns(), np.ones(len(records), np.int64)
        for start in range(0, len(records), _PARSE_BATCH_SIZE):
            batch = records[start : start + _PARSE_BATCH_SIZE]
            if self._try_append_native(output, batch):
                continue
            if uniform_rows := self._decode_uniform_records(batch):
                self._append_groups(output, self._extract_groups(*uniform_rows))
                continue
            rows_by_record = list(map(self._decode_record, batch))
            row_counts[start : start + len(batch)] = list(map(len, rows_by_record))
            self._append_groups(output, self._group_rows(list(chain.from_iterable(rows_by_record))))
        if output.row_count != len(records):
            output.record_indices = np.arange(len(records)).repeat(row_counts)
        return output

    def is_record(self, line: bytes) -> bool:
        """Return whether `line` is a JSON object, an access log line or a Snowplow TSV row (not its header)."""
        if line.count(b"\t") >= SNOWPLOW_COLUMN_COUNT - 1:
            return b"domain_userid" not in line.lower()
        return _strip_json_prefix(line).startswith(b"{") or self._line_parser.matches_line(
            line[:MAX_RECORD_BYTES]
        )

    def _try_append_native(self, output: RawColumns, records: Sequence[Any]) -> bool:
        """Fast path: append `records` and return True if all of them validate as native events."""
        try:
            if self._remaps_native_fields or max(map(len, records)) > MAX_RECORD_BYTES:
                return False
            try:
                columns = _decode_native_columns(records, self._native_keys)
            except DECODE_ERRORS:  # They may have other keys than the previous batch.
                columns = _decode_native_columns(records, tuple(_FIELD_BY_NATIVE_KEY))
            validate_event_columns(columns)
        except DECODE_ERRORS:
            return False
        if (keys := tuple(columns)) != self._native_keys:
            self._native_keys = keys
            self._add_recognized_format(resolve_field_mapping(keys, self._options).describe_format())
        output.append_rows(
            len(records), **{_FIELD_BY_NATIVE_KEY[key]: column for key, column in columns.items()}
        )
        return True

    def _decode_uniform_records(self, records: Sequence[Any]) -> tuple[_RowKind, Sequence[Any]] | None:
        """Fast path: return the kind and values of the rows, if `_decode_record` gives all the same kind."""
        record_types = set(map(type, records))
        if record_types == {dict}:
            keys = records[0].keys()
            mapping = self._mapping_cache[tuple(keys)]
            is_uniform = all(map(keys.__eq__, map(dict.keys, records)))
            return (mapping, records) if isinstance(mapping, FieldMapping) and is_uniform else None
        if record_types != {bytes} or max(map(len, records)) > MAX_RECORD_BYTES:
            return None
        if records[0][:1] != b"{":
            content = b"".join(records)
            return None if b"{" in content or b"\t" in content else (None, records)
        for decoder in self._tracker_decoders:
            if decoder.signature in records[0]:
                try:
                    return decoder, list(map(decoder.decode_event, records))
                except DECODE_ERRORS:
                    continue
        return None

    def _decode_record(self, record: object, depth: int = 0) -> list[_Row]:
        """Return the rows of `record`, which is within `depth` envelopes."""
        if isinstance(record, bytes):
            kind, record = self._deserialize_record(record)
            if kind is not Outcome.VIEW:
                return [(kind, record)]
        if isinstance(record, dict):
            mapping = self._mapping_cache[tuple(record)]
            if isinstance(mapping, FieldMapping):
                return [(mapping, record)]
            if not (inner_records := mapping.extract_records(record)):
                return [(mapping.mapping, record)]
        elif isinstance(record, list) and record and all(isinstance(event, dict) for event in record):
            inner_records = record
        elif isinstance(record, Outcome):
            return [(record, None)]
        else:
            return [(Outcome.OTHER_EVENT if record is None else Outcome.BAD_JSON, None)]
        if depth == MAX_ENVELOPE_DEPTH:
            return [(Outcome.BAD_JSON, None)]
        return [row for inner_record in inner_records for row in self._decode_record(inner_record, depth + 1)]

    def _deserialize_record(self, record: bytes) -> _Row:
        """Return the record's row, or `Outcome.VIEW` and its JSON value, whose kind is yet to be detected."""
        if len(record) > MAX_RECORD_BYTES:
            return Outcome.TOO_LARGE, None
        if record[:1] != b"{":
            if b"\t" in record and record.count(b"\t") >= SNOWPLOW_COLUMN_COUNT - 1:
                cells = record.decode(errors="surrogateescape").split("\t")
                return self._snowplow_mapping, {
                    name: cells[index] or None for name, index in SNOWPLOW_COLUMN_INDICES.items()
                }
            content = _strip_json_prefix(record) if b"{" in record else b""
            if content[:1] != b"{" and not (content[:1] == b"[" and content[1:].lstrip()[:1] == b"{"):
                return None, record
            record = content
        if self._has_json_log_format and self._line_parser.matches_line(record):
            return None, record
        for decoder in self._tracker_decoders:
            if decoder.signature in record:
                try:
                    return decoder, decoder.decode_event(record)
                except DECODE_ERRORS:
                    continue
        try:
            return Outcome.VIEW, orjson.loads(record)
        except orjson.JSONDecodeError:
            content = record.rstrip()  # A line that was copied from an array keeps its comma.
            return (
                self._deserialize_record(content[:-1]) if content[-2:] == b"}," else (Outcome.BAD_JSON, None)
            )

    def _group_rows(self, rows: list[_Row]) -> Iterator[RowGroup]:
        """General path: group `rows` by kind, and extract the columns of each group."""
        indices_by_kind = defaultdict(list)
        for index, (kind, _) in enumerate(rows):
            indices_by_kind[kind].append(index)
        for kind, indices in indices_by_kind.items():
            groups = self._extract_groups(kind, [rows[index][1] for index in indices])
            for group_indices, columns, recognized_format in groups:
                yield [indices[index] for index in group_indices], columns, recognized_format

    def _extract_groups(self, kind: _RowKind, values: Sequence[Any]) -> Iterable[RowGroup]:
        if kind is None:
            return self._line_parser.parse_lines(values)
        if isinstance(kind, Outcome):
            return [(range(len(values)), {"outcome": [kind] * len(values)}, None)]
        mapping = kind if isinstance(kind, FieldMapping) else kind.mapping
        get_column = partial(_get_column if isinstance(kind, FieldMapping) else kind.get_column, values)
        columns = extract_columns(mapping, get_column, self.access_log_parser)
        return [(range(len(values)), columns, mapping.describe_format() if mapping.paths else None)]

    def _append_groups(self, output: RawColumns, groups: Iterable[RowGroup]) -> None:
        """Append the rows of `groups` in the order of their indices."""
        index_lists = []
        for indices, columns, recognized_format in groups:
            output.append_rows(len(indices), **columns)
            index_lists.append(indices)
            if recognized_format:
                self._add_recognized_format(recognized_format)
        if len(index_lists) > 1:
            output.reorder_last_rows(list(chain.from_iterable(index_lists)))

    def _add_recognized_format(self, recognized_format: RecognizedFormat) -> None:
        formats = self.recognized_formats
        for index, known_format in enumerate(formats):
            if known_format.name == recognized_format.name:
                formats[index] = RecognizedFormat(
                    known_format.name, recognized_format.fields | known_format.fields
                )
                return
        formats.append(recognized_format)

    def _resolve_mapping(self, keys: tuple[str, ...]) -> FieldMapping | Envelope:
        """Return an interned mapping, so that records that differ only in unmapped keys form one group."""
        mapping = resolve_field_mapping(keys, self._options)
        if len(self._interned_mappings) > _MAX_INTERNED_MAPPINGS:
            self._interned_mappings.clear()
        mapping = self._interned_mappings.setdefault(f"{mapping.schema.name} {mapping.paths}", mapping)
        return detect_envelope(keys, mapping) or mapping


def _strip_json_prefix(line: bytes) -> bytes:
    """Remove a byte order mark, whitespace and a log collector's prefix from the start of `line`."""
    line = line.removeprefix(UTF8_BOM).lstrip()
    match = WRAPPER_PATTERN.match(line[:1000].decode("latin-1"))
    return line[match.end() :] if match else line


def _get_column(records: Sequence[dict[str, Any]], key: str) -> list[Any]:
    return list(map(itemgetter(key), records))


@cache
def _build_native_decoder(keys: tuple[str, ...]) -> Callable[[bytes], Any]:
    """The decoder allocates no dict, and raises at the first key that is not in `keys`."""
    fields = [(key, Any, None) for key in keys]
    return msgspec.json.Decoder(
        msgspec.defstruct("NativeEvent", fields, forbid_unknown_fields=True, gc=False)
    ).decode


def _decode_native_columns(records: Sequence[bytes], keys: tuple[str, ...]) -> dict[str, list[Any]]:
    """Return a column for each of `keys` that has a non-null value in at least one of `records`."""
    rows = map(msgspec.structs.astuple, map(_build_native_decoder(keys), records))
    null_column = (None,) * len(records)
    columns = zip(keys, zip(*rows, strict=True), strict=True)
    return {key: list(column) for key, column in columns if column != null_column}
