"""Encodes and decodes the messages on `NS.clicks`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import msgspec
import numpy as np
import orjson

from nextpage.errors import NextpageError
from nextpage.ingest.page_views import PageViews
from nextpage.learning.messages import EventBatch, ForgetOrder, Message, OffsetHeartbeat, RebuildOrder
from nextpage.outcome import Outcome
from nextpage.storage.format.columns import OFFSET, build_columns, get_stored_columns, omit_default_columns
from nextpage.storage.format.messages import (
    MESSAGE_PREFIX,
    BatchLink,
    EventBatchHeader,
    ForgetHeader,
    FormatVersion,
    HeartbeatHeader,
    MessageHeader,
    RebuildHeader,
)
from nextpage.storage.format.migrations import MESSAGE_VERSION, VERSION_FIELD, check_version
from nextpage.storage.format.rows import decode_rows, describe_layout, encode_rows

_PAGE = "page"
_MAX_ROW_BYTES = 900_000
"""Keeps a message under Kafka's default limit of 1 MB."""


_COLUMN_DTYPES = {OFFSET: np.dtype(np.int64)} | {
    name: column.dtype for name, column in get_stored_columns(PageViews.empty()).items()
}


def encode_message(message: OffsetHeartbeat | ForgetOrder | RebuildOrder) -> bytes:
    match message:
        case ForgetOrder():
            return _encode_header(ForgetHeader(message.pattern, message.ordered_at))
        case RebuildOrder():
            return _encode_header(RebuildHeader(message.ordered_at))
        case OffsetHeartbeat():
            return _encode_header(
                HeartbeatHeader(dict(message.end_offsets), message.requested_at, message.responded_at)
            )


def encode_batch(
    batch: EventBatch, create_link: Callable[[EventBatch], BatchLink | None] = lambda batch: batch.link
) -> Iterator[bytes]:
    """Yield one message, or several with consecutive offset ranges if the batch is too large for one.

    `create_link` is called once for each message, in order. A record's rows stay in one message, and a record
    whose rows exceed `_MAX_ROW_BYTES` becomes one row with the outcome `TOO_LARGE`.
    """
    columns = {OFFSET: batch.offsets} | omit_default_columns(get_stored_columns(batch.views))
    pages = batch.views.page.tolist()
    index_by_page = dict(zip(dict.fromkeys(pages), count(), strict=False))
    columns[_PAGE] = np.fromiter(map(index_by_page.__getitem__, pages), np.uint32, len(pages))
    layout = describe_layout(columns)
    encoded_rows = encode_rows(columns, layout) + "\n".join(index_by_page).encode()
    if len(encoded_rows) > _MAX_ROW_BYTES:
        for part in _split_batch(batch):
            yield from encode_batch(part, create_link)
        return
    codes = np.flatnonzero(np.bincount(batch.views.outcome)).tolist()
    header = EventBatchHeader(
        source=batch.source,
        start_offset=batch.start_offset,
        end_offset=batch.end_offset,
        read_at=batch.read_at,
        fingerprint=batch.fingerprint,
        row_count=len(batch.offsets),
        layout=layout,
        outcome_codes={Outcome(code).name.lower(): code for code in codes},
        link=create_link(batch),
        has_page_indices=True,
    )
    yield _encode_header(header) + encoded_rows


def _split_batch(batch: EventBatch) -> list[EventBatch]:
    offsets, views = batch.offsets, batch.views
    if offsets[0] == offsets[-1]:
        return [replace(batch, offsets=offsets[:1], views=PageViews.from_outcome(1, Outcome.TOO_LARGE))]
    middle_offset = int(max(offsets[len(offsets) // 2], offsets[0] + 1))
    head, tail = slice(index := offsets.searchsorted(middle_offset)), slice(index, None)
    return [
        replace(batch, end_offset=middle_offset, offsets=offsets[head], views=views.take(head)),
        replace(batch, start_offset=middle_offset, offsets=offsets[tail], views=views.take(tail)),
    ]


def _encode_header(header: MessageHeader) -> bytes:
    fields = {VERSION_FIELD: header.version, **msgspec.to_builtins(header)}
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def decode_message(record: bytes | None) -> Message | None:
    """Return the message, or None for an unreadable record. Raises `NextpageError` for a newer format."""
    if not record or not record.startswith(MESSAGE_PREFIX):
        return None
    try:
        return _decode_record(record)
    except NextpageError:
        raise
    except ValueError, TypeError, LookupError, OverflowError, msgspec.MsgspecError:
        return None


def _decode_record(record: bytes) -> Message:
    body_start = record.index(b"\n") + 1
    fields = orjson.loads(record[:body_start])
    version = msgspec.convert(fields[VERSION_FIELD], FormatVersion)
    check_version(version, MESSAGE_VERSION, "a message on the clicks topic")
    header: MessageHeader = msgspec.convert(fields, MessageHeader)
    match header:
        case ForgetHeader():
            return ForgetOrder(header.pattern, header.ordered_at)
        case RebuildHeader():
            return RebuildOrder(header.ordered_at)
        case HeartbeatHeader():
            return OffsetHeartbeat(header.end_offsets, header.requested_at, header.responded_at)
        case EventBatchHeader():
            return _decode_batch(header, memoryview(record)[body_start:])


def _decode_batch(header: EventBatchHeader, body: memoryview) -> EventBatch:
    if not 0 <= header.row_count <= len(body):
        raise ValueError(f"row_count {header.row_count} does not fit a body of {len(body)} bytes")
    columns = decode_rows(body, header.layout, header.row_count)
    if header.has_page_indices:
        lines = str(body[sum(column.nbytes for column in columns.values()) :], "utf-8").split("\n")
        columns[_PAGE] = np.array(lines, object).take(columns[_PAGE])
    for name, column in columns.items():
        if (column.dtype, column.ndim) != (_COLUMN_DTYPES.get(name, column.dtype), 1):
            raise ValueError(f"column {name} has dtype {column.dtype} and shape {column.shape}")
    if (np.diff(columns[OFFSET], prepend=header.start_offset, append=header.end_offset - 1) < 0).any() and (
        header.row_count or header.start_offset > header.end_offset
    ):
        raise ValueError(f"offsets are not sorted from {header.start_offset} to {header.end_offset}")
    outcome_by_code = np.zeros(256, np.uint8)
    for name, code in header.outcome_codes.items():
        outcome_by_code[code] = Outcome[name.upper()]
    views = build_columns(PageViews, columns)
    return EventBatch(
        header.source,
        header.start_offset,
        header.end_offset,
        header.read_at,
        columns[OFFSET],
        replace(views, outcome=outcome_by_code.take(views.outcome)),
        header.fingerprint,
        header.link,
    )
