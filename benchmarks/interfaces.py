"""The cost of every command, route and Python call, at 1× and 10× the input: `python -m benchmarks.interfaces`.

A command's cost is the CPU time of its process, including startup, and a route's is its wall time.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.request import Request, urlopen

import orjson

import nextpage
from benchmarks.catalog import generate_rows
from benchmarks.file_formats import ENCODERS, simulate_rows
from benchmarks.harness import Env, Servers, get_events_topic, produce_events, start_servers
from benchmarks.inputs import load_large_site_records
from benchmarks.measurement import describe_hardware, measure_cpu_seconds
from deploy.local.services import find_free_port
from nextpage.cli.output import print_table
from nextpage.predict.warm_up import warm_up_kernels
from nextpage.web.operator.api import MAX_BATCH_QUERIES
from tests.support.workers import Worker

SECTIONS = ("files", "service", "python", "replay", "startup")
DAYS = ("2025-01-01", "2025-01-02")
"""Half of the simulated traffic is on each."""
EVENTS_PER_SECOND = 200
PAGE_COUNT = 2000
_SITE, _TOKEN = "https://example.com", "the-token-of-a-benchmark"
_ANALYSES = (
    *("rules", f"rules --since {DAYS[1]}", "rules --kind boolean", "itemsets", f"itemsets --since {DAYS[1]}"),
    *("pages", "paths --to /news/*", f"compare {DAYS[0]} {DAYS[1]}"),
)
_OPERATOR_ROUTES = (
    *("/v1/status", "/metrics", "/v1/overview", "/v1/days", "/v1/prefetch", "/v1/near-matches?page=/nwes"),
    *(
        "/v1/rules?kind=recent",
        f"/v1/rules?since={DAYS[1]}",
        "/v1/itemsets",
        "/v1/pages",
        "/v1/paths?to=/news/*",
    ),
    *(f"/v1/compare?before={DAYS[0]}&after={DAYS[1]}", "/v1/flows?page=/&steps=3", "/v1/trends"),
    "/v1/predict?page=/&where=topic:t7",
)
_PUBLIC_ROUTES = ("/recommendations?page=/", "/prefetch-plan?page=/", "/speculation-rules?page=/")
_LIBRDKAFKA_SCRIPT = """
import sys, confluent_kafka
producer = confluent_kafka.Producer({"bootstrap.servers": sys.argv[1], "enable.idempotence": True, "log_level": 0})
for index, line in enumerate(open(sys.argv[3], "rb")):
    producer.produce(sys.argv[2], line)
    if index % 50_000 == 0:
        producer.flush()
producer.flush()
"""
_AIOKAFKA_SCRIPT = """
import sys, aiokafka, uvloop
async def main():
    options = {"bootstrap_servers": sys.argv[1], "enable_idempotence": True, "max_batch_size": 1 << 19}
    async with aiokafka.AIOKafkaProducer(**options) as producer:
        for line in open(sys.argv[3], "rb"):
            await producer.send(sys.argv[2], line)
