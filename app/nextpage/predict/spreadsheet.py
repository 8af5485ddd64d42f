"""CSV output that is safe from formula injection."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def format_csv(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format `rows` as CSV. A string that a spreadsheet would evaluate as a formula is prefixed with `'`.

    >>> format_csv(["page", "lift"], [["=1+1", -2]]).split()
    ['page,lift', "'=1+1,-2"]
    """
    return format_csv_rows(chain([headers], rows))


def format_csv_rows(rows: Iterable[Sequence[Any]]) -> str:
    """Like `format_csv`, without a header."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [_escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters in `text`, which a terminal would interpret, by backslash escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def _escape_formula(cell: str) -> str:
    cell = escape_control_characters(cell)
    if ";" in cell:  # In locales whose list separator is `;`, a spreadsheet starts a new cell at each one.
        return ";".join(map(_escape_formula, cell.split(";")))
    return f"'{cell}" if cell.lstrip(' "').startswith(_FORMULA_PREFIXES) else cell
