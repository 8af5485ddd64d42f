"""The worker process: connects to Redis and Kafka, runs the agents of its roles, and backs the HTTP routes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import faust

from nextpage.catalog.record import CatalogRecord, WriteResult
from nextpage.choices import Role
from nextpage.config.precedence import check_fixed_options
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.predict.predictor import Predictor
from nextpage.predict.warm_up import warm_up_kernels
from nextpage.serving.checkpoint_poller import CheckpointPoller
from nextpage.serving.health import Health
from nextpage.serving.redis_interfaces import RedisInterfaces
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.status import Status
from nextpage.storage.redis.checkpoint_store import Checkpoint, CheckpointStore, CorruptCheckpointError
from nextpage.storage.redis.reader import load_snapshot
from nextpage.stream import agents
from nextpage.stream.catalog_edits import read_current_state
from nextpage.stream.catalog_topic import CatalogTopic
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.metadata_topic import MetadataTopic
from nextpage.stream.status import build_checkpoint_status, measure_lag
from nextpage.stream.transport import BatchConsumer, create_faust_app

log = logging.getLogger(__name__)

_AGENTS = {
    "intake": (agents.add_intake_agent, 1 << 20, 500),
    "learn": (agents.add_learner_agent, 4 << 20, 1500),
    "predict": (agents.add_predictor_agent, 64 << 10, 1500),
}
"""Per role: the function that adds its agent, `max_fetch_bytes` per partition, and `max_fetch_wait_ms`.

Intake has a short wait, because a resumed partition is not read until the fetch in flight returns.
"""
_CHECKPOINT_POLL_INTERVAL_S = 0.25
_LEARNER_CHECKPOINT_POLL_INTERVAL_S = 2
"""The active learner's worker is notified of each commit, so it polls less often."""
_KAFKA_PROBE_INTERVAL_S = 2
_KAFKA_TIMEOUT_S = 3


