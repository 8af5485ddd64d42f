"""Validates source records, and forwards them to the learner as event batches."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from operator import attrgetter

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition
from msgspec.structs import replace

from nextpage.arrays import SECOND, Ints
from nextpage.errors import UnavailableError
from nextpage.ingest.decoder import DecodedBatch, RecordDecoder
from nextpage.ingest.diagnostics import diagnose_drops
from nextpage.ingest.parsers.record_parser import Record as DecodedRecord
from nextpage.learning.backpressure import select_sources_to_pause
from nextpage.learning.messages import EventBatch, OffsetHeartbeat
from nextpage.outcome import Outcome
from nextpage.storage.format.messages import BatchLink
from nextpage.storage.format.stream_state import BackpressureState, RecordAnchor
from nextpage.storage.messages import encode_batch, encode_message
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.forgotten_pages import discard_forgotten_pages
from nextpage.stream.metadata_topic import MetadataTopic
from nextpage.stream.rejected_records import encode_rejected_record
from nextpage.stream.schema_registry import RegistryDecoder
from nextpage.stream.source_cursors import SourceCursors
from nextpage.stream.source_log import compute_record_digest
from nextpage.stream.topics import format_source_name
from nextpage.stream.transport import BatchConsumer, PartitionFetch, Record
from nextpage.urls.page_normalizer import PageNormalizer

log = logging.getLogger(__name__)

_HEARTBEAT_INTERVAL_S = 0.4
_IDLE_HEARTBEAT_INTERVAL_S = 5
IDLE_POLL_TIMEOUT_S = 2.0
_DUE_LOOKAHEAD_S = IDLE_POLL_TIMEOUT_S + _HEARTBEAT_INTERVAL_S
_DIAGNOSTIC_INTERVAL_S = 600
_SEND_TIMEOUT_S = 30
_RECORDS_PER_FETCH = 8000


def get_time_us() -> int:
    return time.time_ns() // 1000


@dataclass(frozen=True)
class EncodedFetch:
    """The messages to produce for one `PartitionFetch`."""

    fetch: PartitionFetch
    batch_messages: list[bytes]
    links: list[BatchLink]
    rejected_records: list[bytes]


class _BatchLinker:
    """Links the consecutive batches of one fetch. `offsets` and `timestamps_ms` have one value per record."""

    def __init__(
        self, link: BatchLink, records: Sequence[Record], offsets: Ints, timestamps_ms: Ints
    ) -> None:
        self._next_link, self._records = link, records
        self._offsets, self._timestamps_ms = offsets, timestamps_ms
        self.links: list[BatchLink] = []

    def create_link(self, batch: EventBatch) -> BatchLink:
        """Return the link of the next batch, with anchors for its first and its last record."""
        start, stop = self._offsets.searchsorted([batch.start_offset, batch.end_offset]).tolist()
        anchors = [
            RecordAnchor(
                int(self._offsets[index]),
                compute_record_digest(self._records[index]),
                int(self._timestamps_ms[start : index + 1].max()),
            )
            for index in (sorted({start, stop - 1}) if stop > start else ())
        ]
        link = replace(self._next_link, anchors=(*self._next_link.anchors, *anchors))
        token = link.anchors[-1].digest if link.anchors else link.previous_token
        self._next_link = BatchLink(link.run_id, batch.end_offset, token)
        self.links.append(link)
        return link


class Intake:
    """Delivers at least once. Each `EventBatch` names the position that it continues, so none is learned twice."""

    def __init__(
        self,
        cluster: Cluster,
        producer: AIOKafkaProducer,
        store: CheckpointStore,
        metadata: MetadataTopic,
        consumer: BatchConsumer,
    ) -> None:
        self._cluster, self._producer, self._store, self._metadata = cluster, producer, store, metadata
        self._consumer = consumer
        self._decoder = RecordDecoder(cluster.settings, metadata.visitor_salt)
        self._registry = RegistryDecoder(cluster.settings)
        self._default_host = PageNormalizer(cluster.settings).default_host
        self._sources = SourceCursors(cluster, producer, store, metadata, consumer)
        self._backpressure_state = BackpressureState()
        self._end_offsets: dict[str, int] = {}
        self._offsets_requested_at = self._offsets_changed_at = -float("inf")
        self._heartbeat_sent_at = self._diagnostic_logged_at = -float("inf")
        self._read_count, self._drop_counts = 0, Counter[str]()

    @property
    def is_busy(self) -> bool:
        """Whether buffered events need a heartbeat now, or may need one before the next idle poll."""
        due_at = self._backpressure_state.due_at
        is_due = due_at is not None and due_at < get_time_us() + _DUE_LOOKAHEAD_S * SECOND
        return is_due or time.monotonic() < self._offsets_changed_at + _IDLE_HEARTBEAT_INTERVAL_S

    async def select_fetches_to_send(self, fetches: Sequence[PartitionFetch]) -> list[PartitionFetch]:
        """Return the fetches for `encode_fetches`. Raises `UnavailableError` if the schema registry is down."""
        selected_fetches = await self._sources.select_fetches_to_send(fetches, self._backpressure_state)
        await self._registry.load_schemas(fetch.records for fetch in selected_fetches)
        return selected_fetches

    def encode_fetches(self, fetches: Sequence[PartitionFetch]) -> list[EncodedFetch]:
        """Decode and normalize the records of `fetches`, and serialize the result. This call blocks."""
        records, read_at = list(chain.from_iterable(fetch.records for fetch in fetches)), get_time_us()
        timestamps = np.fromiter(map(attrgetter("timestamp"), records), np.int64, len(records))
        values = self._registry.decode_records(records)
        decoded = self._decoder.decode_batch(
            values,
            timestamps.clip(-1, read_at // 1000) * 1000,
            read_at,
            round(self._cluster.settings.lateness * SECOND),
        )
        self._read_count += len(decoded.views)
        self._drop_counts += decoded.views.count_drops()
        self._warn_about_drops()
        self._adjust_fetch_size(records)
        bounds = pairwise(accumulate((len(fetch.records) for fetch in fetches), initial=0))
        return [
            self._encode_fetch(
                fetch, values[start:end], timestamps[start:end], decoded.take_records(start, end), read_at
            )
            for fetch, (start, end) in zip(fetches, bounds, strict=True)
        ]

    def _adjust_fetch_size(self, records: Sequence[Record]) -> None:
        """Fetch about `_RECORDS_PER_FETCH` records of each partition, since every batch has a fixed cost."""
        if samples := records[:: len(records) // 16 + 1]:
            record_bytes = sum(len(record.value or b"") for record in samples) // len(samples)
            self._consumer.max_fetch_bytes = min(max(_RECORDS_PER_FETCH * record_bytes, 1 << 20), 8 << 20)

    def _encode_fetch(
        self,
        fetch: PartitionFetch,
        values: Sequence[DecodedRecord],
        timestamps: Ints,
        decoded: DecodedBatch,
        read_at: int,
    ) -> EncodedFetch:
        records, source = fetch.records, format_source_name(*fetch.partition)
        if len(records) == fetch.end_offset - fetch.start_offset:
            offsets = np.arange(fetch.start_offset, fetch.end_offset)
        else:
            offsets = np.fromiter(map(attrgetter("offset"), records), np.int64, len(records))
        views, record_indices = decoded.views, decoded.record_indices
        rejected_rows = np.flatnonzero(views.outcome >= Outcome.BAD_JSON)[::-1]
        outcome_by_index = dict(
            zip(record_indices[rejected_rows].tolist(), views.outcome[rejected_rows].tolist(), strict=True)
        )
        rejected_records = [
            encode_rejected_record(
                fetch.partition,
                records[index],
                Outcome(code),
                self._registry.explain_rejection(records[index])
                or self._decoder.explain_rejection(values[index]),
            )
            for index, code in sorted(outcome_by_index.items())
        ]
        row_offsets = offsets[record_indices]
        if patterns := self._metadata.forgotten_patterns:
            views = discard_forgotten_pages(
                views, source, row_offsets, timestamps[record_indices], patterns, self._default_host
            )
        batch = EventBatch(source, fetch.start_offset, fetch.end_offset, read_at, row_offsets, views)
        linker = _BatchLinker(self._sources.cursors[fetch.partition].link, records, offsets, timestamps)
        messages = list(encode_batch(batch, linker.create_link))
        return EncodedFetch(fetch, messages, linker.links, rejected_records)

    def _warn_about_drops(self) -> None:
        if time.monotonic() > self._diagnostic_logged_at + _DIAGNOSTIC_INTERVAL_S and (
            diagnostic := diagnose_drops(self._drop_counts, self._read_count)
        ):
            log.warning("%s", diagnostic)
            self._diagnostic_logged_at, self._read_count, self._drop_counts = time.monotonic(), 0, Counter()

    async def send_fetches(self, encoded_fetches: Sequence[EncodedFetch]) -> None:
        """Return when Kafka has acknowledged every message of `encoded_fetches`."""
        async with translate_errors(self._cluster.settings, None):
            errors = await asyncio.gather(*map(self._send_fetch, encoded_fetches), return_exceptions=True)
            for error in errors:
                if error:
                    raise error

    async def _send_fetch(self, encoded: EncodedFetch) -> None:
        topics, fetch = self._cluster.topics, encoded.fetch
        async with asyncio.timeout(_SEND_TIMEOUT_S):
            await asyncio.gather(
                *[
                    await self._producer.send(topics.rejected.name, record)
                    for record in encoded.rejected_records
                ]
            )
            for message in encoded.batch_messages:  # Sequential, or a failure could leave an offset gap.
                await self._producer.send_and_wait(topics.clicks.name, message, partition=0)
        self._sources.advance_cursor(fetch, encoded.links)

    async def get_partitions_to_pause(self) -> set[TopicPartition]:
        with suppress(UnavailableError):  # The previous state still bounds how far intake runs ahead.
            self._backpressure_state = await asyncio.to_thread(self._store.get_backpressure_state)
        cursors = self._sources.cursors
        sent_offsets = {format_source_name(*tp): cursor.sent_offsets for tp, cursor in cursors.items()}
        paused_sources = select_sources_to_pause(sent_offsets, self._backpressure_state)
        return {
            partition
            for partition, cursor in cursors.items()
            if cursor.is_probing or format_source_name(*partition) in paused_sources
        }

    async def send_heartbeat(self) -> None:
        """Send the learner every source partition's end offset: twice per second, or less often when idle."""
        settings, now = self._cluster.settings, time.monotonic()
        if now < self._offsets_requested_at + _HEARTBEAT_INTERVAL_S:
            return
        self._offsets_requested_at, requested_at = now, get_time_us()
        offset_by_partition = await self._cluster.get_end_offsets(self._cluster.topics.source_names)
        end_offsets = {format_source_name(*tp): offset for tp, offset in offset_by_partition.items()}
        if end_offsets != self._end_offsets:
            self._offsets_changed_at = now
        if end_offsets and (
            self.is_busy
            or now >= self._heartbeat_sent_at + min(_IDLE_HEARTBEAT_INTERVAL_S, settings.session_gap / 4)
        ):
            async with translate_errors(settings):
                heartbeat = encode_message(OffsetHeartbeat(end_offsets, requested_at, get_time_us()))
                await self._producer.send_and_wait(self._cluster.topics.clicks.name, heartbeat, partition=0)
            self._end_offsets, self._heartbeat_sent_at = end_offsets, now
