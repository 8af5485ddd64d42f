"""Outages and misconfigurations, one at a time. `tests/chaos` combines faults."""

import json

import pytest
import redis

from deploy.local.services import Kafka, Redis, find_free_port
from nextpage.learning.pipeline import Pipeline
from nextpage.snapshot.status import build_status
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from tests.support.comparison import (
    build_settings,
    compute_digests,
    learn_from_files,
    read_stored_digests,
    select_status_counts,
)
from tests.support.polling import wait_until
from tests.support.workers import (
    SHORT_WINDOW_ENV,
    Worker,
    create_admin_client,
    create_topic,
    get_error_line,
    produce_records,
    run_nextpage,
)


def test_worker_waits_for_servers_at_startup_and_predicts_during_outages(env, tmp_path):
    kafka, redis_server = (
        Kafka(tmp_path / "kafka", find_free_port()),
        Redis(tmp_path / "redis", find_free_port()),
    )
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_KAFKA=kafka.address, NEXTPAGE_REDIS=redis_server.url)

    def is_waiting_for(name, expected_status_code=200):
        status_code, body = worker.send_request("/readyz")
        return (
            status_code == expected_status_code
            and f"{name} at 127.0.0.1".encode() in body
            and worker.send_request("/healthz")[0] == 200
        )

    try:
        with Worker(env) as worker:
            for name, server in ("Redis", redis_server), ("Kafka", kafka):
                # Once it has loaded the model from Redis, the worker can answer without Kafka.
                wait_until(lambda name=name: is_waiting_for(name, 503 if name == "Redis" else 200))
                assert f"{name} at {server.address} cannot be reached" in worker.log
                server.start()
            worker.wait_until_ready()
            produce_records(
                env,
                [{"visitor": 1, "page": page, "time": time} for time, page in enumerate(["/a", "/b"], 10**9)],
            )
            worker.wait_until_caught_up(2)
            for name, server in ("Redis", redis_server), ("Kafka", kafka):
                server.kill()
                wait_until(lambda name=name: is_waiting_for(name))
                assert worker.predict(path=["/a"])["predictions"][0]["page"] == "/b"
            assert worker.get_status()["lag"] is None
            assert worker.stop() == 0
            assert "Traceback" not in worker.log
    finally:
        kafka.kill()
        redis_server.kill()


def test_standby_takes_over_when_learner_is_killed_mid_stream(env, worker, tmp_path):
    path = tmp_path / "traffic.jsonl"
    path.write_text(run_nextpage(None, "simulate", "--events", 200_000).stdout)
    records = [(json.loads(line)["visitor"], line) for line in path.read_bytes().splitlines()]
    with Worker(env, use_free_ports=True) as survivor:
        survivor.wait_until_ready()
        produce_records(env, records[:100_000])
        wait_until(lambda: survivor.get_status()["events"]["learned"])
        produce_records(env, records[100_000:])
        assert "Learning from" not in survivor.log
        worker.kill()
        wait_until(
            lambda: survivor.send_request("/v1/predict?page=/")[0] != 200 or "Learning from" in survivor.log
        )
        assert survivor.predict(path=["/"])["predictions"]
        expected_snapshot = learn_from_files(env, path)
        assert select_status_counts(survivor.wait_until_caught_up(200_000)) == select_status_counts(
            build_status(expected_snapshot)
        )
        assert read_stored_digests(env) == compute_digests(expected_snapshot)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("WINDOW", "soon", "NEXTPAGE_WINDOW: Input should be a valid number"),
        ("REDIS", "localhost", "NEXTPAGE_REDIS: give a URL"),
        ("REDIS", "redis://localhost?ssl=true", "begin it with rediss://"),
        ("KAFKA", "http://localhost:9092", "NEXTPAGE_KAFKA: give host:port"),
        ("KAFKA_PASSWORD", "hunter2", "a Kafka user needs NEXTPAGE_KAFKA_SECURITY"),
        ("SESSION_GAP", "60", "NEXTPAGE_SESSION_GAP is 60, but the stored model was learned with 1800"),
    ],
)
def test_invalid_setting_aborts_startup(env, name, value, message):
    store = CheckpointStore(build_settings(env))
    store.read_checkpoint(lambda base: store.commit_manifest(base, Pipeline(store.settings).dump_manifest()))
    line = get_error_line(run_nextpage({**env, f"NEXTPAGE_{name}": value}, "worker", check=False))
    assert message in line
    assert "hunter2" not in line


