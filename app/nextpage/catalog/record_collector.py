"""Validates the rows of catalog sources, and remembers the line of each for error reports."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from nextpage.catalog.record import CatalogRecord, WriteResult
from nextpage.errors import NextpageError
from nextpage.ingest.catalog_sources.format_detection import read_row_batches
from nextpage.ingest.catalog_sources.rows import MODIFIED_FIELD, Row, RowBatch
from nextpage.ingest.times import parse_times
from nextpage.limits import MAX_SOURCE_ROWS

MAX_REPORTED_ERRORS = 1000


class RowError(NamedTuple):
    source: str
    line_number: int
    """1-based, or 0 if the error concerns the whole source or the line is unknown."""
    reason: str

    def __str__(self) -> str:
        location = f"{self.source}: line {self.line_number}" if self.line_number else self.source
        return f"{location}: {self.reason}"


class RecordCollector:
    """Accumulates the valid records of one or more documents, and the first `MAX_REPORTED_ERRORS` errors."""

    def __init__(self, date_order: str | None = None) -> None:
        self.records: list[CatalogRecord] = []
        self.errors: list[RowError] = []
        self.error_count = 0
        self.is_partial = False
        """Whether a document was a sitemap or a feed, whose records are merged into the existing entries."""
        self._date_order = date_order
        self._line_numbers = array("q")
        self._sources: list[str] = []
        self._source_offsets: list[int] = []

    def add_document(self, source: str, chunks: Iterator[bytes], url: str = "") -> list[tuple[int, str]]:
        """Read a document. If it is a sitemap index, return the line number and URL of each of its sitemaps.

        Raises `UnreadableFileError` if the document is unreadable as a whole.
        """
        self._sources.append(source)
        self._source_offsets.append(len(self.records))
        sitemap_urls = []
        for batch in read_row_batches(chunks, url):
            self.is_partial |= batch.kind != "complete"
            if len(self.records) + self.error_count + len(batch.rows) > MAX_SOURCE_ROWS:
                raise NextpageError(f"{source}: exceeds the limit of {MAX_SOURCE_ROWS:,} rows in one load")
            for line_number, row, published_at, modified_at in self._parse_batch_times(batch):
                if isinstance(row, str):
                    self.add_error(RowError(source, line_number, row))
                elif batch.kind == "index":
                    sitemap_urls.append((line_number, row["page"]))
                else:
                    self._add_row(row, line_number, published_at, modified_at)
        return sitemap_urls

    def add_error(self, error: RowError) -> None:
        self.error_count += 1
        if len(self.errors) < MAX_REPORTED_ERRORS:
            self.errors.append(error)

    def add_write_errors(self, result: WriteResult) -> None:
        """Add the errors from writing `records`, and sort all errors by source and line."""
        for index, reason in result.errors:
            source = self._sources[bisect_right(self._source_offsets, index) - 1]
            self.add_error(RowError(source, self._line_numbers[index], reason))
        self.errors.sort()

    def _parse_batch_times(self, batch: RowBatch) -> Iterator[tuple[int, Row, int, int]]:
        """Yield each line number and row, with its publication and modification times (negative if invalid)."""

        def parse_column(name: str) -> list[int]:
            values = [row.get(name) if isinstance(row, dict) else None for row in batch.rows]
            times: list[int] = parse_times(values, self._date_order or batch.date_order).tolist()
            return times

        modified_times = parse_column(MODIFIED_FIELD) if batch.kind == "partial" else [-1] * len(batch.rows)
        for row in batch.rows if batch.kind == "partial" else ():
            if isinstance(row, dict):
                row.pop(MODIFIED_FIELD, None)
        return zip(batch.line_numbers, batch.rows, parse_column("published"), modified_times, strict=True)

    def _add_row(self, row: dict[str, Any], line_number: int, published_at: int, modified_at: int) -> None:
        if published_at >= 0:  # Otherwise `parse` reports why the time is invalid.
            del row["published"]
        try:
            record = CatalogRecord.parse(row)
        except NextpageError as error:
            self.add_error(RowError(self._sources[-1], line_number, str(error)))
            return
        if published_at >= 0:
            record = replace(record, published_at=published_at)
        elif modified_at >= 0:
            record = replace(record, modified_at=modified_at)
        self.records.append(record)
        self._line_numbers.append(line_number)
