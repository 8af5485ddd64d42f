"""The lower bound: an aiokafka consumer loop that only parses each record's JSON, with orjson."""

import gc

import orjson
import uvloop
from aiokafka import AIOKafkaConsumer

from benchmarks.peers.job import parse_arguments, report_counts


async def main() -> None:
    broker, topic, remaining_count, *_ = parse_arguments()
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=broker, group_id=topic, auto_offset_reset="earliest"
    ) as consumer:
        gc.freeze()
        gc.set_threshold(200_000)
        while remaining_count:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                remaining_count -= len(records)
                for record in records:
                    orjson.loads(record.value)
        report_counts([])


uvloop.run(main())
