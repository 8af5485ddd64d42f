"""Our reader of fetch responses returns the records and the position that aiokafka's does."""

import google_crc32c
import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given
from hypothesis import strategies as st

from nextpage.stream.record_batches import _PartitionRecords, _RecordBuffer

MARKER_KEYS = {"abort": b"\0\0\0\0", "commit": b"\0\0\0\1"}


def build_batch(base_offset, kind, producer_id, record_count, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, kind != "plain", producer_id, 0, 0, 1 << 20)
    for index in range(record_count):
        builder.append(index, 1000, MARKER_KEYS.get(kind), b"%d" % (base_offset + index) * 30, [])
    batch = builder.build()
    batch[:8] = base_offset.to_bytes(8)
    batch[22] |= 0x20 * (kind in MARKER_KEYS)  # The attribute of a control batch.
    batch[17:21] = google_crc32c.value(bytes(batch[21:])).to_bytes(4)
    return bytes(batch)


def create_reader(reader_type, records, aborted_transactions, offset):
    return reader_type(
        TopicPartition("t", 0), records, aborted_transactions, offset, None, None, True, READ_COMMITTED
    )


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["plain", "transactional", *MARKER_KEYS]), st.integers(1, 2), st.integers(1, 4)
        )
    ),
    st.integers(0, 3),
    st.sampled_from([0, 1, 3]),
    st.integers(0, 70),
)
def test_records_and_position_equal_aiokafkas(batches, skipped_count, codec, truncated_bytes):
    data, offset, first_offsets, aborted_transactions = b"", 4, {}, []
    data += build_batch(0, "plain", -1, 4, codec)
    for kind, producer_id, record_count in batches:
        if kind == "transactional":
            first_offsets.setdefault(producer_id, offset)
        elif kind in MARKER_KEYS:
            first_offset, record_count = first_offsets.pop(producer_id, offset), 1
            aborted_transactions += [(producer_id, first_offset)] * (kind == "abort")
        data += build_batch(offset, kind, producer_id, record_count, codec * (kind not in MARKER_KEYS))
        offset += record_count
    data += build_batch(offset, "plain", -1, 2)[:truncated_bytes]
    expected = create_reader(
        _PartitionRecords.__base__, MemoryRecords(data), aborted_transactions, skipped_count
    )
    actual = create_reader(_PartitionRecords, _RecordBuffer(data), aborted_transactions, skipped_count)
    assert [(record.offset, record.value) for record in actual.read_all_records()] == [
        (record.offset, record.value) for record in expected
    ]
    assert actual.next_fetch_offset == expected.next_fetch_offset == offset


def test_corrupt_batch_is_refused():
    data = build_batch(0, "plain", -1, 2) + build_batch(2, "plain", -1, 2)[:-2] + b"?\0"
    with pytest.raises(CorruptRecordException):
        create_reader(_PartitionRecords, _RecordBuffer(data), [], 0).read_all_records()
