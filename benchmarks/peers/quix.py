"""Quix Streams, with sessions in its state store and a changelog for durability.

Its state is scoped to the message key, so counting rules there would need a `group_by` and a Kafka round trip
per rule. This peer instead increments Redis counters from a batching sink at each checkpoint, which is much faster.
"""

from collections import Counter
from typing import Any

import redis
from quixstreams import Application, State
from quixstreams.sinks import BatchingSink, SinkBatch

from benchmarks.peers.job import parse_arguments, report_counts, update_session

broker, topic, event_count, state_directory, redis_url = parse_arguments()
redis_client = redis.Redis.from_url(redis_url)


class RedisCountSink(BatchingSink):
    def write(self, batch: SinkBatch) -> None:
        pipeline = redis_client.pipeline(transaction=False)
        for rule, count in Counter(rule for item in batch for rule in item.value).items():
            pipeline.hincrby(topic, rule, count)
        pipeline.execute()


def sessionize_event(event: dict[str, Any], state: State) -> list[str]:
    session, rules = update_session(state.get("session"), event)
    state.set("session", session)
    return rules


app = Application(
    broker, consumer_group=topic, auto_offset_reset="earliest", state_dir=state_directory, loglevel="ERROR"
)
events = app.dataframe(app.topic(topic, value_deserializer="json"))
events.apply(sessionize_event, stateful=True).sink(RedisCountSink())
app.run(count=event_count, collect=False)
report_counts(int(count) for _, count in redis_client.hscan_iter(topic, count=10_000))
