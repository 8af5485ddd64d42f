"""Orders a rebuild of a namespace's model, and waits for it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from aiokafka import TopicPartition

from nextpage.config.settings import Settings
from nextpage.errors import UnavailableError
from nextpage.learning.messages import ForgetOrder, RebuildOrder
from nextpage.storage.format.metadata import ForgetRecord
from nextpage.storage.messages import decode_message, encode_message
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.storage.redis.prediction_writer import wait_for_predictions
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.edits import open_namespace
from nextpage.stream.metadata_topic import MetadataTopic

_STALL_TIMEOUT_S = 30
_POLL_INTERVAL_S = 0.25
_FORMAT_1_PREFIX = b'{"format":1,'


async def order_rebuild(settings: Settings) -> int:
    """Write a `RebuildOrder` to `NS.clicks`, and return its `ordered_at`."""
    async with open_namespace(settings) as (cluster, producer, metadata):
        await _copy_format_1_forget_orders(cluster, metadata)
        order = RebuildOrder(time.time_ns() // 1000)
        async with translate_errors(settings):
            await producer.send_and_wait(cluster.topics.clicks.name, encode_message(order))
    return order.ordered_at


async def wait_for_rebuild(
    settings: Settings, ordered_at: int, report_progress: Callable[[int], None]
) -> int | None:
    """Return the views that the new model has learned, or None after `_STALL_TIMEOUT_S` without a commit.

    `report_progress` gets the number of records that the incomplete model has read.
    """
    store, token, deadline = CheckpointStore(settings), "", time.monotonic() + _STALL_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(UnavailableError):
            checkpoint = store.read_checkpoint(lambda checkpoint: checkpoint)
            manifest = checkpoint.manifest
            if checkpoint.token != token:
                token, deadline = checkpoint.token, time.monotonic() + _STALL_TIMEOUT_S
            if manifest.model and manifest.stream and ordered_at in manifest.stream.applied_orders:
                if not manifest.rebuilt_model:
                    wait_for_predictions(store)
                    return manifest.model.progress.learned_count
                report_progress(manifest.rebuilt_model.progress.read_count)
        await asyncio.sleep(_POLL_INTERVAL_S)
    return None


async def _copy_format_1_forget_orders(cluster: Cluster, metadata: MetadataTopic) -> None:
    """Format 1 recorded a `forget` only on `NS.clicks`, where intake does not look for it."""
    partition = TopicPartition(cluster.topics.clicks.name, 0)
    end_offset = (await cluster.get_end_offsets([partition.topic]))[partition]
    consumer = await cluster.create_consumer()
    consumer.assign([partition])
    records: dict[str, ForgetRecord] = {}
    has_format_1 = True
    while has_format_1:  # Such messages precede the upgrade, so the first fetch without one ends the search.
        async with translate_errors(cluster.settings):
            if await consumer.position(partition) >= end_offset:
                break
            fetched = (await consumer.getmany(timeout_ms=1000)).get(partition, ())
        old_records = [record for record in fetched if (record.value or b"").startswith(_FORMAT_1_PREFIX)]
        has_format_1 = bool(old_records or not fetched)
        for record in old_records:
            if isinstance(message := decode_message(record.value), ForgetOrder):
                records[message.pattern] = ForgetRecord(record.timestamp * 1000)
    known_patterns = metadata.forgotten_patterns
    await metadata.set_forgotten({name: each for name, each in records.items() if name not in known_patterns})