class Worker:
    """Implements `Service`. It accepts calls as soon as it is constructed, and is ready once `run` has connected."""

    def __init__(self, settings: Settings, roles: Collection[Role]) -> None:
        self.settings = settings
        self.roles = roles
        self.health = Health()
        self.health.register_components("redis", "kafka", *(f"the {role} group" for role in roles))
        self._store = CheckpointStore(settings)
        self._poller = CheckpointPoller(self._store)
        self._commit_event = asyncio.Event()
        self._consumers: dict[Role, BatchConsumer] = {}
        self._context: agents.AgentContext | None = None
        self._catalog_topic: CatalogTopic | None = None
        self._catalog_lock = asyncio.Lock()

    async def run(self, stop: asyncio.Event) -> None:
        """Run until `stop` is set. Raises the first fatal error, which is one that a retry cannot fix."""
        async with AsyncExitStack() as stack:
            self._spawn_task(stack, self._start_components(stack))
            self.health.fatal_error.add_done_callback(lambda _: stop.set())
            await stop.wait()
            self.health.is_stopping = True
        if self.health.fatal_error.done():
            raise self.health.fatal_error.result()

    def _spawn_task(self, stack: AsyncExitStack, coroutine: Coroutine[Any, Any, Any]) -> None:
        def report_failure(task: asyncio.Task[Any]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self.health.set_fatal_error(error)

        task = asyncio.create_task(coroutine)
        task.add_done_callback(report_failure)
        stack.callback(task.cancel)

    async def _start_components(self, stack: AsyncExitStack) -> None:
        await self._retry_until_success("redis", partial(asyncio.to_thread, self._check_store))
        if set(self.roles) != {"intake"}:
            await asyncio.to_thread(warm_up_kernels)
        self._spawn_task(stack, self._run_forever("redis", self._poll_checkpoint))
        if "predict" in self.roles:
            interfaces = RedisInterfaces(self._store, self._poller)
            stack.push_async_callback(interfaces.close)
            self._spawn_task(stack, self._run_forever("redis predictions", interfaces.write_predictions))
            self._spawn_task(stack, self._run_forever("redis queries", interfaces.serve_queries))
        await self._retry_until_success("kafka", partial(self._connect_kafka, stack))
        if set(self.roles) == {"intake"}:
            self.health.mark_available()
        self._spawn_task(stack, self._run_forever("kafka", self._probe_kafka))
        apps = [self._create_app(role) for role in self.roles]
        stack.push_async_callback(lambda: asyncio.gather(*(app.stop() for app in apps)))
        for app in apps:
            self._spawn_task(stack, self._run_app(app))

    async def _retry_until_success(self, component: str, attempt: Callable[[], Awaitable[None]]) -> None:
        while True:
            async with self.health.track_attempt(component):
                return await attempt()

    async def _run_forever(self, component: str, attempt: Callable[[], Awaitable[None]]) -> None:
        while True:
            await self._retry_until_success(component, attempt)

    def _check_store(self) -> None:
        self._store.check_server()
        with suppress(CorruptCheckpointError):  # The learner must start, to restore it.
            model = self._store.read_checkpoint(lambda checkpoint: checkpoint.manifest.model)
            if "learn" in self.roles:
                check_fixed_options(self.settings, model)
            self._refresh_from_store()

    def _refresh_from_store(self) -> None:
        """Load the latest model, which also keeps a standby learner warm. An intake-only worker just probes Redis."""
        if set(self.roles) == {"intake"}:
            self._poller.probe_store()
        else:
            self._poller.refresh_model()
            self.health.mark_available()

    async def _poll_checkpoint(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(
                _LEARNER_CHECKPOINT_POLL_INTERVAL_S if self.is_learning else _CHECKPOINT_POLL_INTERVAL_S
            ):
                await self._commit_event.wait()
        self._commit_event.clear()
        await asyncio.to_thread(self._refresh_from_store)

    async def _connect_kafka(self, stack: AsyncExitStack) -> None:
        async with AsyncExitStack() as attempt_stack:
            cluster = await attempt_stack.enter_async_context(Cluster(self.settings))
            await cluster.ensure_topics(cluster.topics.required)
            try:
                await cluster.ensure_topics([cluster.topics.pages])
            except UnavailableError:
                raise
            except NextpageError as error:
                log.warning("The catalog is unavailable: %s", error)
            producer = await cluster.create_producer(max_batch_size=1 << 17)
            metadata = await MetadataTopic.open(cluster, producer)
            stack.push_async_exit(attempt_stack.pop_all())
        cpu_executor = ThreadPoolExecutor(1, "cpu-bound")
        prediction_service = self._poller.prediction_service
        self._context = agents.AgentContext(
            cluster,
            producer,
            metadata,
            self._store,
            prediction_service,
            self.health,
            cpu_executor,
            self._commit_event.set,
        )

    async def _probe_kafka(self) -> None:
        """Check the broker explicitly, because a consumer gets no error when it becomes unavailable."""
        await asyncio.sleep(_KAFKA_PROBE_INTERVAL_S)
        async with translate_errors(self.settings, _KAFKA_TIMEOUT_S):
            await self._connected_context.metadata.check_topic()
        for role, consumer in self._consumers.items():
            if (
                not consumer.has_partitions
            ):  # A batch that failed after the rebalance has no retry to clear it.
                self.health.mark_idle(role)

    def _create_app(self, role: Role) -> faust.App:
        add_agent, *fetch_limits = _AGENTS[role]
        consumer = self._consumers[role] = BatchConsumer(
            self.settings, partial(self.health.report_result, f"the {role} group"), *fetch_limits
        )
        consumer.idle_callbacks.append(partial(self.health.mark_idle, role))
        app = create_faust_app(self._connected_context.cluster.topics.groups[role], consumer)
        add_agent(app, consumer, self._connected_context)
        return app

    async def _run_app(self, app: faust.App) -> None:
        await app.start()
        await app.wait_until_stopped()
        raise app.crash_reason or RuntimeError(f"Faust stopped the consumer group {app.conf.id}")

    @property
    def _connected_context(self) -> agents.AgentContext:
        if self._context is None:
            raise UnavailableError("the worker has not connected to Kafka yet")
        return self._context

    @property
    def predictor(self) -> Predictor:
        if set(self.roles) == {"intake"}:
            raise UnavailableError("this worker has only the intake role: query one with the predict role")
        return self._poller.prediction_service.predictor

    async def answer_query(self, query: bytes | dict[str, Any]) -> bytes:
        _ = self.predictor
        return await self._poller.prediction_service.answer_query(query)

    async def get_status(self, count_rules: bool = True) -> Status:
        def build_status(
            checkpoint: Checkpoint, snapshot: ModelSnapshot | None = None
        ) -> tuple[Checkpoint, Status]:
            return checkpoint, build_checkpoint_status(
                checkpoint, snapshot or load_snapshot(checkpoint, self.settings), count_rules
            )

        latest = self._poller.latest
        checkpoint, status = await asyncio.to_thread(
            lambda: build_status(*latest) if latest else self._store.read_checkpoint(build_status)
        )
        with suppress(UnavailableError):
            async with translate_errors(self.settings, _KAFKA_TIMEOUT_S):
                status["lag"] = await measure_lag(self._connected_context.cluster, checkpoint)
        return status

    async def record_event(self, visitor: bytes, event: bytes) -> None:
        context = self._connected_context
        async with translate_errors(self.settings, _KAFKA_TIMEOUT_S):
            await context.producer.send_and_wait(context.cluster.topics.events.name, event, visitor)

    async def write_catalog(self, records: Sequence[CatalogRecord], merge: bool = False) -> WriteResult:
        if not records:
            return WriteResult(0, 0, [])
        context = self._connected_context
        async with self._catalog_lock:
            topic = self._catalog_topic = self._catalog_topic or await CatalogTopic.open(
                context.cluster, context.producer, context.metadata
            )
            return await topic.write_changes(await read_current_state(topic, self._store), records, merge)

    @property
    def is_learning(self) -> bool:
        return "learn" in self._consumers and self._consumers["learn"].has_partitions

    @property
    def address_key(self) -> bytes:
        return self._connected_context.metadata.address_key

    def get_readiness_errors(self) -> list[str]:
        return self.health.get_readiness_errors()

    def is_stalled(self) -> bool:
        return self.health.is_stalled()
