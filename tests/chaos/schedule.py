"""One schedule: send a file in chunks, inject a fault after each, and compare the counts with one pass over it."""

import json
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from nextpage.snapshot.status import build_status
from nextpage.storage.redis.checkpoint_store import CorruptCheckpointError
from nextpage.storage.redis.reader import read_snapshot
from tests.chaos.cluster import FAULTS, ChaosCluster
from tests.chaos.traffic import produce_traffic, write_traffic
from tests.support.comparison import (
    build_settings,
    compute_digests,
    count_days,
    learn_from_files,
    read_stored_digests,
    select_status_counts,
)
from tests.support.polling import wait_until


def exit_on_sigterm():
    """Make a pool's process stop its servers when the pool terminates it, as after Ctrl-C."""
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))


def run_and_summarize(seed, traffic, **options):
    """Run a schedule in a temporary directory, which is kept on failure. Returns whether it passed, and a line."""
    directory, started_at = Path(tempfile.mkdtemp(prefix=f"nextpage-chaos-{seed}-")), time.monotonic()
    initial_cpu_s = sum(os.times()[:4])
    traffic = traffic or ("irregular" if seed % 2 else "ordered")
    label = f"seed {seed}, {traffic} traffic"
    try:
        fault_names = run_schedule(directory, seed, is_irregular=traffic == "irregular", **options)
    except Exception as error:
        (directory / "traceback.log").write_text(traceback.format_exc())
        return False, f"{label}: FAILED, with logs in {directory}: {repr(error)[-1500:]}"
    shutil.rmtree(directory)
    durations = f"{time.monotonic() - started_at:.0f} s, {sum(os.times()[:4]) - initial_cpu_s:.0f} CPU s"
    return True, f"{label}: exact after {', '.join(fault_names)} ({durations})"


def run_schedule(directory, seed, event_count, faults=7, sabotage=None, is_irregular=False, timeout_s=180):
    """Return the names of the injected faults. Raises `AssertionError` unless every count is exact.

    `faults` is a list of fault names, or the number of faults to choose by `seed`. `is_irregular` adds late events
    and wrong clocks.
    """
    rng = random.Random(seed)
    fault_names = rng.sample(FAULTS, faults) if isinstance(faults, int) else faults
    records = write_traffic(directory / "traffic.jsonl", seed, event_count, is_irregular)
    with ChaosCluster(directory, rng, {"NEXTPAGE_WINDOW": "2"}, sabotage) as cluster:
        try:
            cluster.start()
            chunk_size = len(records) // len(fault_names) + 1
            for index, fault_name in enumerate(fault_names):
                produce_traffic(cluster.env, records[index * chunk_size : (index + 1) * chunk_size])
                time.sleep(rng.uniform(0, 0.6))
                with (directory / "faults.log").open("a") as log:
                    print(time.strftime("%H:%M:%S", time.gmtime()), fault_name, file=log)
                getattr(cluster, fault_name)()
                time.sleep(rng.uniform(0, 2))
                cluster.check_blobs_exist()
                cluster.maybe_take_snapshot()
            expected = learn_from_files(cluster.env, directory / "traffic.jsonl")
            _assert_exact_counts(cluster, expected, is_irregular, timeout_s)
            wait_until(lambda: _assert_current_predictions(cluster, expected.page_count), timeout_s, 0.5)
            for worker in cluster.all_workers:
                assert "Traceback" not in worker.log, worker.log
        finally:
            for index, worker in enumerate(cluster.all_workers):
                (directory / f"worker-{index}.log").write_text(worker.log)
    return fault_names


def _assert_exact_counts(cluster, expected, is_irregular, timeout_s):
    # A late event has the decay weight of its arrival, and a wrong clock changes when its session closes.
    digest_options = {"tables": ("moves", "ordered"), "columns": ("count",)} if is_irregular else {}
    expected_counts = _select_counts(build_status(expected), is_irregular)

    def get_caught_up_state():
        """Require every worker to be caught up, so that none still reports a checkpoint that Redis has lost."""
        cluster.check_blobs_exist()
        for worker in cluster.workers:
            if worker.process.poll() is not None:
                return f"code {worker.process.returncode}: {worker.log}"
        # Polling the metrics is cheaper than polling the status.
        assert b"nextpage_events_pending 0" in cluster.workers[0].send_request("/metrics")[1]
        statuses = [worker.get_status() for worker in cluster.workers]
        assert all(status["lag"] == status["events"]["pending"] == 0 for status in statuses), statuses
        for worker in cluster.workers:
            body = worker.send_request("/readyz")[1]
            assert b'"problems":[]' in body, (body, _list_failing_components(worker))
        try:
            return statuses, read_stored_digests(cluster.env, **digest_options)
        except CorruptCheckpointError as error:  # No worker had read that blob. The learner now repairs it.
            raise AssertionError(error) from None

    time.sleep(1)
    state = wait_until(get_caught_up_state, timeout_s, 1)
    assert isinstance(state, tuple), f"a worker has exited: {state}"
    statuses, digests = state
    for status in statuses:
        counts = _select_counts(status, is_irregular)
        assert (counts, status["gap"]) == (expected_counts, 0), (counts, status["gap"], expected_counts)
    expected_digests = compute_digests(expected, **digest_options)
    assert digests == expected_digests, f"the counts differ: {digests}, expected {expected_digests}"
    if not is_irregular:  # A wrong clock is corrected only in a stream.
        assert read_snapshot(build_settings(cluster.env), count_days) == count_days(expected)


def _list_failing_components(worker):
    return re.findall(rb'nextpage_component_healthy{component="(.*)"} 0', worker.send_request("/metrics")[1])


def _select_counts(status, is_irregular):
    counts = select_status_counts(status)
    if is_irregular:
        return {name: counts[name] for name in ("events", "pages", "dropped")} | {
            "sessions": sum(counts["sessions"].values())
        }
    return counts


def _assert_current_predictions(cluster, page_count):
    """Assert that every page has a key, and that all are from the final model."""
    client, worker = cluster.redis_client, cluster.workers[0]
    keys = sorted(client.keys("chaos:next:*"))
    assert len(keys) == page_count, f"{len(keys)} precomputed keys for {page_count} pages"
    answers = dict(zip(keys, map(json.loads, client.mget(keys)), strict=True))
    assert {answer["as_of"] for answer in answers.values()} == {worker.predict()["as_of"]}
    for key in cluster.rng.sample(keys, 20):
        assert answers[key] == worker.predict(path=[key.decode().removeprefix("chaos:next:")]), key
    return True
