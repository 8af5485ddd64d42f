"""Keeps a `PredictionService` up to date with the latest checkpoint in Redis."""

import time
from collections.abc import Callable
from threading import Lock

from nextpage.predict.predictor import Predictor
from nextpage.serving.prediction_service import PredictionService
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.redis.checkpoint_store import Checkpoint, CheckpointStore
from nextpage.storage.redis.reader import load_snapshot

_PRIMARY_CHECK_INTERVAL_S = 2


class CheckpointPoller:
    """Every method blocks."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self._lock = Lock()
        self._primary_checked_at = time.monotonic()
        self.prediction_service = PredictionService(store.settings)
        self.installed: tuple[Checkpoint, Predictor] | None = None
        self.on_install: Callable[[], None] | None = None
        """Called in the polling thread after each change of `installed`."""

    @property
    def latest(self) -> tuple[Checkpoint, ModelSnapshot] | None:
        """The installed checkpoint and its model snapshot."""
        installed = self.installed
        return installed and (installed[0], installed[1].snapshot)

    def probe_store(self) -> str:
        """Return the checkpoint's token. Now and then, also check that the server is still the primary."""
        if time.monotonic() > self._primary_checked_at + _PRIMARY_CHECK_INTERVAL_S:
            self._store.connection.check_primary()
            self._primary_checked_at = time.monotonic()
        return self._store.get_token()

    def refresh_model(self) -> None:
        """Install the latest checkpoint if its token has changed."""
        if not self.installed or self.probe_store() != self.installed[0].token:
            with self._lock:
                self._store.read_checkpoint(self._install_checkpoint)

    def _install_checkpoint(self, checkpoint: Checkpoint) -> None:
        previous = self.installed[0] if self.installed else None
        if not (previous and checkpoint.has_same_model(previous)):
            self.prediction_service.install_snapshot(load_snapshot(checkpoint, self._store.settings))
        self.installed = (checkpoint, self.prediction_service.predictor)
        if on_install := self.on_install:
            on_install()
