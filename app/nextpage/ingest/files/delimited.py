"""Reads CSV and TSV files as exported by spreadsheets and data warehouses."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.chunks import LineBlock
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.ingest.files.record_batch import RawBatch, hash_records
from nextpage.ingest.page_view_builder import RawColumns
from nextpage.ingest.parsers.access_log import AccessLogParser
from nextpage.ingest.parsers.extraction import ColumnGetter, extract_columns
from nextpage.ingest.parsers.field_mapping import (
    FieldMapping,
    get_configured_fields,
    has_field,
    resolve_field_mapping,
)
from nextpage.ingest.parsers.wide_tables import unpivot_actions
from nextpage.limits import MAX_RECORD_BYTES
from nextpage.outcome import Outcome

DELIMITERS = ",;\t|"
_MAX_LINES_PER_ROW = 100
"""A quote that is still open after this many lines makes only the line that opened it malformed."""
_is_integral_float = re.compile(r"\d+\.0").fullmatch

type Row = list[str] | Outcome
"""The cells of a row, or the reason for rejecting it."""


@dataclass(frozen=True)
class TableLayout:
    line_number: int
    """The line of the header row."""
    delimiter: str
    column_names: list[str]


@dataclass(frozen=True)
class Header(TableLayout):
    mapping: FieldMapping

    @property
    def has_required_columns(self) -> bool:
        return self.mapping.has_visitor and "page" in self.mapping.paths

    def validate_columns(self, options: TrafficOptions) -> None:
        """Raise `UnreadableFileError` if a required column, or one that `options` names, is missing."""
        choices = ", ".join(name[:40] for name in self.column_names[:30] if name)
        for field, name in get_configured_fields(options).items():
            if not has_field(self.column_names, name):
                raise UnreadableFileError(
                    f"the header has no column {name!r}; set --{field}-field to one of: {choices}"
                )
        if not self.has_required_columns:
            field = "page" if self.mapping.has_visitor else "visitor"
            raise UnreadableFileError(
                f"cannot detect the {field} column; set --{field}-field to one of: {choices}"
                + f". If line {self.line_number} is a log line, set --access-log-format"
                * (not self.mapping.paths)
            )


def find_header(lines: Sequence[bytes], options: TrafficOptions) -> Header | None:
    """Return the first of `lines` that has a visitor and a page column, skipping any title lines.

    If none has both, return the candidate with the most recognized columns, then the most non-empty ones.
    """
    best_header, best_score = None, (0, 1)
    for layout in list_candidate_layouts(lines):
        names = layout.column_names
        header = Header(layout.line_number, layout.delimiter, names, resolve_field_mapping(names, options))
        if header.has_required_columns:
            return header
        score = (len(header.mapping.paths), sum(map(bool, names)))
        if score > best_score and layout.delimiter != " ":
            best_header, best_score = header, score
    return best_header


def list_candidate_layouts(lines: Sequence[bytes]) -> Iterator[TableLayout]:
    """Yield each of `lines` as a header row, once for each delimiter that it contains."""
    for line_number, line in enumerate(lines, 1):
        text = line.decode(errors="replace")
        may_be_space_delimited = line_number == 1 and not any(delimiter in text for delimiter in DELIMITERS)
        for delimiter in " " if may_be_space_delimited else DELIMITERS:
            if delimiter in text and len(text) <= csv.field_size_limit():
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                yield TableLayout(line_number, delimiter, [cell.strip() for cell in cells])


def read_table(
    blocks: Iterable[LineBlock], header: Header, access_log_parser: AccessLogParser
) -> Iterator[RawBatch]:
    """Yield batches of rows with their line numbers. Blank rows and repeated headers are not records."""
    for rows, line_numbers in read_rows(blocks, header):
        yield build_table_batch(rows, line_numbers, header, access_log_parser)


def build_table_batch(
    rows: list[Any], line_numbers: list[int], header: Header, access_log_parser: AccessLogParser
) -> RawBatch:
    def get_column(name: str) -> list[str]:
        index = header.column_names.index(name)
        if is_rectangular:
            return list(map(str.strip, map(itemgetter(index), rows)))
        return [row[index].strip() if index < len(row) else "" for row in rows]

    row_outcomes: list[int] = []
    is_rectangular = set(map(type, rows)) == {list} and set(map(len, rows)) == {len(header.column_names)}
    first_name = header.column_names[0]
    # The first column suffices to rule out blank rows and repeated headers.
    if not is_rectangular or not {"", first_name, f"\ufeff{first_name}"}.isdisjoint(get_column(first_name)):
        rows, line_numbers, row_outcomes = remove_filler_rows(rows, line_numbers, header.column_names)
    get_event_column: ColumnGetter = get_column
    row_indices: Sequence[int] = range(len(rows))
    if actions := unpivot_actions(header.mapping, header.column_names, get_column):
        row_indices, get_event_column = actions
        line_numbers = [line_numbers[index] for index in row_indices]
        row_outcomes = row_outcomes and [row_outcomes[index] for index in row_indices]
    columns = extract_columns(header.mapping, get_event_column, access_log_parser)
    for field in columns.keys() & {"visitor", "page"}:
        columns[field] = _normalize_integers(columns[field])
    if any(row_outcomes):
        field_outcomes = columns.get("outcome", row_outcomes)
        columns["outcome"] = [
            row_outcome or field_outcome
            for row_outcome, field_outcome in zip(row_outcomes, field_outcomes, strict=True)
        ]
    return RawBatch(
        RawColumns().append_rows(len(row_indices), **columns),
        line_numbers,
        lambda: hash_records(
            "\0".join(rows[index]).encode(errors="surrogateescape") for index in row_indices
        ),
    )


def _normalize_integers(cells: Sequence[Any]) -> Sequence[Any]:
    """Convert `12.0` to `12`, as in JSON. pandas writes an integer column so if it has a null."""
    first_value = next(filter(None, cells), "")
    if not (isinstance(first_value, str) and _is_integral_float(first_value)):
        return cells
    return [cell[:-2] if type(cell) is str and _is_integral_float(cell) else cell for cell in cells]


def remove_filler_rows(
    rows: list[Row], line_numbers: list[int], column_names: list[str]
) -> tuple[list[Row], list[int], list[int]]:
    """Remove blank rows and repeated headers, and reject rows with data beyond the last column.

    Return the remaining rows (empty if rejected), their line numbers and their outcomes (0 unless rejected).
    """
    column_count = len(column_names)
    clean_rows: list[Row] = []
    clean_line_numbers, outcomes = [], []
    for row, line_number in zip(rows, line_numbers, strict=True):
        if isinstance(row, list):
            first_cell = row[0].strip("\ufeff ") if row else ""
            if not (first_cell or "".join(row).strip()):
                continue
            if first_cell == column_names[0] and row[1:column_count] == column_names[1:]:
                continue
            if "".join(row[column_count:]).strip():
                row = Outcome.BAD_LINE
        clean_rows.append(row if isinstance(row, list) else [])
        outcomes.append(0 if isinstance(row, list) else row)
        clean_line_numbers.append(line_number)
    return clean_rows, clean_line_numbers, outcomes


def read_rows(blocks: Iterable[LineBlock], header: TableLayout) -> Iterator[tuple[list[Row], list[int]]]:
    """Yield the rows below `header` with their line numbers. A row may span blocks."""
    pending_lines: list[str] = []
    line_number = header.line_number + 1
    for block in blocks:
        new_lines = block.lines[max(header.line_number + 1 - block.first_line_number, 0) :]
        lines = pending_lines + [line.decode(errors="surrogateescape") for line in new_lines]
        rows, start_indices, consumed_count = _parse_rows(lines, header, expects_more=bool(block.lines))
        yield rows, [line_number + index for index in start_indices]
        pending_lines, line_number = lines[consumed_count:], line_number + consumed_count
    if pending_lines:
        rows, start_indices, _ = _parse_rows(pending_lines, header, expects_more=False)
        yield rows, [line_number + index for index in start_indices]


def _parse_rows(
    lines: list[str], header: TableLayout, expects_more: bool
) -> tuple[list[Row], Sequence[int], int]:
    """Return the rows, the index in `lines` at which each starts, and the number of lines consumed.

    With `expects_more`, a final row whose quote is still open is left unconsumed.
    """
    try:
        rows: list[Row] = list(_create_csv_reader(lines, header))
        if len(rows) == len(lines) and max(map(len, lines), default=0) <= MAX_RECORD_BYTES:
            return rows, range(len(rows)), len(lines)
    except csv.Error:
        pass
    rows, start_indices, start = [], [], 0
    while start < len(lines):
        row: Row
        if len(lines[start]) > MAX_RECORD_BYTES:
            row, line_count = Outcome.TOO_LARGE, 1
        elif '"' not in lines[start] and header.delimiter != " ":
            row, line_count = lines[start].split(header.delimiter), 1
        else:
            end = min(start + _MAX_LINES_PER_ROW, len(lines))
            reader = _create_csv_reader((lines[index] + "\n" for index in range(start, end)), header)
            try:
                row, line_count = next(reader), reader.line_num
            except csv.Error:
                if expects_more and start + reader.line_num == len(lines):
                    break
                row, line_count = _parse_unquoted_row(lines[start], header), 1
            if line_count > 1 and isinstance(row, list) and len(row) != len(header.column_names):
                row, line_count = _parse_unquoted_row(lines[start], header), 1
        rows.append(row)
        start_indices.append(start)
        start += line_count
    return rows, start_indices, start


def _create_csv_reader(lines: Iterable[str], header: TableLayout) -> Any:
    return csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)


def _parse_unquoted_row(line: str, header: TableLayout) -> Row:
    """Parse a line with invalid quoting. Only TSV is accepted, since many programs write it without quoting."""
    cells = line.split("\t")
    return cells if header.delimiter == "\t" and len(cells) == len(header.column_names) else Outcome.BAD_LINE
