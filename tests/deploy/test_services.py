import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest
import redis

from deploy.local.programs import SERVICES, Program, ensure_installed
from deploy.local.services import Redis, SetupError, find_free_port


@pytest.fixture
def server(tmp_path):
    server = Redis(tmp_path, find_free_port())
    yield server
    server.kill()


def test_redis_persists_across_crash_and_never_evicts(server):
    assert server.start()
    client = redis.Redis.from_url(server.url)
    client.set("page", "/news")
    server.kill()
    assert server.pid is None
    assert server.start()
    assert client.get("page") == b"/news"
    assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}


def test_second_handle_finds_and_stops_suspended_server(server):
    server.start()
    second_handle = Redis(server.directory, server.port)
    assert not second_handle.start()
    assert second_handle.pid == server.pid
    os.kill(server.pid, signal.SIGSTOP)
    second_handle.stop()
    assert server.pid is None
    assert "ready to exit" in server.log_path.read_text()


def test_externally_started_server_is_reused_and_not_stopped(kafka, redis_server, tmp_path):
    for shared_server in kafka, redis_server:
        handle = type(shared_server)(tmp_path, shared_server.port)
        assert not handle.start()
        handle.stop()
        assert shared_server.is_responding()


def test_stale_pid_file_does_not_kill_unrelated_process(server):
    with subprocess.Popen(
        [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, start_new_session=True
    ) as unrelated_process:
        (server.directory / "pid").write_text(str(unrelated_process.pid))
        server.kill()
        unrelated_process.communicate(b"\n")
    assert unrelated_process.returncode == 0


def test_port_conflict_error_names_port_and_variable(kafka, tmp_path):
    with pytest.raises(SetupError, match=f"port {kafka.port} is in use .* REDIS_PORT="):
        Redis(tmp_path, kafka.port).start()


def test_startup_failure_names_log_file(tmp_path):
    with pytest.raises(SetupError, match=f"Redis did not start: see {tmp_path}"):
        Redis(tmp_path, find_free_port(), ["--no-such-option"]).start()


@pytest.mark.parametrize(
    ("java_version", "maven_version", "expected_error"),
    [
        ("17.0.16", "3.10.3", "^install Java 25 or later: .*[Tt]emurin"),
        ("25", "3.8.7", "^install Maven 3.10 or later: "),
        ("25.0.3", "4.0.0", None),
    ],
)
def test_java_and_maven_versions_are_checked(
    java_version, maven_version, expected_error, monkeypatch, tmp_path
):
    for name, banner in (
        ("java", f"openjdk {java_version} 2026-04-21"),
        ("mvn", f"Apache Maven {maven_version}"),
    ):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{banner}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=expected_error) if expected_error else nullcontext():
        ensure_installed(SERVICES[:2])


def test_uninstallable_program_gives_one_line_error(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=r"^install kcat: `.* install kcat`$"):
        ensure_installed([Program("kcat", "kcat", "kcat"), Program("absent", "absent", optional=True)])
