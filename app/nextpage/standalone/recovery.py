"""Replays the write-ahead log into a pipeline that was loaded from the state file."""

import time
from collections.abc import Iterator

import numpy as np

from nextpage.arrays import SECOND
from nextpage.config.options import Options
from nextpage.config.precedence import resolve_options
from nextpage.ingest.decoder import RecordDecoder
from nextpage.learning.pipeline import Pipeline
from nextpage.standalone.event_log import EventLog
from nextpage.standalone.local_transport import EVENTS_SOURCE, ORIGIN, LocalTransport
from nextpage.storage.format.event_log import LogRecord
from nextpage.storage.format.state import Manifest

_BATCH_SIZE = 1 << 14


def replay_event_log(event_log: EventLog, pipeline: Pipeline, manifest: Manifest) -> None:
    """Send `pipeline` the logged events that `manifest` lacks, and set the log's next offset.

    They are decoded with the options of the process that acknowledged them.
    """
    transport = LocalTransport(pipeline)
    if manifest.stream and manifest.stream.origin == ORIGIN and (records := event_log.read_records()):
        options = resolve_options(Options(), manifest.model, manifest.writer_options)
        decoder, lateness_us = RecordDecoder(options, pipeline.learner.salt), round(options.lateness * SECOND)
        for batch in _batch_contiguous_records(records):
            events = [event.encode() for record in batch for event in record.events]
            timestamps = np.array([record.received_at for record in batch for _ in record.events])
            views = decoder.decode_records(events, timestamps, time.time_ns() // 1000, lateness_us)
            transport.send_views(EVENTS_SOURCE, views, batch[0].start_offset)
    event_log.next_offset = transport.get_next_offset(EVENTS_SOURCE)


def _batch_contiguous_records(records: list[LogRecord]) -> Iterator[list[LogRecord]]:
    batch = records[:1]
    for record in records[1:]:
        end_offset = batch[-1].start_offset + len(batch[-1].events)
        if record.start_offset != end_offset or end_offset - batch[0].start_offset >= _BATCH_SIZE:
            yield batch
            batch = []
        batch.append(record)
    yield batch
