"""Stress tests of the service: `python -m benchmarks.operations [NAME…]`."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import orjson

from benchmarks.harness import PARTITION_COUNT, Servers, produce_events, start_servers
from benchmarks.inputs import DATA_DIRECTORY, SPLIT_NAMES, read_records, simulate_records
from benchmarks.measurement import describe_hardware, get_cpu_seconds, get_peak_memory_mb
from nextpage import evaluate
from nextpage.cli.process_tuning import tune_process
from nextpage.config.options import Options
from nextpage.evaluation.click_results import ClickResults
from nextpage.ingest.files.file_source import FileSource
from nextpage.learning.messages import EventBatch, OffsetHeartbeat
from nextpage.learning.pipeline import Pipeline
from nextpage.predict.predictor import Predictor
from nextpage.predict.warm_up import warm_up_kernels
from nextpage.sessions.paths import Paths
from nextpage.sessions.session_log import read_sessions
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.messages import decode_message, encode_batch, encode_message
from nextpage.storage.redis.reader import read_snapshot
from tests.support.comparison import build_settings
from tests.support.polling import wait_until
from tests.support.workers import Worker, run_json_command

_MESSAGES_PER_FETCH = 8


def _get_data_path(relative_path: str) -> Path:
    assert DATA_DIRECTORY, "NEXTPAGE_DATA is not set"
    return DATA_DIRECTORY / relative_path


def _measure_ingest_us(
    servers: Servers, worker: Worker, records: Iterable[tuple[bytes | None, bytes]], learned_count: int = 0
) -> float:
    """Return the CPU µs per event that `worker` and Redis use to learn `records`, after `learned_count` others."""
    pids = worker.wait_until_ready().process.pid, servers.redis.pid
    initial_cpu_seconds = get_cpu_seconds(*pids)
    event_count = produce_events(worker.env, records)
    servers.wait_until_learned(worker, learned_count + event_count)
    return (get_cpu_seconds(*pids) - initial_cpu_seconds) / event_count * 1e6


def benchmark_msnbc(servers: Servers) -> Iterator[str]:
    """Send all of msnbc without keys to a running worker, and compare the stored rules with the file's."""
    input_path = _get_data_path("msnbc990928.seq.gz")
    records = [(None, value) for _, value in read_records(input_path)]
    with Worker(env := servers.create_namespace()) as worker:
        us_per_event = _measure_ingest_us(servers, worker, records)
        yield f"{us_per_event:.2f} µs per event, {get_peak_memory_mb(worker.process.pid)} MB"
        yield str(run_json_command(env, "status")["events"])
    for kind in "ordered", "recent":
        arguments = ["rules", "--kind", kind, "--limit", 0, "--min-support", 0, "--min-confidence", 0]
        stored_rules = run_json_command(env, *arguments)
        assert stored_rules == run_json_command(env, *arguments, input_path)
        yield f"the store's {len(stored_rules):,} {kind} rules equal the file's"


def benchmark_splits(servers: Servers) -> Iterator[str]:
    """Evaluate `blend` on each `test` split, with `train` learned through Kafka and Redis, and from the file."""
    for site in SPLIT_NAMES:
        train_path, test_path = (_get_data_path(f"splits/{site}.{part}.seq.gz") for part in ("train", "test"))
        with Worker(env := servers.create_namespace()) as worker:
            worker.wait_until_ready()
            servers.wait_until_learned(worker, run_json_command(env, "replay", train_path)["sent"])
        stream_mrr = read_snapshot(build_settings(env), partial(_compute_mrr, test_path))
        file_mrr = evaluate(train_path, test_path, strategy="blend")[0]["mrr@20"]
        yield f"{site}: MRR@20 {stream_mrr:.4f} from Redis, {file_mrr:.4f} from the file"


