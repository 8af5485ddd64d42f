"""Opens or follows input files, and tracks how many of their bytes have been read."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from nextpage.config.traffic_options import TrafficOptions
from nextpage.errors import NextpageError
from nextpage.ingest.files.chunks import read_chunks
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.ingest.files.file_reader import FileDescription, FileReader
from nextpage.ingest.files.sequences import SequenceReader
from nextpage.ingest.files.stream_merge import BatchStream
from nextpage.ingest.files.tail import IdleTracker, follow_path
from nextpage.ingest.page_view_builder import PageViewBuilder

type ProgressCallback = Callable[[int, int | None], None]
"""Receives the number of bytes read and the total size, which is None if an input is a pipe."""

_MISSING_SEC_PURPOSE_MESSAGE = (
    "the log has no Sec-Purpose field, so prefetches would count as page views; append "
    '"$http_sec_purpose" (Apache: "%{Sec-Purpose}i") to its format, or learn from the browser script'
)


class FileOpener:
    """Connects each file's bytes to a `FileReader`. Raises on construction if one of `paths` is invalid."""

    def __init__(
        self,
        paths: Sequence[str],
        options: TrafficOptions,
        on_progress: ProgressCallback | None,
        warn: Callable[[str], None],
    ) -> None:
        self._options, self._on_progress, self._warn = options, on_progress, warn
        sizes = [_get_file_size(path) for path in paths]
        self._total_bytes = None if None in sizes else sum(filter(None, sizes))
        self._bytes_read = 0
        self.descriptions: dict[str, FileDescription] = {}
        """By path, for each file that has been read to its end."""

    def reset_progress(self) -> None:
        self._bytes_read = 0

    def open_files(
        self, path: str, builder: PageViewBuilder, sequence_reader: SequenceReader, follow: bool
    ) -> Iterator[BatchStream]:
        """Yield the batches of the file at `path` and, with `follow`, of each file that replaces it."""
        name = get_display_name(path)
        streams = follow_path(path, self._count_bytes) if follow else [read_chunks(path, self._count_bytes)]
        for chunks in streams:
            reader = FileReader(
                path, self._options, builder, sequence_reader, lambda text: self._warn(f"{name}: {text}")
            )
            yield self._read_batches(name, reader, IdleTracker(chunks))

    def _read_batches(self, name: str, reader: FileReader, tracker: IdleTracker) -> BatchStream:
        """Yield the non-empty batches, and None whenever a followed file has no new data."""
        try:
            for batch in reader.read_batches(tracker):
                if tracker.has_caught_up and self._options.site and reader.lacks_sec_purpose:
                    raise UnreadableFileError(_MISSING_SEC_PURPOSE_MESSAGE)
                if len(batch.views):
                    yield batch
                elif tracker.is_idle:
                    yield None
        except UnreadableFileError as error:
            raise NextpageError(f"{name}: {error}") from None
        self.descriptions[name] = reader.describe_file(name)

    def _count_bytes(self, byte_count: int) -> None:
        self._bytes_read += byte_count
        if self._on_progress and byte_count:
            self._on_progress(self._bytes_read, self._total_bytes)


def get_display_name(path: str) -> str:
    return "standard input" if path == "-" else path


def _get_file_size(path: str) -> int | None:
    """Return the size in bytes, or None for a pipe. Raise if `path` is missing or is a directory."""
    file = Path(path)
    if path != "-" and not file.exists():
        raise NextpageError(f"there is no file {path}")
    if file.is_dir():
        raise NextpageError(f"{path} is a directory; pass the files in it, such as {file / '*'}")
    return file.stat().st_size if path != "-" and file.is_file() else None
