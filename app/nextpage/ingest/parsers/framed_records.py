"""Decodes records in Confluent's wire format: a magic byte, a schema ID, and then the payload."""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol
from uuid import UUID

from nextpage.limits import MAX_RECORD_BYTES
from nextpage.outcome import Outcome

type SchemaKey = bytes
"""The prefix of a record: 0 and a big-endian ID of 4 bytes, or 1 and a GUID of 16 bytes."""
type DecodedRecord = bytes | dict[str, Any] | Outcome | None

_KEY_SIZE_BY_MAGIC_BYTE = {b"\0": 5, b"\1": 17}
_BATCH_SIZE = 400
"""Records decoded in one call. If one of them is invalid, each is decoded again separately."""


@dataclass(frozen=True)
class Schema:
    """A schema as a registry returns it. For Protobuf, a text is a `FileDescriptorProto` in Base64."""

    schema_type: str
    text: str
    referenced_texts: dict[str, str] = field(default_factory=dict)
    """Direct and indirect references by name, in dependency order."""


class PayloadReader(Protocol):
    def read_payloads(self, payloads: Sequence[bytes]) -> list[Any]:
        """Return one value per payload. Raises `ValueError`, whose message includes no record content."""


class JsonReader:
    def read_payloads(self, payloads: Sequence[bytes]) -> list[Any]:
        return list(payloads)


@dataclass(frozen=True)
class RejectingReader:
    """Stands for a schema that is unknown or invalid."""

    reason: str

    def read_payloads(self, payloads: Sequence[bytes]) -> list[Any]:
        raise ValueError(self.reason)


def build_reader(schema: Schema) -> PayloadReader:
    """Return a reader for `schema`. A format's library is imported when its first schema arrives."""
    try:
        match schema.schema_type:
            case "AVRO":
                from nextpage.ingest.parsers.avro import AvroReader

                return AvroReader(schema.text, list(schema.referenced_texts.values()))
            case "PROTOBUF":
                from nextpage.ingest.parsers.protobuf import ProtobufReader

                references = {name: b64decode(text) for name, text in schema.referenced_texts.items()}
                return ProtobufReader(b64decode(schema.text), references)
            case "JSON":
                return JsonReader()
        raise ValueError("its type is not AVRO, PROTOBUF or JSON")
    except ImportError:
        raise
    except Exception as error:  # The libraries raise many types for an invalid schema.
        return RejectingReader(f"the schema is not supported ({type(error).__name__}: {str(error)[:200]})")


def get_schema_key(record: bytes | None) -> SchemaKey | None:
    """Return the prefix of `record` that identifies its schema, or None if it is not framed or too large."""
    size = _KEY_SIZE_BY_MAGIC_BYTE.get(record[:1]) if record else None
    return record[:size] if record and size and size <= len(record) <= MAX_RECORD_BYTES else None


def get_schema_id(key: SchemaKey) -> int | UUID:
    return UUID(bytes=key[1:]) if key[0] else int.from_bytes(key[1:])


def group_rows_by_schema(records: Sequence[bytes | None]) -> Mapping[SchemaKey, Sequence[int]]:
    """Return the indices of the framed `records`."""
    present_records = list(filter(None, records))
    first_record = min(present_records, default=b"{")
    if first_record[0] > 1:
        return {}
    if (  # In the usual batch, all records share one prefix.
        (key := get_schema_key(first_record))
        and len(present_records) == len(records)
        and max(present_records).startswith(key)
        and max(map(len, present_records)) <= MAX_RECORD_BYTES
    ):
        return {key: range(len(records))}
    rows_by_key = defaultdict(list)
    for row, key in enumerate(map(get_schema_key, records)):
        if key:
            rows_by_key[key].append(row)
    return rows_by_key


def decode_framed_records(
    records: Sequence[bytes | None], readers: Mapping[SchemaKey, PayloadReader]
) -> Sequence[DecodedRecord]:
    """Return `records`, with each framed one replaced by its value, or by `Outcome.BAD_ENCODING`."""
    if not (rows_by_key := group_rows_by_schema(records)):
        return records
    decoded_records: list[Any] = list(records)
    for key, rows in rows_by_key.items():
        reader, key_size = readers.get(key, RejectingReader("")), len(key)
        for start in range(0, len(rows), _BATCH_SIZE):
            batch_rows = rows[start : start + _BATCH_SIZE]
            values = _read_values(reader, [decoded_records[row][key_size:] for row in batch_rows])
            for row, value in zip(batch_rows, values, strict=True):
                decoded_records[row] = value
    return decoded_records


def _read_values(reader: PayloadReader, payloads: Sequence[bytes]) -> Sequence[DecodedRecord]:
    try:
        values = reader.read_payloads(payloads)
    except ValueError:
        if len(payloads) == 1:
            return [Outcome.BAD_ENCODING]
        return [_read_values(reader, [payload])[0] for payload in payloads]
    if set(map(type, values)) <= {dict, bytes}:
        return values
    # A top-level string holds JSON or a log line, and a top-level null is like a tombstone.
    return [
        value.encode()
        if type(value) is str
        else value
        if type(value) is dict or value is None
        else Outcome.BAD_JSON
        for value in values
    ]
