"""The records of `NS.rejected`."""

import base64

import orjson
from aiokafka import TopicPartition

from nextpage.outcome import Outcome
from nextpage.stream.transport import Record

_MAX_ENCODED_BYTES = 900_000
"""Under Kafka's default limit of 1 MB, which applies to a topic that the operator has created."""
_TRUNCATED_LENGTH = 1 << 16


def encode_rejected_record(partition: TopicPartition, record: Record, outcome: Outcome, detail: str) -> bytes:
    """Return the reason and a copy of `record`. A copy that would exceed `_MAX_ENCODED_BYTES` is truncated."""
    value = record.value or b""
    fields = {
        "reason": outcome.name.lower(),
        "detail": detail,
        "origin": {**partition._asdict(), "offset": record.offset},
        "size": len(value),
    }
    try:
        name, text = "record", value.decode()
    except UnicodeDecodeError:
        name, text = "record_base64", base64.b64encode(value).decode()
    encoded = orjson.dumps({**fields, name: text})
    if len(encoded) <= _MAX_ENCODED_BYTES:
        return encoded
    return orjson.dumps({**fields, "truncated": True, name: text[:_TRUNCATED_LENGTH]})
