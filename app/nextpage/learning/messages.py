"""The messages that the pipeline consumes. Times are microseconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass

from nextpage.arrays import Ints
from nextpage.ingest.page_views import PageViews
from nextpage.storage.format.messages import BatchLink


@dataclass(frozen=True, eq=False)
class EventBatch:
    """At least one row for every record of one source partition from `start_offset` up to `end_offset`."""

    source: str
    start_offset: int
    end_offset: int
    read_at: int
    offsets: Ints
    """The offset of each row's record, in non-decreasing order."""
    views: PageViews
    fingerprint: int = 0
    """Format 1 only: the digest of the record at offset 0, which reveals a recreated topic."""
    link: BatchLink | None = None
    """None in format 1 and in `serve`, whose batches are deduplicated by offset alone."""


@dataclass(frozen=True)
class OffsetHeartbeat:
    """The end offset of every source partition, at some time between `requested_at` and `responded_at`."""

    end_offsets: Mapping[str, int]
    requested_at: int
    responded_at: int


@dataclass(frozen=True)
class ForgetOrder:
    """An order to delete pages. It is ordered with the events, so relearning the model repeats the deletion."""

    pattern: str
    ordered_at: int = 0
    """Identifies the order. It is 0 in format 1."""


@dataclass(frozen=True)
class RebuildOrder:
    """An order to learn a new model from the first record that each source retains."""

    ordered_at: int


type Message = EventBatch | OffsetHeartbeat | ForgetOrder | RebuildOrder
