"""Decodes the records of a topic into page views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nextpage.arrays import Ints
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.page_view_builder import PageViewBuilder
from nextpage.ingest.page_views import PageViews
from nextpage.ingest.parsers.record_parser import Record, RecordParser
from nextpage.ingest.rejection_reasons import format_rejection_reason
from nextpage.limits import MAX_CLOCK_SKEW_S
from nextpage.outcome import Outcome

_DECODE_BATCH_SIZE = 6000
"""Enough records to amortize numpy's call overhead, and few enough to stay in the CPU cache."""


@dataclass(frozen=True)
class DecodedBatch:
    views: PageViews
    record_indices: Ints
    """Each row's record, in ascending order. A record has one row, or one for each event that it batches."""

    def take_records(self, start: int, end: int) -> DecodedBatch:
        """Return the rows of the records from `start` to `end`, with indices that count from `start`."""
        rows = slice(*self.record_indices.searchsorted([start, end]))
        return DecodedBatch(self.views.take(rows), self.record_indices[rows] - start)


class RecordDecoder:
    """Decodes batches in any mix of schemas. Malformed input never raises, and no record affects another."""

    def __init__(self, options: TrafficOptions, salt: int) -> None:
        self._parser = RecordParser(options)
        self._builder = PageViewBuilder(options, salt)

    def decode_records(
        self, records: Sequence[Record], timestamps: Ints, read_at: int, lateness: int
    ) -> PageViews:
        """Return the rows of `decode_batch`."""
        return self.decode_batch(records, timestamps, read_at, lateness).views

    def decode_batch(
        self, records: Sequence[Record], timestamps: Ints, read_at: int, lateness: int
    ) -> DecodedBatch:
        """Return at least one row per record. All times are in microseconds.

        `timestamps` are the records' transport timestamps; a negative one is missing and defaults to
        `read_at`. A record without an event time uses its transport timestamp. An event time more than
        `lateness` after the earlier of that timestamp and `read_at` is replaced by that earlier value. The
        difference is kept in `clock_skew_ms`, unless it is more than any clock is wrong by.
        """
        view_parts, index_parts = [], []
        for start in range(0, max(1, len(records)), _DECODE_BATCH_SIZE):
            raw_columns = self._parser.parse_records(records[start : start + _DECODE_BATCH_SIZE])
            view_parts.append(self._builder.build_views(raw_columns))
            indices = raw_columns.record_indices
            index_parts.append(start + (np.arange(raw_columns.row_count) if indices is None else indices))
        views, record_indices = PageViews.concat(view_parts), np.concatenate(index_parts)
        transport_time = np.asarray(timestamps, np.int64)[record_indices]
        transport_time = np.where(transport_time < 0, read_at, transport_time)
        time = np.where(views.time < 0, transport_time, views.time)
        arrival_time = np.minimum(transport_time, read_at)
        skew_ms = np.where(time > arrival_time + lateness, -((arrival_time - time) // 1000), 0)
        implausible_mask = skew_ms > MAX_CLOCK_SKEW_S * 1000
        time = np.where(implausible_mask, arrival_time, time - skew_ms * 1000)
        views = replace(views, time=time, clock_skew_ms=(skew_ms * ~implausible_mask).astype(np.int32))
        return DecodedBatch(views, record_indices)

    def explain_rejection(self, record: Record) -> str:
        """Return a one-line reason why `record` is rejected, which includes none of its content."""
        views = self._builder.build_views(self._parser.parse_records([record]))
        row = int((views.outcome >= Outcome.BAD_JSON).argmax())
        return format_rejection_reason(int(views.outcome[row]), int(views.time[row]), record)
