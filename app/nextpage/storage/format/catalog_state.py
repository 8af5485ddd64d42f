"""The typed state of the page catalog, and its stored column names. Each field declares its stored name."""

from typing import Final

from msgspec import Struct, field

from nextpage.arrays import Stored

CATALOG_ENTRIES: Final = ("key", "published", "removed", "text")
CATALOG_POSTINGS: Final = ("key", "row")
PAGE_FAILURES: Final = ("key", "times")


class SegmentState(Struct, frozen=True):
    entries: Stored = field(name="entries")
    postings: Stored = field(name="postings")


class CatalogState(Struct, frozen=True):
    segments: tuple[SegmentState, ...] = field(name="segments", default=())
    """Oldest first. An entry supersedes those with the same key in earlier segments."""
    host: str = field(name="host", default="")
    """The host of the pages that were given without one. It is part of each entry's key."""
    source: str = field(name="source", default="")
    """Identifies the topic that `offset` belongs to."""
    offset: int = field(name="offset", default=0)
    """Of the next record of `NS.pages`."""
    failures: Stored | None = field(name="failures", default=None)
    """The 404 and 410 responses since each page's last view."""
