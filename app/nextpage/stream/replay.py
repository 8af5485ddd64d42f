"""Sends events to `NS.events` in bulk, and keeps the file cursors on `NS.meta`."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from zlib import crc32

import numpy as np
from aiokafka import AIOKafkaProducer
from xxhash import xxh3_64_hexdigest

from nextpage.errors import NextpageError, UnavailableError
from nextpage.ingest.event_writer import EncodedEvents
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.ingest.files.stream_merge import END_OF_TIME
from nextpage.storage.format.file_cursors import FileCursor
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.metadata_topic import MetadataTopic

_MAX_BATCH_BYTES = 1 << 19
_SEND_TIMEOUT_S = 60
_FOLLOW_POLL_INTERVAL_S = 0.25
_FOLLOW_SAVE_INTERVAL_S = 5

type BatchReader = Callable[[Iterator[EncodedEvents]], EncodedEvents | None]
"""Returns the next batch, or None to stop. It may block."""


class Replay:
    """Sends each visitor's events to one partition in time order, so that none is dropped as late."""

    def __init__(
        self, cluster: Cluster, producer: AIOKafkaProducer, metadata: MetadataTopic, partition_count: int
    ) -> None:
        self._cluster, self._producer, self._metadata = cluster, producer, metadata
        self._partition_count = partition_count
        self._saved_cursors = dict(metadata.file_cursors)
        self.sent_count = 0

    @classmethod
    async def open(cls, cluster: Cluster) -> Replay:
        events = cluster.topics.events
        await cluster.ensure_topics([events, cluster.topics.meta])
        producer = await cluster.create_producer(enable_idempotence=True, max_batch_size=_MAX_BATCH_BYTES)
        partition_count = (await cluster.get_partition_counts([events.name]))[events.name]
        return cls(cluster, producer, await MetadataTopic.open(cluster, producer), partition_count)

    async def send_files(
        self, source: ResumableFileSource, paths: Sequence[str], follow: bool, read_batch: BatchReader
    ) -> None:
        """Send the page views of `source` that no cursor covers, until `read_batch` returns None.

        The cursors are saved after Kafka has acknowledged a batch, so a crash can repeat it but not lose it.
        """
        format_1_position = self._metadata.follow_positions.get(compute_log_id(paths), 0)
        source.load_cursors(self._saved_cursors.values(), format_1_position)
        batches = source.read_events(self._metadata.address_key, follow)
        # An interrupted read leaves `source` ahead of what was sent, so `cursors` is taken after each send.
        cursors, saved_at = self._saved_cursors, None
        try:
            while (events := read_batch(batches)) is not None:
                await self._send_events(events, None if follow else _SEND_TIMEOUT_S)
                if len(events) or saved_at is None:
                    cursors = _index_cursors(source)
                if saved_at is None or time.monotonic() >= saved_at + _FOLLOW_SAVE_INTERVAL_S:
                    await self._save_cursors(cursors)
                    if source.watermark == END_OF_TIME:  # Each batch of the backlog is saved at once.
                        saved_at = time.monotonic()
                await asyncio.sleep(0 if len(events) else _FOLLOW_POLL_INTERVAL_S)
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}. {self.sent_count:,} page views were sent; run the command again to send the rest"
            ) from None
        except NextpageError, OSError:  # A followed file has become unreadable.
            await self._save_cursors(cursors)
            raise
        await self._save_cursors(cursors)

    async def _save_cursors(self, cursors: dict[str, FileCursor]) -> None:
        """Write the cursors that changed, and only then delete those that they supersede."""
        if cursors is self._saved_cursors:
            return
        changed = {key: cursor for key, cursor in cursors.items() if self._saved_cursors.get(key) != cursor}
        await self._metadata.write_file_cursors(changed)
        await self._metadata.write_file_cursors(dict.fromkeys(self._saved_cursors.keys() - cursors.keys()))
        self._saved_cursors = cursors

    async def _send_events(self, events: EncodedEvents, timeout_s: float | None) -> None:
        partitions = np.fromiter(map(crc32, events.keys), np.int64, len(events)) % self._partition_count
        async with translate_errors(self._cluster.settings, timeout_s):
            await asyncio.gather(
                *(
                    self._send_to_partition(
                        events, partition, np.flatnonzero(partitions == partition).tolist()
                    )
                    for partition in np.flatnonzero(np.bincount(partitions)).tolist()
                )
            )
        self.sent_count += len(events) - events.failure_count

    async def _send_to_partition(self, events: EncodedEvents, partition: int, rows: Iterable[int]) -> None:
        topic, now_ms = self._cluster.topics.events.name, time.time_ns() // 1_000_000
        batch, deliveries, keys, values = self._producer.create_batch(), [], events.keys, events.values
        for row in rows:
            while batch.append(timestamp=now_ms, key=keys[row], value=values[row]) is None:
                deliveries.append(await self._producer.send_batch(batch, topic, partition=partition))
                batch = self._producer.create_batch()
        await asyncio.gather(*deliveries, await self._producer.send_batch(batch, topic, partition=partition))


def compute_log_id(paths: Sequence[str]) -> str:
    """Return the key under which format 1 stored the event time that `replay --follow` had reached."""
    return xxh3_64_hexdigest(
        repr([socket.gethostname(), *(Path(path).absolute() for path in paths)]).encode()
    )


def _index_cursors(source: ResumableFileSource) -> dict[str, FileCursor]:
    return {cursor.cursor_id: cursor for cursor in source.dump_cursors() if isinstance(cursor, FileCursor)}
