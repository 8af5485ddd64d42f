"""Query latency over Kafka and Redis, compared with a bare echo server: `python -m benchmarks.queries`.

One client sends one query at a time. The model is trained on diginetica, or on a simulated site.
"""

import asyncio
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, cycle
from typing import NamedTuple

import confluent_kafka
import numpy as np
import orjson
import redis
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.harness import PARTITION_COUNT, Env, produce_events, start_servers
from benchmarks.inputs import load_large_site_records, simulate_records
from benchmarks.measurement import describe_hardware, get_cpu_seconds
from nextpage.cli.output import print_table
from tests.support.workers import Worker, create_topic

type QueryClient = Callable[[bytes], object]
"""Sends a query, and blocks until its answer arrives."""
QUERY_COUNT = 2000
BACKLOG_EVENT_COUNT = 3_000_000
IDLE_DURATION_S = 20


class Latency(NamedTuple):
    p50_ms: float
    p99_ms: float


def create_kafka_client(env: Env) -> QueryClient:
    config, namespace = (
        {"bootstrap.servers": env["NEXTPAGE_KAFKA"], "log_level": 0},
        env["NEXTPAGE_NAMESPACE"],
    )
    producer = confluent_kafka.Producer({**config, "linger.ms": 0, "socket.nagle.disable": True})
    consumer = confluent_kafka.Consumer({**config, "group.id": "benchmark", "socket.nagle.disable": True})
    consumer.assign(
        [
            confluent_kafka.TopicPartition(f"{namespace}.predictions", partition, 0)
            for partition in range(PARTITION_COUNT)
        ]
    )
    query_ids = count()

    def send_query(query: bytes) -> None:
        """Give each query a unique ID, because a restarted worker may repeat its last answers."""
        id_prefix = b'{"id":%d,' % next(query_ids)
        producer.produce(f"{namespace}.queries", query.replace(b'{"id":"q",', id_prefix))
        while (message := consumer.poll(60)) is not None:
            if (message.value() or b"").startswith(id_prefix):
                return
        raise TimeoutError(f"no answer on {namespace}.predictions within 60 s")

    return send_query


def create_redis_client(env: Env) -> QueryClient:
    client, namespace = redis.Redis.from_url(env["NEXTPAGE_REDIS"]), env["NEXTPAGE_NAMESPACE"]
    return lambda query: (
        client.lpush(f"{namespace}:queries", query) and client.blpop(f"{namespace}:answer:q", 4)
    )


def _run_echo_server(env: Env) -> None:
    namespace, kafka_options = env["NEXTPAGE_NAMESPACE"], {"bootstrap_servers": env["NEXTPAGE_KAFKA"]}

    async def echo_kafka_queries() -> None:
        consumer = AIOKafkaConsumer(f"{namespace}.queries", auto_offset_reset="earliest", **kafka_options)
        async with consumer, AIOKafkaProducer(acks="all", **kafka_options) as producer:
            async for record in consumer:
                await producer.send_and_wait(f"{namespace}.predictions", record.value, b"q")

    async def echo_redis_queries() -> None:
        client = redis.asyncio.Redis.from_url(env["NEXTPAGE_REDIS"])
        while True:
            if key_and_query := await client.brpop(f"{namespace}:queries", 2):
                await client.lpush(f"{namespace}:answer:q", key_and_query[1])

    async def echo_queries() -> None:
        await asyncio.gather(echo_kafka_queries(), echo_redis_queries())

    uvloop.run(echo_queries())


@contextmanager
def start_echo_server(env: Env) -> Iterator[Env]:
    """Run an echo server in a separate namespace, and yield that namespace's environment."""
    echo_env = {**env, "NEXTPAGE_NAMESPACE": f"{env['NEXTPAGE_NAMESPACE']}-echo"}
    for suffix in "queries", "predictions":
        create_topic(echo_env, f"{echo_env['NEXTPAGE_NAMESPACE']}.{suffix}", PARTITION_COUNT)
    process = multiprocessing.get_context("spawn").Process(target=_run_echo_server, args=[echo_env])
    process.start()
    try:
        yield echo_env
    finally:
        process.kill()


def measure_latencies(
    clients: Sequence[QueryClient], queries: Iterator[bytes], should_continue: Callable[[int], bool]
) -> list[Latency]:
    """Query `clients` round-robin while `should_continue(round_count)`, and return the latency of each."""
    samples_by_client: list[list[float]] = [[] for _ in clients]
    while should_continue(len(samples_by_client[0])):
        for send_query, samples_ms in zip(clients, samples_by_client, strict=True):
            query, started_at = next(queries), time.perf_counter()
            send_query(query)
            samples_ms.append((time.perf_counter() - started_at) * 1000)
    return [
        Latency(*np.percentile(samples_ms, [50, 99]).round(2).tolist()) for samples_ms in samples_by_client
    ]


def _wait_until_predictions_refreshed(client: redis.Redis) -> None:
    """Wait until the worker stops rewriting precomputed predictions, which continues after the last event."""
    previous_set_count = -1000
    while (set_count := client.info("commandstats")["cmdstat_set"]["calls"]) > previous_set_count + 100:
        previous_set_count = set_count
        time.sleep(6)


def main() -> None:
    records = load_large_site_records()
    pages_by_visitor: dict[bytes, list[str]] = {}
    for visitor, value in records[-200_000:]:
        pages_by_visitor.setdefault(visitor, []).append(orjson.loads(value)["page"])
    queries = cycle([orjson.dumps({"id": "q", "path": path}) for path in pages_by_visitor.values()])
    with (
        start_servers() as servers,
        Worker(env := servers.create_namespace()) as worker,
        start_echo_server(env) as echo_env,
    ):
        servers.wait_until_learned(worker.wait_until_ready(), produce_events(env, records))
        # Even indices query the worker, and odd ones query the echo server.
        clients = [
            create_client(target_env)
            for create_client in (create_kafka_client, create_redis_client)
            for target_env in (env, echo_env)
        ]
        _wait_until_predictions_refreshed(servers.redis_client)
        initial_cpu_seconds = get_cpu_seconds(worker.process.pid)
        time.sleep(IDLE_DURATION_S)
        idle_utilization = (get_cpu_seconds(worker.process.pid) - initial_cpu_seconds) / IDLE_DURATION_S
        measure_latencies(clients, queries, lambda round_count: round_count < QUERY_COUNT // 2)  # Warm-up.
        idle_latencies = measure_latencies(clients, queries, lambda round_count: round_count < QUERY_COUNT)

        worker.stop()
        event_count = len(records) + produce_events(env, simulate_records(BACKLOG_EVENT_COUNT, 2000))
        with Worker(env) as worker:
            worker.wait_until_ready()
            backlog_latencies = measure_latencies(
                clients[::2],
                queries,
                lambda round_count: round_count % 50 > 0 or servers.get_progress(worker)[0] < event_count,
            )
    rows = [
        [transport, *idle, *echo, f"{idle.p99_ms / echo.p99_ms:.1f}×", *backlog]
        for transport, idle, echo, backlog in zip(
            ["topic", "Redis"], idle_latencies[::2], idle_latencies[1::2], backlog_latencies, strict=True
        )
    ]
    headers = [
        "transport",
        "p50 ms",
        "p99 ms",
        "echo p50",
        "echo p99",
        "p99 ÷ echo",
        "backlog p50",
        "backlog p99",
    ]
    print_table(headers, rows, describe_hardware())
    print(f"The idle worker used {idle_utilization:.1%} of a core.")


if __name__ == "__main__":
    main()
