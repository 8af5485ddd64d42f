"""Keeps intake's position in each source partition consistent with the learner's and with the partition itself.

Each event batch names the position that it continues, and the learner rejects any other batch. Intake then takes
the position from the checkpoint, and reads the source from there. This one rule deduplicates batches, replaces
those that `NS.clicks` has lost, resumes an imported model, and drives a rebuild.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from aiokafka import AIOKafkaProducer, TopicPartition
from msgspec.structs import replace

from nextpage.errors import UnavailableError
from nextpage.storage.format.messages import BatchLink
from nextpage.storage.format.stream_state import (
    BackpressureState,
    PartitionBacklog,
    PartitionProgress,
    RecordAnchor,
)
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.stream.cluster import Cluster
from nextpage.stream.metadata_topic import MetadataTopic
from nextpage.stream.source_log import ResumePoint, SourceLog
from nextpage.stream.topics import format_source_name
from nextpage.stream.transport import BatchConsumer, PartitionFetch

log = logging.getLogger(__name__)

_PROBE_INTERVAL_S = 1.5
"""While the learner is at another offset, an empty batch at this interval lets it reject the run."""
_IDLE_BATCH_INTERVAL_S = 60
_IDLE_VERIFY_INTERVAL_S = 5
"""A truncated partition may be refilled to exactly the position, so that no fetch reveals it."""
_BACKLOG_VERIFY_INTERVAL_S = 2
"""Consecutive fetches of a backlog are not verified unless they are this far apart."""


@dataclass
class SourceCursor:
    """One run of consecutive batches from a partition."""

    link: BatchLink
    """The link of the next batch, without that batch's own anchors."""
    sent_offsets: range
    """The offsets of this run so far. The next fetch starts at its `stop`."""
    last_anchor: RecordAnchor | None = None
    sent_at: float = -math.inf
    verified_at: float = field(default_factory=time.monotonic)
    has_backlog: bool = False

    @property
    def is_probing(self) -> bool:
        """Whether the learner's position is unknown, because batches of an earlier run may be in transit."""
        return self.link.previous_offset is None


