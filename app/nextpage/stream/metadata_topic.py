"""State that must survive a loss of Redis, kept in the compacted topic `NS.meta`.

It consists of the salt, the hidden and forgotten page patterns, and the file cursors of `replay`.
"""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, Self

import msgspec
import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition

from nextpage.errors import NextpageError, UnavailableError
from nextpage.storage.format import names
from nextpage.storage.format.file_cursors import FileCursor
from nextpage.storage.format.messages import FormatVersion
from nextpage.storage.format.metadata import (
    KEY_PREFIXES,
    CursorRecord,
    FollowRecord,
    ForgetRecord,
    HideRecord,
    ImportRecord,
    SaltRecord,
)
from nextpage.storage.format.migrations import METADATA_VERSION, VERSION_FIELD, check_version
from nextpage.storage.format.state import Manifest
from nextpage.storage.format.stream_state import StreamState
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors

log = logging.getLogger(__name__)

_TYPE_BY_PREFIX = {prefix: record_type for record_type, prefix in KEY_PREFIXES.items()}


class _Version(msgspec.Struct):
    version: FormatVersion = msgspec.field(name=VERSION_FIELD)


class MetadataTopic:
    """An in-memory view of the topic.

    Each salt record has a unique key, so compaction keeps all of them. The first one is used.
    """

    def __init__(
        self, cluster: Cluster, consumer: AIOKafkaConsumer, producer: AIOKafkaProducer, topic: str
    ) -> None:
        self._cluster = cluster
        self._consumer = consumer
        self._producer = producer
        self._partition = TopicPartition(topic, 0)
        self._salt = b""
        self._next_offset = self._reported_offset = 0
        self._records: defaultdict[type, dict[str, Any]] = defaultdict(dict)
        """The latest value by record type and name."""
        self._lock = asyncio.Lock()
        self._needs_reload = False
        consumer.assign([self._partition])

    @classmethod
    async def open(cls, cluster: Cluster, producer: AIOKafkaProducer) -> Self:
        self = cls(cluster, await cluster.create_consumer(), producer, cluster.topics.meta.name)
        clicks = cluster.topics.clicks
        has_clicks = any((await cluster.get_end_offsets([clicks.name])).values())
        await self.read_to_end()
        if not self._salt:
            # With a new salt, the existing clicks would look like different ones and be learned twice.
            if has_clicks:
                raise NextpageError(
                    f"the topic {self._partition.topic} has no salt record: delete the topic {clicks.name} too"
                )
            await self._write_records(SaltRecord, {secrets.token_hex(8): SaltRecord(secrets.token_hex(32))})
        return self

    def _derive_key(self, label: bytes) -> bytes:
        return blake2b(label, key=self._salt, digest_size=16).digest()

    @property
    def visitor_salt(self) -> int:
        return int.from_bytes(self._derive_key(names.VISITOR_SALT_LABEL)[:6])

    @property
    def address_key(self) -> bytes:
        return self._derive_key(names.ADDRESS_KEY_LABEL)

    @property
    def origin(self) -> str:
        """An ID that distinguishes these topics from all others, including deleted topics of the same names."""
        return self._derive_key(names.ORIGIN_LABEL).hex()

    @property
    def hidden_patterns(self) -> tuple[str, ...]:
        return tuple(sorted(self._records[HideRecord]))

    @property
    def forgotten_patterns(self) -> dict[str, ForgetRecord]:
        return dict(self._records[ForgetRecord])

    @property
    def file_cursors(self) -> dict[str, FileCursor]:
        return {name: record.cursor for name, record in self._records[CursorRecord].items()}

    @property
    def follow_positions(self) -> dict[str, int]:
        """The event time of the last page view that format 1 sent from each followed log, in microseconds."""
        return {name: record.event_time for name, record in self._records[FollowRecord].items()}

    async def set_hidden(self, pattern: str, is_hidden: bool) -> None:
        await self._write_records(HideRecord, {pattern: HideRecord(pattern) if is_hidden else None})

    async def set_forgotten(self, records: Mapping[str, ForgetRecord]) -> None:
        await self._write_records(ForgetRecord, records)

    def has_import(self, import_id: str) -> bool:
        return import_id in self._records[ImportRecord]

    async def mark_import(self, import_id: str) -> None:
        await self._write_records(ImportRecord, {import_id: ImportRecord()})

    async def adopt_imported_patterns(self, manifest: Manifest) -> None:
        """Copy the hidden and forgotten patterns of a model from another origin, once, so that `unhide` holds."""
        model, stream = manifest.model, manifest.stream
        if not model or not stream or stream.origin == self.origin:
            return
        import_id = f"{stream.origin}:{stream.imported_at}"
        if not self.has_import(import_id):
            await self.set_forgotten(await self._read_forgotten_patterns(stream) | self.forgotten_patterns)
            await self._write_records(HideRecord, {each: HideRecord(each) for each in model.hidden_patterns})
            await self.mark_import(import_id)

    async def _read_forgotten_patterns(self, stream: StreamState) -> dict[str, ForgetRecord]:
        """Read them from the namespace that `stream` comes from, since an export must not name forgotten pages."""
        source_topics = {each.source.rpartition("/")[0] for each in stream.reorder.partitions}
        topics = {name.removesuffix("events") + "meta" for name in source_topics if name.endswith(".events")}
        for topic in sorted(topics - {self._partition.topic}):
            try:
                if not (await self._cluster.get_partition_counts([topic]))[topic]:
                    continue
                consumer = await self._cluster.create_consumer()
                try:
                    await (
                        other := MetadataTopic(self._cluster, consumer, self._producer, topic)
                    ).read_to_end()
                finally:
                    await consumer.stop()
            except UnavailableError:
                raise
            except NextpageError:
                log.warning(
                    "Cannot read %s. Repeat each `forget` of that namespace before a `rebuild`", topic
                )
                continue
            if other.origin == stream.origin:
                return other.forgotten_patterns
        return {}

    async def write_file_cursors(self, changes: Mapping[str, FileCursor | None]) -> None:
        """Store cursors by their ID. None deletes one."""
        records = {name: None if cursor is None else CursorRecord(cursor) for name, cursor in changes.items()}
        await self._write_records(CursorRecord, records)

    async def _write_records[T: msgspec.Struct](
        self, record_type: type[T], records: Mapping[str, T | None]
    ) -> None:
        await self._send_records(record_type, records)
        await self.read_to_end()

    async def _send_records(self, record_type: type[msgspec.Struct], records: Mapping[str, object]) -> None:
        async with translate_errors(self._cluster.settings):
            deliveries = []
            for name, record in records.items():
                key = f"{KEY_PREFIXES[record_type]}:{name}".encode()
                value = record and orjson.dumps(
                    {VERSION_FIELD: METADATA_VERSION, **msgspec.to_builtins(record)}
                )
                deliveries.append(await self._producer.send(self._partition.topic, value, key, 0))
            await asyncio.gather(*deliveries)

    async def _get_end_offset(self) -> int | None:
        return (await self._cluster.get_end_offsets([self._partition.topic])).get(self._partition)

    async def read_to_end(self) -> None:
        end_offset = await self._get_end_offset()
        async with self._lock:
            await self._read_until(end_offset or 0, self._records)

    async def reload_records(self, is_truncated: bool = False) -> None:
        """Read the whole topic again. Raises `NextpageError` if it no longer has the same salt.

        Compaction deletes a tombstone after a day, so a reader that was further behind would keep its key.
        With `is_truncated`, the hidden and forgotten patterns that Kafka has lost are written again.
        """
        end_offset = await self._get_end_offset()
        if end_offset is None:
            raise UnavailableError(f"Kafka has no topic {self._partition.topic}")
        async with self._lock:
            self._needs_reload = True
            records: defaultdict[type, dict[str, Any]] = defaultdict(dict)
            if end_offset:
                async with translate_errors(self._cluster.settings):
                    await self._consumer.seek_to_beginning(self._partition)
                await self._read_until(end_offset, records)
            if self._salt.hex() not in [record.salt for record in records[SaltRecord].values()][:1]:
                raise NextpageError(f"the topic {self._partition.topic} was deleted: restart the worker")
            lost_records = {
                kind: {name: each for name, each in self._records[kind].items() if name not in records[kind]}
                for kind in ((HideRecord, ForgetRecord) if is_truncated else ())
            }
            for kind, values in lost_records.items():
                await self._send_records(kind, values)
                records[kind] |= values
            self._records, self._needs_reload, self._next_offset = records, False, end_offset

    async def check_topic(self) -> None:
        """Apply new records. Raises if Kafka is unavailable, or if the topic was deleted after it was read."""
        next_offset, end_offset = self._next_offset, await self._get_end_offset()
        is_truncated = end_offset is not None and end_offset < next_offset
        if is_truncated or self._needs_reload:
            await self.reload_records(is_truncated)
        await self.poll_records()

    async def poll_records(self) -> None:
        """Apply the records that have arrived, without waiting."""
        async with self._lock, translate_errors(self._cluster.settings):
            await self._poll_into(self._records, 0)

    async def _read_until(self, end_offset: int, records: defaultdict[type, dict[str, Any]]) -> None:
        async with translate_errors(self._cluster.settings):
            while await self._consumer.position(self._partition) < end_offset:
                await self._poll_into(records, 100)

    async def _poll_into(self, records: defaultdict[type, dict[str, Any]], timeout_ms: int) -> None:
        unreadable_offsets = []
        for record in (await self._consumer.getmany(timeout_ms=timeout_ms)).get(self._partition, ()):
            self._next_offset = max(self._next_offset, record.offset + 1)
            try:
                self._apply_record(records, record)
            except msgspec.DecodeError, UnicodeDecodeError, KeyError, RecursionError:
                unreadable_offsets += [record.offset] * (record.offset >= self._reported_offset)
        if unreadable_offsets:
            self._reported_offset = unreadable_offsets[-1] + 1
            log.warning(
                "Skipped %d unreadable records of %s, the first at offset %d",
                len(unreadable_offsets),
                self._partition.topic,
                unreadable_offsets[0],
            )

    def _apply_record(self, records: defaultdict[type, dict[str, Any]], record: ConsumerRecord) -> None:
        prefix, _, name = (record.key or b"").decode().partition(":")
        record_type = _TYPE_BY_PREFIX[prefix]
        if record.value is None:
            records[record_type].pop(name, None)
            return
        version = msgspec.json.decode(record.value, type=_Version).version
        check_version(version, METADATA_VERSION, f"the topic {self._partition.topic}")
        value = records[record_type][name] = msgspec.json.decode(record.value, type=record_type)
        if isinstance(value, SaltRecord):
            self._salt = self._salt or bytes.fromhex(value.salt)
