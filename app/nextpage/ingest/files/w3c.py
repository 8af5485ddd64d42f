"""Reads W3C extended log files, such as those of IIS and CloudFront: tables whose header is a `#Fields` directive."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.chunks import LineBlock
from nextpage.ingest.files.delimited import Header, Row, build_table_batch
from nextpage.ingest.files.record_batch import EMPTY_RAW_BATCH, RawBatch, hash_records
from nextpage.ingest.parsers.access_log import AccessLogParser
from nextpage.ingest.parsers.field_mapping import resolve_field_mapping
from nextpage.limits import MAX_RECORD_BYTES
from nextpage.outcome import Outcome

_DIRECTIVE_PATTERN = re.compile(
    rb"(?:\xef\xbb\xbf)?\0*#(Software|Version|Fields|Date|Start-Date|End-Date|Remark) ?:(.*)", re.IGNORECASE
)
_is_comment = re.compile(rb"(?:\xef\xbb\xbf)?\0*#").match

type LineParser = Callable[[list[bytes], Sequence[int]], RawBatch]


def has_w3c_directives(lines: Sequence[bytes]) -> bool:
    """Return whether the first `lines` of a file have a `#Fields` directive, or only directives that precede one."""
    directives = [_DIRECTIVE_PATTERN.match(line) for line in lines]
    complete_directives = directives[:-1] or directives  # The last line may be incomplete.
    return (bool(directives) and all(complete_directives)) or any(
        match and match[1].lower() == b"fields" for match in directives
    )


class W3cReader:
    """Each `#Fields` directive replaces the columns. `parse_lines` receives the lines before the first one."""

    def __init__(
        self, options: TrafficOptions, access_log_parser: AccessLogParser, parse_lines: LineParser
    ) -> None:
        self._options, self._access_log_parser, self._parse_lines = options, access_log_parser, parse_lines
        self._header: Header | None = None
        self._header_by_names: dict[bytes, Header] = {}
        self._date = ""
        self._uses_date_directive = False

    @property
    def headers(self) -> list[Header]:
        """The distinct headers so far."""
        return list(self._header_by_names.values())

    def read_batches(self, blocks: Iterable[LineBlock]) -> Iterator[RawBatch]:
        for block in blocks:
            lines, start = block.lines, 0
            comment_indices = [index for index, line in enumerate(lines) if _is_comment(line)]
            for end in [*comment_indices, len(lines)]:
                indices = [index for index in range(start, end) if lines[index].strip()]
                if indices:
                    line_numbers = [block.first_line_number + index for index in indices]
                    yield self._parse_entries([lines[index] for index in indices], line_numbers)
                if end < len(lines):
                    self._apply_directive(lines[end], block.first_line_number + end)
                start = end + 1
            if not lines:
                yield EMPTY_RAW_BATCH

    def _apply_directive(self, line: bytes, line_number: int) -> None:
        match = _DIRECTIVE_PATTERN.match(line)
        name, value = (match[1].lower(), match[2].strip()) if match else (b"", b"")
        if name == b"date":
            self._date = value.decode(errors="replace").partition(" ")[0]
        elif name == b"fields":
            column_names = value.decode(errors="replace").split()
            self._uses_date_directive = "time" in column_names and "date" not in column_names
            if value not in self._header_by_names:
                column_names += ["date"] * self._uses_date_directive
                header = Header(
                    line_number, " ", column_names, resolve_field_mapping(column_names, self._options)
                )
                header.validate_columns(self._options)
                self._header_by_names[value] = header
            self._header = self._header_by_names[value]

    def _parse_entries(self, lines: list[bytes], line_numbers: list[int]) -> RawBatch:
        if self._header is None:
            return self._parse_lines(lines, line_numbers)
        field_count = len(self._header.column_names) - self._uses_date_directive
        texts = b"\n".join(lines).decode(errors="surrogateescape").split("\n")
        rows = [split_entry(text, field_count) for text in texts]
        if self._uses_date_directive:
            rows = [[*row, self._date] if isinstance(row, list) else row for row in rows]
        batch = build_table_batch(rows, line_numbers, self._header, self._access_log_parser)
        if self._uses_date_directive or len(batch.line_numbers) != len(lines):
            return batch
        return RawBatch(batch.columns, line_numbers, lambda: hash_records(lines))


def split_entry(text: str, field_count: int) -> Row:
    """Split at tabs, or else at spaces. A field may be a quoted string, in which a quote is doubled."""
    if len(text) > MAX_RECORD_BYTES:
        return Outcome.TOO_LARGE
    delimiter = "\t" if "\t" in text else " "
    if '"' in text:
        try:
            cells = next(
                csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True)
            )
            if len(cells) == field_count:
                return cells
        except csv.Error:
            pass  # IIS and CloudFront write a client's quotes as they are.
    cells = text.split(delimiter)
    if len(cells) != field_count:
        cells = text.strip().split(delimiter) if delimiter == "\t" else list(filter(None, cells))
    return cells if len(cells) == field_count else Outcome.BAD_LINE