class SourceCursors:
    def __init__(
        self,
        cluster: Cluster,
        producer: AIOKafkaProducer,
        store: CheckpointStore,
        metadata: MetadataTopic,
        consumer: BatchConsumer,
    ) -> None:
        self._cluster, self._producer, self._store = cluster, producer, store
        self._metadata, self._consumer = metadata, consumer
        self.cursors: dict[TopicPartition, SourceCursor] = {}

    async def select_fetches_to_send(
        self, fetches: Sequence[PartitionFetch], state: BackpressureState
    ) -> list[PartitionFetch]:
        """Return those `fetches` that continue their cursor and are due. The others may move the consumer."""
        self.cursors = {
            fetch.partition: cursor
            for fetch in fetches
            if (cursor := self.cursors.get(fetch.partition))
            and (cursor.is_probing or cursor.sent_offsets.stop == fetch.requested_offset)
        }
        valid_flags = await asyncio.gather(*(self._verify_cursor(fetch, state) for fetch in fetches))
        invalid_fetches = [
            fetch for fetch, is_valid in zip(fetches, valid_flags, strict=True) if not is_valid
        ]
        if invalid_fetches:
            await self._start_runs(invalid_fetches)
        selected_fetches = []
        for fetch in fetches:
            cursor = self.cursors[fetch.partition]
            offset = cursor.sent_offsets.stop
            if cursor.is_probing or not offset == fetch.requested_offset <= fetch.start_offset:
                self._consumer.positions[fetch.partition] = offset
                fetch = PartitionFetch(fetch.partition, offset, offset, offset, (), not cursor.is_probing)
            backlog = state.partitions.get(format_source_name(*fetch.partition), PartitionBacklog())
            is_confirmed = backlog.next_offset == cursor.link.previous_offset
            interval_s = _IDLE_BATCH_INTERVAL_S if is_confirmed else _PROBE_INTERVAL_S
            if fetch.end_offset != offset or time.monotonic() >= cursor.sent_at + interval_s:
                selected_fetches.append(fetch)
        return selected_fetches

    def advance_cursor(self, fetch: PartitionFetch, links: Sequence[BatchLink]) -> None:
        """Record that `NS.clicks` has the batches of `fetch`, which were sent with `links`."""
        cursor = self.cursors[fetch.partition]
        cursor.sent_at = time.monotonic()
        if not cursor.is_probing:
            anchors = [anchor for link in links for anchor in link.anchors]
            token = anchors[-1].digest if anchors else cursor.link.previous_token
            cursor.link = BatchLink(cursor.link.run_id, fetch.end_offset, token)
            cursor.last_anchor = anchors[-1] if anchors else cursor.last_anchor
            cursor.sent_offsets = range(cursor.sent_offsets.start, fetch.end_offset)
            cursor.has_backlog = fetch.has_backlog
            self._consumer.positions[fetch.partition] = fetch.end_offset

    async def _verify_cursor(self, fetch: PartitionFetch, state: BackpressureState) -> bool:
        """Return whether the partition's run can continue. The anchor is checked after the fetch, never before."""
        cursor, now = self.cursors.get(fetch.partition), time.monotonic()
        if not cursor or cursor.link.run_id == state.rejected_run_ids.get(
            format_source_name(*fetch.partition)
        ):
            return False
        if cursor.is_probing:
            return True
        if fetch.start_offset < fetch.requested_offset:
            return False
        if fetch.end_offset == fetch.requested_offset:
            is_due = now > cursor.verified_at + _IDLE_VERIFY_INTERVAL_S
        else:
            is_due = not cursor.has_backlog or now > cursor.verified_at + _BACKLOG_VERIFY_INTERVAL_S
        if not (is_due and cursor.last_anchor):
            cursor.verified_at = now if fetch.records else cursor.verified_at
            return True
        if await self._open_log(fetch.partition).contradicts_anchor(cursor.last_anchor):
            return False
        cursor.verified_at = now
        return True

    def _open_log(self, partition: TopicPartition) -> SourceLog:
        return SourceLog(self._cluster.settings, self._producer, partition)

    async def _start_runs(self, fetches: Sequence[PartitionFetch]) -> None:
        stream = await asyncio.to_thread(
            self._store.read_checkpoint, lambda checkpoint: checkpoint.manifest.stream
        )
        # After the checkpoint, so that every `forget` that the checkpoint reflects is known.
        await self._metadata.read_to_end()
        progress_by_source = {each.source: each for each in stream.reorder.partitions} if stream else {}
        end_offsets = await self._cluster.get_end_offsets({fetch.partition.topic for fetch in fetches})
        beginning_offsets = await self._cluster.get_beginning_offsets(list(end_offsets))
        for fetch in fetches:
            partition, source = fetch.partition, format_source_name(*fetch.partition)
            progress = progress_by_source.get(source, PartitionProgress(source))
            if partition not in end_offsets:
                raise UnavailableError(f"Kafka has no partition {source}: create the topic again")
            retained_offsets = range(beginning_offsets[partition], end_offsets[partition])
            link = BatchLink(secrets.randbits(62) + 1, progress.next_offset, progress.token)
            offset = min(fetch.requested_offset, retained_offsets.stop)
            if partition not in self.cursors and offset > max(progress.next_offset, retained_offsets.start):
                cursor = SourceCursor(replace(link, previous_offset=None), range(offset, offset))
            else:
                cursor = await self._resume_source(partition, progress, link, retained_offsets)
            self.cursors[partition] = cursor

    async def _resume_source(
        self, partition: TopicPartition, progress: PartitionProgress, link: BatchLink, retained_offsets: range
    ) -> SourceCursor:
        anchors = progress.anchors
        if progress.fingerprint and not anchors:
            anchors = (RecordAnchor(0, progress.fingerprint, 0),)
        point = ResumePoint(retained_offsets.start)
        if progress.next_offset >= 0:
            source_log = self._open_log(partition)
            point = await source_log.find_resume_point(anchors, progress.next_offset, retained_offsets)
        previous_cursor = self.cursors.get(partition)
        if point.offset < progress.next_offset:
            log.warning(
                "Kafka has truncated or recreated %s, which was read up to offset %d. Continuing at offset %d",
                *(progress.source, progress.next_offset, point.offset),
            )
        elif previous_cursor and point.offset < previous_cursor.sent_offsets.stop:
            log.info(
                "The learner lacks offsets %d to %d of %s. Reading them again",
                *(point.offset, previous_cursor.sent_offsets.stop - 1, progress.source),
            )
        new_anchors = (point.last_anchor,) if point.last_anchor else ()
        kept_anchors = [anchor for anchor in (*anchors, *new_anchors) if anchor.offset < point.offset]
        return SourceCursor(
            replace(link, anchors=new_anchors, skipped_count=point.skipped_count),
            range(point.offset, point.offset),
            kept_anchors[-1] if kept_anchors else None,
        )
