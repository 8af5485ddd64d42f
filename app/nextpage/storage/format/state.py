"""The typed state of a model, and the manifest that holds it.

Each field declares its stored name, so a Python name can change freely. A `Stored` field is a frame of columns.
Times are microseconds since the epoch.
"""

from typing import Any

from msgspec import Struct, field

from nextpage.arrays import NEVER, Stored
from nextpage.storage.format.catalog_state import CatalogState
from nextpage.storage.format.day_state import DayStoreState
from nextpage.storage.format.file_cursors import FileCursor, PrefixCursor
from nextpage.storage.format.session_state import SessionizerState
from nextpage.storage.format.stream_state import StreamState
from nextpage.storage.format.vocabulary_state import VocabularyState


class CountTableState(Struct, frozen=True):
    runs: tuple[Stored, ...] = field(name="runs")
    finalized_run_count: int = field(name="settled")


class CountTablesState(Struct, frozen=True):
    tables: dict[str, CountTableState] = field(name="tables")
    decay_anchors: dict[str, int] = field(name="anchors")
    age: int = field(name="age")
    view_count: int = field(name="views")
    record_count: int = field(name="records")


class AccuracySums(Struct, frozen=True):
    """Decayed sums of hit@1, hit@3 and MRR@20 over sampled clicks, and the sum of their weights."""

    prediction_count: int = field(name="predictions", default=0)
    weight: float = field(name="weight", default=0.0)
    blend: tuple[float, ...] = field(name="blend", default=(0.0, 0.0, 0.0))
    markov: tuple[float, ...] = field(name="markov", default=(0.0, 0.0, 0.0))
    expected_hits: float = field(name="expected_hits", default=0.0)
    """The decayed sum of `blend`'s top probabilities, before temperature scaling."""


class ReservoirState(Struct, frozen=True):
    headers: Stored = field(name="draws")
    page_sequence: Stored = field(name="trail")


class TrainerState(Struct, frozen=True):
    optimizer: Stored = field(name="fit")
    reservoir: ReservoirState = field(name="samples")
    accuracy: AccuracySums = field(name="scores")


class LearnerProgress(Struct):
    """The learner's cumulative counters, and where its current step began."""

    read_count: int = field(name="read", default=0)
    learned_count: int = field(name="learned", default=0)
    chunk_count: int = field(name="chunks", default=0)
    dropped_page_count: int = field(name="dropped_pages", default=0)
    dropped_rule_count: int = field(name="dropped_rules", default=0)
    window_index: int = field(name="window", default=NEVER)
    views_before_watermark: int = field(name="views_before_now", default=0)
    """The number of views with an earlier time than the newest."""
    step_start_views: int = field(name="step_start", default=0)
    step_start_age: int = field(name="step_age", default=0)


class FixedOptions(Struct, frozen=True):
    """The options that shaped the counts, and so cannot change during a model's life."""

    session_gap: float = field(name="session_gap")
    record_length: int = field(name="record_length")
    half_life: float = field(name="half_life")


class SavedSettings(Struct, frozen=True):
    """What `nextpage export` and `Model.save` add to a model."""

    options: dict[str, Any] = field(name="options", default={})
    chunk_sessions: tuple[Stored, Stored] | None = field(name="sessions", default=None)
    """The pages and the lengths of every session, for a model with `chunk_size`."""


class ModelState(Struct, frozen=True):
    fixed_options: FixedOptions = field(name="options")
    salt: int = field(name="salt")
    hidden_patterns: tuple[str, ...] = field(name="hidden")
    vocabulary: VocabularyState = field(name="pages")
    sessionizer: SessionizerState = field(name="sessions")
    counts: CountTablesState = field(name="counts")
    trainer: TrainerState = field(name="blend")
    progress: LearnerProgress = field(name="progress")
    drop_counts: dict[str, int] = field(name="left_out")
    saved: SavedSettings = field(name="saved", default=SavedSettings())
    quota_runs: tuple[Stored, ...] = field(name="quota", default=())
    catalog: CatalogState = field(name="catalog", default=CatalogState())
    days: DayStoreState | None = field(name="days", default=None)


class Manifest(Struct, frozen=True):
    """All that a Redis checkpoint or an archive holds. An empty store has no `model`."""

    model: ModelState | None = field(name="model", default=None)
    stream: StreamState | None = field(name="stream", default=None)
    writer_options: dict[str, Any] = field(name="options", default={})
    """The options that were set for the learner that wrote it."""
    file_cursors: tuple[FileCursor | PrefixCursor, ...] = field(name="bookmarks", default=())
    """The records of files that `serve` has learned."""
    committed_at: float | None = field(name="committed_at", default=None)
    """In seconds since the epoch."""
    rebuilt_model: ModelState | None = field(name="rebuilt", default=None)
    """The incomplete model of a `rebuild`, to which `stream` then belongs. Readers use `model` until it is complete."""
