"""Locates the point at which Kafka truncated a partition, from the anchors that the learner has kept."""

import asyncio
import time

import confluent_kafka
import numpy as np
from aiokafka import TopicPartition
from xxhash import xxh3_64_intdigest

from nextpage.ingest.page_views import PageViews
from nextpage.learning.messages import EventBatch
from nextpage.learning.partition_state import PartitionState
from nextpage.storage.format.messages import BatchLink
from nextpage.storage.format.stream_state import RecordAnchor
from nextpage.stream.cluster import Cluster
from nextpage.stream.source_log import SourceLog
from tests.support.comparison import build_settings
from tests.support.workers import create_topic

START_MS = time.time_ns() // 10**6 - 60_000
OLD_RECORDS = [(START_MS + offset, b"old %d" % offset) for offset in range(2000)]
"""Pairs of timestamp and value."""


def compute_anchors():
    """Return the anchors that remain after `OLD_RECORDS` were consumed ten at a time."""
    state = PartitionState("t/0")
    for end in range(10, len(OLD_RECORDS) + 1, 10):
        anchors = tuple(
            RecordAnchor(offset, xxh3_64_intdigest(b"%d %b" % OLD_RECORDS[offset]), OLD_RECORDS[offset][0])
            for offset in (end - 10, end - 1)
        )
        link = BatchLink(1, state.next_offset, state.token, anchors)
        batch = EventBatch("t/0", end - 10, end, 0, np.arange(0), PageViews.empty(), link=link)
        assert state.accept_batch(batch)
        state.advance_offset(end)
        assert not state.accept_batch(batch)
    assert len(state.anchors) == 24
    return state.anchors


def test_resume_point_is_exact_or_counts_the_ambiguous_records(env, namespace):
    new_timestamp, backdated_timestamp = START_MS + 5000, START_MS
    cases = [
        (kept_count, new_count, timestamp)
        for kept_count in (0, 1, 1234, 1995, 2000)
        for new_count, timestamp in (
            (0, 0),
            (3, new_timestamp),
            (2100, new_timestamp),
            (2100, backdated_timestamp),
        )
    ]
    create_topic(env, namespace, len(cases))
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": env["NEXTPAGE_KAFKA"], "log_level": 0, "enable.idempotence": True}
    )
    for partition, (kept_count, new_count, timestamp) in enumerate(cases):
        for record_timestamp, value in OLD_RECORDS[:kept_count] + [(timestamp, b"new")] * new_count:
            producer.produce(namespace, value, partition=partition, timestamp=record_timestamp)
    assert producer.flush(60) == 0

    async def run_scenario():
        anchors = compute_anchors()
        async with Cluster(build_settings(env)) as cluster:
            client = await cluster.create_producer()
            for partition, (kept_count, new_count, timestamp) in enumerate(cases):
                source_log = SourceLog(cluster.settings, client, TopicPartition(namespace, partition))
                point = await source_log.find_resume_point(anchors, 2000, range(kept_count + new_count))
                if timestamp == backdated_timestamp:
                    assert point.offset - point.skipped_count <= kept_count <= point.offset
                    assert point.skipped_count <= 2000 - kept_count + 10
                else:
                    assert (point.offset, point.skipped_count) == (kept_count, 0)

    asyncio.run(run_scenario())
