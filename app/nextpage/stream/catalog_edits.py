"""Reads and edits the catalog of a namespace. No worker needs to be running."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from nextpage.catalog.catalog import Catalog
from nextpage.catalog.editor import CatalogEditor, load_state
from nextpage.catalog.record import CatalogRecord, WriteResult
from nextpage.config.precedence import resolve_options
from nextpage.config.settings import Settings
from nextpage.errors import UnavailableError
from nextpage.storage.format.catalog_state import CatalogState
from nextpage.storage.format.state import Manifest
from nextpage.storage.redis.checkpoint_store import Checkpoint, CheckpointStore
from nextpage.stream.catalog_topic import CatalogTopic
from nextpage.stream.cluster import Cluster
from nextpage.stream.metadata_topic import MetadataTopic


async def write_namespace_catalog(
    settings: Settings, records: Sequence[CatalogRecord], merge: bool = False
) -> WriteResult:
    """Return once Kafka has the records. With `merge`, see `CatalogRecord.merge_into`."""
    async with _open_catalog(settings) as (topic, state):
        return await topic.write_changes(state, records, merge)


async def delete_namespace_entries(settings: Settings, pattern: str) -> int:
    """Delete the entries that match `pattern`, and return their number."""
    async with _open_catalog(settings) as (topic, state):
        return (await topic.delete_entries(state, pattern))[0]


async def read_namespace_catalog(settings: Settings) -> Catalog:
    async with _open_catalog(settings) as (_, state):
        return Catalog.from_state(state)


async def read_current_state(topic: CatalogTopic, store: CheckpointStore) -> CatalogState:
    """Return the catalog at the end of `topic`, and give `topic` the learner's options.

    The copy in Redis, if there is one, saves reading the whole topic.
    """

    def load_catalog(checkpoint: Checkpoint) -> tuple[Manifest, CatalogState]:
        model = checkpoint.manifest.model
        return checkpoint.manifest, load_state(model.catalog) if model else CatalogState()

    manifest, state = Manifest(), CatalogState()
    with suppress(UnavailableError):
        manifest, state = await asyncio.to_thread(store.read_checkpoint, load_catalog)
    topic.set_editor(CatalogEditor(resolve_options(store.settings, manifest.model, manifest.writer_options)))
    topic.primary_host = (manifest.model and manifest.model.vocabulary.primary_host) or ""
    return await topic.read_to_end(state, manifest.stream.imported_at if manifest.stream else 0)


@asynccontextmanager
async def _open_catalog(settings: Settings) -> AsyncIterator[tuple[CatalogTopic, CatalogState]]:
    async with Cluster(settings) as cluster:
        await cluster.ensure_topics([cluster.topics.meta])
        producer = await cluster.create_producer(max_batch_size=1 << 19)
        topic = await CatalogTopic.open(cluster, producer, await MetadataTopic.open(cluster, producer))
        yield topic, await read_current_state(topic, CheckpointStore(settings))
