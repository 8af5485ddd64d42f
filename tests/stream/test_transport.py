"""The behaviour of Faust's and aiokafka's private APIs that the transport depends on."""

import asyncio
import gc
import time
from contextlib import asynccontextmanager

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.consumer import fetcher

from deploy.local.services import find_free_port
from nextpage.stream.transport import BatchConsumer, create_faust_app
from tests.support.comparison import build_settings
from tests.support.polling import wait_until
from tests.support.workers import create_topic, produce_records


@asynccontextmanager
async def join_group(env, topic, outage_s=0):
    """Yield a `BatchConsumer`, and a function that returns the first batch that satisfies a predicate."""
    consumer, batches = BatchConsumer(build_settings(env), lambda error: None, 1 << 20, 500), asyncio.Queue()
    consumer.poll_timeout_s = 0.05
    if outage_s:
        asyncio.get_running_loop().call_later(outage_s, setattr, consumer, "settings", consumer.settings)
        consumer.settings = build_settings({**env, "NEXTPAGE_KAFKA": f"127.0.0.1:{find_free_port()}"})
    app, predicates = create_faust_app(topic, consumer), asyncio.Queue()

    @app.agent(app.topic(topic, acks=False), name="agent")
    async def match_batches(stream):
        predicate = None
        async for fetches in consumer.iter_batches(stream):
            predicate = predicate or (None if predicates.empty() else predicates.get_nowait())
            if predicate and predicate(fetches):
                predicate = None
                batches.put_nowait(fetches)

    async def wait_for_batch(predicate):
        predicates.put_nowait(predicate)
        return await asyncio.wait_for(batches.get(), 60)

    await app.start()
    try:
        yield consumer, wait_for_batch
    finally:
        await app.stop()


def get_values(fetches):
    return [int(record.value) for fetch in fetches for record in fetch.records]


def test_only_the_agent_advances_the_position(env, namespace):
    create_topic(env, namespace, 1)
    produce_records(env, [str(number) for number in range(1000)], namespace)
    partition = TopicPartition(namespace, 0)

    async def run_scenario():
        async with join_group(env, namespace) as (consumer, wait_for_batch):
            assert (
                get_values(await wait_for_batch(get_values))
                == get_values(await wait_for_batch(get_values))
                == list(range(1000))
            )
            consumer.positions[partition] = 990
            assert get_values(
                await wait_for_batch(
                    lambda fetches: fetches[0].requested_offset == 990 and get_values(fetches)
                )
            ) == list(range(990, 1000))
            consumer.paused_partitions = {partition}
            await wait_for_batch(lambda fetches: not get_values(fetches))
            assert [get_values(await wait_for_batch(bool)) for _ in range(3)] == [[]] * 3
            await consumer.commit_offsets({partition: 500})
        async with join_group(env, namespace) as (consumer, wait_for_batch):
            assert get_values(await wait_for_batch(get_values)) == list(range(500, 1000))
            admin = AIOKafkaAdminClient(bootstrap_servers=env["NEXTPAGE_KAFKA"])
            await admin.start()
            await admin.delete_records({partition: RecordsToDelete(before_offset=700)})
            await admin.close()
            (fetch,) = await wait_for_batch(lambda fetches: fetches[0].start_offset != 500)
            assert (fetch.requested_offset, fetch.start_offset) == (500, 700)

    asyncio.run(run_scenario())


def test_consumer_retries_while_broker_is_unavailable_at_startup(env, namespace):
    create_topic(env, namespace, 1)
    produce_records(env, ["7"], namespace)

    async def run_scenario():
        async with join_group(env, namespace, outage_s=1.5) as (_, wait_for_batch):
            assert get_values(await wait_for_batch(get_values)) == [7]

    asyncio.run(run_scenario())


def test_discarded_fetch_is_freed_without_garbage_collection(env, namespace):
    create_topic(env, namespace, 1)
    produce_records(env, [f"{number:1000}" for number in range(5000)], namespace)

    def count_live_fetches():
        return sum(issubclass(type(instance), fetcher.PartitionRecords) for instance in gc.get_objects())

    async def run_scenario():
        async with join_group(env, namespace) as (_, wait_for_batch):
            for _ in range(8):  # The next megabyte is prefetched, but the position does not advance.
                await wait_for_batch(lambda fetches: time.sleep(0.2) or get_values(fetches))
            wait_until(lambda: count_live_fetches() <= 1, 5)  # One may be replacing another just now.

    gc.collect()
    gc.disable()
    try:
        asyncio.run(run_scenario())
    finally:
        gc.enable()


def test_partitions_are_rebalanced_when_member_joins_and_leaves(env, namespace):
    create_topic(env, namespace, 4)

    async def run_scenario():
        async with join_group(env, namespace) as (_, wait_for_first):
            await wait_for_first(lambda fetches: len(fetches) == 4)
            async with join_group(env, namespace) as (_, wait_for_second):
                assignments = [
                    await wait_for_batch(lambda fetches: len(fetches) == 2)
                    for wait_for_batch in (wait_for_first, wait_for_second)
                ]
                assert sorted(
                    fetch.partition.partition for assignment in assignments for fetch in assignment
                ) == [0, 1, 2, 3]
            await wait_for_first(lambda fetches: len(fetches) == 4)

    asyncio.run(run_scenario())
