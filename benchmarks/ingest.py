"""Ingest cost compared with other stream processors: `python -m benchmarks.ingest`.

Each implementation starts on an empty topic. Once it is idle, the events are produced at the maximum rate. The
cost is the CPU time of the implementation and of Redis, from then until its counts are durable and it is idle.
"""

import argparse
import statistics
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.harness import Servers, get_events_topic, produce_events, start_servers
from benchmarks.inputs import Record, get_record_generators
from benchmarks.measurement import describe_hardware, get_cpu_seconds, get_peak_memory_mb
from deploy.local.services import ROOT, fetch_maven_jars
from nextpage.cli.output import print_table
from nextpage.mining.rules import extract_recent_rules
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.redis.reader import read_snapshot
from tests.support.comparison import build_settings
from tests.support.polling import wait_until
from tests.support.workers import Worker

IMPLEMENTATIONS = ("nextpage", "bare", "quix", "kafka-streams", "faust_tables")
_JAVA_SOURCE_DIRECTORY = Path(__file__).parent / "peers" / "kafka-streams"
_JAVA_MAIN_CLASS = "RecentRuleCounter"
_QUIX_PYTHON = str(ROOT / ".venv" / "quix" / "bin" / "python")
_FAUST_EVENT_LIMIT = 1_000_000
"""`faust_tables` is skipped from this event count on, since each run would take many minutes."""


@dataclass(frozen=True)
class RunResult:
    cpu_us_per_event: float
    peak_memory_mb: int
    count_histogram: Counter[int] | None
    """The number of rules with each count. None if the implementation counts nothing, or has pruned rules."""


def _wait_until_idle(pid: int) -> None:
    """Wait until `pid` has been idle for 4 s, which exceeds any delay in joining a consumer group."""
    cpu_samples = [0.0]
    while len(cpu_samples) < 6 or cpu_samples[-1] - cpu_samples[-5] > 0.15:
        time.sleep(1)
        cpu_samples.append(get_cpu_seconds(pid))


def _build_count_histogram(snapshot: ModelSnapshot) -> Counter[int] | None:
    if snapshot.state.progress.dropped_rule_count:
        return None
    return Counter(extract_recent_rules(snapshot.counts, snapshot.vocabulary.keys, 0, 0).count.tolist())


def run_worker(servers: Servers, records: Sequence[Record], python: str = sys.executable) -> RunResult:
    """Measure a worker of the nextpage that `python` has installed, including its precomputed predictions."""
    env = servers.create_namespace()
    with Worker(env, python=python) as worker:
        pids = worker.process.pid, servers.redis.pid
        wait_until(lambda: worker.send_request("/readyz")[0] == 200)
        _wait_until_idle(pids[0])
        initial_cpu_seconds = get_cpu_seconds(*pids)
        servers.wait_until_learned(worker, produce_events(env, records))
        cpu_seconds = _measure_until_idle(*pids) - initial_cpu_seconds
        peak_memory_mb = get_peak_memory_mb(pids[0])
    count_histogram = read_snapshot(build_settings(env), _build_count_histogram)
    return RunResult(cpu_seconds / len(records) * 1e6, peak_memory_mb, count_histogram)


def _measure_until_idle(*pids: int) -> float:
    """Return the CPU seconds of `pids` at the end of the first second in which they use under 0.3 s."""
    cpu_seconds = get_cpu_seconds(*pids)
    while True:
        time.sleep(1)
        previous_cpu_seconds, cpu_seconds = cpu_seconds, get_cpu_seconds(*pids)
        if cpu_seconds - previous_cpu_seconds < 0.3:
            return cpu_seconds


@cache
def _compile_java_peer(output_directory: Path) -> list[str]:
    """Compile the Kafka Streams peer, and return the command that runs it."""
    classpath = f"{fetch_maven_jars(_JAVA_SOURCE_DIRECTORY / 'pom.xml')}/*"
    source_path = _JAVA_SOURCE_DIRECTORY / f"{_JAVA_MAIN_CLASS}.java"
    subprocess.run(["javac", "-cp", classpath, "-d", output_directory, source_path], check=True)
    return [
        "java",
        "-XX:+UseParallelGC",
        "-Xms1g",
        "-cp",
        f"{classpath}:{output_directory}",
        _JAVA_MAIN_CLASS,
    ]


