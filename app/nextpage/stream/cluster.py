"""A Kafka cluster's clients, topic administration and offset lookups."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, Self

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.codec import gzip_encode, lz4_encode
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.stream.connection import AUTHORIZATION_ERRORS, build_connection_options, translate_errors
from nextpage.stream.request_limit import EVENT_HUBS_DOMAIN, EVENT_HUBS_REQUEST_BYTES, limit_request_size
from nextpage.stream.topics import Topic, Topics

log = logging.getLogger(__name__)

_MAX_RECORD_BYTES = 8 << 20
"""Before compression. The broker applies its own limit after compression."""
_CONFIG_ERRORS = (errors.PolicyViolationError, errors.InvalidConfigurationError)


class Cluster:
    """An async context manager for a Kafka cluster. On exit it closes every client that it created."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topics = Topics(settings)
        self._client_options = {
            "bootstrap_servers": settings.kafka.split(","),
            **build_connection_options(settings),
        }
        self._exit_stack = AsyncExitStack()
        # aiokafka logs every failed attempt, many times per second. `Health` logs the cause once.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

    async def __aenter__(self) -> Self:
        try:
            async with translate_errors(self.settings):
                await self._probe_bootstrap_servers()
                self._client = AIOKafkaClient(**self._client_options)
                self._exit_stack.push_async_callback(self._client.close)
                await self._client.bootstrap()
            self._offset_consumer = await self.create_consumer()
        except BaseException:
            await self._exit_stack.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    async def _probe_bootstrap_servers(self) -> None:
        """Open a raw connection first, because `AIOKafkaClient.bootstrap` hides the cause of a failure."""
        *other_servers, last_server = collect_hosts(self._client_options["bootstrap_servers"])
        options = {**build_connection_options(self.settings), "request_timeout_ms": 3000}
        options["max_idle_ms"] = options.pop("connections_max_idle_ms")
        for server in (*other_servers, last_server):
            try:
                (await create_conn(*server[:2], **options)).close()
                return
            except OSError, errors.KafkaConnectionError:
                if server is last_server:
                    raise

    async def create_consumer(self) -> AIOKafkaConsumer:
        """Return a started consumer that belongs to no consumer group."""
        options = {
            "isolation_level": "read_committed",
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 2000,
            "consumer_timeout_ms": 1000,
        }
        return await self._start_client(AIOKafkaConsumer(**options, **self._client_options))

    async def create_producer(self, **options: Any) -> AIOKafkaProducer:
        # aiokafka has no setting for the compression level. Its default of 9 costs as much as decoding events.
        lz4_encode.__defaults__ = gzip_encode.__defaults__ = (1,)
        codec = None if self.settings.kafka_compression == "none" else self.settings.kafka_compression
        options |= {"acks": "all", "compression_type": codec, "max_request_size": _MAX_RECORD_BYTES}
        producer = AIOKafkaProducer(**options, **self._client_options)
        if EVENT_HUBS_DOMAIN in self.settings.kafka.lower():
            limit_request_size(producer, EVENT_HUBS_REQUEST_BYTES)
        return await self._start_client(producer)

    async def _start_client(self, client: Any) -> Any:
        async def stop_client() -> None:
            """Stop with a timeout, because `client.stop` can block on an unavailable broker."""
            await asyncio.wait([asyncio.create_task(client.stop())], timeout=2)

        self._exit_stack.push_async_callback(stop_client)
        async with translate_errors(self.settings):
            await client.start()
        return client

    async def get_partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        """Return the partition count of each topic, or 0 if the topic does not exist."""
        async with translate_errors(self.settings):
            request = MetadataRequest(list(topics), allow_auto_topic_creation=False)
            response = await self._client.send(self._client.get_random_node(), request)
            topic_metadata = response.to_object()["topics"]
            for topic in topic_metadata:
                if (error := errors.for_code(topic["error_code"])) in AUTHORIZATION_ERRORS:
                    raise error(topic["topic"])
        return {topic["topic"]: len(topic["partitions"]) for topic in topic_metadata}

    async def ensure_topics(self, topics: Sequence[Topic]) -> None:
        """Create the missing topics that nextpage owns, and validate the others."""
        names = [topic.name for topic in topics]
        partition_counts = await self.get_partition_counts(names)
        for topic in topics:
            if topic.partition_count is None and not partition_counts[topic.name]:
                raise NextpageError(f"NEXTPAGE_TOPIC: Kafka has no topic {topic.name!r}")
            topic.check_partition_count(partition_counts[topic.name])
        own_topics = [topic for topic in topics if topic.partition_count]
        async with translate_errors(self.settings), AsyncExitStack() as stack:
            admin = AIOKafkaAdminClient(**self._client_options)
            stack.push_async_callback(admin.close)
            await admin.start()
            if existing_topics := [topic for topic in own_topics if partition_counts[topic.name]]:
                await _check_topic_configs(admin, existing_topics)
            if missing_topics := [topic for topic in own_topics if not partition_counts[topic.name]]:
                await _create_topics(admin, missing_topics)
                while not all((await self.get_partition_counts(names)).values()):
                    await asyncio.sleep(0.05)

    async def get_end_offsets(self, topics: Iterable[str]) -> dict[TopicPartition, int]:
        """Return the offset after the last committed record of each partition of `topics`."""
        partition_counts = await self.get_partition_counts(topics)
        partitions = [
            TopicPartition(name, index) for name, count in partition_counts.items() for index in range(count)
        ]
        async with translate_errors(self.settings):
            return dict(await self._offset_consumer.end_offsets(partitions)) if partitions else {}

    async def get_beginning_offsets(self, partitions: Sequence[TopicPartition]) -> dict[TopicPartition, int]:
        async with translate_errors(self.settings):
            return dict(await self._offset_consumer.beginning_offsets(partitions)) if partitions else {}