def test_refused_group_join_exits_with_the_brokers_reason(env):
    env["NEXTPAGE_KAFKA_SESSION_TIMEOUT"] = "2"  # The broker's minimum is 6 s.
    line = get_error_line(run_nextpage(env, "worker", "--role", "intake", check=False))
    assert "INVALID_SESSION_TIMEOUT" in line
    assert "NEXTPAGE_KAFKA_SESSION_TIMEOUT is 2 s" in line


def test_checkpoint_of_newer_format_aborts_startup(env, namespace):
    redis.Redis.from_url(env["NEXTPAGE_REDIS"]).hset(
        f"{namespace}:checkpoint", mapping={"token": "t", "manifest": '{"format":99}'}
    )
    for command in "worker", "status", "predict":
        assert "has format 99" in get_error_line(run_nextpage(env, command, check=False))


def test_redis_eviction_policy_aborts_startup(env, tmp_path):
    redis_server = Redis(
        tmp_path, find_free_port(), ["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"]
    )
    redis_server.start()
    try:
        assert "noeviction" in get_error_line(
            run_nextpage({**env, "NEXTPAGE_REDIS": redis_server.url}, "worker", check=False)
        )
    finally:
        redis_server.kill()


@pytest.mark.parametrize("command", [["status"], ["predict", "/"], ["hide", "/"], ["export", "file"]])
def test_command_reports_unreachable_server_without_password(env, command):
    env.update(
        NEXTPAGE_KAFKA=f"127.0.0.1:{find_free_port()}",
        NEXTPAGE_REDIS=f"redis://:hunter2@127.0.0.1:{find_free_port()}",
    )
    line = get_error_line(run_nextpage(env, *command, check=False))
    assert "cannot be reached" in line
    assert "hunter2" not in line


def test_deleting_topics_neither_duplicates_nor_loses_counts(env, worker, namespace):
    def delete_topics(*suffixes):
        admin = create_admin_client(env)
        for future in admin.delete_topics([f"{namespace}.{suffix}" for suffix in suffixes]).values():
            future.result()

    def build_events(count):
        return [(str(visitor), {"visitor": visitor, "page": f"/{count}"}) for visitor in range(count)]

    produce_records(env, build_events(100))
    worker.wait_until_caught_up(100)
    worker.stop()
    delete_topics("events")
    create_topic(env, f"{namespace}.events", 6)
    produce_records(env, build_events(300))
    with Worker(env) as worker:
        worker.wait_until_ready().wait_until_caught_up(400)
        worker.stop()
    delete_topics("meta")
    assert "has no salt record" in get_error_line(run_nextpage(env, "worker", check=False))
    delete_topics("clicks")
    with Worker(env) as worker:
        produce_records(worker.wait_until_ready().env, build_events(10))
        assert worker.wait_until_caught_up(410)["gap"] == 0


def test_dotenv_file_accepts_utf8_and_rejects_utf16(tmp_path):
    (tmp_path / ".env").write_text("# café\r\nNEXTPAGE_NAMESPACE='shop'\r\nOTHER=1", "utf-8-sig")
    assert "shop.events" in run_nextpage({}, "topics", cwd=tmp_path).stdout
    (tmp_path / ".env").write_text("NEXTPAGE_NAMESPACE=shop", "utf-16")
    assert "not UTF-8" in get_error_line(run_nextpage({}, "topics", cwd=tmp_path, check=False))
