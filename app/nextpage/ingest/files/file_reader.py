"""Converts one file's records to page views, with the properties that only the whole file determines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nextpage.arrays import Hashes, Ints
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.dates import AMBIGUOUS_TIME
from nextpage.ingest.files.chunks import is_regular_file, read_chunks
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.ingest.files.format_reader import FormatReader
from nextpage.ingest.files.record_batch import EMPTY_BATCH, RawBatch, RecordBatch, combine_hashes
from nextpage.ingest.files.sequences import SequenceReader
from nextpage.ingest.files.time_order import detect_newest_first
from nextpage.ingest.page_view_builder import PageViewBuilder, coerce_to_strings
from nextpage.ingest.parsers.field_mapping import RecognizedFormat
from nextpage.ingest.rejection_reasons import AMBIGUOUS_DATE_MESSAGE
from nextpage.ingest.times import infer_date_order, parse_times
from nextpage.ingest.timestamp_imputer import TimestampImputer


@dataclass(frozen=True)
class FileDescription:
    """What was detected in a file, for display."""

    name: str
    format_name: str
    schemas: list[RecognizedFormat]
    is_newest_first: bool


class FileReader:
    """Parses one file. Its date order, time order and imputed timestamps are independent of other files."""

    def __init__(
        self,
        path: str,
        options: TrafficOptions,
        builder: PageViewBuilder,
        sequence_reader: SequenceReader,
        warn: Callable[[str], None],
    ) -> None:
        self._path, self._builder, self._warn = path, builder, warn
        self._create_format_reader = partial(FormatReader, path, options, sequence_reader)
        self._format_reader = self._create_format_reader()
        self._date_order: str | None = options.date_order
        self._is_mostly_ambiguous: bool | None = None
        """Whether over 10% of the file's dates are ambiguous. None until the file has been scanned."""
        self._is_newest_first: bool | None = None
        self._previous_views = EMPTY_BATCH.views
        self._imputer = TimestampImputer()
        self._has_warned_of_missing_times = False

    @property
    def lacks_sec_purpose(self) -> bool:
        """Whether this is an access log whose most recently parsed request had no Sec-Purpose field."""
        return self._format_reader.parser.access_log_parser.lacks_sec_purpose

    def describe_file(self, name: str) -> FileDescription:
        reader = self._format_reader
        return FileDescription(name, reader.format_name, reader.schemas, bool(self._is_newest_first))

    def read_batches(self, chunks: Iterator[bytes]) -> Iterator[RecordBatch]:
        for batch in self._format_reader.read_batches(chunks):
            if isinstance(batch, RecordBatch):
                yield batch
            else:
                yield self._build_batch(batch) if batch.columns.row_count else EMPTY_BATCH

    def _build_batch(self, batch: RawBatch) -> RecordBatch:
        parsed_views = self._builder.build_views(batch.columns, self._parse_times(batch))
        views = self._imputer.impute_times(parsed_views)
        if views is not parsed_views and not self._has_warned_of_missing_times:
            self._has_warned_of_missing_times, self._is_newest_first = True, self._is_newest_first or False
            self._warn(
                "records without a timestamp are read in file order; if they have one, set --time-field"
            )
        if self._is_newest_first is None:
            accepted_views = views.concat([self._previous_views, views.select_accepted()])
            self._is_newest_first = detect_newest_first(accepted_views)
            self._previous_views = accepted_views.take(slice(-1, None))

        def get_record_hashes() -> Hashes:
            """Equal records without a timestamp are different page views, so their imputed time is hashed too."""
            hashes = batch.get_record_hashes()
            if views is parsed_views:
                return hashes
            return np.where(views.time == parsed_views.time, hashes, combine_hashes(hashes, views.time))

        return RecordBatch(
            views,
            batch.line_numbers,
            lambda: np.array(coerce_to_strings(batch.columns["visitor"]), object),
            get_record_hashes,
            batch.raw_records,
            self._is_newest_first,
        )

    def _parse_times(self, batch: RawBatch) -> Ints:
        """Parse the times, inferring the date order if it is unknown. Raise if over 10% stay ambiguous."""
        raw_times = batch.columns["time"]
        self._date_order = self._date_order or infer_date_order(raw_times[:1] + raw_times[-1:])
        times = parse_times(raw_times, self._date_order)
        ambiguous_mask = times == AMBIGUOUS_TIME
        if not ambiguous_mask.any():
            return times
        self._date_order = infer_date_order(raw_times)
        if not self._date_order and self._is_mostly_ambiguous is None:
            if is_regular_file(self._path):
                self._scan_dates()
            else:
                self._is_mostly_ambiguous = bool(ambiguous_mask.sum() * 10 > len(times)) or None
        if not self._date_order and self._is_mostly_ambiguous:
            row = int(ambiguous_mask.argmax())
            raise UnreadableFileError(
                f"line {batch.line_numbers[row]}: in {raw_times[row]!r}, {AMBIGUOUS_DATE_MESSAGE}"
            )
        return parse_times(raw_times, self._date_order)

    def _scan_dates(self) -> None:
        """Read the file a second time, up to the first date that determines the order."""
        ambiguous_count = row_count = 0
        for batch in self._create_format_reader().read_batches(read_chunks(self._path, lambda _: None)):
            if isinstance(batch, RawBatch):
                raw_times = batch.columns["time"]
                if date_order := infer_date_order(list({time for time in raw_times if type(time) is str})):
                    self._date_order = date_order
                    return
                ambiguous_count += int((parse_times(raw_times) == AMBIGUOUS_TIME).sum())
                row_count += len(raw_times)
        self._is_mostly_ambiguous = ambiguous_count * 10 > row_count
