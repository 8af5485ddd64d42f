"""Prefetch counters that all workers share.

The hash `NS:prefetch:PERIOD` has a JSON object of counters for each cell, and each writer's last batch number.
PERIOD begins with the format version of the counters.
"""

import secrets
from collections.abc import Mapping, Sequence

import orjson

from nextpage.config.settings import Settings
from nextpage.storage.redis.connection import RedisConnection

_ADD_SCRIPT = """
local key, writer_field, batch_number, ttl_s = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if tonumber(batch_number) <= tonumber(redis.call('HGET', key, writer_field) or 0) then return end
local fields = {writer_field, batch_number}
for cell, increments in pairs(cjson.decode(ARGV[4])) do
    local counters = cjson.decode(redis.call('HGET', key, cell) or '{}')
    for name, increment in pairs(increments) do counters[name] = (counters[name] or 0) + increment end
    table.insert(fields, cell)
    table.insert(fields, cjson.encode(counters))
end
redis.call('HSET', key, unpack(fields))
redis.call('EXPIRE', key, ttl_s)
"""


class RedisCounterStore:
    def __init__(self, settings: Settings) -> None:
        self._namespace = settings.namespace
        self._connection = RedisConnection(settings)
        self._writer_field = f"writer:{secrets.token_hex(8)}"

    def add_counters(
        self, period: str, cells: Mapping[str, Mapping[str, int]], batch_number: int, ttl_s: int
    ) -> None:
        """Add `cells` atomically. A retry with the same `batch_number` has no effect."""
        arguments = self._writer_field, batch_number, ttl_s, orjson.dumps(cells)
        self._connection.run_script(_ADD_SCRIPT, [self._build_key(period)], *arguments)

    def read_counters(
        self, periods: Sequence[str], cells: Sequence[str]
    ) -> list[tuple[str, Mapping[str, int]]]:
        with self._connection.use_client() as client:
            pipeline = client.pipeline(transaction=False)
            for period in periods:
                pipeline.hmget(self._build_key(period), list(cells))
            rows = pipeline.execute()
        return [
            (cell, orjson.loads(value))
            for row in rows
            for cell, value in zip(cells, row, strict=True)
            if value
        ]

    def _build_key(self, period: str) -> str:
        return f"{self._namespace}:prefetch:{period}"
