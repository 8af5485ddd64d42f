"""Real worker processes, and third-party clients that talk to them."""

import json
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from deploy.local.services import find_free_port
from tests.support.polling import wait_until

SHORT_WINDOW_ENV = {"NEXTPAGE_WINDOW": "0.5", "NEXTPAGE_LATENESS": "0.5"}
"""Settings under which a click is learned within two seconds."""


def run_nextpage(env, *arguments, check=True, **options):
    command = [sys.executable, "-m", "nextpage", *map(str, arguments)]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def run_json_command(env, *arguments):
    return json.loads(run_nextpage(env, *arguments, "--json").stdout)


def get_error_line(result):
    """Return the last stderr line of a failed command. Only info-level log lines may precede it."""
    *log_lines, line = result.stderr.splitlines()
    assert result.returncode == 1
    assert all(json.loads(log_line)["level"] == "info" for log_line in log_lines), result.stderr
    return line


def create_admin_client(env):
    return AdminClient({"bootstrap.servers": env["NEXTPAGE_KAFKA"], "log_level": 0})


def create_topic(env, name, partition_count, config=None):
    admin = create_admin_client(env)
    admin.create_topics([NewTopic(name, partition_count, config=config or {})])[name].result()


def produce_records(env, records, topic=None, **config):
    """Send dicts or bytes, or (key, value) pairs, through librdkafka."""
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": env["NEXTPAGE_KAFKA"], "log_level": 0, **config}
    )
    for index, record in enumerate(records):
        key, value = record if isinstance(record, tuple) else (None, record)
        value = json.dumps(value) if isinstance(value, dict) else value
        producer.produce(topic or f"{env['NEXTPAGE_NAMESPACE']}.events", value, key)
        if index % 50_000 == 49_999:
            producer.flush()
    assert producer.flush(60) == 0


def consume_records(env, suffix):
    """Return every record currently in the topic `NS.suffix`."""
    config = {"bootstrap.servers": env["NEXTPAGE_KAFKA"], "group.id": "test", "enable.partition.eof": True}
    consumer = confluent_kafka.Consumer({**config, "fetch.wait.max.ms": 10})
    topic = f"{env['NEXTPAGE_NAMESPACE']}.{suffix}"
    unread_partitions = set(consumer.list_topics(topic).topics[topic].partitions)
    consumer.assign(
        [
            confluent_kafka.TopicPartition(topic, partition, confluent_kafka.OFFSET_BEGINNING)
            for partition in unread_partitions
        ]
    )
    records = []
    while unread_partitions:
        record = consumer.poll(30)
        if record.error():
            unread_partitions.discard(record.partition())
        else:
            records.append(record)
    consumer.close()
    return records


class Worker:
    """A `nextpage worker` process, started by the constructor. `use_free_ports` lets several share one `env`."""

    def __init__(self, env, *arguments, use_free_ports=False, module="nextpage", python=sys.executable):
        ports = (
            {"NEXTPAGE_PORT": str(find_free_port()), "NEXTPAGE_PUBLIC_PORT": str(find_free_port())}
            if use_free_ports
            else {}
        )
        self.env = {**env, **ports}
        self.url = f"http://127.0.0.1:{self.env['NEXTPAGE_PORT']}"
        self._log_file = tempfile.NamedTemporaryFile("a")  # noqa: SIM115
        command = [python, "-m", module, "worker", *arguments]
        self.process = subprocess.Popen(command, env=self.env, stdout=self._log_file, stderr=self._log_file)

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        self.kill()
        if exception_type:
            print(self.log)

    @property
    def log(self):
        with open(self._log_file.name) as file:  # noqa: PTH123
            return file.read()

    def send_request(self, path, body=None, authenticated=True):
        """Return the HTTP status code and the body. The code is 0 if the connection fails."""
        request = urllib.request.Request(self.url + path, None if body is None else json.dumps(body).encode())
        if authenticated and "NEXTPAGE_TOKEN" in self.env:
            request.add_header("Authorization", f"Bearer {self.env['NEXTPAGE_TOKEN']}")
        try:
            with urllib.request.urlopen(request, timeout=20) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()
        except OSError:
            return 0, b""

    def wait_until_ready(self):
        """Wait until every component has started. A 200 alone says only that the worker can answer."""
        wait_until(
            lambda: self.process.poll() is not None or b'"problems":[]' in self.send_request("/readyz")[1]
        )
        assert self.process.poll() is None, self.log
        return self

    def get_status(self):
        status_code, body = self.send_request("/v1/status")
        assert status_code == 200, body
        return json.loads(body)

    def predict(self, **query):
        status_code, body = self.send_request("/v1/predict", query)
        assert status_code == 200, body
        return json.loads(body)

    def wait_until_caught_up(self, read_count, timeout_s=90):
        """Return the status once `read_count` records have been read and all of them are committed."""

        def get_caught_up_status():
            status = self.get_status()
            events = status["events"]
            assert (events["read"], events["pending"], status["lag"]) == (read_count, 0, 0), status
            return status

        return wait_until(get_caught_up_status, timeout_s, 0.25)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(20)

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def worker(env):
    """A ready worker with `SHORT_WINDOW_ENV`, which is also added to `env`."""
    env.update(SHORT_WINDOW_ENV)
    with Worker(env) as worker_process:
        yield worker_process.wait_until_ready()
        print(worker_process.log)
