"""The three Faust agents, in the order of the data flow.

    NS.events ─ intake ─▶ NS.clicks ─ learn ─▶ Redis ─ predict ─▶ NS.predictions

Each agent receives whole fetches, and advances `consumer.positions` only after it has processed them.
After any error, the same records are therefore redelivered.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import batched
from typing import Any

import faust
from aiokafka import AIOKafkaProducer, TopicPartition

from nextpage.errors import NextpageError
from nextpage.predict.query import build_error_response
from nextpage.serving.health import Health
from nextpage.serving.prediction_service import QUERY_BATCH_SIZE, PredictionService
from nextpage.storage.redis.checkpoint_store import CheckpointStore, StaleCheckpointError
from nextpage.stream.catalog_follower import CatalogFollower
from nextpage.stream.checkpointed_learner import AUDIT_INTERVAL_S, CheckpointedLearner
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.intake import IDLE_POLL_TIMEOUT_S, Intake
from nextpage.stream.metadata_topic import MetadataTopic
from nextpage.stream.transport import BatchConsumer, PartitionFetch, Record

log = logging.getLogger(__name__)

_MAX_RESPONSE_BYTES = 900_000
_MAX_KEY_BYTES = 4096
_QUERY_COMMIT_INTERVAL_S = 1
_BUSY_POLL_TIMEOUT_S = 0.5
_CATALOG_POLL_TIMEOUT_S = 0.01
_LINGER_S = 0.15
"""At low throughput, events accumulate for this long, because each batch has a fixed cost."""


@dataclass(frozen=True)
class AgentContext:
    """The connections and services that a worker's agents share."""

    cluster: Cluster
    producer: AIOKafkaProducer
    metadata: MetadataTopic
    store: CheckpointStore
    prediction_service: PredictionService
    health: Health
    cpu_executor: Executor
    """One thread for CPU-bound work, which keeps the event loop free for queries."""
    on_commit: Callable[[], None]

    def run_cpu_bound[T](self, function: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self.cpu_executor, function, *arguments)


def add_intake_agent(app: faust.App, consumer: BatchConsumer, context: AgentContext) -> None:
    """Add the agent that converts source records to `EventBatch` messages.

    The source partitions are distributed over all workers with the intake role.
    """
    topics = context.cluster.topics
    intake = Intake(context.cluster, context.producer, context.store, context.metadata, consumer)
    heartbeat_partition = TopicPartition(topics.events.name, 0)
    # A heartbeat cannot release an event until `lateness` seconds after the event arrived.
    idle_poll_timeout_s = max(
        _BUSY_POLL_TIMEOUT_S, min(context.cluster.settings.lateness, IDLE_POLL_TIMEOUT_S)
    )

    @app.agent(app.topic(*topics.source_names, acks=False), name="intake")
    async def validate_and_encode(stream: faust.StreamT[Any]) -> None:
        async for fetches in consumer.iter_batches(stream):
            async with context.health.track_attempt("intake"):
                if any(fetch.partition == heartbeat_partition for fetch in fetches):
                    await intake.send_heartbeat()
                if unsent_fetches := await intake.select_fetches_to_send(fetches):
                    encoded_fetches = await context.run_cpu_bound(intake.encode_fetches, unsent_fetches)
                    await intake.send_fetches(encoded_fetches)
                    end_offsets = {fetch.partition: fetch.end_offset for fetch in unsent_fetches}
                    await consumer.commit_offsets(end_offsets)
                consumer.paused_partitions = await intake.get_partitions_to_pause()
                if consumer.paused_partitions:
                    consumer.poll_timeout_s = _LINGER_S
                else:
                    consumer.poll_timeout_s = _BUSY_POLL_TIMEOUT_S if intake.is_busy else idle_poll_timeout_s
                if unsent_fetches and not any(fetch.has_backlog for fetch in fetches):
                    await asyncio.sleep(_LINGER_S)


