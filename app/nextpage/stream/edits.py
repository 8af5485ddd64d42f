"""Hides, unhides and forgets pages in a namespace."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaProducer

from nextpage.choices import Action
from nextpage.config.options import Options
from nextpage.config.precedence import resolve_options
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.learning.messages import ForgetOrder
from nextpage.learning.page_edits import edit_hidden_patterns, find_matching_pages
from nextpage.learning.reorder_buffer import ReorderBuffer
from nextpage.storage.format.metadata import ForgetRecord
from nextpage.storage.format.state import Manifest
from nextpage.storage.messages import encode_message
from nextpage.storage.redis.checkpoint_store import Checkpoint, CheckpointStore, StaleCheckpointError
from nextpage.storage.redis.prediction_writer import wait_for_predictions
from nextpage.storage.redis.reader import load_snapshot
from nextpage.stream.catalog_edits import read_current_state
from nextpage.stream.catalog_topic import CatalogTopic
from nextpage.stream.checkpointed_learner import CheckpointedLearner
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.metadata_topic import MetadataTopic
from nextpage.stream.topics import format_source_name

_LEARNER_TIMEOUT_S = 4
_MAX_ATTEMPTS = 10


async def edit_namespace(settings: Settings, action: Action, pattern: str) -> int:
    """Record the edit in Kafka, wait until the model in Redis shows it, and return the number of pages matched."""
    store, page_count, manifest = CheckpointStore(settings), 0, Manifest()
    ordered_at = time.time_ns() // 1000

    def count_pages(checkpoint: Checkpoint) -> int:
        stream = checkpoint.manifest.stream
        buffer = ReorderBuffer.from_state(stream.reorder, settings) if stream else ReorderBuffer(settings)
        return len(find_matching_pages(load_snapshot(checkpoint, settings).vocabulary, buffer, pattern))

    def is_applied(checkpoint: Checkpoint) -> bool:
        model, stream = checkpoint.manifest.model, checkpoint.manifest.stream
        if not model:
            return True
        if action == "forget":
            return (
                bool(stream and ordered_at in stream.applied_orders)
                and model.catalog.offset >= catalog_offset
            )
        return (pattern in model.hidden_patterns) == (action == "hide")

    with suppress(UnavailableError):  # The edit is recorded regardless, and the error is raised below.
        page_count = store.read_checkpoint(count_pages)
        manifest = store.read_checkpoint(lambda checkpoint: checkpoint.manifest)
    hidden_patterns, catalog_offset = await _record_edit(settings, action, pattern, ordered_at, manifest)
    deadline = time.monotonic() + _LEARNER_TIMEOUT_S
    try:
        while not store.read_checkpoint(is_applied):
            if time.monotonic() > deadline:
                _apply_to_store(store, hidden_patterns, pattern if action == "forget" else None)
                break
            await asyncio.sleep(0.1)
        wait_for_predictions(store)
    except UnavailableError as error:
        raise UnavailableError(f"{error}. Kafka has the order, and the learner will apply it") from None
    return page_count


@asynccontextmanager
async def open_namespace(
    settings: Settings, alternative_fix: str = ""
) -> AsyncIterator[tuple[Cluster, AIOKafkaProducer, MetadataTopic]]:
    """Connect to the topics of a namespace. Raises `NextpageError` if no worker has created them."""
    async with Cluster(settings) as cluster:
        topics = cluster.topics
        if not all((await cluster.get_partition_counts([topics.meta.name, topics.clicks.name])).values()):
            raise NextpageError(
                f"no worker has run in the namespace {settings.namespace!r}: check NEXTPAGE_NAMESPACE{alternative_fix}"
            )
        producer = await cluster.create_producer()
        yield cluster, producer, await MetadataTopic.open(cluster, producer)


async def _record_edit(
    settings: Settings, action: Action, pattern: str, ordered_at: int, manifest: Manifest
) -> tuple[tuple[str, ...], int]:
    """Return the hidden patterns after the edit, and the offset up to which the learner must read `NS.pages`."""
    async with open_namespace(settings, ", or give --state for `serve`") as (cluster, producer, metadata):
        await metadata.adopt_imported_patterns(manifest)
        hidden_patterns = edit_hidden_patterns(metadata.hidden_patterns, action, pattern)
        if action != "forget":
            await metadata.set_hidden(pattern, action == "hide")
            return hidden_patterns, 0
        partitions = manifest.stream.reorder.partitions if manifest.stream else ()
        topics = {each.source.rpartition("/")[0] for each in partitions if each.is_source}
        offset_by_partition = await cluster.get_end_offsets(topics.union(cluster.topics.source_names))
        end_offsets = {format_source_name(*tp): offset for tp, offset in offset_by_partition.items()}
        await metadata.set_forgotten({pattern: ForgetRecord(ordered_at, end_offsets)})
        async with translate_errors(settings):
            order = ForgetOrder(pattern, ordered_at)
            await producer.send_and_wait(cluster.topics.clicks.name, encode_message(order))
        return hidden_patterns, await _forget_catalog_entries(cluster, producer, metadata, pattern, manifest)


async def _forget_catalog_entries(
    cluster: Cluster, producer: AIOKafkaProducer, metadata: MetadataTopic, pattern: str, manifest: Manifest
) -> int:
    """Return the end offset of `NS.pages` if any entry was deleted, or else 0."""
    try:
        topic = await CatalogTopic.open(cluster, producer, metadata)
        state = await read_current_state(topic, CheckpointStore(cluster.settings))
        entry_count, end_offset = await topic.delete_entries(state, pattern)
    except NextpageError as error:
        if isinstance(error, UnavailableError) or (manifest.model and manifest.model.catalog.segments):
            raise
        return 0  # A deployment that has no catalog needs no ACL for its topic.
    return end_offset if entry_count else 0


def _apply_to_store(
    store: CheckpointStore, hidden_patterns: tuple[str, ...], forget_pattern: str | None
) -> None:
    """Commit the edit with the learner's options, as it would. The compare-and-set is safe if a learner resumes."""
    for _ in range(_MAX_ATTEMPTS):
        with suppress(StaleCheckpointError):
            manifest = store.read_checkpoint(lambda checkpoint: checkpoint.manifest)
            learner = CheckpointedLearner(
                store, resolve_options(Options(), manifest.model, manifest.writer_options)
            )
            if forget_pattern is None:
                learner.pipeline.set_hidden_patterns(hidden_patterns)
            else:
                learner.pipeline.forget_pages(forget_pattern)
                learner.pipeline.delete_catalog_entries(forget_pattern)
            return learner.commit_checkpoint()
    raise StaleCheckpointError
