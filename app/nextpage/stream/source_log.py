"""Random access to a source partition, to find where it differs from what was consumed.

Kafka reuses offsets after an unclean leader election, a crash that loses unflushed data, a restore from a backup,
or when a topic is recreated. Leader epochs reveal only the first two, so records are compared by content.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords
from xxhash import xxh3_64_intdigest

from nextpage.config.settings import Settings
from nextpage.storage.format.stream_state import RecordAnchor
from nextpage.stream.connection import translate_errors
from nextpage.stream.transport import Record

_SCAN_BYTES = 1 << 20
_LEADER_RETRY_DELAY_S = 0.2
_MAX_FETCH_ATTEMPTS = 10


def compute_record_digest(record: Record) -> int:
    return xxh3_64_intdigest(b"%d %b" % (record.timestamp, record.value or b""))


@dataclass(frozen=True)
class ResumePoint:
    offset: int
    """The first offset whose record has not been consumed."""
    last_anchor: RecordAnchor | None = None
    """The record before `offset`, after a truncation."""
    skipped_count: int = 0
    """The number of records before `offset` that may not have been consumed either."""


class SourceLog:
    """Reads through the connections of `producer`, because a consumer would prefetch after every seek."""

    def __init__(self, settings: Settings, producer: AIOKafkaProducer, partition: TopicPartition) -> None:
        self._settings, self._producer, self._partition = settings, producer, partition

    async def contradicts_anchor(self, anchor: RecordAnchor) -> bool:
        """Return whether another record has the anchor's offset. A missing record contradicts nothing."""
        record = await self._read_record(anchor.offset)
        return record is not None and compute_record_digest(record) != anchor.digest

    async def find_resume_point(
        self, anchors: Sequence[RecordAnchor], next_offset: int, retained_offsets: range
    ) -> ResumePoint:
        """Return where to continue after consuming up to `next_offset`, which is there unless offsets were reused.

        The truncation point is between the last anchor that still holds and the first that does not. It is the
        first record there whose timestamp exceeds those of all consumed records in that interval.
        """
        first_lost = start_index = len(anchors)
        while start_index and (anchor := anchors[start_index - 1]).offset >= retained_offsets.start:
            if anchor.offset >= retained_offsets.stop:
                first_lost = start_index - 1
            elif record := await self._read_record(anchor.offset):
                if compute_record_digest(record) == anchor.digest:
                    break
                first_lost = start_index - 1
            start_index -= 1
        if first_lost == len(anchors):
            return ResumePoint(min(next_offset, retained_offsets.stop))
        start = max(retained_offsets.start, anchors[start_index - 1].offset + 1 if start_index else 0)
        stop = min(retained_offsets.stop, anchors[first_lost].offset)
        max_timestamp_ms = max(anchor.max_timestamp_ms for anchor in anchors[start_index : first_lost + 1])
        last_record, skipped_count = None, 0
        async for record in self._scan_records(start, min(stop + 1, retained_offsets.stop)):
            if record.timestamp > max_timestamp_ms:
                stop = record.offset
                break
            if record.offset == stop:  # This record is new, but its timestamp does not show it.
                skipped_count = stop - start
                break
            last_record = record
        if last_record is None:
            return ResumePoint(stop, None, skipped_count)
        last_anchor = RecordAnchor(last_record.offset, compute_record_digest(last_record), max_timestamp_ms)
        return ResumePoint(stop, last_anchor, skipped_count)

    async def _read_record(self, offset: int) -> Record | None:
        records, _ = await self._fetch_records(offset, 1)
        return next((record for record in records if record.offset == offset), None)

    async def _scan_records(self, start: int, stop: int) -> AsyncIterator[Record]:
        while start < stop:
            records, next_offset = await self._fetch_records(start, _SCAN_BYTES)
            for record in records:
                if start <= record.offset < stop:
                    yield record
            start = next_offset if next_offset > start else stop

    async def _fetch_records(self, offset: int, max_bytes: int) -> tuple[list[Record], int]:
        """Return the records of at least the record batch that has `offset`, and the offset after them.

        They include aborted records and transaction markers. There are none if `offset` is out of range.
        """
        async with translate_errors(self._settings):
            batches = MemoryRecords(await self._send_fetch_request(offset, max_bytes))
            records: list[Record] = []
            while batches.has_next():
                records += (batch := batches.next_batch())
                offset = batch.next_offset
        return records, offset

    async def _send_fetch_request(self, offset: int, max_bytes: int) -> bytes:
        client, (topic, index) = self._producer.client, self._partition
        error_type = errors.LeaderNotAvailableError
        for attempt in range(_MAX_FETCH_ATTEMPTS):
            leader = client.cluster.leader_for_partition(self._partition)
            if leader not in (None, -1):
                request = FetchRequest(0, 0, max_bytes, 0, [(topic, [(index, offset, max_bytes)])])
                _, error_code, *_, data = (await client.send(leader, request)).topics[0][1][0]
                error_type = errors.for_code(error_code)
                if error_type in (errors.NoError, errors.OffsetOutOfRangeError):
                    return bytes(data or b"")
                if not error_type.retriable:
                    break
            await asyncio.sleep(attempt and _LEADER_RETRY_DELAY_S)
            await client.add_topic(topic)
            await client.force_metadata_update()
        raise error_type(topic)
