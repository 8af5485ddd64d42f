"""The JSON header of each kind of message on `NS.clicks`. An event batch's rows follow its header line."""

from typing import Annotated

from msgspec import Meta, Struct, field

from nextpage.storage.format.migrations import MESSAGE_VERSION, VERSION_FIELD
from nextpage.storage.format.stream_state import RecordAnchor

MESSAGE_PREFIX = b'{"format":'
"""Starts every message, which tells ours from foreign records."""


FormatVersion = Annotated[int, Meta(ge=1)]
"""A record with any other `format` is unreadable, rather than newer."""


class _Header(Struct, kw_only=True, tag_field="kind"):
    version: int = field(name=VERSION_FIELD, default=MESSAGE_VERSION)


class BatchLink(Struct, frozen=True):
    """The precondition of an event batch: the learner accepts it only at exactly this position of its source."""

    run_id: int = field(name="run")
    """Random and nonzero. Intake chooses a new one each time that it reads the position from the checkpoint."""
    previous_offset: int | None = field(name="after")
    """The expected `PartitionProgress.next_offset`, or None for a batch that only asks to be rejected.

    It exceeds the batch's start offset if Kafka has truncated the source.
    """
    previous_token: int = field(name="token")
    anchors: tuple[RecordAnchor, ...] = field(name="anchors", default=())
    skipped_count: int = field(name="skipped", default=0)
    """Records before the start offset that may have replaced truncated ones, and that intake does not send."""


class EventBatchHeader(_Header, tag="parcel"):
    source: str = field(name="source")
    start_offset: int = field(name="start")
    end_offset: int = field(name="end")
    read_at: int = field(name="read_at")
    fingerprint: int = field(name="fingerprint")
    row_count: int = field(name="rows")
    layout: list[tuple[str, str, list[int]]] = field(name="layout")
    outcome_codes: dict[str, int] = field(name="outcomes")
    """The code that stands for each outcome name in this batch's `outcome` column."""
    link: BatchLink | None = field(name="link", default=None)
    has_page_indices: bool = field(name="page_indices", default=False)
    """Whether the `page` column has indices into the lines that follow the rows, instead of text."""


class HeartbeatHeader(_Header, tag="reading"):
    end_offsets: dict[str, int] = field(name="ends")
    requested_at: int = field(name="asked_at")
    responded_at: int = field(name="answered_at")


class ForgetHeader(_Header, tag="forget"):
    pattern: str = field(name="pattern")
    ordered_at: int = field(name="ordered_at", default=0)


class RebuildHeader(_Header, tag="rebuild"):
    ordered_at: int = field(name="ordered_at")


type MessageHeader = EventBatchHeader | HeartbeatHeader | ForgetHeader | RebuildHeader
