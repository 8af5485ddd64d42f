"""Delivers whole fetches to a Faust agent, and gives the agent sole control of the consumed offsets.

Faust delivers one message at a time, and acknowledges it even if the agent fails. This module replaces its
fetch loop through private APIs of Faust and aiokafka, whose versions are pinned.
`tests/stream/test_transport.py` verifies the behaviour that it depends on.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import aiokafka
import faust
import uvloop
from aiokafka import TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError
from faust.app.base import BootStrategy
from faust.assignor import PartitionAssignor
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.stream.connection import build_connection_options, translate_errors
from nextpage.stream.group_errors import check_group_error
from nextpage.stream.record_batches import install_batch_reader

_JOIN_CHECK_INTERVAL_S = 0.5
_CLAIM_TIMEOUT_S = 1.0
_COMMIT_TIMEOUT_S = 3
_RETRY_DELAY_S = 0.5
_MAX_RESPONSE_BYTES = 6 << 20
"""A larger buffer would be mapped anew for each response: see `cli/process_tuning.py`."""
_FAUST_LOG = logging.getLogger("faust")


class Record(Protocol):
    offset: int
    timestamp: int
    """In milliseconds, or -1."""
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


@dataclass(frozen=True)
class PartitionFetch:
    """All records of one partition from `start_offset` up to, but excluding, `end_offset`. May be empty."""

    partition: TopicPartition
    requested_offset: int
    """The offset that was requested. `start_offset` differs if Kafka no longer has it."""
    start_offset: int
    end_offset: int
    records: Sequence[Record]
    has_backlog: bool
    """Whether more records are known to follow."""


@dataclass
class FetchBatch:
    """One fetch per assigned partition. An agent gets a batch at least every `BatchConsumer.poll_timeout_s`."""

    fetches: list[PartitionFetch]
    is_claimed: bool = False
    """Whether the agent has started to process this batch."""
    done: asyncio.Event = field(default_factory=asyncio.Event)


class BatchConsumer:
    """An agent's handle on its Kafka consumer. Records are redelivered until the agent advances `positions`."""

    def __init__(
        self,
        settings: Settings,
        report_health: Callable[[NextpageError | None], None],
        max_fetch_bytes: int,
        max_fetch_wait_ms: int,
    ) -> None:
        self.settings = settings
        self.report_health = report_health
        """Called after each fetch with its error, or with None on success."""
        self.max_fetch_bytes = max_fetch_bytes
        """Per partition. The agent may change it."""
        self.max_fetch_wait_ms = max_fetch_wait_ms
        self.positions: dict[TopicPartition, int] = {}
        """The next offset to fetch per partition. A rebalance resets it to the group's committed offsets."""
        self.paused_partitions: set[TopicPartition] = set()
        self.poll_timeout_s = 0.5
        self.has_partitions = False
        self.idle_callbacks: list[Callable[[], None]] = []
        """Called when a rebalance leaves this worker without partitions, after which no batch arrives."""
        self.thread: Any = None

    async def on_partitions_assigned(self, app: object, partitions: set[TP], **_: object) -> None:
        self.has_partitions = bool(partitions)
        for callback in () if partitions else self.idle_callbacks:
            callback()

    async def iter_batches(self, stream: faust.StreamT[Any]) -> AsyncIterator[list[PartitionFetch]]:
        """Yield the fetches of each batch. The next poll starts when the caller has processed them."""
        async for batch in stream:
            if not batch.done.is_set():
                batch.is_claimed = True
                try:
                    yield batch.fetches
                finally:
                    batch.fetches = []
                    batch.done.set()

    async def commit_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Commit `offsets` to the consumer group.

        A failure, as during a rebalance, is ignored: the partition's next owner only reprocesses some records.
        """
        with suppress(UnavailableError, AssertionError):
            async with translate_errors(self.settings, _COMMIT_TIMEOUT_S):
                await self.thread.call_thread(self.thread.commit_assigned_offsets, dict(offsets))


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = _FAUST_LOG
    batch_consumer: BatchConsumer
    _assignment: object = None

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        session_timeout_ms = self.batch_consumer.settings.kafka_session_timeout * 1000
        return aiokafka.AIOKafkaConsumer(
            bootstrap_servers=self.batch_consumer.settings.kafka.split(","),
            group_id=self.app.conf.id,
            # With no standby replicas, the assignor is sticky and still gives each new worker partitions.
            partition_assignment_strategy=[PartitionAssignor(self.app, replicas=0)],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            max_partition_fetch_bytes=self.batch_consumer.max_fetch_bytes,
            fetch_max_bytes=_MAX_RESPONSE_BYTES,
            fetch_max_wait_ms=self.batch_consumer.max_fetch_wait_ms,
            session_timeout_ms=session_timeout_ms,
            heartbeat_interval_ms=min(2000, session_timeout_ms // 4),
            metadata_max_age_ms=5000,
            consumer_timeout_ms=1000,  # The wake-up interval of an idle fetcher.
            **build_connection_options(self.batch_consumer.settings),
        )

    async def on_start(self) -> None:
        """Retry until the broker is available, where Faust would crash."""
        while not self.should_stop:
            try:
                async with translate_errors(self.batch_consumer.settings, None):
                    await super().on_start()
                self.add_future(self._watch_group_join())
                return
            except UnavailableError:
                with suppress(asyncio.CancelledError):  # As in `on_thread_stop`.
                    await self._ensure_consumer().stop()
                await asyncio.sleep(_RETRY_DELAY_S)

    async def _watch_group_join(self) -> None:
        """Report the coordinator's errors. It retries only once one is read, and Faust polls only after a join."""
        settings = self.batch_consumer.settings
        while not self.should_stop:
            await asyncio.sleep(_JOIN_CHECK_INTERVAL_S)
            try:
                async with translate_errors(settings):
                    try:
                        self._ensure_consumer()._coordinator.check_errors()
                    except KafkaError as error:
                        check_group_error(error, self.app.conf.id, settings)
                        raise
            except NextpageError as error:
                self.parent_loop.call_soon_threadsafe(self.batch_consumer.report_health, error)

    async def _keepalive2(self) -> None:
        """Disabled: Faust wakes two threads every second here, only to log a late wake-up."""

    async def commit_assigned_offsets(self, offsets: Mapping[TopicPartition, int]) -> None:
        consumer = self._ensure_consumer()
        if assigned_offsets := {tp: offset for tp, offset in offsets.items() if tp in consumer.assignment()}:
            await consumer.commit(assigned_offsets)

    def _get_assignment(self) -> object:
        subscription = self._ensure_consumer()._subscription.subscription
        return subscription and subscription.assignment

    async def fetch_partitions(self) -> list[PartitionFetch] | NextpageError:
        """Poll once, and return any error. Runs in the consumer thread, where a seek cannot race with a fetch."""
        try:
            async with translate_errors(self.batch_consumer.settings):
                # aiokafka raises these when a partition has just been revoked.
                with suppress(AssertionError, IllegalStateError):
                    return await self._poll_partitions(self._ensure_consumer(), self.batch_consumer)
        except NextpageError as error:
            return error
        return []

    async def on_thread_stop(self) -> None:
        with suppress(asyncio.CancelledError):  # aiokafka's close raises it if the broker is unavailable.
            await super().on_thread_stop()

    async def _poll_partitions(
        self, consumer: aiokafka.AIOKafkaConsumer, batch_consumer: BatchConsumer
    ) -> list[PartitionFetch]:
        assignment, assigned_partitions = self._get_assignment(), sorted(consumer.assignment())
        if assignment is not self._assignment:
            # Ignore the consumer's positions: a fetch in flight during the rebalance may have advanced them.
            committed_offsets = {tp: await consumer.committed(tp) for tp in assigned_partitions}
            uncommitted_partitions = [tp for tp, offset in committed_offsets.items() if offset is None]
            batch_consumer.positions = committed_offsets | (
                await consumer.beginning_offsets(uncommitted_partitions) if uncommitted_partitions else {}
            )
            self._assignment = assignment
        for tp in assigned_partitions:
            if await consumer.position(tp) != batch_consumer.positions[tp]:
                consumer.seek(tp, batch_consumer.positions[tp])
        consumer.pause(*batch_consumer.paused_partitions.intersection(assigned_partitions))
        consumer.resume(*consumer.paused() - batch_consumer.paused_partitions)
        consumer._fetcher._max_partition_fetch_bytes = batch_consumer.max_fetch_bytes
        records_by_partition = await consumer.getmany(timeout_ms=round(batch_consumer.poll_timeout_s * 1000))
        fetches = []
        for tp in assigned_partitions if self._get_assignment() is assignment else ():
            requested_offset, end_offset = batch_consumer.positions[tp], await consumer.position(tp)
            records = records_by_partition.get(tp, [])
            start_offset, first_offset = requested_offset, records[0].offset if records else end_offset
            if first_offset != requested_offset:  # A transaction marker, or records that Kafka has deleted.
                beginning_offset = (await consumer.beginning_offsets([tp]))[tp]
                if first_offset < requested_offset:
                    start_offset = min(first_offset, beginning_offset)
                else:
                    start_offset = min(first_offset, max(requested_offset, beginning_offset))
            has_backlog = (consumer.last_stable_offset(tp) or 0) > end_offset
            fetches.append(
                PartitionFetch(tp, requested_offset, start_offset, end_offset, records, has_backlog)
            )
        return fetches if self._get_assignment() is assignment else []


