"""Counts do not depend on how events are produced."""

import gzip
import json
import subprocess
import sys
import time

import confluent_kafka
import pytest
from confluent_kafka.admin import NewPartitions

from nextpage.snapshot.status import build_status
from tests.support.comparison import (
    compute_digests,
    learn_from_files,
    read_stored_digests,
    select_status_counts,
)
from tests.support.polling import wait_until
from tests.support.workers import (
    SHORT_WINDOW_ENV,
    Worker,
    consume_records,
    create_admin_client,
    create_topic,
    produce_records,
    run_json_command,
    run_nextpage,
)

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
COUNT_DIGEST_OPTIONS = {"tables": ("moves", "ordered"), "columns": ("count",)}


@pytest.fixture(scope="module")
def traffic_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("traffic") / "traffic.jsonl"
    path.write_text(run_nextpage(None, "simulate", "--events", 10_000, "--seed", 5).stdout)
    return path


def read_keyed_records(path):
    return [(json.loads(line)["visitor"], line) for line in path.read_bytes().splitlines()]


def produce_in_transactions(env, records):
    producer = confluent_kafka.Producer(
        {
            "bootstrap.servers": env["NEXTPAGE_KAFKA"],
            "transactional.id": env["NEXTPAGE_NAMESPACE"],
            "log_level": 0,
        }
    )
    producer.init_transactions()
    for end_transaction, values in (
        (producer.commit_transaction, records),
        (producer.abort_transaction, records[:500]),
    ):
        producer.begin_transaction()
        for key, value in values:
            producer.produce(f"{env['NEXTPAGE_NAMESPACE']}.events", value, key)
        producer.flush()
        end_transaction()


@pytest.mark.parametrize("partition_count", [1, 6, 24])
def test_counts_are_independent_of_partitioner_compression_and_transactions(
    env, namespace, traffic_path, partition_count
):
    """Each chunk uses another partitioner, so one visitor's events are spread over many partitions."""
    env.update(SHORT_WINDOW_ENV)
    create_topic(env, f"{namespace}.events", partition_count)
    records, partitioners = (
        read_keyed_records(traffic_path),
        ["murmur2_random", "consistent_random", "random", "murmur2_random", "random"],
    )
    for index, (codec, partitioner) in enumerate(zip(CODECS, partitioners, strict=True)):
        chunk = records[index * 1500 : (index + 1) * 1500]
        chunk = [value for _, value in chunk] if partitioner == "random" else chunk
        produce_records(env, chunk, partitioner=partitioner, **{"compression.type": codec})
    produce_in_transactions(env, records[7500:])
    with Worker(env) as worker:
        expected_snapshot = learn_from_files(env, traffic_path)
        assert select_status_counts(
            worker.wait_until_ready().wait_until_caught_up(10_000)
        ) == select_status_counts(build_status(expected_snapshot))
        assert read_stored_digests(env) == compute_digests(expected_snapshot)


def test_log_backfill_into_live_service_matches_file_counts_and_stores_no_secrets(env, worker, tmp_path):
    log_path, live_path = tmp_path / "access.log", tmp_path / "live.jsonl"
    lines = run_nextpage(None, "simulate", "--events", 50_000, "--rate", 0.02, "--shape", "log").stdout
    sensitive_line = (
        "203.0.113.9 - - [01/Feb/2025:10:00:00 +0000] "
        '"GET /in?token=s3cr3t&u=ann%40mail.example HTTP/1.1" 200 1'
    )
    log_path.write_text(
        f'{lines}{sensitive_line} "-" "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Firefox/128.0"\nann@mail.example\n'
    )
    live_path.write_text(
        "".join(
            f'{{"visitor": 1, "page": "/{index}", "time": {time.time() - 9 + index}}}\n' for index in range(3)
        )
    )
    produce_records(env, live_path.read_bytes().splitlines())
    worker.wait_until_caught_up(3)
    worker.wait_until_caught_up(3 + run_json_command(env, "replay", log_path)["sent"])
    assert read_stored_digests(env, **COUNT_DIGEST_OPTIONS) == compute_digests(
        learn_from_files(env, log_path, live_path), **COUNT_DIGEST_OPTIONS
    )

    records = [
        record for topic in ("events", "clicks", "rejected", "meta") for record in consume_records(env, topic)
    ]
    run_nextpage(env, "export", tmp_path / "model")
    stored_bytes = (
        b"".join((record.key() or b"") + record.value() for record in records)
        + (tmp_path / "model").read_bytes()
    )
    assert b"/in" in stored_bytes
    for sensitive_text in "s3cr3t", "mail.example", "203.0.113.9", lines.split()[0]:
        assert sensitive_text.encode() not in stored_bytes


def test_added_partitions_are_consumed(env, worker, namespace):
    admin, topic = create_admin_client(env), f"{namespace}.events"
    admin.create_partitions([NewPartitions(topic, 9)])[topic].result()
    wait_until(lambda: len(admin.list_topics(topic).topics[topic].partitions) == 9)
    produce_records(env, [(str(index), {"visitor": index, "page": "/"}) for index in range(200)])
    assert {record.partition() for record in consume_records(env, "events")} == set(range(9))
    assert worker.wait_until_caught_up(200)["events"]["learned"] == 200


def test_tracker_events_on_custom_topic_give_same_rules_as_files(env, namespace, data):
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_TOPIC=f"{namespace}-custom")
    assert "has no topic" in run_nextpage(env, "worker", check=False).stderr
    create_topic(env, env["NEXTPAGE_TOPIC"], 1)
    files = [data / "trackers" / f"{name}.jsonl.gz" for name in ("rudderstack", "posthog")]
    rudderstack, posthog = (gzip.decompress(file.read_bytes()).splitlines() for file in files)
    posthog.sort(key=lambda line: json.loads(line)["properties"]["$time"])
    produce_records(env, rudderstack + posthog, env["NEXTPAGE_TOPIC"])
    with Worker(env) as worker:
        assert (
            worker.wait_until_ready().wait_until_caught_up(29)["events"]
            == run_json_command(env, "sessions", *files)["events"]
        )
    rules_command = ["rules", "--kind", "recent", "--limit", 0]
    assert run_json_command(env, *rules_command) == run_json_command(env, *rules_command, *files) != []


def test_replay_follows_a_log_across_rotation_and_restarts(env, worker, tmp_path):
    log_path = tmp_path / "events.jsonl"
    lines = [f'{{"visitor": 1, "page": "/{index}", "time": {10**9 + index}}}\n' for index in range(6)]

    def run_follow(*steps):
        command = [
            sys.executable,
            "-m",
            "nextpage",
            "replay",
            "--follow",
            "--since",
            str(10**9 + 1),
            log_path,
        ]
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
            try:
                for change_file, learned_count in steps:
                    change_file()
                    wait_until(
                        lambda learned_count=learned_count: (
                            worker.get_status()["events"]["learned"] == learned_count
                        )
                    )
            finally:
                process.terminate()
        assert process.returncode == 0

    def rotate_log():
        log_path.rename(tmp_path / "old")
        log_path.write_text("".join(lines[3:5]))

    log_path.write_text("".join(lines[:3]))
    run_follow((lambda: None, 2), (rotate_log, 4))
    log_path.write_text("".join(lines[3:]))
    run_follow((lambda: None, 5))
    assert worker.wait_until_caught_up(5)["events"]["skipped"] == {}
