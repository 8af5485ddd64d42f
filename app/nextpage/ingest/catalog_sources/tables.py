"""Reads catalog rows from CSV and TSV. Every column that is not a field of the record is an attribute."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import orjson

from nextpage.ingest.catalog_sources.rows import Row, RowBatch, split_keywords
from nextpage.ingest.files.chunks import LineBlock
from nextpage.ingest.files.delimited import TableLayout, list_candidate_layouts, read_rows, remove_filler_rows
from nextpage.ingest.files.errors import UnreadableFileError
from nextpage.ingest.times import infer_date_order
from nextpage.limits import MAX_RECORD_BYTES
from nextpage.outcome import Outcome
from nextpage.urls.page_normalizer import is_url

_COLUMN_NAMES_BY_FIELD = {
    "page": ("page", "url", "pageurl", "permalink", "link", "loc", "path", "pagepath"),
    "title": ("title", "pagetitle", "headline"),
    "published": ("published", "publishedat", "publicationdate", "publishdate", "pubdate", "date"),
    "removed": ("removed",),
    "attributes": ("attributes",),
}
"""In order of preference, in lower case and without separators."""
_LIST_COLUMNS = ("tags", "keywords", "categories")
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_FORMULA_ESCAPE = re.compile(r"""(?<![^;])'(?=[ "]*[-=+@＝＋－＠])""")
"""The apostrophe that `format_csv` puts before a formula."""
_MESSAGES_BY_OUTCOME: dict[int, str] = {
    Outcome.BAD_LINE: "the row has an unbalanced quote, or more cells than the header",
    Outcome.TOO_LARGE: f"the row exceeds {MAX_RECORD_BYTES >> 20} MB",
}


def find_layout(lines: Sequence[bytes]) -> TableLayout | None:
    """Return the first of `lines` that has a page column, skipping any title lines."""
    for layout in list_candidate_layouts(lines):
        if layout.delimiter != " " and "page" in _find_field_columns(layout.column_names):
            return layout
    for line_number, line in enumerate(lines, 1):
        if _find_field_columns(names := [line.decode(errors="replace").strip(' "')]).keys() == {"page"}:
            return TableLayout(line_number, ",", names)
    return None


def read_table(blocks: Iterable[LineBlock], layout: TableLayout) -> Iterator[RowBatch]:
    parser, date_order = _RowParser(layout.column_names), None
    for raw_rows, raw_line_numbers in read_rows(blocks, layout):
        cell_rows, line_numbers, outcomes = remove_filler_rows(
            raw_rows, raw_line_numbers, layout.column_names
        )
        rows = [
            parser.parse_cells(cells) if isinstance(cells, list) and cells else _MESSAGES_BY_OUTCOME[outcome]
            for cells, outcome in zip(cell_rows, outcomes, strict=True)
        ]
        date_order = date_order or infer_date_order(
            [row.get("published") for row in rows if isinstance(row, dict)]
        )
        yield RowBatch(_reject_footer_row(rows), line_numbers, date_order=date_order)


def _reject_footer_row(rows: list[Row]) -> list[Row]:
    """Reject the last row if it is the only one whose page is not a URL, as in a row of totals."""
    pages = (row["page"] for row in reversed(rows) if isinstance(row, dict) and "page" in row)
    last_row = rows[-1] if len(rows) > 1 else ""
    if (
        isinstance(last_row, dict)
        and "page" in last_row
        and not is_url(next(pages))
        and all(map(is_url, pages))
    ):
        return [
            *rows[:-1],
            f"page: expected a URL or a path as in the other rows, got {last_row['page'][:40]!r}",
        ]
    return rows


class _RowParser:
    def __init__(self, column_names: list[str]) -> None:
        name, count = Counter(filter(None, column_names)).most_common(1)[0]
        if count > 1:
            raise UnreadableFileError(f"the header has {count} columns named {name!r}; rename all but one")
        fields = {index: field for field, index in _find_field_columns(column_names).items()}
        self._columns = [
            (fields.get(index), name.removeprefix("attributes.")) for index, name in enumerate(column_names)
        ]

    def parse_cells(self, cells: list[str]) -> Row:
        row: dict[str, Any] = {}
        attributes: dict[str, Any] = {}
        for (field, name), cell in zip(self._columns, cells, strict=False):
            if not (cell := cell.strip()):
                continue
            if "'" in cell:
                cell = _FORMULA_ESCAPE.sub("", cell)
            if field == "attributes":
                if not isinstance(parsed_attributes := _parse_json(cell), dict):
                    return "attributes: expected a JSON object"
                attributes |= parsed_attributes
            elif field:
                row[field] = _BOOLEANS.get(cell.lower(), cell) if field == "removed" else cell
            elif name:
                attributes[name] = _parse_attribute(name, cell)
        if attributes:
            row["attributes"] = attributes
        return row


def _find_field_columns(column_names: list[str]) -> dict[str, int]:
    """Return the column index of each field of the record that the header has."""
    names = [re.sub(r"[\W_]", "", name.lower()) for name in column_names]
    return {
        field: indices[0]
        for field, aliases in _COLUMN_NAMES_BY_FIELD.items()
        if (indices := [names.index(alias) for alias in aliases if alias in names])
    }


def _parse_attribute(name: str, cell: str) -> Any:
    if cell[0] == "[" and isinstance(values := _parse_json(cell), list):
        return values
    if name.lower() in _LIST_COLUMNS:
        return split_keywords(cell.replace("|", ",").replace(";", ","))
    return cell


def _parse_json(cell: str) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(cell)
    return None
