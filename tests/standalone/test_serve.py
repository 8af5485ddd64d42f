"""`nextpage serve`, as a process."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from itertools import count

from deploy.local.services import find_free_port
from nextpage.standalone.edit_queue import edit_state
from tests.support.polling import wait_until
from tests.support.web import NEXTPAGE, NextpageProcess, format_event_lines, send_request, write_events

SITE = "https://example.com"
SESSIONS = [["/a", "/b"]] * 20 + [["/a", "/c"]] * 10


def get_error_line(server, *arguments):
    result = subprocess.run(
        [NEXTPAGE, *map(str, arguments)], env=server.env, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


def test_history_then_live_events_then_a_restart(tmp_path):
    traffic = write_events(tmp_path / "traffic.jsonl", SESSIONS)
    arguments = ["serve", traffic, "--state", "model"]
    with NextpageProcess(tmp_path, *arguments, site=SITE) as server:
        assert server.get("/v1/status").json["sessions"] == {"open": 0, "closed": 30}
        server.post_beacon("live", "/c")
        wait_until(lambda: server.get_event_counts()["learned"] == 61)
        assert server.post_beacon("live", "/a").status == 204
        assert server.stop() == 0
    with NextpageProcess(tmp_path, *arguments, site=SITE) as server:
        assert server.get_transition_counts() == {("/a", "/b"): 20, ("/a", "/c"): 10, ("/c", "/a"): 1}
        assert server.predict_pages(visitor="live") == server.predict_pages("/c", "/a")
        assert server.get_event_counts()["read"] == 62


def test_acknowledged_events_survive_a_kill_and_forget_removes_them_from_the_log(tmp_path):
    acknowledged_counts = dict.fromkeys(range(8), 0)

    def post_until_killed(client):
        with suppress(OSError, HTTPException):
            for index in count():
                assert server.post_beacon(f"v{client}", f"/client-{client}/page-{index % 2}").status == 204
                acknowledged_counts[client] += 1

    settings = {"site": SITE, "public_rate": 1e6}
    with (
        NextpageProcess(tmp_path, "serve", "--state", "model", **settings) as server,
        ThreadPoolExecutor(len(acknowledged_counts)) as executor,
    ):
        try:
            assert server.post_beacon("v", "/orders/secret").status == 204
            clients = executor.map(post_until_killed, acknowledged_counts)
            assert edit_state(tmp_path / "model", "forget", "/orders/*") == 1
            target_count = sum(acknowledged_counts.values()) + 40
            wait_until(lambda: sum(acknowledged_counts.values()) > target_count)
        finally:
            server.process.kill()
        list(clients)
    event_log = b"".join(path.read_bytes() for path in tmp_path.glob(".model.edits/*.wal"))
    assert b"/client-" in event_log and b"/orders" not in event_log
    with NextpageProcess(tmp_path, "serve", "--state", "model", **settings) as server:
        view_counts = {row["page"]: row["count"] for row in server.get("/v1/pages", limit=100).json}
        assert not list(tmp_path.glob(".model.edits/*.wal"))
    for client, acknowledged_count in acknowledged_counts.items():
        learned_count = sum(view_counts.pop(f"/client-{client}/page-{index}", 0) for index in range(2))
        assert learned_count - acknowledged_count in (0, 1)  # One request was in flight.
    assert not view_counts


def test_a_followed_file_is_counted_once_across_rotation_and_a_kill(tmp_path):
    traffic = write_events(tmp_path / "traffic.jsonl", SESSIONS)
    arguments = ["serve", traffic, "--follow", "--state", "model"]

    def append_sessions(start, sessions):
        with traffic.open("a") as file:
            file.write(format_event_lines(sessions, start, f"from{start}-"))

    with NextpageProcess(tmp_path, *arguments) as server:
        append_sessions(1_700_001_000, [["/a", "/b"]])
        wait_until(lambda: server.get_event_counts()["learned"] == 62)
        server.process.kill()
    with NextpageProcess(tmp_path, *arguments) as server:
        traffic.rename(tmp_path / "old.jsonl")
        append_sessions(1_700_002_000, [["/a", "/d"]])
        wait_until(lambda: server.get_event_counts()["learned"] == 64)
    append_sessions(1_700_003_000, [["/a", "/d"]])
    with NextpageProcess(tmp_path, *arguments, "old.jsonl") as server:
        assert server.get_transition_counts() == {("/a", "/b"): 21, ("/a", "/c"): 10, ("/a", "/d"): 2}
        assert server.get_event_counts()["read"] == 66


def test_sessions_close_after_an_idle_gap(tmp_path):
    with NextpageProcess(tmp_path, "serve", site=SITE, session_gap=0.5) as server:
        server.post_beacon("v", "/a")
        wait_until(lambda: server.get("/v1/status").json["sessions"] == {"open": 0, "closed": 1})


def test_the_state_is_saved_on_a_timer(tmp_path, monkeypatch):
    script = tmp_path / "quick"
    script.write_text(
        f"#!{sys.executable}\nimport nextpage.standalone.learning_loop as loop\nloop.SAVE_INTERVAL_S = 0\n"
        "from nextpage.cli.main import main\nmain()"
    )
    script.chmod(0o755)
    monkeypatch.setattr("tests.support.web.NEXTPAGE", script)
    with NextpageProcess(tmp_path, "serve", "--state", "model", site=SITE) as server:
        first = (tmp_path / "model").read_bytes()
        server.post_beacon("v", "/a")
        wait_until(lambda: (tmp_path / "model").read_bytes() != first)
        server.process.kill()
    with NextpageProcess(tmp_path, "serve", "--state", "model") as server:
        assert wait_until(server.predict_pages) == ["/a"]


def test_pages_are_hidden_and_forgotten_whether_or_not_serve_is_running(tmp_path):
    state = tmp_path / "model"
    arguments = ["serve", write_events(tmp_path / "traffic.jsonl", SESSIONS), "--state", state]
    with NextpageProcess(tmp_path, *arguments, site=SITE) as server:
        assert edit_state(state, "hide", "/b") == 1
        assert server.predict_pages("/a") == list(server.get_prefetch_eagerness("/a")) == ["/c"]
        for route in ("/v1/rules", "/v1/flows", "/v1/pages", "/v1/trends"):
            response = server.get(route, **({"page": "/a"} if route == "/v1/flows" else {}))
            assert response.status == 200
            assert b'"/b"' not in response.body
        assert "is not hidden" in get_error_line(server, "unhide", "/c", "--state", state)
        server.process.kill()
    assert edit_state(state, "forget", "/c*") == 1
    with NextpageProcess(tmp_path, *arguments) as server:
        assert server.predict_pages("/a") == []
        edit_state(state, "unhide", "/b")
        assert server.get_transition_counts() == {("/a", "/b"): 20}


def test_saved_model_is_served_and_left_unchanged(tmp_path):
    traffic = write_events(tmp_path / "traffic.jsonl", SESSIONS)
    with NextpageProcess(tmp_path, "serve", traffic, "--state", "model", half_life=0) as server:
        answer = server.get("/v1/predict", page="/a").json
    saved = (tmp_path / "model").read_bytes()
    with NextpageProcess(tmp_path, "serve", "model") as server:
        assert server.get("/v1/predict", page="/a").json == answer
    assert (tmp_path / "model").read_bytes() == saved


def test_each_usage_error_is_one_line(tmp_path):
    (tmp_path / "notes").write_text("not a model")
    with NextpageProcess(tmp_path, "serve", "--state", "model") as server:
        assert "NEXTPAGE_PORT" in get_error_line(server, "serve")
        assert "another `nextpage serve`" in get_error_line(server, "serve", "--state", tmp_path / "model")
    assert "there is no file" in get_error_line(server, "serve", tmp_path / "absent.log")
    assert "not a model" in get_error_line(server, "serve", "--state", tmp_path / "notes")
    assert "directory that exists" in get_error_line(server, "serve", "--state", tmp_path / "absent/model")
    assert (tmp_path / "notes").read_text() == "not a model"


def test_not_ready_while_reading_and_stops_immediately(tmp_path):
    port = find_free_port()
    with subprocess.Popen([NEXTPAGE, "serve", "-", "--port", str(port)], stdin=subprocess.PIPE) as process:
        try:
            assert wait_until(lambda: send_request(port, "/readyz")).json["problems"] == [
                "the learner is starting"
            ]
        finally:
            process.terminate()
        assert process.wait(30) == 0
