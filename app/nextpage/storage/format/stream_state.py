"""The typed state of a model's position in the stream. Each field declares its stored name.

Times are microseconds since the epoch.
"""

from typing import NamedTuple

from msgspec import Struct, field

from nextpage.arrays import NEVER, Stored


class RecordAnchor(NamedTuple):
    """Identifies a consumed record, to detect that Kafka has reused its offset. It is stored as an array."""

    offset: int
    digest: int
    """A hash of the record's timestamp and value."""
    max_timestamp_ms: int
    """The maximum timestamp of the records after the previous anchor, up to and including this one."""


class PartitionProgress(Struct):
    """How far one source partition has been read."""

    source: str = field(name="source")
    """`TOPIC/PARTITION`."""
    next_offset: int = field(name="consumed", default=-1)
    """The offset after the last record consumed, or -1 before the first event batch."""
    fingerprint: int = field(name="fingerprint", default=0)
    """The digest of the record at offset 0, from a batch of format 1."""
    token: int = field(name="token", default=0)
    """The next batch must name this and `next_offset`. It is usually the digest of the last record."""
    anchors: tuple[RecordAnchor, ...] = field(name="anchors", default=())
    """In offset order, and sparser further from `next_offset`."""
    rejected_run_id: int = field(name="rejected_run", default=0)
    """The `BatchLink.run_id` of the last batch, if it did not continue this position."""
    accepts_any_link: bool = field(name="any_link", default=False)
    """Set when retention has deleted unread messages, so that the next batch cannot continue this position."""
    last_end: tuple[int, int] = field(name="last_end", default=(0, NEVER))
    """The end offset in the latest heartbeat, and that heartbeat's response time."""
    is_source: bool = field(name="is_source", default=True)
    """False once heartbeats no longer list the partition."""
    watermark: int = field(name="newest", default=NEVER)
    """The event time that the partition has reached."""
    unconfirmed_time: int = field(name="leap", default=NEVER)
    """An event time far beyond `watermark`, which later rows have not yet confirmed."""
    unconfirmed_votes: int = field(name="leap_votes", default=0)
    """The number of rows near `unconfirmed_time`, minus the number of other rows since it was set."""
    drained_at: int = field(name="drained_at", default=NEVER)
    """Every record that the partition held at this wall-clock time has been consumed."""
    pending_heartbeats: list[tuple[int, int, int]] = field(name="marks", default=[])
    """End offsets beyond `next_offset`, each with when it was first seen and when it was last still the end."""


class ReorderCounters(Struct):
    arrived_count: int = field(name="arrived", default=0)
    """Rows that arrived since the last attempt to release."""
    last_read_at: int = field(name="heard_at", default=NEVER)
    """When intake read the last page view."""
    chunk_opened_at: int = field(name="opened_at", default=NEVER)
    """The stream clock when the first row of the open chunk was released."""
    window_start: int = field(name="window", default=NEVER)
    """The start of the newest window that has had a release."""
    lost_record_count: int = field(name="gap", default=0)
    """Source records that Kafka deleted or lost before they were learned."""
    has_lost_start: bool = field(name="lost_start", default=False)
    """Whether event batches were deleted unread, so that offsets before a partition's first batch are lost too."""
    has_heartbeat: bool = field(name="has_reading", default=False)


class ReorderState(Struct, frozen=True):
    partitions: tuple[PartitionProgress, ...] = field(name="lanes")
    counters: ReorderCounters = field(name="marks")
    drop_counts: dict[str, int] = field(name="left_out")
    unreleased: Stored = field(name="waiting")
    open_chunk: Stored = field(name="held")


class StreamState(Struct, frozen=True):
    origin: str | None = field(name="origin")
    """Identifies the topics that the offsets belong to."""
    offset: int = field(name="offset")
    """Of the next message on `NS.clicks`."""
    reorder: ReorderState = field(name="reorder")
    applied_orders: tuple[int, ...] = field(name="orders", default=())
    """The `ordered_at` of the latest `forget` and `rebuild` orders, for the commands that wait for them."""
    imported_at: int = field(name="imported_at", default=0)
    """When `import` stored the model. Earlier `rebuild` orders do not apply to it."""
    rebuild_cutoff: int | None = field(name="rebuild_cutoff", default=None)
    """A running rebuild is complete once it has learned what the sources held at this time."""
    rebuilt_at: int = field(name="rebuilt_at", default=0)
    """The `rebuild_cutoff` of the last rebuild that replaced the model."""


class PartitionBacklog(Struct, frozen=True, array_like=True):
    next_offset: int = -1
    unreleased_count: int = 0
    is_awaited: bool = True
    """Whether the oldest unreleased row waits for this partition."""


class BackpressureState(Struct, frozen=True):
    """The summary of the reorder buffer that each commit leaves for intake."""

    partitions: dict[str, PartitionBacklog] = field(name="lanes", default={})
    pending_count: int = field(name="pending", default=0)
    due_at: int | None = field(name="due_at", default=None)
    """The earliest time at which a heartbeat would release a row."""
    rejected_run_ids: dict[str, int] = field(name="rejected_runs", default={})
    """By source. It is no part of `PartitionBacklog`, to whose three elements format 1 is limited."""