def run_peer(servers: Servers, name: str, records: Sequence[Record]) -> RunResult:
    env = servers.create_namespace()
    if name == "kafka-streams":
        program = _compile_java_peer(servers.directory)
    else:
        program = [_QUIX_PYTHON if name == "quix" else sys.executable, "-m", f"benchmarks.peers.{name}"]
    state_directory = servers.directory / uuid.uuid4().hex
    arguments = [
        servers.kafka.address,
        get_events_topic(env),
        len(records),
        state_directory,
        servers.redis.url,
    ]
    command = [*program, *map(str, arguments)]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        try:
            assert peer.stdout
            _wait_until_idle(peer.pid)
            initial_cpu_seconds = get_cpu_seconds(peer.pid, servers.redis.pid)
            produce_events(env, records)
            assert any(line.endswith("done\n") for line in peer.stdout), f"{name} exited before `done`"
            cpu_seconds = get_cpu_seconds(peer.pid, servers.redis.pid) - initial_cpu_seconds
            peak_memory_mb = get_peak_memory_mb(peer.pid)
            print(file=peer.stdin, flush=True)
            count_histogram = Counter(map(int, peer.stdout.readline().split()))
        finally:
            peer.kill()
    return RunResult(cpu_seconds / len(records) * 1e6, peak_memory_mb, count_histogram or None)


def compare_implementations(
    servers: Servers,
    records: Sequence[Record],
    names: Sequence[str],
    round_count: int,
    pythons: Mapping[str, str],
) -> list[list[object]]:
    """Return a table row for each of `names`, with its cost relative to the first.

    `pythons` has the interpreter of each name that is a version of nextpage.
    """
    results: dict[str, list[RunResult]] = {name: [] for name in names}
    for _ in range(round_count):
        for name in names:
            results[name].append(
                run_worker(servers, records, pythons[name])
                if name in pythons
                else run_peer(servers, name, records)
            )
    histograms = [run.count_histogram for runs in results.values() for run in runs if run.count_histogram]
    assert all(histogram == histograms[0] for histogram in histograms), f"rule counts differ between {names}"
    rows: list[list[object]] = []
    for name, runs in results.items():
        ratios = [
            run.cpu_us_per_event / baseline.cpu_us_per_event
            for run, baseline in zip(runs, results[names[0]], strict=True)
        ]
        rows.append(
            [
                name,
                round(statistics.median(run.cpu_us_per_event for run in runs), 2),
                f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})",
                max(run.peak_memory_mb for run in runs),
                "equal" if runs[0].count_histogram else "–",
            ]
        )
    return rows


def main() -> None:
    generators = get_record_generators()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", nargs="+", choices=list(generators), default=list(generators))
    parser.add_argument("--sizes", nargs="+", type=int, choices=[1, 10], default=[1, 10])
    parser.add_argument("--contenders", nargs="+", choices=IMPLEMENTATIONS, default=IMPLEMENTATIONS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--baseline", nargs="+", default=[], metavar="PYTHON", help="the interpreters of other versions"
    )
    arguments = parser.parse_args()
    pythons = {"nextpage": sys.executable} | {python: python for python in arguments.baseline}
    print(describe_hardware())
    for site in arguments.sites:
        for scale in arguments.sizes:
            records = list(generators[site](scale))
            skipped_names = ("faust_tables",) if len(records) >= _FAUST_EVENT_LIMIT else ()
            names = [name for name in arguments.contenders if name not in skipped_names] + arguments.baseline
            with start_servers() as servers:
                rows = compare_implementations(servers, records, names, arguments.rounds, pythons)
            headers = ["implementation", "CPU µs per event", "cost ÷ ours", "peak MB", "counts"]
            print_table(headers, rows, f"{site}, {len(records):,} events")


if __name__ == "__main__":
    main()
