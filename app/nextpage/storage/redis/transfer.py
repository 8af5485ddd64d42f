"""Moves a model between Redis and a file."""

import time
from pathlib import Path

from nextpage.catalog.editor import load_state
from nextpage.config.options import Options
from nextpage.config.precedence import resolve_options
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.learning.pipeline import Pipeline
from nextpage.storage.archive import load_archive, save_archive
from nextpage.storage.redis.checkpoint_store import Checkpoint, CheckpointStore
from nextpage.storage.redis.prediction_writer import wait_for_predictions
from nextpage.storage.redis.reader import require_snapshot


def export_model(settings: Settings, path: Path) -> int:
    """Save the checkpoint with its options and stream position, but not its salt. Returns the views learned."""

    def load_pipeline(checkpoint: Checkpoint) -> Pipeline:
        manifest, model = checkpoint.manifest, require_snapshot(checkpoint, settings).state
        if manifest.rebuilt_model:
            raise NextpageError(
                "a rebuild is in progress: export the model when `nextpage status` shows no lag"
            )
        pipeline = Pipeline(resolve_options(Options(), model, manifest.writer_options), manifest)
        pipeline.learner.salt, pipeline.learner.saved_options = 0, manifest.writer_options
        return pipeline

    pipeline = CheckpointStore(settings).read_checkpoint(load_pipeline)
    save_archive(path, pipeline.dump_manifest())
    return pipeline.learner.progress.learned_count


def import_model(settings: Settings, path: Path, replace: bool) -> int:
    """Store a saved model, and return the views that it has learned.

    Each source topic that the model has read resumes at its saved offsets, in any namespace.
    """
    manifest, model = load_archive(path)
    store = CheckpointStore(settings)
    store.check_server()
    current = store.read_checkpoint(lambda checkpoint: checkpoint.manifest)
    if current.model and current.model.counts.view_count and not replace:
        raise NextpageError(
            f"the namespace {settings.namespace!r} already has a model: give --replace, or another namespace"
        )
    pipeline = Pipeline(
        resolve_options(settings, model, manifest.writer_options | current.writer_options), manifest
    )
    learner, pipeline.imported_at = pipeline.learner, time.time_ns() // 1000
    learner.saved_options = model.saved.options | manifest.writer_options
    if current.model and not model.catalog.segments:
        pipeline.set_catalog_entries(load_state(current.model.catalog))
    current_patterns = current.model.hidden_patterns if current.model else ()
    pipeline.set_hidden_patterns(tuple(sorted({*learner.hidden_patterns, *current_patterns})))
    store.overwrite_manifest(pipeline.dump_manifest())
    wait_for_predictions(store)
    return learner.progress.learned_count
