"""One-off reads of the model in Redis."""

from collections.abc import Callable

from nextpage.config.precedence import resolve_options
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.learning.learner import Learner
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.redis.checkpoint_store import Checkpoint, CheckpointStore


def load_snapshot(checkpoint: Checkpoint, settings: Settings) -> ModelSnapshot:
    """Return the checkpoint's model, or an empty one.

    It inherits the learner's options, so every route answers alike, and a client that does not know the site
    still withholds its rare pages.
    """
    model, writer_options = checkpoint.manifest.model, checkpoint.manifest.writer_options
    return ModelSnapshot(
        model or Learner(settings).dump_state(), resolve_options(settings, model, writer_options)
    )


def require_snapshot(checkpoint: Checkpoint, settings: Settings) -> ModelSnapshot:
    if checkpoint.manifest.model is None:
        raise NextpageError(
            f"Redis has no model in the namespace {settings.namespace!r}: "
            "start `nextpage worker`, or check NEXTPAGE_NAMESPACE"
        )
    return load_snapshot(checkpoint, settings)


def read_snapshot[T](settings: Settings, read: Callable[[ModelSnapshot], T]) -> T:
    """Call `read` on the stored model. Only the blobs that it uses are fetched."""
    return CheckpointStore(settings).read_checkpoint(
        lambda checkpoint: read(require_snapshot(checkpoint, settings))
    )
