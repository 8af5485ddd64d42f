"""The events of a schedule: a file of what visitors did, and the records in which Kafka receives it."""

import random
import time
from typing import NamedTuple

import confluent_kafka

from nextpage.arrays import SECOND
from nextpage.simulation.generator import SimulatedSite, SimulatedViews, simulate_traffic

_INVALID_AND_BOT_RECORDS = (
    b'{"visitor": "v", "page"',
    b'{"visitor": "v", "page": "/", "user_agent": "Googlebot/2.1", "time": 1}',
)
_HOUR_MS = 3_600_000
_DURATION_S = 3 * 3600
_MAX_DELAY_MS = 60_000
_WRONG_CLOCK_SHARE = 0.1


class Record(NamedTuple):
    timestamp_ms: int
    key: str
    value: bytes


def write_traffic(path, seed, event_count, is_irregular):
    """Write page views that end about now, with duplicates, malformed records and bots. Returns their records.

    With `is_irregular`, each record arrives 0 to 60 s late, and a tenth of the visitors have a clock that is 1 to 12
    hours slow or fast. The file always has the true times.
    """
    rng, page_count = random.Random(seed), 100 if seed % 5 else 3000
    views = SimulatedViews.concat(
        list(simulate_traffic(event_count, seed, page_count, 0, event_count / _DURATION_S))
    )
    start_ms = int(time.time()) * 1000 - int(views.time[-1]) // SECOND * 1000 - 2 * _MAX_DELAY_MS
    paths = list(map(SimulatedSite(page_count).get_path, range(page_count)))
    skews_ms = [
        rng.choice((-1, 1)) * rng.randrange(_HOUR_MS, 12 * _HOUR_MS)
        if is_irregular and rng.random() < _WRONG_CLOCK_SHARE
        else 0
        for _ in range(views.visitor.max() + 1)
    ]
    lines, records = [], []
    rows = zip(
        views.visitor.tolist(), views.page.tolist(), (views.time // 1000 + start_ms).tolist(), strict=True
    )
    for index, (visitor, page, time_ms) in enumerate(rows):
        template = f'{{"visitor":"v{visitor}","page":"{paths[page]}","time":%d}}'.encode()
        for _ in range(2 if index % 501 == 0 else 1):
            delay_ms = rng.randrange(_MAX_DELAY_MS) if is_irregular else 0
            lines.append(template % time_ms)
            records.append(Record(time_ms + delay_ms, str(visitor), template % (time_ms + skews_ms[visitor])))
        if index % 997 == 996:
            lines.append(_INVALID_AND_BOT_RECORDS[index % 2])
            records.append(Record(time_ms, str(index), lines[-1]))
    path.write_bytes(b"\n".join(lines) + b"\n")
    return sorted(records, key=lambda record: record.timestamp_ms)


def produce_traffic(env, records):
    config = {"bootstrap.servers": env["NEXTPAGE_KAFKA"], "log_level": 0, "enable.idempotence": True}
    producer = confluent_kafka.Producer({**config, "queue.buffering.max.messages": 0, "linger.ms": 50})
    topic = f"{env['NEXTPAGE_NAMESPACE']}.events"
    for timestamp_ms, key, value in records:
        producer.produce(topic, value, key, timestamp=timestamp_ms)
    assert producer.flush(60) == 0
