"""The batch of unvalidated rows that every catalog reader yields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

type Row = dict[str, Any] | str
"""The fields of a catalog record, or the reason why they could not be read."""

MODIFIED_FIELD = "modified"
"""In a partial row, the modification time. It is used only for a page with no known publication time."""


@dataclass(frozen=True)
class RowBatch:
    rows: list[Row]
    line_numbers: Sequence[int]
    kind: Literal["complete", "partial", "index"] = "complete"
    """A complete row replaces the page's entry, and a partial row is merged into it. In an index, each `page` is
    the URL of another sitemap."""
    date_order: str | None = None
    """How to read a date such as 01/02/2027, if the rows imply it."""


def split_keywords(text: str) -> list[str]:
    """Split a comma-separated list.

    >>> split_keywords("sport, world news,")
    ['sport', 'world news']
    """
    return [keyword for part in text.split(",") if (keyword := " ".join(part.split()))]