def _compute_mrr(test_path: Path, snapshot: ModelSnapshot) -> float:
    session_log = read_sessions(FileSource([str(test_path)], Options()).read_views(), Options())
    page_ids = snapshot.vocabulary.map_ids_from(session_log.vocabulary).take(session_log.paths.pages)
    sessions = Paths(page_ids, session_log.paths.lengths)
    strategy = Predictor(snapshot).get_strategy("blend")
    results = ClickResults.from_strategy(strategy, sessions, np.flatnonzero(sessions.position), False)
    return results.compute_metrics()["mrr@20"]


def benchmark_learner(_: Servers) -> Iterator[str]:
    """Measure the throughput from encoded `NS.clicks` messages to the model, without servers."""
    messages, end_offsets = [encode_message(OffsetHeartbeat({}, 0, 0))], [0] * PARTITION_COUNT
    for views in FileSource([str(_get_data_path("msnbc990928.seq.gz"))], Options()).read_views():
        for partition, start_offset in enumerate(end_offsets):
            partition_views = views.take(views.visitor % PARTITION_COUNT == partition)
            end_offset = end_offsets[partition] = start_offset + len(partition_views)
            offsets = np.arange(start_offset, end_offset)
            messages += encode_batch(
                EventBatch(str(partition), start_offset, end_offset, 0, offsets, partition_views)
            )
    tune_process()
    warm_up_kernels()
    pipeline, started_at = Pipeline(Options()), time.process_time()
    for start_offset in range(0, len(messages), _MESSAGES_PER_FETCH):
        end_offset = start_offset + _MESSAGES_PER_FETCH
        pipeline.consume_messages(
            map(decode_message, messages[start_offset:end_offset]), start_offset, end_offset
        )
    cpu_seconds = time.process_time() - started_at
    yield f"{pipeline.learner.progress.read_count / cpu_seconds:,.0f} events per CPU second"


def benchmark_failover(servers: Servers) -> Iterator[str]:
    """Kill the active learner under live traffic, while the standby is queried continuously."""
    env, stop = servers.create_namespace(window=1, lateness=0.5), threading.Event()

    def generate_traffic() -> None:
        for index in count():
            produce_events(env, [(None, orjson.dumps({"visitor": index % 9, "page": f"/{index % 7}"}))] * 20)
            if stop.wait(0.2):
                return

    with Worker(env) as active, Worker(active.wait_until_ready().env, use_free_ports=True) as standby:
        (traffic_thread := threading.Thread(target=generate_traffic)).start()
        wait_until(lambda: standby.wait_until_ready().get_status()["events"]["learned"])
        active.kill()
        killed_at, status_codes = time.monotonic(), []
        time.sleep(0.5)
        learned_count = standby.get_status()["events"]["learned"]
        while standby.get_status()["events"]["learned"] == learned_count:
            status_codes.append(standby.send_request("/v1/predict?page=/1")[0])
        yield f"learning resumed after {time.monotonic() - killed_at:.1f} s"
        stop.set()
        traffic_thread.join()
        yield f"{sum(code != 200 for code in status_codes)} of {len(status_codes):,} queries failed"


