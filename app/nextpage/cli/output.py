"""Writes results to standard output as a table, JSON or CSV."""

import sys
from collections.abc import Iterable, Sequence
from itertools import batched, islice
from typing import Annotated, Any, NamedTuple

import typer

from nextpage.predict.spreadsheet import escape_control_characters, format_csv

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]

MAX_RICH_ROWS = 200
"""Longer tables bypass rich's layout, which is too slow for them: see `python -m benchmarks.tables`."""
_MAX_PADDED_WIDTH = 60
"""In those tables, a longer cell does not widen its column."""
_BATCH_SIZE = 10_000
"""A table is printed this many rows at a time. The first batch determines the column widths."""
_UNLIMITED_WIDTH = 1 << 24


class _Column(NamedTuple):
    cells: list[str]
    """The header, then the formatted value of each row."""
    is_numeric: bool


def print_json(value: Any) -> None:
    import orjson

    _write_bytes(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE))


def print_csv(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    _write_bytes(format_csv(headers, rows).encode())


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """Print aligned columns, with numbers right-aligned. No cell is truncated or interpreted as markup.

    Cells wrap only on a terminal. In a pipe or a file, each row is one line.
    """
    rows = iter(rows)
    first_rows = islice(rows, _BATCH_SIZE)
    columns = [_build_column(header, values) for header, *values in zip(headers, *first_rows, strict=True)]
    row_count = len(columns[0].cells) - 1
    if title:
        typer.secho(_escape_unencodable(escape_control_characters(title)), bold=True)
    if row_count <= MAX_RICH_ROWS:
        _write_lines(_render_with_rich(columns))
        return
    _write_lines(_render_with_padding(columns))
    template = _build_row_template(columns)
    for batch in batched(rows, _BATCH_SIZE, strict=False):
        _write_lines(template.format(*map(_format_cell, row)) for row in batch)


def print_warning(message: str) -> None:
    """Write one line to standard error."""
    print(f"nextpage: {escape_control_characters(message)}", file=sys.stderr)


def _render_with_rich(columns: list[_Column]) -> list[str]:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for (header, *_), is_numeric in columns:
        table.add_column(header, justify="right" if is_numeric else "left", overflow="fold")
    for row in zip(*(column.cells[1:] for column in columns), strict=True):
        table.add_row(*row)
    is_terminal = sys.stdout.isatty()
    width = None if is_terminal else _UNLIMITED_WIDTH
    console = Console(width=width, force_terminal=is_terminal, markup=False, emoji=False, highlight=False)
    with console.capture() as capture:
        console.print(table)
    return capture.get().splitlines()


def _render_with_padding(columns: list[_Column]) -> list[str]:
    return list(map(_build_row_template(columns).format, *(column.cells for column in columns), strict=True))


def _build_row_template(columns: list[_Column]) -> str:
    return "  ".join(
        f"{{:{'>' if is_numeric else '<'}{max(1, min(max(map(len, cells)), _MAX_PADDED_WIDTH))}}}"
        for cells, is_numeric in columns
    )


def _write_lines(lines: Iterable[str]) -> None:
    sys.stdout.write(_escape_unencodable("".join(f"{line.rstrip()}\n" for line in lines)))


def _build_column(header: str, values: list[Any]) -> _Column:
    cells = list(map(_format_cell, values))
    is_numeric = any(isinstance(value, int | float) for value in values) or all(map(_is_numeric_text, cells))
    return _Column([header, *cells], is_numeric)


def _is_numeric_text(text: str) -> bool:
    return not text.strip("0123456789.,%±×-– ")


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return escape_control_characters(value)
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else escape_control_characters(str(value))


def _escape_unencodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _write_bytes(data: bytes) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