def add_learner_agent(app: faust.App, consumer: BatchConsumer, context: AgentContext) -> None:
    """Add the agent that sessionizes and mines event batches, and commits checkpoints to Redis.

    The active learner is the worker that is assigned the only partition of `NS.clicks`.
    """
    metadata, loaded_learner = context.metadata, None
    catalog_follower = CatalogFollower(context.cluster, context.producer, metadata)

    async def load_learner() -> CheckpointedLearner:
        learner = await context.run_cpu_bound(CheckpointedLearner, context.store)
        await metadata.reload_records()
        await metadata.adopt_imported_patterns(learner.checkpoint.manifest)
        await context.run_cpu_bound(learner.pipeline.attach_to_origin, metadata.origin, metadata.visitor_salt)
        await catalog_follower.update_pipeline(
            learner.pipeline, is_new=True, committed_at=learner.checkpoint.manifest.committed_at
        )
        log.info("Learning from offset %d of %s", learner.pipeline.offset, context.cluster.topics.clicks.name)
        return learner

    async def skip_truncated_log(clicks: PartitionFetch) -> PartitionFetch:
        """Return an empty fetch at the end of the topic. Intake resends the batches that this skips."""
        partition = clicks.partition
        end_offset = (await context.cluster.get_end_offsets([partition.topic])).get(partition, 0)
        log.warning(
            "Kafka has truncated or recreated %s, which was read up to offset %d. Continuing at offset %d",
            *(partition.topic, clicks.requested_offset, end_offset),
        )
        end_offset = min(end_offset, clicks.requested_offset)
        return PartitionFetch(partition, clicks.requested_offset, end_offset, end_offset, (), False)

    @app.agent(app.topic(context.cluster.topics.clicks.name, acks=False), name="learn")
    async def sessionize_mine_and_merge(stream: faust.StreamT[Any]) -> None:
        nonlocal loaded_learner
        async for fetch, *_ in consumer.iter_batches(stream):
            async with context.health.track_attempt("learn"):
                # Any error leaves `loaded_learner` None, so the state and the offset are reloaded from Redis.
                learner, loaded_learner = loaded_learner or await load_learner(), None
                if fetch.requested_offset == learner.pipeline.offset:
                    is_truncated = fetch.start_offset < fetch.requested_offset
                    clicks = await skip_truncated_log(fetch) if is_truncated else fetch
                    await metadata.poll_records()
                    learner.pipeline.set_hidden_patterns(metadata.hidden_patterns)
                    await catalog_follower.update_pipeline(learner.pipeline)
                    messages = [record.value for record in clicks.records]
                    try:
                        has_committed = await context.run_cpu_bound(
                            learner.process_messages,
                            messages,
                            clicks.start_offset,
                            clicks.end_offset,
                            clicks.has_backlog,
                        )
                    except StaleCheckpointError:
                        log.warning("The checkpoint in Redis has changed. Reloading it")
                        continue
                    if learner.pipeline.unreadable_count:
                        log.warning(
                            "Skipped %d unreadable records of %s, between offsets %d and %d",
                            *(learner.pipeline.unreadable_count, clicks.partition.topic),
                            *(clicks.start_offset, clicks.end_offset - 1),
                        )
                        learner.pipeline.unreadable_count = 0
                    if has_committed:
                        context.on_commit()
                        await consumer.commit_offsets({clicks.partition: clicks.end_offset})
                consumer.positions[fetch.partition] = learner.pipeline.offset
                max_timeout_s = _CATALOG_POLL_TIMEOUT_S if catalog_follower.has_backlog else AUDIT_INTERVAL_S
                consumer.poll_timeout_s = min(learner.next_poll_s, max_timeout_s)
                loaded_learner = learner if consumer.has_partitions else None

    def unload_learner() -> None:
        nonlocal loaded_learner
        loaded_learner = None

    consumer.idle_callbacks.append(unload_learner)


def add_predictor_agent(app: faust.App, consumer: BatchConsumer, context: AgentContext) -> None:
    """Add the agent that answers `NS.queries` from the latest model in Redis."""
    topics, settings = context.cluster.topics, context.cluster.settings
    consumer.poll_timeout_s = IDLE_POLL_TIMEOUT_S

    async def publish_responses(queries: Sequence[Record]) -> None:
        responses = await context.prediction_service.answer_batch([query.value or b"" for query in queries])
        async with translate_errors(settings):
            deliveries = []
            for query, (query_id, response) in zip(queries, responses, strict=True):
                record_key = (query.key or b"")[:_MAX_KEY_BYTES] or None
                key = record_key if query_id is None else str(query_id).encode()
                if len(response) > _MAX_RESPONSE_BYTES:
                    error = NextpageError(
                        f"the response is too large for Kafka ({len(response):,} bytes, "
                        f"limit is {_MAX_RESPONSE_BYTES:,}): lower k"
                    )
                    _, response = build_error_response(query.value or b"", error)
                deliveries.append(await context.producer.send(topics.predictions.name, response, key))
            await asyncio.gather(*deliveries)

    @app.agent(app.topic(topics.queries.name, acks=False), name="predict")
    async def answer_queries(stream: faust.StreamT[Any]) -> None:
        committed_offsets: dict[TopicPartition, int] = {}
        committed_at = time.monotonic()
        async for fetches in consumer.iter_batches(stream):
            async with context.health.track_attempt("predict"):
                queries = [record for fetch in fetches for record in fetch.records]
                for batch in batched(queries, QUERY_BATCH_SIZE, strict=False):
                    await publish_responses(batch)
                end_offsets = {fetch.partition: fetch.end_offset for fetch in fetches}
                consumer.positions.update(end_offsets)
                if (
                    end_offsets != committed_offsets
                    and time.monotonic() > committed_at + _QUERY_COMMIT_INTERVAL_S
                ):
                    committed_offsets, committed_at = end_offsets, time.monotonic()
                    await consumer.commit_offsets(end_offsets)
