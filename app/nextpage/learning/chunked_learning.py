"""Assembles Kim's local models into a snapshot, for `Model`, `evaluate` and `nextpage rules --chunk-size`."""

from typing import Any, get_args

from nextpage.arrays import to_python_scalar
from nextpage.choices import ModelName
from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.learning.learner import Learner
from nextpage.mining.chunk_models import PAPER_CHUNK_SIZE, ChunkModels
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import Paths
from nextpage.sessions.session_log import SessionLog
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.rule_cache import ChunkedSnapshot
from nextpage.storage.format.state import ModelState


def create_chunk_models(options: Options, chunk_size: Any, model: Any) -> ChunkModels | None:
    """Validate `chunk_size` and `model` and return empty local models, or None if both are None."""
    if chunk_size is None and model is None:
        return None
    chunk_size = PAPER_CHUNK_SIZE if chunk_size is None else to_python_scalar(chunk_size)
    if type(chunk_size) is not int or chunk_size < 1:
        raise NextpageError(f"chunk_size: expected an integer of at least 1, got {repr(chunk_size)[:40]}")
    if model not in (None, *get_args(ModelName)):
        raise NextpageError(f"model: expected 'simple', 'wrm' or 'rm', got {repr(model)[:40]}")
    return ChunkModels(options, chunk_size, model or "rm")


def add_learned_sessions(
    chunk_models: ChunkModels, learner: Learner, sessions: Paths, vocabulary: PageVocabulary
) -> None:
    """Add complete `sessions` that `learner` has learned, mapping their page ids from `vocabulary` to its own.

    Does nothing once `learner` has evicted a page, because `build_snapshot` then raises an error.
    """
    if not learner.progress.dropped_page_count:
        page_ids = learner.get_vocabulary().map_ids_from(vocabulary)
        chunk_models.add_sessions(Paths(page_ids.take(sessions.pages), sessions.lengths))


def build_snapshot(state: ModelState, options: Options, chunk_models: ChunkModels | None) -> ModelSnapshot:
    """Return a snapshot of `state`, with the ordered and boolean rules of `chunk_models` unless it is None."""
    if chunk_models is None:
        return ModelSnapshot(state, options)
    if evicted_count := state.progress.dropped_page_count:
        raise NextpageError(
            f"local models need every page, but {evicted_count:,} were evicted: "
            f"raise NEXTPAGE_MAX_PAGES above {options.max_pages:,}"
        )
    return ChunkedSnapshot(state, options, chunk_models)


def build_snapshot_from_log(log: SessionLog, options: Options, chunk_models: ChunkModels) -> ModelSnapshot:
    """Add `log` to the empty `chunk_models`, and return a snapshot with only their ordered and boolean rules.

    The global counts stay empty, which saves learning them, and `max_pages` does not apply.
    """
    chunk_models.add_sessions(log.paths)
    snapshot = build_snapshot(Learner(options).dump_state(), options, chunk_models)
    snapshot.vocabulary = log.vocabulary
    return snapshot
