"""Everything that release 92ff3ac stored opens whole. `formats/README.md` describes the fixtures."""

import gzip
import json
import shutil
import subprocess
import sys
from base64 import b64decode
from pathlib import Path
from unittest import mock

import confluent_kafka
import pytest
import redis
from confluent_kafka.admin import NewTopic

from nextpage import Client, Model
from nextpage.jit import interpret_kernels
from nextpage.ranking.blend import candidate_set, scorer
from nextpage.snapshot.status import build_status
from tests.support.polling import wait_until
from tests.support.workers import (
    SHORT_WINDOW_ENV,
    Worker,
    create_admin_client,
    run_json_command,
    run_nextpage,
)

FIXTURES = Path(__file__).with_name("formats") / "1"
NAMESPACE = "format-1"
"""The stored offsets name their source topics, so the namespace is fixed."""


def load_fixture(name):
    return json.loads(gzip.decompress((FIXTURES / f"{name}.json.gz").read_bytes()))


EXPECTED = load_fixture("expected")


def decode_base64(text):
    return None if text is None else b64decode(text)


def restore_redis(url):
    client = redis.Redis.from_url(url)
    for key in client.scan_iter(f"{NAMESPACE}:*"):
        client.delete(key)
    for key, value in load_fixture("redis").items():
        if isinstance(value, dict):
            client.hset(key, mapping={field: b64decode(text) for field, text in value.items()})
        else:
            client.set(key, b64decode(value))


def restore_topics(env):
    """Produce each record to its original partition and offset, with its original timestamp."""
    admin = create_admin_client(env)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": env["NEXTPAGE_KAFKA"], "enable.idempotence": True}
    )
    for suffix, records in load_fixture("topics").items():
        name, partition_count = f"{NAMESPACE}.{suffix}", 1 + max(record["partition"] for record in records)
        config = {"retention.ms": "-1", "cleanup.policy": "compact" if suffix == "meta" else "delete"}
        admin.create_topics([NewTopic(name, partition_count, config=config)])[name].result()
        for record in records:
            value, key = decode_base64(record["value"]), decode_base64(record["key"])
            producer.produce(name, value, key, record["partition"], timestamp=record["timestamp"])
    assert producer.flush(60) == 0


def assert_same_counts(model, expected):
    for kind in "recent", "ordered":
        assert model.rules(kind, min_support=0, min_confidence=0) == expected["rules"][kind]
    status = build_status(model._get_predictor().snapshot)
    assert (status["hidden"], status["events"]) == (expected["hidden"], expected["events"])


def assert_same_model(model, expected):
    assert_same_counts(model, expected)
    assert model.rules("boolean", limit=200) == expected["rules"]["boolean"]
    assert model.itemsets(0.05) == expected["itemsets"]
    snapshot = model._get_predictor().snapshot
    assert (
        sorted(snapshot.open_sessions.to_batch().paths.tolist(snapshot.vocabulary.names))
        == expected["open_sessions"]
    )
    assert build_status(snapshot)["sessions"] == expected["sessions"]
    for case in expected["predictions"]:
        # The release that wrote the fixtures had no cap, no interpolation and no retrieval by URL.
        with (
            interpret_kernels(),
            mock.patch.multiple(
                scorer, cap_rare_transitions=mock.DEFAULT, interpolate_frequencies=mock.DEFAULT
            ),
            mock.patch.object(candidate_set, "_MAX_BACKOFF_DEPARTURES", 0),
        ):
            actual = json.loads(model.predict(**case["query"]).to_json())["predictions"]
        # The last digit of a probability depends on the processor's vector instructions.
        assert actual == [
            {**prediction, "probability": pytest.approx(prediction["probability"], abs=1e-4)}
            for prediction in case["answer"]["predictions"]
        ], case["query"]


@pytest.mark.parametrize("name", ["export", "serve", "model", "chunked-model"])
def test_saved_file_opens_and_round_trips(name, tmp_path):
    model = Model.open(FIXTURES / f"{name}.nextpage")
    assert_same_model(model, EXPECTED[f"{name}.nextpage"])
    model.save(tmp_path / "copy.nextpage")
    assert_same_model(Model.open(tmp_path / "copy.nextpage"), EXPECTED[f"{name}.nextpage"])


def test_redis_checkpoint_opens(redis_server):
    restore_redis(redis_server.url)
    with Client(redis_server.url, NAMESPACE) as client:
        assert_same_model(client, EXPECTED["redis"])


def test_worker_resumes_namespace_and_relearns_it_from_topics(env, tmp_path):
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_NAMESPACE=NAMESPACE)
    restore_redis(env["NEXTPAGE_REDIS"])
    restore_topics(env)
    status, stored_status = run_json_command(env, "status"), EXPECTED["redis"]["status"]
    assert stored_status["events"]["pending"] == 40
    assert {name: status[name] for name in stored_status} == stored_status

    def assert_resumed():
        worker.wait_until_caught_up(EXPECTED["resumed"]["events"]["read"])
        assert_same_counts(client, EXPECTED["resumed"])

    with Worker(env) as worker, Client(env["NEXTPAGE_REDIS"], NAMESPACE) as client:
        worker.wait_until_ready()
        assert_resumed()
        store = redis.Redis.from_url(env["NEXTPAGE_REDIS"])
        store.delete(f"{NAMESPACE}:checkpoint")
        wait_until(lambda: store.exists(f"{NAMESPACE}:checkpoint"))
        wait_until(lambda: assert_resumed() or True)


def test_export_imports_into_new_namespace(env, namespace):
    run_nextpage(env, "import", FIXTURES / "export.nextpage")
    with Client(env["NEXTPAGE_REDIS"], namespace) as client:
        assert_same_counts(client, EXPECTED["export.nextpage"])


def test_serve_resumes_followed_log_at_stored_position(env, tmp_path):
    state_path, log_path = tmp_path / "state.nextpage", tmp_path / "access.log"
    shutil.copy(FIXTURES / "serve.nextpage", state_path)
    log_path.write_bytes(gzip.decompress((FIXTURES / "access.log.gz").read_bytes()))
    command = [sys.executable, "-m", "nextpage", "serve", "--follow", log_path, "--state", state_path]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready" in line for line in server.stderr)
        finally:
            server.terminate()
    assert server.returncode == 0
    assert_same_counts(Model.open(state_path), EXPECTED["serve resumed"])
