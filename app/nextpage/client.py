"""A Python client that queries the service's model."""

from typing import Any, Self

from nextpage.config.settings import load_settings
from nextpage.predict.predictor import Predictor
from nextpage.predict.query_mixin import QueryMixin
from nextpage.serving.checkpoint_poller import CheckpointPoller
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.storage.redis.reader import require_snapshot


class Client(QueryMixin):
    """Answers from the model in Redis, so no worker needs to be running.

    It caches the model in memory and fetches only changes, so share one instance between threads.
    `redis` and `namespace` default to `NEXTPAGE_REDIS` and `NEXTPAGE_NAMESPACE`.
    """

    def __init__(self, redis: str | None = None, namespace: str | None = None, **settings: Any) -> None:
        self._store = CheckpointStore(load_settings(redis=redis, namespace=namespace, **settings))
        self._poller = CheckpointPoller(self._store)

    def _get_predictor(self) -> Predictor:
        self._poller.refresh_model()
        assert self._poller.latest
        checkpoint = self._poller.latest[0]
        if not checkpoint.token:
            require_snapshot(checkpoint, self._store.settings)
        return self._poller.prediction_service.predictor

    def close(self) -> None:
        self._store.redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
