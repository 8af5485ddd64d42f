"""The status of a namespace: the figures of one checkpoint, and how far Kafka is beyond it."""

from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.status import Status, build_status
from nextpage.storage.redis.checkpoint_store import Checkpoint
from nextpage.stream.cluster import Cluster
from nextpage.stream.topics import format_source_name


def build_checkpoint_status(checkpoint: Checkpoint, snapshot: ModelSnapshot, count_rules: bool) -> Status:
    """Return the status with an unknown lag. This blocks."""
    status = build_status(snapshot, checkpoint.manifest.stream, checkpoint.manifest.committed_at, count_rules)
    status["lag"] = None
    return status


async def measure_lag(cluster: Cluster, checkpoint: Checkpoint) -> int:
    """Return the number of source records beyond the checkpoint."""
    stream = checkpoint.manifest.stream
    partitions = stream.reorder.partitions if stream else ()
    next_offsets = {each.source: each.next_offset for each in partitions if each.next_offset >= 0}
    topics = {each.source.rpartition("/")[0] for each in partitions if each.is_source}
    end_offsets = await cluster.get_end_offsets(topics.union(cluster.topics.source_names))
    beginning_offsets = await cluster.get_beginning_offsets(
        [partition for partition in end_offsets if format_source_name(*partition) not in next_offsets]
    )
    return sum(
        max(
            0,
            end_offset
            - next_offsets.get(format_source_name(*partition), beginning_offsets.get(partition, 0)),
        )
        for partition, end_offset in end_offsets.items()
    )
