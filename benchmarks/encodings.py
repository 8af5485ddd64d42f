"""Compares Avro, Protobuf and JSON Schema with plain JSON: `python -m benchmarks.encodings [--events N …]`.

The same simulated events are written by Confluent's serializers, in two shapes: native events, and Segment's,
which have about 50 fields. Times are CPU time per event, the best of interleaved rounds. `decoding` is from
records to page views, in this process. `worker` is a whole worker and its Redis, until the counts are durable.
"""

import argparse
import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
import orjson

from benchmarks.harness import Servers, produce_events, start_servers
from benchmarks.inputs import simulate_records
from benchmarks.measurement import get_cpu_seconds, measure_cpu_seconds
from nextpage.cli.output import print_table
from nextpage.config.registry_settings import RegistrySettings
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.decoder import RecordDecoder
from nextpage.ingest.page_views import PageViews
from nextpage.stream.schema_registry import RegistryDecoder
from tests.support import serializers
from tests.support.registry import RegistryServer
from tests.support.workers import Worker

PAGE_COUNT = 2000
FETCH_RECORD_COUNT = 5000
WARM_UP_RECORD_COUNT = 2000
_AVRO_TYPES = {str: "string", int: "long", bool: "boolean", type(None): ["null", "string"]}
_PROTOBUF_TYPES = {str: "string", int: "int64", bool: "bool", type(None): "string"}


@dataclass(frozen=True, slots=True)
class Record:
    key: bytes | None
    value: bytes
    headers: tuple[()] = ()


def infer_avro_type(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        types = {key: infer_avro_type(f"{name}_{key}", member) for key, member in value.items()}
        return serializers.build_avro_record(name, **types)
    if isinstance(value, list):
        return {"type": "array", "items": infer_avro_type(name, value[0] if value else "")}
    return _AVRO_TYPES[type(value)]


def infer_protobuf_type(name: str, value: Any, messages: list[Any]) -> Any:
    """Return the field type of `value`, and append the messages that it needs to `messages`."""
    if isinstance(value, dict):
        types = {key: infer_protobuf_type(f"{name}_{key}", member, messages) for key, member in value.items()}
        messages.insert(0, serializers.build_protobuf_message(name, **types))
        return f".bench.{name}"
    if isinstance(value, list):
        return [infer_protobuf_type(name, value[0] if value else "", messages)]
    return _PROTOBUF_TYPES[type(value)]


def create_serializers(
    registry: RegistryServer, example: dict[str, Any]
) -> dict[str, Callable[[Any], bytes]]:
    client, messages = registry.create_client(), []
    infer_protobuf_type("View", example, messages)
    message_class = serializers.compile_protobuf_files({"bench": messages})("bench.View")
    serialize_message = serializers.create_protobuf_serializer(client, message_class)
    json_prefix = serializers.create_json_serializer(client)(example)[:5]
    return {
        "JSON": orjson.dumps,
        "JSON Schema": lambda event: json_prefix + orjson.dumps(event),
        "Avro": serializers.create_avro_serializer(client, infer_avro_type("View", example)),
        "Protobuf": lambda event: serialize_message(message_class(**event)),
    }


def create_batch_decoder(settings: dict[str, str]) -> Callable[[Sequence[Record]], list[PageViews]]:
    registry_decoder, decoder = (
        RegistryDecoder(RegistrySettings(**settings)),
        RecordDecoder(TrafficOptions(), 0),
    )

    async def decode_fetch(records: Sequence[Any]) -> PageViews:
        await registry_decoder.load_schemas([records])
        timestamps = np.full(len(records), -1)
        return decoder.decode_records(registry_decoder.decode_records(records), timestamps, 1 << 60, 0)

    async def decode_fetches(records: Sequence[Record]) -> list[PageViews]:
        return [await decode_fetch(fetch) for fetch in batched(records, FETCH_RECORD_COUNT, strict=False)]

    return lambda records: asyncio.run(decode_fetches(records))


def measure_worker(servers: Servers, settings: dict[str, str], records: Sequence[Record]) -> float:
    """Return the CPU seconds per record, after a warm-up that loads the libraries and the schema."""
    env, pairs = servers.create_namespace(**settings), [(record.key, record.value) for record in records]
    with Worker(env) as worker:
        pids = worker.wait_until_ready().process.pid, servers.redis.pid
        servers.wait_until_learned(worker, produce_events(env, pairs[:WARM_UP_RECORD_COUNT]))
        time.sleep(1)
        initial_cpu_seconds = get_cpu_seconds(*pids)
        event_count = produce_events(env, pairs[WARM_UP_RECORD_COUNT:])
        servers.wait_until_learned(worker, len(pairs))
        cpu_seconds = get_cpu_seconds(*pids) - initial_cpu_seconds
        assert not worker.get_status()["events"]["rejected"]
    return cpu_seconds / event_count


def compare_encodings(
    servers: Servers | None, shape: str, event_count: int, names: Sequence[str], round_count: int
) -> Iterator[list[object]]:
    keys, lines = zip(*simulate_records(event_count, PAGE_COUNT, shape), strict=True)
    with RegistryServer() as registry:
        serializer_by_name = create_serializers(registry, orjson.loads(lines[0]))
        records = {
            name: list(
                map(Record, keys, map(serializer_by_name[name], map(orjson.loads, lines)), strict=True)
            )
            for name in ("JSON", *names)
        }
        settings = {name: {} if name == "JSON" else registry.settings for name in records}
        decoders = {name: create_batch_decoder(settings[name]) for name in records}
        expected, *others = (
            PageViews.concat(decoders[name](records[name])).get_columns() for name in records
        )
        assert all((columns[name] == expected[name]).all() for columns in others for name in expected)
        decoding_s, worker_s = {name: [] for name in records}, {name: [] for name in records}
        for _ in range(round_count):
            for name in records:
                cpu_seconds = measure_cpu_seconds(lambda name=name: decoders[name](records[name]), 2)
                decoding_s[name].append(cpu_seconds / event_count)
                if servers:
                    worker_s[name].append(measure_worker(servers, settings[name], records[name]))
    for name in records:
        row: list[object] = [shape, event_count, name]
        for seconds in (decoding_s, worker_s) if servers else (decoding_s,):
            row += [round(min(seconds[name]) * 1e6, 2), round(min(seconds[name]) / min(seconds["JSON"]), 2)]
        yield row


def main() -> None:
    encodings, shapes = ["JSON Schema", "Avro", "Protobuf"], ["events", "segment"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", nargs="+", type=int, default=[50_000, 500_000])
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=shapes)
    parser.add_argument("--encodings", nargs="+", choices=encodings, default=encodings)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-worker", action="store_true", help="measure only decoding")
    arguments = parser.parse_args()
    with nullcontext() if arguments.no_worker else start_servers() as servers:
        rows = [
            row
            for shape in arguments.shapes
            for event_count in arguments.events
            for row in compare_encodings(servers, shape, event_count, arguments.encodings, arguments.rounds)
        ]
    headers = ["shape", "events", "encoding", "decoding µs", "÷ JSON", "worker µs", "÷ JSON"]
    print_table(headers[: len(rows[0])], rows, "CPU time per event")


if __name__ == "__main__":
    main()
