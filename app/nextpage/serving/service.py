"""The interface between the HTTP routes and the process that runs the model: a worker or `serve`."""

from collections.abc import Sequence
from typing import Any, Protocol

from nextpage.catalog.record import CatalogRecord, WriteResult
from nextpage.predict.predictor import Predictor
from nextpage.serving.health import Health
from nextpage.snapshot.status import Status


class Service(Protocol):
    @property
    def health(self) -> Health:
        """The state of each component, which also shows the outages that leave the service ready."""
        ...

    @property
    def predictor(self) -> Predictor:
        """The predictor of the latest model. Raises `UnavailableError` until a model is loaded."""
        ...

    async def answer_query(self, query: bytes | dict[str, Any]) -> bytes:
        """Return the JSON response. Raises `NextpageError` if `query` is invalid, `UnavailableError` if no model."""
        ...

    async def get_status(self, count_rules: bool = True) -> Status:
        """Return the status, in which `lag` is None while Kafka is unavailable. May raise `UnavailableError`."""
        ...

    async def record_event(self, visitor: bytes, event: bytes) -> None:
        """Ingest one `event` in the native schema. Returns once it is accepted, or raises `UnavailableError`."""
        ...

    async def write_catalog(self, records: Sequence[CatalogRecord], merge: bool = False) -> WriteResult:
        """Store `records` durably, or raise `UnavailableError`. With `merge`, see `CatalogRecord.merge_into`."""
        ...

    @property
    def is_learning(self) -> bool:
        """Whether this process is the one active learner, and so runs the tasks that must not run twice."""
        ...

    @property
    def address_key(self) -> bytes:
        """The key for hashing IP addresses, stable across workers and restarts. May raise `UnavailableError`."""
        ...

    def get_readiness_errors(self) -> list[str]:
        """Return one line for each reason why the service is not ready."""
        ...

    def is_stalled(self) -> bool:
        """Return whether the process needs a restart to make progress."""
        ...
