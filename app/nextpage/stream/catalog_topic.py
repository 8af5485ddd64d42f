"""Reads and writes the compacted topic `NS.pages`, the catalog's source of truth."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Self

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from msgspec.structs import replace

from nextpage.catalog.catalog import Catalog
from nextpage.catalog.editor import CatalogEditor, ChangePlan
from nextpage.catalog.record import CatalogChange, CatalogRecord, Tombstone, WriteResult
from nextpage.errors import NextpageError
from nextpage.storage.format.catalog_state import CatalogState
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.metadata_topic import MetadataTopic
from nextpage.urls.canonical import hash_page_key
from nextpage.urls.patterns import PagePatterns

log = logging.getLogger(__name__)

_READ_BATCH_SIZE = 100_000
_SEND_BATCH_SIZE = 20_000
_SEND_TIMEOUT_S = 60
_MAX_LOGGED_ERRORS = 10
"""For each batch."""


class CatalogTopic:
    """One consumer of the topic, so calls must not overlap. `primary_host` is the model's."""

    def __init__(
        self,
        cluster: Cluster,
        producer: AIOKafkaProducer,
        metadata: MetadataTopic,
        consumer: AIOKafkaConsumer,
    ) -> None:
        self._cluster, self._producer, self._metadata, self._consumer = cluster, producer, metadata, consumer
        self._partition = TopicPartition(cluster.topics.pages.name, 0)
        self._editor = CatalogEditor(cluster.settings)
        self._position = -1
        self.primary_host = ""
        self.logs_errors = False
        self.has_backlog = False
        consumer.assign([self._partition])

    @classmethod
    async def open(cls, cluster: Cluster, producer: AIOKafkaProducer, metadata: MetadataTopic) -> Self:
        """Create or check the topic. Raises `NextpageError` if access is denied."""
        await cluster.ensure_topics([cluster.topics.pages])
        return cls(cluster, producer, metadata, await cluster.create_consumer())

    def set_editor(self, editor: CatalogEditor) -> None:
        """Identify pages with other options than those of the cluster's settings."""
        self._editor = editor

    async def close(self) -> None:
        await asyncio.wait([asyncio.create_task(self._consumer.stop())], timeout=2)

    async def read_to_end(
        self, state: CatalogState, imported_at: int, is_stale: bool = False
    ) -> CatalogState:
        """Return `state` with every record of the topic applied.

        If `state` comes from an import, or Kafka has lost records, the entries that the topic lacks are written to it.
        `is_stale` means that compaction may have deleted tombstones that `state` has not seen.
        """
        source, end_offset = f"{self._metadata.origin}:{imported_at}", await self._get_end_offset()
        if state.source == source and state.offset <= end_offset:
            if is_stale and state.offset < end_offset:
                state = CatalogState(source=source, failures=state.failures)
            return await self._read_until(state, end_offset)
        stored = await self._read_until(CatalogState(source=source, failures=state.failures), end_offset)
        import_id = f"catalog:{source}"
        if not state.segments or (state.source != source and self._metadata.has_import(import_id)):
            return stored
        # An older export of this namespace must not bring back the pages that have been forgotten since.
        is_same_origin = state.source != source and state.source.startswith(self._metadata.origin)
        patterns = PagePatterns(self._metadata.forgotten_patterns if is_same_origin else (), state.host)
        await self._send_records(await asyncio.to_thread(_list_missing_records, state, stored, patterns))
        await self._metadata.mark_import(import_id)
        return await self._read_until(stored, await self._get_end_offset())

    async def poll_records(self, state: CatalogState, imported_at: int) -> CatalogState:
        """Apply one batch of the records that have arrived. `state` must come from `read_to_end`."""
        records = await self._fetch_records(state.offset, None)
        if self._position < state.offset or (records and records[0].offset < state.offset):
            log.warning("Kafka has truncated or recreated %s. Restoring it", self._partition.topic)
            await self._cluster.ensure_topics(
                [self._cluster.topics.pages]
            )  # A broker may have auto-created it.
            return await self.read_to_end(replace(state, offset=1 << 62), imported_at)
        self.has_backlog = self._position < (self._consumer.highwater(self._partition) or 0) and bool(records)
        return await self._apply_records(state, records)

    async def write_changes(
        self, state: CatalogState, changes: Sequence[CatalogChange], merge: bool
    ) -> WriteResult:
        """Produce the `changes` that have an effect on `state`, which must come from `read_to_end`."""
        plan = await asyncio.to_thread(self._editor.plan_changes, state, changes, self.primary_host, merge)
        await self._send_records([record for record in plan.record_by_key.values() if record])
        if merge and plan.record_by_key:
            await self._restore_removals(state.offset, plan)
        return plan.result

    async def delete_entries(self, state: CatalogState, pattern: str) -> tuple[int, int]:
        """Produce a tombstone for every key of a matching page, so that compaction removes all its URL variants.

        Returns the number of entries of `state` that match, and the topic's end offset.
        """
        catalog = Catalog.from_state(state)
        indices = np.flatnonzero(catalog.match_patterns((pattern,), np.arange(len(catalog)))).tolist()
        keys = {catalog.get_record(index).page.encode() for index in indices}
        matches_page = PagePatterns([pattern], catalog.host).matches_page
        offset, end_offset = 0, await self._get_end_offset()
        while offset < end_offset:
            for record in await self._fetch_records(offset, end_offset):
                if record.key and record.value is not None and matches_page(_decode_key(record)):
                    keys.add(record.key)
            offset = self._position
        await self._send_messages((key, None) for key in sorted(keys))
        return len(indices), await self._get_end_offset()

    async def _restore_removals(self, offset: int, plan: ChangePlan) -> None:
        """Repeat each `removed` record that another producer wrote after `offset`, and that `plan` has replaced."""
        removals: dict[int, CatalogRecord] = {}
        replaced_keys, end_offset = set(), await self._get_end_offset()
        while offset < end_offset:
            for record in await self._fetch_records(offset, end_offset):
                if not (removals or b"removed" in (record.value or b"")):
                    continue
                try:
                    change = _decode_change(record)
                    key = hash_page_key(self._editor.normalize_page(change.page), plan.host)
                except NextpageError:
                    continue
                if isinstance(change, CatalogRecord) and change.is_removed:
                    removals[key] = change
                    replaced_keys.discard(key)
                elif change == plan.record_by_key.get(key):
                    replaced_keys.add(key)
                else:
                    removals.pop(key, None)
            offset = self._position
        await self._send_records([record for key, record in removals.items() if key in replaced_keys])

    async def _get_end_offset(self) -> int:
        return (await self._cluster.get_end_offsets([self._partition.topic])).get(self._partition, 0)

    async def _read_until(self, state: CatalogState, end_offset: int) -> CatalogState:
        while state.offset < end_offset:
            state = await self._apply_records(state, await self._fetch_records(state.offset, end_offset))
        return state

    async def _fetch_records(self, offset: int, end_offset: int | None) -> list[ConsumerRecord]:
        """Return a batch from `offset`, and advance `_position`. Without `end_offset`, wait only in a backlog."""
        consumer, partition, records = self._consumer, self._partition, list[ConsumerRecord]()
        if offset != self._position:
            consumer.seek(partition, offset)
        self._position, deadline = -1, time.monotonic() + 1
        async with translate_errors(self._cluster.settings):
            while True:
                timeout_ms = 100 if records or end_offset else 0
                records += (await consumer.getmany(timeout_ms=timeout_ms)).get(partition, ())
                position = await consumer.position(partition)
                limit = end_offset or (consumer.highwater(partition) or 0) * bool(records)
                is_complete = position >= limit or len(records) >= _READ_BATCH_SIZE
                if is_complete or (position > offset and time.monotonic() > deadline):
                    self._position = position
                    return records

    async def _apply_records(self, state: CatalogState, records: Sequence[ConsumerRecord]) -> CatalogState:
        if records:
            state = await asyncio.to_thread(self._apply_records_blocking, state, records)
        return state if state.offset == self._position else replace(state, offset=self._position)

    def _apply_records_blocking(self, state: CatalogState, records: Sequence[ConsumerRecord]) -> CatalogState:
        changes, offsets, errors = [], [], []
        for record in records:
            try:
                changes.append(_decode_change(record))
                offsets.append(record.offset)
            except NextpageError as error:
                errors.append((record.offset, str(error)))
        state, result = self._editor.write_changes(state, changes, self.primary_host)
        if self.logs_errors:
            errors = sorted(errors + [(offsets[index], reason) for index, reason in result.errors])
            for offset, reason in errors[:_MAX_LOGGED_ERRORS]:
                log.warning(
                    "Skipped the record at offset %d of %s: %s", offset, self._partition.topic, reason
                )
            if (unlogged_count := len(errors) - _MAX_LOGGED_ERRORS) > 0:
                log.warning("Skipped %d more records of %s", unlogged_count, self._partition.topic)
        return state

    async def _send_records(self, records: Sequence[CatalogRecord]) -> None:
        await self._send_messages((record.page.encode(), record.to_json()) for record in records)

    async def _send_messages(self, messages: Iterable[tuple[bytes, bytes | None]]) -> None:
        producer, topic = self._producer, self._partition.topic
        for chunk in batched(messages, _SEND_BATCH_SIZE, strict=False):
            async with translate_errors(self._cluster.settings, _SEND_TIMEOUT_S):
                batch, deliveries = producer.create_batch(), []
                for key, value in chunk:
                    while batch.append(timestamp=None, key=key, value=value) is None:
                        deliveries.append(await producer.send_batch(batch, topic, partition=0))
                        batch = producer.create_batch()
                await asyncio.gather(*deliveries, await producer.send_batch(batch, topic, partition=0))


def _decode_key(record: ConsumerRecord) -> str:
    key: bytes = record.key or b""
    return key.decode(errors="replace")


def _decode_change(record: ConsumerRecord) -> CatalogChange:
    return Tombstone(_decode_key(record)) if record.value is None else CatalogRecord.parse(record.value)


def _list_missing_records(
    state: CatalogState, stored: CatalogState, excluded_patterns: PagePatterns
) -> list[CatalogRecord]:
    """Return the entries of `state` that `stored` lacks, oldest first."""
    records = list(Catalog.from_state(state).iter_records())[::-1]
    keys = np.array([hash_page_key(record.page, stored.host or state.host) for record in records], np.uint64)
    return [
        record
        for record, index in zip(records, Catalog.from_state(stored).find_indices(keys).tolist(), strict=True)
        if index < 0 and not (excluded_patterns and excluded_patterns.matches_page(record.page))
    ]
