import re
import runpy
import signal
import subprocess
import sys
from urllib.request import urlopen

import psutil
import pytest
import redis
from confluent_kafka.admin import AdminClient

from deploy.local.server import is_port_free
from deploy.local.services import ROOT, STATE_DIRECTORY, find_free_port
from nextpage.urls.patterns import PagePatterns


@pytest.fixture
def ports():
    return {name: find_free_port() for name in ("port", "public-port", "site-port")}


@pytest.fixture
def start_demo(kafka, redis_server, env, ports):
    """A function that starts the demo against the test servers."""
    demos = []

    def start_process(*args, **variables):
        all_ports = {**ports, "kafka-port": kafka.port, "redis-port": redis_server.port}
        flags = [f"--{name}={port}" for name, port in all_ports.items()]
        demos.append(
            subprocess.Popen(
                [sys.executable, "-u", "-m", "deploy.local.demo", *flags, *args],
                cwd=ROOT,
                env={**env, "NEXTPAGE_WINDOW": "1", "NEXTPAGE_LATENESS": "1", **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        return demos[-1]

    yield start_process
    for demo in demos:
        demo.terminate()
        demo.wait()
        demo.stdout.close()


def read_until_running(demo):
    output = ""
    for line in demo.stdout:
        output += line
        if "Ctrl-C" in line:
            return output
    pytest.fail(output)


def test_demo_predicts_and_cleans_up_on_interrupt(start_demo, ports, kafka, redis_server):
    demo = start_demo("--events", "10000", NEXTPAGE_PREFETCH="/from-the-shell")
    output = read_until_running(demo)
    predictions = output.split("$ nextpage predict ")[1:]
    assert len(predictions) == 3
    assert all(re.search(r"/\w+.*\d%", table) for table in predictions)
    for address in re.findall(r"(?:Dashboard|Demo site): (\S+)", output):
        with urlopen(address) as page:
            assert b"<title>" in page.read()
    [worker] = [child for child in psutil.Process(demo.pid).children() if "worker" in child.cmdline()]
    patterns = PagePatterns(worker.environ()["NEXTPAGE_PREFETCH"].split(","), "127.0.0.1")
    site_pages = runpy.run_path(str(ROOT / "deploy/demo-site/serve.py"))["PAGES"]
    assert [page for page in site_pages if not patterns.matches_page(page)] == ["/logout"]
    assert not any(map(is_port_free, ports.values()))

    demo.send_signal(signal.SIGINT)
    assert demo.wait() == 0
    assert all(map(is_port_free, ports.values()))
    namespace = re.search(r"NEXTPAGE_NAMESPACE=(\S+)", output)[1]
    assert not redis.Redis.from_url(redis_server.url).keys(f"{namespace}*")
    topics = AdminClient({"bootstrap.servers": kafka.address}).list_topics(timeout=30).topics
    assert not [topic for topic in topics if topic.startswith(namespace)]
    assert not (STATE_DIRECTORY / namespace).exists()


def test_demo_without_java_names_missing_dependency_and_falls_back_to_serve(start_demo, tmp_path):
    file = tmp_path / "my events.jsonl"
    file.write_text(
        '{"visitor": 1, "page": "https://example.com/news", "time": "2027-01-02T10:00:00Z"}\n'
        '{"visitor": 1, "page": "https://example.com/sport", "time": "2027-01-02T10:00:09Z"}\n'
    )
    output = read_until_running(start_demo("--data", file, PATH=str(tmp_path)))
    assert "install Java 25 or later" in output
    assert re.search(r"After \S*/news:\n.*% +\S*/sport", output)
    assert "Demo site" not in output


def test_port_in_use_gives_one_line_error(start_demo, ports, redis_server):
    ports["port"] = redis_server.port
    demo = start_demo()
    (line,) = demo.stdout
    assert f"port {redis_server.port} is in use" in line
    assert "NEXTPAGE_PORT=" in line
    assert demo.wait() == 1


def test_missing_file_gives_one_line_error(start_demo, tmp_path):
    demo = start_demo("--data", tmp_path / "absent.log")
    (line,) = demo.stdout
    assert f"{tmp_path / 'absent.log'} is not a file" in line
    assert demo.wait() == 1
