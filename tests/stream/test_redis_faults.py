"""A real worker through a Sentinel failover, a corrupt checkpoint, and a flood of long URLs."""

import json
import random

import pytest
import redis

from deploy.local.services import Sentinel, find_free_port
from nextpage.errors import NextpageError
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from tests.support.comparison import build_settings, compute_digests, learn_from_files, read_stored_digests
from tests.support.polling import wait_until
from tests.support.workers import SHORT_WINDOW_ENV, Worker, produce_records, run_nextpage

SENTINEL_PASSWORD = "sentinel-hunter2"


@pytest.fixture
def replicated_redis(start_redis, tmp_path):
    """Return a primary, its replica and their Sentinel."""
    primary = start_redis()
    replica = start_redis("--replicaof", "127.0.0.1", primary.port)
    wait_until(lambda: redis.Redis(port=replica.port).info("replication")["master_link_status"] == "up")
    lines = [
        f"requirepass {SENTINEL_PASSWORD}",
        f"sentinel down-after-milliseconds {Sentinel.primary_name} 1500",
    ]
    sentinel = Sentinel(tmp_path / "sentinel", find_free_port(), primary, lines)
    sentinel.start()
    yield primary, replica, sentinel
    sentinel.kill()


def test_counts_are_exact_after_sentinel_failover_and_corruption(env, namespace, replicated_redis, tmp_path):
    primary, replica, sentinel = replicated_redis
    addresses = f"127.0.0.1:{find_free_port()},{sentinel.address}"  # The first Sentinel is down.
    url = f"redis+sentinel://{addresses}/{sentinel.primary_name}/2?sentinel_password={SENTINEL_PASSWORD}"
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_REDIS=url)
    client, path = redis.Redis(port=replica.port, db=2), tmp_path / "events.jsonl"
    events = [{"visitor": index // 9, "page": f"/{index % 7}", "time": 1.7e9 + index} for index in range(400)]
    records = [(str(event["visitor"]), event) for event in events]
    path.write_text("\n".join(map(json.dumps, events)))
    expected_digests = compute_digests(learn_from_files(env, path))

    with Worker(env) as worker:
        produce_records(worker.wait_until_ready().env, records[:200])
        worker.wait_until_caught_up(200)
        assert "+slave" in sentinel.log_path.read_text()
        primary.kill()
        produce_records(env, records[200:])
        assert worker.send_request("/readyz")[0] == 200
        wait_until(lambda: client.info("replication")["role"] == "master")
        worker.wait_until_caught_up(400, timeout_s=15)
        assert read_stored_digests(env) == expected_digests
        client.lpush(f"{namespace}:queries", '{"id": "q", "path": ["/1"]}')
        expected_answer = worker.predict(path=["/1"])
        assert json.loads(client.blpop(f"{namespace}:answer:q", 4)[1]) == {**expected_answer, "id": "q"}
        wait_until(lambda: json.loads(client.get(f"{namespace}:next:/1")) == expected_answer, 10)
        assert worker.stop() == 0
        assert client.hkeys(f"{namespace}:workers") == [b"generation"]
        assert "Traceback" not in worker.log
        assert SENTINEL_PASSWORD not in worker.log

    for key in client.keys(f"{namespace}:blob:*"):
        client.append(key, b"\0")
    with Worker(env) as worker:
        assert worker.wait_until_ready().wait_until_caught_up(400)["gap"] == 0
        assert read_stored_digests(env) == expected_digests
        assert "is missing or corrupt. Relearning the model from Kafka" in worker.log
        assert "Traceback" not in worker.log

    sentinel_env = {**env, "NEXTPAGE_REDIS": f"redis://:{SENTINEL_PASSWORD}@{sentinel.address}"}
    with pytest.raises(NextpageError, match="is a Sentinel"):
        CheckpointStore(build_settings(sentinel_env)).check_server()


def test_distinct_long_pages_stay_within_the_byte_budgets(env, namespace, start_redis):
    """At 40 KB for each answer, the precomputed keys alone would need over a gigabyte."""
    rng, server = random.Random(0), start_redis("--appendonly", "no")
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_REDIS=server.url, NEXTPAGE_MIN_VISITORS="1")
    letters = "".join(rng.choices("ghijklmnopqrstuvwxyz", k=1 << 20))
    events = [
        {"visitor": index // 10, "page": f"/{letters[index * 30 : index * 30 + 1999]}", "time": 1.7e9 + index}
        for index in range(30_000)
    ]
    client = redis.Redis(port=server.port)
    with Worker(env) as worker:
        produce_records(worker.wait_until_ready().env, [(str(event["visitor"]), event) for event in events])
        assert worker.wait_until_caught_up(30_000)["events"]["learned"] == 30_000
        run_nextpage(env, "hide", "/absent")  # This returns once every key has been written.
        assert len(client.keys(f"{namespace}:next:*")) > 1000
        peak_bytes = client.info("memory")["used_memory_peak"]
        print(f"Redis peaked at {peak_bytes >> 20} MB")
        assert peak_bytes < 300 << 20
