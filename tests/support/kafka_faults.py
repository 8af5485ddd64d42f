"""Makes Kafka lose records, or hold foreign ones."""

import struct
from contextlib import suppress

import confluent_kafka

from tests.support.polling import wait_until
from tests.support.workers import consume_records, create_admin_client, create_topic

FOREIGN_CLICKS_RECORDS = (
    None,
    b"\xff\xfe\x00",
    b'{"visitor": "a", "page": "/"}',
    b'{"format":\xff\n',
    b'{"format":"json"}\n',
    b'{"format":1,"kind":"unknown"}\n',
    b'{"format":1,"kind":"reading","ends":3}\n',
    b'{"format":1,"kind":"parcel","source":"t/0","start":0,"end":9,"read_at":0,"fingerprint":0,"rows":9,'
    b'"layout":[["offset","<i8",[]]],"outcomes":{"view":0}}\ntruncated body',
)
FOREIGN_META_RECORDS = (
    (b"hide:/", b"\xff\xfe"),
    (b"hide:/", b'{"format":1}'),
    (b"salt:x", b'{"format":1,"salt":"not hexadecimal"}'),
    (b"followed:x", b"[]"),
    (b"forget:*", b'{"format":"json","ordered_at":1}'),
    (b"\xff", b"{}"),
)
"""Pairs of key and value."""

_BATCH_HEADER = struct.Struct(">qi")
"""The base offset and the byte length of a record batch in a log segment."""


def truncate_log(kafka, topic, partition, offset):
    """Delete the record batches that start at or after `offset` from the disk of a killed broker."""
    for segment in (kafka.directory / "data" / f"{topic}-{partition}").glob("*.log"):
        data, position = segment.read_bytes(), 0
        while position + _BATCH_HEADER.size <= len(data):
            base_offset, length = _BATCH_HEADER.unpack_from(data, position)
            if base_offset >= offset:
                break
            position += _BATCH_HEADER.size + length
        segment.write_bytes(data[:position])
        for suffix in ".index", ".timeindex":
            segment.with_suffix(suffix).unlink(missing_ok=True)


def recreate_with_prefix(env, suffix, record_count):
    """Leave the first `record_count` records in the single-partition topic `NS.suffix`. Workers must be frozen.

    A client cannot tell this from `truncate_log`, and it needs no restart of the broker.
    """
    topic, records = f"{env['NEXTPAGE_NAMESPACE']}.{suffix}", consume_records(env, suffix)[:record_count]
    admin = create_admin_client(env)
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in admin.list_topics().topics)
    with suppress(confluent_kafka.KafkaException):  # A request in flight may have created it automatically.
        create_topic(env, topic, 1)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": env["NEXTPAGE_KAFKA"], "log_level": 0, "enable.idempotence": True}
    )
    for record in records:
        producer.produce(topic, record.value(), record.key(), timestamp=record.timestamp()[1])
    assert producer.flush(60) == 0
