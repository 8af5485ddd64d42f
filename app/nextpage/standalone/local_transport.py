"""Feeds the pipeline in one process, with the same messages that intake writes to `NS.clicks`."""

import time

import numpy as np

from nextpage.ingest.page_views import PageViews
from nextpage.learning.messages import EventBatch, Message, OffsetHeartbeat
from nextpage.learning.pipeline import Pipeline

ORIGIN = "local"
EVENTS_SOURCE = "local.events/0"
FILES_SOURCE = "local.files/0"


class LocalTransport:
    """Numbers the rows of each source, as Kafka's offsets would."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def get_next_offset(self, source: str) -> int:
        partition = self._pipeline.reorder_buffer.partitions.get(source)
        return max(0, partition.next_offset) if partition else 0

    def send_views(
        self, source: str, views: PageViews, start_offset: int | None = None, read_at: int | None = None
    ) -> None:
        """With `start_offset`, rows that were sent before are skipped, and missing ones are counted as lost."""
        start_offset = self.get_next_offset(source) if start_offset is None else start_offset
        end_offset = start_offset + len(views)
        offsets = np.arange(start_offset, end_offset)
        read_at = time.time_ns() // 1000 if read_at is None else read_at
        self._send_message(EventBatch(source, start_offset, end_offset, read_at, offsets, views))

    def send_heartbeat(self, drained_at: int) -> None:
        """Tell the pipeline that it has every row that the sources held at the time `drained_at`."""
        end_offsets = {source: self.get_next_offset(source) for source in (EVENTS_SOURCE, FILES_SOURCE)}
        self._send_message(OffsetHeartbeat(end_offsets, drained_at, drained_at))

    def _send_message(self, message: Message) -> None:
        offset = self._pipeline.offset
        self._pipeline.consume_messages([message], offset, offset + 1)