uvloop.run(main())
"""


class Timing(NamedTuple):
    cpu_seconds: float
    wall_seconds: float


def _get_child_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def time_python(env: Env, *arguments: object) -> Timing:
    """Run a Python subprocess with `arguments`."""
    initial_cpu_seconds, started_at = _get_child_cpu_seconds(), time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], env=env, stdout=subprocess.DEVNULL, check=True)
    return Timing(_get_child_cpu_seconds() - initial_cpu_seconds, time.perf_counter() - started_at)


def time_command(env: Env, *arguments: object) -> Timing:
    return time_python(env, "-m", "nextpage", *arguments)


def simulate_file(path: Path, event_count: int, shape: str = "events") -> float:
    """Write the traffic to `path`, and return the CPU seconds of that command."""
    start = datetime.fromisoformat(DAYS[1]) - timedelta(seconds=event_count // EVENTS_PER_SECOND // 2)
    flags = {"events": event_count, "pages": PAGE_COUNT, "rate": EVENTS_PER_SECOND, "shape": shape}
    arguments = [f"--{name}={value}" for name, value in (flags | {"start": start.isoformat()}).items()]
    initial_cpu_seconds = _get_child_cpu_seconds()
    with path.open("wb") as file:
        subprocess.run([sys.executable, "-m", "nextpage", "simulate", *arguments], stdout=file, check=True)
    return _get_child_cpu_seconds() - initial_cpu_seconds


def time_commands(env: Env, commands: Iterable[str], **paths: Path) -> dict[str, float]:
    """Return the CPU seconds of each of `commands`, in which a word that is a key of `paths` stands for its path."""
    return {
        command: time_command(env, *(paths.get(word, word) for word in command.split())).cpu_seconds
        for command in commands
    }


def measure_file_commands(servers: Servers, traffic_path: Path, event_count: int) -> dict[str, float]:
    env, path = servers.create_namespace(), servers.directory / "input"
    commands = [f"{command} FILE --json" for command in ("sessions", "evaluate", "reproduce", *_ANALYSES)]
    durations = time_commands(env, commands, FILE=traffic_path)
    for shape in "segment", "log", "csv":
        durations[f"simulate --shape {shape}"] = simulate_file(path, event_count, shape)
        durations[f"sessions, {shape}"] = time_command(env, "sessions", path, "--json").cpu_seconds
    rows = simulate_rows(event_count)
    for name in "CSV, newest first", "CSV, UTF-16", "CSV, zstd", "Parquet", "W3C extended log":
        path.write_bytes(ENCODERS[name](rows))
        durations[f"sessions, {name}"] = time_command(env, "sessions", path, "--json").cpu_seconds
    return durations


def time_requests(base_url: str, requests: Iterable[tuple[str, bytes | None]]) -> dict[str, float]:
    """Return the wall seconds of each of `requests`, which are a method with a target, and a body."""
    durations = {}
    for request_line, body in requests:
        method, target = request_line.split()
        headers = {"Authorization": f"Bearer {_TOKEN}"} | ({} if method == "PUT" else {"Origin": _SITE})
        request = Request(base_url + target, body, headers, method=method)
        started_at = time.perf_counter()
        with urlopen(request, timeout=120) as response:
            response.read()
        durations[request_line] = time.perf_counter() - started_at
    return durations


def measure_service(servers: Servers, traffic_path: Path, event_count: int) -> dict[str, float]:
    """Measure the commands, the routes and the `Client`, on the model that a worker learns from `traffic_path`."""
    public_port, catalog_path = find_free_port(), servers.directory / "catalog.jsonl"
    env = servers.create_namespace(window=1, lateness=1, site=_SITE, public_port=public_port, token=_TOKEN)
    paths = {"FILE": traffic_path, "CATALOG": catalog_path, "MODEL": servers.directory / "model"}
    catalog_path.write_bytes(b"\n".join(map(orjson.dumps, generate_rows(event_count // 10))))
    query_paths = read_sessions(traffic_path)[1][: event_count // 100]
    durations = time_commands(env, ["replay FILE"], **paths)
    with Worker(env) as worker:
        servers.wait_until_learned(worker, event_count)
        edits = [f"{command} /news/story-1" for command in ("hide", "unhide", "forget")]
        durations |= time_commands(env, [*edits, "catalog load CATALOG"], **paths)
        batch = orjson.dumps([{"path": path} for path in query_paths[:MAX_BATCH_QUERIES]])
        changed_rows = [orjson.dumps(row | {"title": "New"}) for row in generate_rows(event_count // 100)]
        requests = [(f"GET {route}", None) for route in _OPERATOR_ROUTES]
        writes = [("POST /v1/predict", batch), ("PUT /v1/catalog", b"\n".join(changed_rows))]
        durations |= time_requests(worker.url, [*requests, *writes])
        beacon = orjson.dumps({"visitor": "benchmark", "page": f"{_SITE}/"})
        requests = [(f"GET {route}", None) for route in _PUBLIC_ROUTES]
        durations |= time_commands(env, ["catalog remove /section-1/*"])
        durations["rebuild (wall)"] = time_command(env, "rebuild").wall_seconds
        durations |= time_requests(f"http://127.0.0.1:{public_port}", [*requests, ("POST /events", beacon)])
    commands = [f"{command} --json" for command in ("predict", "status", "catalog list", *_ANALYSES)]
    durations |= time_commands(env, [*commands, "export MODEL", "import MODEL --replace"], **paths)
    with nextpage.Client(env["NEXTPAGE_REDIS"], env["NEXTPAGE_NAMESPACE"]) as client:
        durations["Client, first query"] = measure_cpu_seconds(client.predict)
        return durations | measure_predictions(client, query_paths)


def read_sessions(traffic_path: Path) -> tuple[dict[str, list[str]], list[list[str]]]:
    """Return the events as columns, and the pages of each visitor."""
    events = list(map(orjson.loads, traffic_path.read_bytes().splitlines()))
    pages_by_visitor: dict[str, list[str]] = {}
    for event in events:
        pages_by_visitor.setdefault(event["visitor"], []).append(event["page"])
    return {name: [event[name] for event in events] for name in events[0]}, list(pages_by_visitor.values())


def measure_predictions(model: nextpage.Model | nextpage.Client, paths: list[list[str]]) -> dict[str, float]:
    calls: dict[str, Callable[[], object]] = {
        "predict": lambda: [model.predict(path) for path in paths],
        "predict, where": lambda: [model.predict(path, where={"topic": "t7"}) for path in paths],
        "predict_many": lambda: list(model.predict_many(paths)),
    }
    return {f"{type(model).__name__}.{name}": measure_cpu_seconds(call) for name, call in calls.items()}


def measure_python_api(_: Servers, traffic_path: Path, event_count: int) -> dict[str, float]:
    (columns, sessions), model = read_sessions(traffic_path), nextpage.Model()
    calls: dict[str, Callable[[], object]] = {
        "learn": partial(nextpage.Model().learn, sessions),
        "learn_events": partial(model.learn_events, columns),
        "load_catalog": partial(model.load_catalog, list(generate_rows(event_count // 10))),
        "rules": model.rules,
        "rules, one day": partial(model.rules, since=DAYS[1]),
        "itemsets": model.itemsets,
        "pages": model.pages,
        "paths": partial(model.paths, "/news/*"),
        "compare": partial(model.compare, *DAYS),
        "flows": partial(model.flows, "/", 3),
        "trends": model.trends,
    }
    durations = {f"Model.{name}": measure_cpu_seconds(call) for name, call in calls.items()}
    return durations | measure_predictions(model, sessions[: event_count // 100])


def measure_median_wall_seconds(env: Env, *arguments: object) -> float:
    return statistics.median(time_command(env, *arguments).wall_seconds for _ in range(7))


def benchmark_startup(servers: Servers) -> None:
    records = load_large_site_records()
    with Worker(env := servers.create_namespace(window=1, lateness=1)) as worker:
        servers.wait_until_learned(worker, produce_events(env, records))
    path = [orjson.loads(value)["page"] for _, value in records[:3]]
    help_seconds = measure_median_wall_seconds(env, "--help")
    predict_seconds = measure_median_wall_seconds(env, "predict", *path)
    print(f"--help returns in {help_seconds:.2f} s, predict in {predict_seconds:.2f} s")


def benchmark_replay(servers: Servers, traffic_path: Path) -> None:
    """Compare `replay` with bare producers, which send the lines of `traffic_path` unparsed and without keys."""
    timings: dict[str, list[Timing]] = {"replay": [], "librdkafka": [], "aiokafka": []}
    for _ in range(3):
        env = servers.create_namespace()
        timings["replay"].append(time_command(env, "replay", traffic_path))
        for producer, script in ("librdkafka", _LIBRDKAFKA_SCRIPT), ("aiokafka", _AIOKAFKA_SCRIPT):
            timings[producer].append(
                time_python(env, "-c", script, servers.kafka.address, get_events_topic(env), traffic_path)
            )
    rows = [
        [producer, *map(statistics.median, zip(*runs, strict=True))] for producer, runs in timings.items()
    ]
    print_table(["producer", "CPU s", "wall s"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--events", type=int, default=300_000, help="the larger size")
    arguments = parser.parse_args()
    sections, event_counts = arguments.sections or SECTIONS, (arguments.events // 10, arguments.events)
    functions = {"files": measure_file_commands, "service": measure_service, "python": measure_python_api}
    warm_up_kernels()
    with start_servers() as servers:
        paths = {count: servers.directory / f"{count}.jsonl" for count in event_counts}
        for count, path in paths.items():
            simulate_file(path, count)
        for section in filter(functions.__contains__, sections):
            small, large = (functions[section](servers, path, count) for count, path in paths.items())
            rows = [
                [name, small[name], large[name], f"{large[name] / small[name] / 10:.2f}×"] for name in small
            ]
            headers = [section, *(f"s for {count:,}" for count in event_counts), "cost per item"]
            print_table(headers, rows, describe_hardware())
        if "replay" in sections:
            benchmark_replay(servers, paths[arguments.events])
        if "startup" in sections:
            benchmark_startup(servers)


if __name__ == "__main__":
    main()
