"""The Kafka and Redis servers, and the producer, that the service benchmarks share."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import confluent_kafka
import msgspec
from redis import Redis as RedisClient

from deploy.local.services import Kafka, Redis, find_free_port
from nextpage.storage.format.stream_state import BackpressureState
from tests.support.workers import Worker, create_topic

type Env = dict[str, str]
PARTITION_COUNT = 6


@dataclass(frozen=True)
class Servers:
    kafka: Kafka
    redis: Redis
    directory: Path

    def create_namespace(self, **settings: object) -> Env:
        """Flush Redis, create the events topic of a new namespace, and return its environment."""
        self.redis_client.flushall()
        env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("NEXTPAGE_")},
            "NEXTPAGE_KAFKA": self.kafka.address,
            "NEXTPAGE_REDIS": self.redis.url,
            "NEXTPAGE_NAMESPACE": f"bench-{uuid.uuid4().hex[:8]}",
            "NEXTPAGE_PORT": str(find_free_port()),
            **{f"NEXTPAGE_{name.upper()}": str(value) for name, value in settings.items()},
        }
        create_topic(env, get_events_topic(env), PARTITION_COUNT)
        return env

    @cached_property
    def redis_client(self) -> RedisClient:
        return RedisClient.from_url(self.redis.url)

    def get_progress(self, worker: Worker) -> tuple[int, int]:
        """Return the numbers of read and pending records, from the checkpoint's backpressure state.

        Polling `/v1/status` instead would add to the measured CPU time.
        """
        assert worker.process.poll() is None, worker.log
        encoded_state = self.redis_client.hget(f"{worker.env['NEXTPAGE_NAMESPACE']}:checkpoint", "flow")
        state = msgspec.json.decode(encoded_state or b"{}", type=BackpressureState)
        return sum(max(0, backlog.next_offset) for backlog in state.partitions.values()), state.pending_count

    def wait_until_learned(self, worker: Worker, event_count: int) -> None:
        while self.get_progress(worker) != (event_count, 0):
            time.sleep(0.25)


@contextmanager
def start_servers() -> Iterator[Servers]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="nextpage-bench-")))
        kafka = Kafka(directory / "kafka", find_free_port())
        redis = Redis(directory / "redis", find_free_port())
        for server in kafka, redis:
            server.start()
            stack.callback(server.kill)
        yield Servers(kafka, redis, directory)


def get_events_topic(env: Env) -> str:
    return f"{env['NEXTPAGE_NAMESPACE']}.events"


def produce_events(
    env: Env, records: Iterable[tuple[bytes | None, bytes]], partitioner: Callable[[bytes], int] | None = None
) -> int:
    """Produce the (key, value) pairs `records` at librdkafka's maximum rate, and return their number."""
    config = {
        "bootstrap.servers": env["NEXTPAGE_KAFKA"],
        "enable.idempotence": True,
        "linger.ms": 20,
        "log_level": 0,
    }
    producer, topic, sent_count = confluent_kafka.Producer(config), get_events_topic(env), 0
    for sent_count, (key, value) in enumerate(records, 1):
        producer.produce(topic, value, key, partitioner(key) if partitioner and key else -1)
        if sent_count % 50_000 == 0:
            producer.flush()
    assert producer.flush(120) == 0
    return sent_count
