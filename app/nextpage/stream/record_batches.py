"""Unpacks fetch responses a record batch at a time, where aiokafka runs Python code for every record.

It replaces private classes of aiokafka. `tests/stream/test_record_batches.py` compares the two.
"""

from bisect import bisect_left
from collections.abc import Iterator
from operator import attrgetter
from struct import Struct
from typing import Any

import google_crc32c
from aiokafka import conn
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords

_BATCH_PREFIX = Struct(">8xi4xbI")
"""A record batch's length after its first 12 bytes, its format version, and its checksum of all that follows."""
_LENGTH_END = 12
_READ_BUFFER_BYTES = 4 << 20
"""aiokafka's 64 KB would pause and resume the socket hundreds of times in one response."""


class _RecordBuffer:
    """The record batches of one partition in a fetch response."""

    def __init__(self, data: bytes) -> None:
        self._data, self._batches = memoryview(data), MemoryRecords(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes

    def iterate_checked_batches(self) -> Iterator[tuple[Any, bool]]:
        """Yield each complete batch, and whether its checksum is right. aiokafka's CRC is ten times slower."""
        end = 0
        while self._batches.has_next():
            batch, start = self._batches.next_batch(), end
            length, version, checksum = _BATCH_PREFIX.unpack_from(self._data, start)
            end = start + _LENGTH_END + length
            if version < 2:
                yield batch, batch.validate_crc()
            else:
                yield batch, google_crc32c.value(self._data[start + _BATCH_PREFIX.size : end]) == checksum


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    next_fetch_offset: int

    def _unpack_records(self) -> None:
        """Disabled: this generator is in a reference cycle, which keeps alive the fetches that a pause discards."""

    def read_all_records(self) -> list[Any]:
        """Return the records from `next_fetch_offset` on, without markers and aborted ones, and advance it."""
        records: list[Any] = []
        start_offset = self.next_fetch_offset
        for batch, is_intact in self._records.iterate_checked_batches():
            if not is_intact:
                raise CorruptRecordException(f"a record batch of {self._tp} has an invalid CRC")
            if not self._is_aborted(batch) and not batch.is_control_batch:
                records += batch
            self.next_fetch_offset = batch.next_offset
        return records[bisect_left(records, start_offset, key=attrgetter("offset")) :]

    def _is_aborted(self, batch: Any) -> bool:
        if self._isolation_level != fetcher.READ_COMMITTED or not batch.is_transactional:
            return False
        self._consume_aborted_up_to(batch.base_offset)
        if batch.is_control_batch and self._contains_abort_marker(batch):
            self._aborted_producers.discard(batch.producer_id)
        return batch.producer_id in self._aborted_producers


class _FetchResult(fetcher.FetchResult):  # type: ignore[misc]
    _partition_records: Any

    def getall(self, max_records: None = None) -> list[Any]:
        assert max_records is None, "a fetch is only read whole"
        if not self.check_assignment(self._topic_partition) or not self.has_more():
            return []
        records: list[Any] = self._partition_records.read_all_records()
        self._update_position()
        self._partition_records = None
        return records


def install_batch_reader() -> None:
    """Make every consumer of this process return aiokafka's parsed records, instead of copies of them."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _RecordBuffer, _PartitionRecords
    fetcher.FetchResult = _FetchResult
    conn.READER_LIMIT = _READ_BUFFER_BYTES