def _generate_session_records(
    start: int, end: int, open_count: int, has_second_views: bool
) -> Iterator[tuple[bytes, bytes]]:
    """Start a session for each visitor in `start:end`, at the rate that keeps `open_count` sessions open.

    With `has_second_views`, each is followed by a view in a random open session.
    """
    rng = np.random.default_rng(start)
    for batch_start in range(start, end, 50_000):
        visitors = np.arange(batch_start, min(end, batch_start + 50_000))
        times_ms = 1_700_000_000_000 + visitors * 1_800_000 // open_count
        if has_second_views:
            open_visitors = visitors - rng.integers(1, open_count * 9 // 10, len(visitors))
            visitors, times_ms = np.column_stack([visitors, open_visitors]).ravel(), times_ms.repeat(2)
        pages = rng.zipf(1.3, len(visitors)) % 200
        for row in zip(visitors.tolist(), pages.tolist(), times_ms.tolist(), strict=True):
            yield b"v%d" % row[0], b'{"visitor":"v%d","page":"/%d","time":%d}' % row


def benchmark_open_sessions(servers: Servers) -> Iterator[str]:
    """Measure 2 million events with 100,000 and with 10 million sessions open, then SIGKILL and restart."""
    servers.redis_client.config_set("slowlog-log-slower-than", 2000)
    servers.redis_client.config_set("slowlog-max-len", 100_000)
    for open_count in 100_000, 10_000_000:
        env, warm_up_count = servers.create_namespace(), max(open_count, 2_000_000)
        servers.redis_client.slowlog_reset()
        with Worker(env) as worker:
            _measure_ingest_us(
                servers, worker, _generate_session_records(0, warm_up_count, open_count, False)
            )
            records = _generate_session_records(warm_up_count, warm_up_count + 1_000_000, open_count, True)
            us_per_event = _measure_ingest_us(servers, worker, records, warm_up_count)
            worker_mb, redis_mb = map(get_peak_memory_mb, (worker.process.pid, servers.redis.pid))
            session_count = worker.get_status()["sessions"]["open"]
            yield f"{session_count:,} open sessions: {us_per_event:.2f} µs per event"
            yield f"worker {worker_mb} MB, Redis {redis_mb} MB"
    restarted_at = time.monotonic()
    with Worker(env) as worker:
        wait_until(lambda: "Learning from" in worker.wait_until_ready().log)
        yield f"learning resumed {time.monotonic() - restarted_at:.1f} s after the restart"
    yield f"{servers.redis_client.slowlog_len()} Redis commands took 2 ms or more"
    for entry in sorted(servers.redis_client.slowlog_get(100_000), key=lambda entry: -entry["duration"])[:3]:
        yield f"slow Redis command: {entry['command'].split()[0].decode()}, {entry['duration'] / 1000:.1f} ms"


def benchmark_backlog(servers: Servers) -> Iterator[str]:
    """Start a worker on a backlog. One partition holds half of it, and so lags far behind the others.

    The site has six pages, so the model has the same size after either backlog.
    """
    for event_count in 2_000_000, 20_000_000:
        env = servers.create_namespace()
        produce_events(env, simulate_records(event_count, 6), lambda key: max(0, int(key[1:]) % 10 - 4))
        with Worker(env) as worker:
            servers.wait_until_learned(worker, event_count)
            yield f"{event_count:,} events: {get_peak_memory_mb(worker.process.pid)} MB"


def benchmark_many_pages(servers: Servers) -> Iterator[str]:
    """Send 20 million events over a million pages, with the default budget."""
    with Worker(servers.create_namespace()) as worker:
        yield f"{_measure_ingest_us(servers, worker, simulate_records(20_000_000, 1_000_000)):.1f} µs per event"
        worker_mb, redis_mb = map(get_peak_memory_mb, (worker.process.pid, servers.redis.pid))
        yield f"worker {worker_mb} MB, Redis {redis_mb} MB"
        status = worker.get_status()
        yield str({field: status[field] for field in ("pages", "budget", "dropped")})


SCENARIOS: dict[str, Callable[[Servers], Iterator[str]]] = {
    "msnbc": benchmark_msnbc,
    "splits": benchmark_splits,
    "learner": benchmark_learner,
    "failover": benchmark_failover,
    "open_sessions": benchmark_open_sessions,
    "backlog": benchmark_backlog,
    "many_pages": benchmark_many_pages,
}
_SCENARIOS_REQUIRING_DATA = ("msnbc", "splits", "learner")


def main() -> None:
    print(describe_hardware())
    default_names = [name for name in SCENARIOS if DATA_DIRECTORY or name not in _SCENARIOS_REQUIRING_DATA]
    for name in sys.argv[1:] or default_names:
        with start_servers() as servers:
            for line in SCENARIOS[name](servers):
                print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
