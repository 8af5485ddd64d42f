"""`replay` sends no page view twice, against a real broker."""

import json
import signal
import subprocess
import sys
from compression import zstd

import confluent_kafka

from nextpage.stream.replay import compute_log_id
from tests.support.polling import wait_until
from tests.support.workers import create_admin_client, run_json_command


def format_lines(indices):
    return "".join(
        f'{{"visitor": {index % 97}, "page": "/{index % 7}", "time": {index // 3}}}\n' for index in indices
    )


def count_events(env):
    """Return the sum of the end offsets of `NS.events`."""
    admin, topic = create_admin_client(env), f"{env['NEXTPAGE_NAMESPACE']}.events"
    metadata = admin.list_topics(timeout=30).topics.get(topic)
    requests = {
        confluent_kafka.TopicPartition(topic, partition): confluent_kafka.admin.OffsetSpec.latest()
        for partition in (metadata.partitions if metadata else ())
    }
    try:
        return (
            sum(future.result().offset for future in admin.list_offsets(requests).values()) if requests else 0
        )
    except confluent_kafka.KafkaException:  # A new partition has no leader yet.
        return 0


def test_interrupted_replay_resumes_in_a_rotated_file(env, tmp_path):
    path, event_count = tmp_path / "events.jsonl", 150_000
    path.write_text(format_lines(range(event_count)))
    command = [sys.executable, "-m", "nextpage", "replay", path]
    with subprocess.Popen(
        command, env=env, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as process:
        wait_until(lambda: count_events(env), interval_s=0.02)
        process.send_signal(signal.SIGINT)
        stderr = process.stderr.read()
    sent_count = count_events(env)
    # On a loaded machine, the replay may end before the signal arrives.
    assert sent_count == event_count or (process.returncode == 130 and "run the command again" in stderr)
    rotated_path = tmp_path / "events.jsonl.1.zst"
    rotated_path.write_bytes(zstd.compress(format_lines(range(event_count + 2)).encode()))
    path.write_text(format_lines([event_count + 2]))
    totals = run_json_command(env, "replay", path, rotated_path)
    assert (totals["sent"], totals["already_sent"]) == (event_count + 3 - sent_count, sent_count)
    assert count_events(env) == event_count + 3
    assert run_json_command(env, "replay", path)["sent"] == 0
    assert run_json_command(env, "replay", path, "--force")["sent"] == 1


def test_follow_honors_format_1_position_and_resumes_by_cursor(env, namespace, tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text(format_lines([0]))
    run_json_command(env, "replay", path)
    producer = confluent_kafka.Producer({"bootstrap.servers": env["NEXTPAGE_KAFKA"]})
    position = json.dumps({"format": 1, "until": 2 * 10**6})
    producer.produce(f"{namespace}.meta", position, f"followed:{compute_log_id([path])}")
    producer.flush()

    def follow_until(expected_count):
        command = [sys.executable, "-m", "nextpage", "replay", "--follow", "--json", path]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
            try:
                wait_until(lambda: count_events(env) >= expected_count)
            finally:
                process.terminate()
            return json.load(process.stdout)["sent"]

    path.write_text(format_lines([0, 3, 9, 30]))
    assert follow_until(3) == 2
    path.write_text(format_lines([0, 3, 9, 30, 12]))  # The new event is older than the last one sent.
    assert follow_until(4) == 1
