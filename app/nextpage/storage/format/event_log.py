"""The records of the write-ahead log of `serve --state`. A record is one line: a checksum, then JSON."""

import msgspec
import orjson
from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from nextpage.storage.format.migrations import VERSION_FIELD, check_version

EVENT_LOG_VERSION = 1


class LogRecord(Struct, frozen=True, kw_only=True):
    """The events of one group commit."""

    version: int = field(name=VERSION_FIELD, default=EVENT_LOG_VERSION)
    salt: int = field(name="salt")
    """The salt of the model that the events belong to."""
    start_offset: int = field(name="start")
    """The offset of the first event among all events posted to that model."""
    received_at: int = field(name="received_at")
    """In microseconds since the epoch."""
    events: list[str] = field(name="events")


def encode_record(record: LogRecord) -> bytes:
    payload = msgspec.json.encode(record)
    return b"%s %s\n" % (xxh3_64_hexdigest(payload).encode(), payload)


def decode_record(line: bytes, location: str) -> LogRecord | None:
    """Return None if the checksum of `line` is wrong. Raises `NextpageError` for a newer format."""
    checksum, _, payload = line.removesuffix(b"\n").partition(b" ")
    if checksum != xxh3_64_hexdigest(payload).encode():
        return None
    fields = orjson.loads(payload)
    check_version(fields.get(VERSION_FIELD), EVENT_LOG_VERSION, location)
    return msgspec.convert(fields, LogRecord)