async def _create_topics(admin: AIOKafkaAdminClient, topics: Sequence[Topic]) -> None:
    """Create `topics`, without `segment.ms` if the broker refuses it, as managed services may."""
    topic_by_name = {topic.name: topic for topic in topics}
    new_topics = [NewTopic(topic.name, topic.partition_count, -1, {}, topic.configs) for topic in topics]
    for name, code, *reason in (await admin.create_topics(new_topics)).topic_errors:
        error_type, topic = errors.for_code(code), topic_by_name[name]
        detail = reason[0] or error_type.message
        if error_type in _CONFIG_ERRORS and "segment.ms" in topic.configs:
            configs = {key: value for key, value in topic.configs.items() if key != "segment.ms"}
            await _create_topics(admin, [replace(topic, configs=configs)])
            log.warning("Created %s with the default segment.ms, which delays deletion (%s)", name, detail)
        elif code and error_type is not errors.TopicAlreadyExistsError:
            raise NextpageError(
                f"Kafka refused to create the topic {name} ({detail}): "
                "create the topics that `nextpage topics` lists"
            )


async def _check_topic_configs(admin: AIOKafkaAdminClient, topics: Sequence[Topic]) -> None:
    """Check the configuration of each topic that the broker describes, and warn about the others."""
    unchecked_topics = {topic.name: topic for topic in topics}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in unchecked_topics]
    with suppress(errors.IncompatibleBrokerVersion):  # Some services lack the DescribeConfigs API.
        for response in await admin.describe_configs(resources):
            for error_code, _, _, name, entries in response.resources:
                if errors.for_code(error_code) is errors.UnknownTopicOrPartitionError:
                    del unchecked_topics[name]  # Another worker has just created it.
                elif not error_code:
                    unchecked_topics.pop(name).check_configs({entry[0]: entry[1] for entry in entries})
    if unchecked_topics:
        log.warning(
            "Kafka did not describe the configuration of %s: grant DescribeConfigs, or compare it with "
            "`nextpage topics`",
            ", ".join(unchecked_topics),
        )