class _FaustConsumer(driver.Consumer):
    batch_consumer: BatchConsumer

    def _new_consumer_thread(self) -> _ConsumerThread:
        thread = self.batch_consumer.thread = _ConsumerThread(
            self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon
        )
        thread.batch_consumer = self.batch_consumer
        return thread

    async def perform_seek(self) -> None:
        """Disabled: Faust seeks after a rebalance, but `_poll_partitions` does that in the fetch loop."""

    async def verify_all_partitions_active(self) -> None:
        """Disabled: the check relies on Faust's acknowledgements, which are not used."""

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        if not self.flow_active:
            await self.wait(self.can_resume_flow)  # type: ignore[arg-type]
        if self.should_stop:
            return
        fetches = await self.batch_consumer.thread.call_thread(self.batch_consumer.thread.fetch_partitions)
        if isinstance(fetches, NextpageError):
            self.batch_consumer.report_health(fetches)
            await self.sleep(_RETRY_DELAY_S)
            return
        self.batch_consumer.report_health(None)
        if not fetches:
            return
        batch, tp = FetchBatch(fetches), TP(*fetches[0].partition)
        # Use the maximum offset, because Faust drops a message whose offset is below the previous one.
        fields: list[Any] = [*tp, sys.maxsize, 0, 0, None, None, batch, None, 0, 0, tp]
        message = ConsumerMessage(*fields)
        message.generation_id = self.app.consumer_generation_id
        yield tp, message
        while not batch.done.is_set():
            try:
                async with asyncio.timeout(_CLAIM_TIMEOUT_S):
                    await batch.done.wait()
            except TimeoutError:
                if not batch.is_claimed or self.should_stop:  # A rebalance empties Faust's queues.
                    batch.done.set()


class _BootStrategy(BootStrategy):
    enable_kafka_producer = False
    enable_web = False
    enable_sensors = False


class _App(faust.App):
    BootStrategy = _BootStrategy
    logger = _FAUST_LOG

    async def on_first_start(self) -> None:
        """Disabled: Faust creates a data directory here, which only tables need."""


def create_faust_app(group_id: str, batch_consumer: BatchConsumer) -> faust.App:
    """Return a Faust app for one consumer group. It opens no port, writes no file and creates no topic."""
    for logger_name in ("faust", "mode"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)  # Relevant failures surface as exceptions.
    install_batch_reader()
    app = _App(
        group_id,
        broker="kafka://unused",
        loop=asyncio.get_running_loop(),
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        stream_wait_empty=False,
        stream_recovery_delay=0.0,
        broker_commit_interval=3600.0,
    )
    transport = driver.Transport(app.conf.broker_consumer, app, loop=app.loop)
    transport.Consumer = type("Consumer", (_FaustConsumer,), {"batch_consumer": batch_consumer})  # type: ignore[misc]
    app.transport = transport
    app.on_partitions_assigned.connect(batch_consumer.on_partitions_assigned)  # type: ignore[arg-type]
    return app
