"""Reads files of any supported format as one stream of page views in time order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from xxhash import xxh3_64_intdigest

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.event_writer import EncodedEvents, EventWriter, RawVisitorViews
from nextpage.ingest.failed_requests import FailedRequestBuffer
from nextpage.ingest.files.external_sort import BATCH_ROWS
from nextpage.ingest.files.file_opener import FileOpener, ProgressCallback, get_display_name
from nextpage.ingest.files.file_reader import FileDescription
from nextpage.ingest.files.read_reporter import ReadReporter
from nextpage.ingest.files.record_batch import RecordBatch
from nextpage.ingest.files.sequences import SequenceReader
from nextpage.ingest.files.stream_merge import BatchStream, merge_streams
from nextpage.ingest.files.tail import is_rotated_name
from nextpage.ingest.page_view_builder import PageViewBuilder
from nextpage.ingest.page_views import PageViews
from nextpage.outcome import Outcome
from nextpage.urls.page_normalizer import PageNormalizer


class FileSource:
    """Reads `files`, each plain or compressed, or standard input for `-`.

    `FileOpener` opens and follows them, `ReadReporter` counts their records and `merge_streams` orders them.

    `salt` seeds the visitor hashes. `progress` receives the number of bytes read and the total, if known.
    `report` receives one-line warnings, including one for each of the first few rejected records.
    `names` retains the raw visitor IDs for `get_visitor_name`.
    """

    def __init__(
        self,
        files: Sequence[str],
        options: TrafficOptions,
        *,
        salt: int = 0,
        progress: ProgressCallback | None = None,
        report: Callable[[str], None] | None = None,
        names: bool = False,
    ) -> None:
        self._paths = [str(file) for file in files]
        self._options, self._salt = options, salt
        self._raw_visitor_by_hash: dict[int, str] | None = {} if names else None
        self._read_reporter = ReadReporter(report)
        self._file_opener = FileOpener(self._paths, options, progress, self._read_reporter.emit_warning)
        self._failures = FailedRequestBuffer()
        self.watermark = 0
        """Every page view of the backlog before this time has been yielded. `END_OF_TIME` after the backlog."""

    @property
    def record_count(self) -> int:
        """The number of records read so far."""
        return self._read_reporter.record_count

    @property
    def drop_counts(self) -> Counter[str]:
        """The number of skipped and rejected records so far, by outcome label."""
        return self._read_reporter.drop_counts

    @property
    def descriptions(self) -> list[FileDescription]:
        """The format and fields of each file that has been read to its end."""
        return list(self._file_opener.descriptions.values())

    def check_readable(self) -> None:
        """Raise if no record was a page view and most were unreadable, with the reason for the first."""
        if message := self._read_reporter.explain_unreadable_input():
            raise NextpageError(message)

    def read_views(self) -> Iterator[PageViews]:
        """Yield one row per record. Page views are sorted by time, and equal times keep their true order."""
        yield from self._read_all_rows(follow=False)

    def follow_views(self) -> Iterator[PageViews]:
        """Like `read_views`, then yield appended records, across rotation. An empty batch means no new data."""
        yield from self._read_all_rows(follow=True)

    def read_events(self, salt: bytes, follow: bool = False) -> Iterator[EncodedEvents]:
        """Yield page views and failed requests as native events. With `follow`, an empty batch means no new data."""
        writer = EventWriter(salt, PageNormalizer(self._options).default_host)
        for views in self._merge_files(xxh3_64_intdigest(salt), follow, _attach_raw_visitors):
            events = writer.encode_views(views)
            yield (
                writer.prepend_failures(events, failed)
                if len(failed := self._failures.drain_rows())
                else events
            )
        if len(failed := self._failures.drain_rows()):
            yield writer.prepend_failures(EncodedEvents([], [], failed.time[:0]), failed)

    def get_visitor_name(self, visitor: int) -> str:
        """Return the raw ID of the visitor with the hash `visitor`. Requires `names=True`."""
        assert self._raw_visitor_by_hash is not None
        return self._raw_visitor_by_hash[visitor]

    def on_caught_up(self, failed: bool) -> None:
        """Subclass hook, called once every file has been read to its current end, or reading has `failed`."""

    def filter_batches(self, path: str, batches: BatchStream) -> BatchStream:
        """Subclass hook, called before records are counted: for each file, and again after each rotation."""
        return batches

    def _read_all_rows(self, follow: bool) -> Iterator[PageViews]:
        """Yield the page views, each batch preceded by placeholder rows for the records dropped meanwhile."""
        yielded_drop_counts: Counter[str] = Counter()
        for views in self._merge_files(self._salt, follow, lambda batch: batch.views):
            yield from _generate_dropped_rows(
                self.drop_counts - yielded_drop_counts, self._failures.drain_rows()
            )
            yielded_drop_counts = self.drop_counts.copy()
            yield views
        yield from _generate_dropped_rows(self.drop_counts - yielded_drop_counts, self._failures.drain_rows())

    def _merge_files[V: PageViews](
        self, salt: int, follow: bool, get_views: Callable[[RecordBatch], V]
    ) -> Iterator[V]:
        """Start a new pass over the files, and return their accepted page views."""
        self._file_opener.reset_progress()
        self._read_reporter.reset_counts()
        self._failures = FailedRequestBuffer()
        builder = PageViewBuilder(self._options, salt)
        sequence_reader, self.watermark = SequenceReader(builder), 0
        streams = (self._open_stream(path, builder, sequence_reader, follow) for path in self._paths)
        return merge_streams(streams, get_views, self.on_caught_up, self._set_watermark)

    def _set_watermark(self, watermark: int) -> None:
        self.watermark = watermark

    def _open_stream(
        self, path: str, builder: PageViewBuilder, sequence_reader: SequenceReader, follow: bool
    ) -> BatchStream:
        is_rotated = len(self._paths) > 1 and is_rotated_name(path)
        files = self._file_opener.open_files(path, builder, sequence_reader, follow and not is_rotated)
        batches = (batch for file_batches in files for batch in self.filter_batches(path, file_batches))
        for batch in self._read_reporter.count_batches(get_display_name(path), batches):
            if batch is not None:
                self._failures.add_failures(batch.views)
            if batch is not None and self._raw_visitor_by_hash is not None:
                self._raw_visitor_by_hash.update(
                    zip(batch.views.visitor.tolist(), batch.get_raw_visitors().tolist(), strict=True)
                )
            yield batch


def _attach_raw_visitors(batch: RecordBatch) -> RawVisitorViews:
    return RawVisitorViews(**batch.views.get_columns(), raw_visitor=batch.get_raw_visitors())


def _generate_dropped_rows(drop_counts: Counter[str], failed: PageViews) -> Iterator[PageViews]:
    """Yield a row for each record in `drop_counts`: one of `failed`, or a placeholder that has only an outcome."""
    if len(failed):
        drop_counts = drop_counts - failed.count_drops()
        yield failed
    for label, count in drop_counts.items():
        outcome = Outcome[label.partition(".")[2].upper()]
        for start in range(0, count, BATCH_ROWS):
            yield PageViews.from_outcome(min(count - start, BATCH_ROWS), outcome)
