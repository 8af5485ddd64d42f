"""Feeds the learner's pipeline from `NS.pages`."""

import logging
import time

from aiokafka import AIOKafkaProducer

from nextpage.catalog.editor import CatalogEditor
from nextpage.errors import NextpageError, UnavailableError
from nextpage.learning.pipeline import Pipeline
from nextpage.stream.catalog_topic import CatalogTopic
from nextpage.stream.cluster import Cluster
from nextpage.stream.metadata_topic import MetadataTopic

log = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 30
_MAX_LAG_S = 3600
"""A checkpoint that is older may have missed tombstones, which Kafka keeps for a day by default."""


class CatalogFollower:
    """If Kafka denies access to the topic, learning continues with the catalog as it is."""

    def __init__(self, cluster: Cluster, producer: AIOKafkaProducer, metadata: MetadataTopic) -> None:
        self._connections = cluster, producer, metadata
        self._topic: CatalogTopic | None = None
        self._retry_at = 0.0
        self._last_error = ""

    @property
    def has_backlog(self) -> bool:
        return bool(self._topic and self._topic.has_backlog)

    async def update_pipeline(
        self, pipeline: Pipeline, is_new: bool = False, committed_at: float | None = None
    ) -> None:
        """Apply the records that have arrived. A new pipeline gets all of them, so it publishes no removed page."""
        if time.monotonic() < self._retry_at:
            return
        try:
            if self._topic is None:
                self._topic, is_new = await CatalogTopic.open(*self._connections), True
                self._topic.logs_errors = True
            if is_new:
                self._topic.set_editor(CatalogEditor(pipeline.learner.options))
            self._topic.primary_host = pipeline.primary_host
            state, imported_at = pipeline.catalog_state, pipeline.imported_at
            if is_new:
                is_stale = time.time() - (committed_at or 0) > _MAX_LAG_S
                pipeline.set_catalog_entries(await self._topic.read_to_end(state, imported_at, is_stale))
            else:
                pipeline.set_catalog_entries(await self._topic.poll_records(state, imported_at))
            self._last_error = ""
        except UnavailableError:
            raise
        except NextpageError as error:
            if str(error) != self._last_error:
                log.warning("The catalog is not updated: %s", error)
            self._last_error, self._retry_at = str(error), time.monotonic() + _RETRY_INTERVAL_S
            topic, self._topic = self._topic, None
            if topic:
                await topic.close()
