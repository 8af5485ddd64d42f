"""Fixtures for real Kafka and Redis, on free ports and in temporary directories."""

import fcntl
import os
import shutil
import tempfile
import uuid
from contextlib import ExitStack

import pytest

from deploy.local.services import Kafka, Redis, find_free_port

_BROKER = pytest.StashKey[Kafka]()


def pytest_configure(config):
    """Configure one broker for the whole run. The xdist controller owns it, and its workers share it."""
    if hasattr(config, "workerinput"):
        config.stash[_BROKER] = Kafka(*config.workerinput["kafka"])
    else:
        broker = config.stash[_BROKER] = Kafka(tempfile.mkdtemp(prefix="nextpage-kafka-"), find_free_port())
        config.add_cleanup(lambda: shutil.rmtree(broker.directory))
        config.add_cleanup(broker.kill)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    broker = node.config.stash[_BROKER]
    node.workerinput["kafka"] = (str(broker.directory), broker.port)


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    """The shared broker, started by the first test that needs it."""
    broker = pytestconfig.stash[_BROKER]
    with (broker.directory / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        broker.start()
    return broker


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = Redis(tmp_path_factory.mktemp("redis"), find_free_port())
    server.start()
    yield server
    server.kill()


@pytest.fixture
def start_redis(tmp_path):
    """A function that starts a Redis for this test alone, with further redis-server arguments."""
    with ExitStack() as stack:

        def start_server(*arguments):
            port = find_free_port()
            server = Redis(tmp_path / f"redis-{port}", port, arguments)
            server.start()
            stack.callback(server.kill)
            return server

        yield start_server


@pytest.fixture
def namespace():
    """A prefix of topics, groups and keys that no other test uses."""
    return f"test-{uuid.uuid4().hex[:10]}"


@pytest.fixture
def env(kafka, redis_server, namespace):
    """The environment for a `nextpage` process that uses the test servers."""
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("NEXTPAGE_")},
        "NEXTPAGE_KAFKA": kafka.address,
        "NEXTPAGE_REDIS": redis_server.url,
        "NEXTPAGE_NAMESPACE": namespace,
        "NEXTPAGE_PORT": str(find_free_port()),
        "NEXTPAGE_PUBLIC_PORT": str(find_free_port()),
    }
