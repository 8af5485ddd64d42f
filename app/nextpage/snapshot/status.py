"""The status document, which `nextpage status`, `/v1/status` and `Model.status` return."""

from collections import Counter
from typing import NotRequired, TypedDict

from nextpage.sessions.event_counts import EventCounts, build_event_counts
from nextpage.snapshot.accuracy import AccuracyStatus, summarize_accuracy
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.unique_parameters import find_unique_parameters, format_parameter_warning
from nextpage.storage.format.stream_state import StreamState


class SessionCounts(TypedDict):
    open: int
    closed: int


class RuleCounts(TypedDict):
    ordered: NotRequired[int]
    """Ordered rules that reach the thresholds."""


class BudgetStatus(TypedDict):
    """The limits on pages and counts, and the number of counts that are stored."""

    pages: int
    rules: int
    stored_rules: int


class EvictionCounts(TypedDict):
    """What was evicted to stay within the budget."""

    pages: int
    rules: int


class Status(TypedDict):
    """All figures but `lag` describe one version of the model."""

    events: EventCounts
    lag: int | None
    """Source records that have not been read yet, or None while Kafka is unavailable."""
    sessions: SessionCounts
    chunks: int
    rules: RuleCounts
    pages: int
    as_of: str | None
    default_host: str | None
    """The host of a page that is given as a path."""
    hidden: list[str]
    unique_parameters: list[str]
    """Query parameters that make each view a new page."""
    warnings: list[str]
    """Each names a setting to change."""
    budget: BudgetStatus
    dropped: EvictionCounts
    accuracy: AccuracyStatus
    gap: int
    """Source records that Kafka deleted before they were learned."""
    rebuilding: bool
    """Whether `nextpage rebuild` is still relearning. Until it ends, the previous model answers."""
    committed_at: float | None
    """When this version was stored, in seconds since the epoch."""


def build_status(
    snapshot: ModelSnapshot,
    stream: StreamState | None = None,
    committed_at: float | None = None,
    count_rules: bool = True,
) -> Status:
    """Return the status with a `lag` of 0. With `count_rules`, this reads the whole table of ordered counts."""
    model, progress = snapshot.state, snapshot.state.progress
    pending_count = len(stream.reorder.unreleased) + len(stream.reorder.open_chunk) if stream else 0
    buffered_drops = Counter(stream.reorder.drop_counts if stream else {})
    read_count = progress.read_count + pending_count + buffered_drops.total()
    drop_counts = buffered_drops + Counter(model.drop_counts)
    unique_parameters = find_unique_parameters(snapshot)
    return Status(
        events=build_event_counts(read_count, progress.learned_count, pending_count, drop_counts),
        lag=0,
        sessions=SessionCounts(
            open=model.sessionizer.open_sessions.session_count, closed=model.sessionizer.closed_count
        ),
        chunks=progress.chunk_count,
        rules=RuleCounts(ordered=len(snapshot.ordered_rules)) if count_rules else RuleCounts(),
        pages=snapshot.page_count,
        as_of=snapshot.as_of,
        default_host=snapshot.vocabulary.primary_host or None,
        hidden=list(model.hidden_patterns),
        unique_parameters=unique_parameters,
        warnings=[format_parameter_warning(unique_parameters, snapshot.options.ignore_parameters)]
        if unique_parameters
        else [],
        budget=BudgetStatus(
            pages=snapshot.options.max_pages,
            rules=snapshot.options.max_rules,
            stored_rules=sum(map(len, snapshot.counts.tables.values())),
        ),
        dropped=EvictionCounts(pages=progress.dropped_page_count, rules=progress.dropped_rule_count),
        accuracy=summarize_accuracy(model.trainer.accuracy),
        gap=stream.reorder.counters.lost_record_count if stream else 0,
        rebuilding=bool(stream and stream.rebuild_cutoff is not None),
        committed_at=committed_at,
    )
