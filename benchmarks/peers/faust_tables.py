"""Idiomatic Faust: an agent that processes one message at a time, and tables with changelogs.

Counts are local to the partition of their events, which avoids a `group_by`.
"""

import os
from typing import Any

import faust

from benchmarks.harness import PARTITION_COUNT
from benchmarks.peers.job import parse_arguments, report_counts, update_session

broker, topic, event_count, state_directory, _ = parse_arguments()
app = faust.App(
    topic,
    broker=f"kafka://{broker}",
    datadir=state_directory,
    topic_partitions=PARTITION_COUNT,
    web_enabled=False,
    worker_redirect_stdouts=False,
)
sessions = app.Table("sessions")
counts = app.Table("counts", default=int)


@app.agent(app.topic(topic, key_type=str))
async def count_rules(stream: faust.StreamT[Any]) -> None:
    processed_count = 0
    async for visitor, event in stream.items():
        sessions[visitor], rules = update_session(sessions.get(visitor), event)
        for rule in rules:
            counts[rule] += 1
        processed_count += 1
        if processed_count == event_count:
            await app.producer.flush()
            report_counts(counts.values())
            os._exit(0)


faust.Worker(app, loglevel="ERROR", redirect_stdouts=False, quiet=True).execute_from_commandline()
