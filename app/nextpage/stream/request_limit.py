"""A size limit for produce requests. aiokafka applies `max_request_size` only to single records."""

from collections import Counter
from collections.abc import Set
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition

EVENT_HUBS_DOMAIN = ".servicebus."
EVENT_HUBS_REQUEST_BYTES = 1_000_000
"""Azure Event Hubs closes a connection that sends a request of over 1,046,528 bytes."""


def limit_request_size(producer: AIOKafkaProducer, max_bytes: int) -> None:
    """Make `producer` defer the batches that would take a request past `max_bytes` to its next request."""
    accumulator = producer._message_accumulator
    drain_by_nodes = accumulator.drain_by_nodes

    def drain_within_limit(ignore_nodes: Set[int], muted_partitions: Set[TopicPartition]) -> Any:
        request_bytes, deferred_partitions = Counter[int](), set(muted_partitions)
        for partition, batches in accumulator._batches.items():
            if batches and partition not in muted_partitions:
                leader = producer.client.cluster.leader_for_partition(partition)
                batch_bytes = batches[0]._builder.size()
                if request_bytes[leader] and request_bytes[leader] + batch_bytes > max_bytes:
                    deferred_partitions.add(partition)
                else:
                    request_bytes[leader] += batch_bytes
        return drain_by_nodes(ignore_nodes, deferred_partitions)

    accumulator.drain_by_nodes = drain_within_limit
