"""End-to-end tests of the service, through third-party clients."""

import base64
import itertools
import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
import redis

import nextpage
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Query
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
    produce_records,
    run_json_command,
    run_nextpage,
)

STORY_PAGE = "/news/story-1"


def run_program(*command, stdin_text=None):
    return subprocess.run(
        command, input=stdin_text, capture_output=True, text=True, check=True, timeout=60
    ).stdout


def build_events(visitor, *pages):
    return [
        {"visitor": visitor, "page": page, "time": time.time() - 1 + index / 100}
        for index, page in enumerate(pages)
    ]


def get_predicted_pages(answer):
    return [prediction["page"] for prediction in answer["predictions"]]


@pytest.fixture(scope="module")
def traffic_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("traffic") / "traffic.jsonl"
    path.write_text(run_nextpage(None, "simulate", "--events", 20_000).stdout)
    return path


def test_every_query_interface_matches_model_learned_from_file(env, worker, traffic_path, namespace):
    assert run_json_command(env, "replay", traffic_path)["sent"] == 20_000
    expected_snapshot = learn_from_files(env, traffic_path)
    assert (
        select_status_counts(worker.wait_until_caught_up(20_000))
        == select_status_counts(build_status(expected_snapshot))
        == select_status_counts(run_json_command(env, "status"))
    )
    assert read_stored_digests(env) == compute_digests(expected_snapshot)
    for kind in "ordered", "recent":
        rules_command = ["rules", "--kind", kind, "--limit", 0]
        assert (
            run_json_command(env, *rules_command) == run_json_command(env, *rules_command, traffic_path) != []
        )

    file_answer = Predictor(expected_snapshot).answer_query(Query(path=("/", STORY_PAGE)))
    assert json.loads(file_answer.to_json()) == worker.predict(path=["/", STORY_PAGE])

    redis_cli, kcat = ["redis-cli", "-u", env["NEXTPAGE_REDIS"]], ["kcat", "-b", env["NEXTPAGE_KAFKA"], "-t"]
    queries = {"blend": {"path": [STORY_PAGE]}, "sar": {"path": ["/", STORY_PAGE], "strategy": "sar", "k": 3}}
    lines = {name: json.dumps({"id": name, **query}) for name, query in queries.items()}
    run_program(*kcat, f"{namespace}.queries", "-P", stdin_text="\n".join(lines.values()))
    kafka_responses = dict(
        line.split(" ", 1)
        for line in run_program(*kcat, f"{namespace}.predictions", "-Cc2", "-K", " ").splitlines()
    )
    with nextpage.Client(env["NEXTPAGE_REDIS"], namespace) as client:
        for name, query in queries.items():
            run_program(*redis_cli, "LPUSH", f"{namespace}:queries", lines[name])
            flags = ["--strategy", name, "-k", query.get("k", 10)]
            answers = [
                json.loads(kafka_responses[name]),
                json.loads(
                    run_program(*redis_cli, "BLPOP", f"{namespace}:answer:{name}", "20").splitlines()[1]
                ),
                json.loads(run_program("curl", "-s", "-d", lines[name], f"{worker.url}/v1/predict")),
                {**run_json_command(env, "predict", *query["path"], *flags), "id": name},
                {**json.loads(client.predict(**query).to_json()), "id": name},
            ]
            assert answers == [answers[0]] * 5
            assert answers[0]["predictions"][0]["source"] == "rule"
        assert client.rules(kind="recent", limit=3) == run_json_command(
            env, "rules", "--kind", "recent", "--limit", 3
        )
        assert client.rules("recent") == run_json_command(env, "rules", "--kind", "recent")
        assert client.itemsets(0.05) == run_json_command(env, "itemsets", "--min-support", 0.05)
    get_command = [*redis_cli, "GET", f"{namespace}:next:{STORY_PAGE}"]
    wait_until(lambda: json.loads(run_program(*get_command)) == worker.predict(path=[STORY_PAGE]), 5)
    assert json.loads(run_program(*redis_cli, "GET", f"{namespace}:popular")) == worker.predict()

    expected = worker.predict(path=[STORY_PAGE])
    assert worker.stop() == 0
    assert run_json_command(env, "predict", STORY_PAGE) == expected
    assert all(json.loads(line)["level"] == "info" for line in worker.log.splitlines())


def test_invalid_records_and_queries_are_reported_and_processing_continues(env, worker, namespace):
    invalid_records = [
        b'{"visitor": "a", "page"',
        b"\xff\xfe",
        {"visitor": "a"},
        {"visitor": "a", "page": "/", "time": "soon"},
    ]
    produce_records(
        env,
        [*invalid_records, *build_events("a", "/one", "/two", "/three"), *build_events("b", "/one", "/two")],
    )
    events = worker.wait_until_caught_up(9)["events"]
    assert (events["learned"], sum(events["rejected"].values())) == (5, 4)
    rejected = [json.loads(record.value()) for record in consume_records(env, "rejected")]
    assert {rejection["origin"]["topic"] for rejection in rejected} == {f"{namespace}.events"}
    assert {rejection["reason"] for rejection in rejected} == set(events["rejected"])
    raw_values = {
        rejection["record"].encode()
        if "record" in rejection
        else base64.b64decode(rejection["record_base64"])
        for rejection in rejected
    }
    assert raw_values > set(invalid_records[:2])

    produce_records(
        env,
        [b"nonsense", None, {"id": "k", "k": 0}, {"id": 7, "visitor": "b", "k": 1}],
        f"{namespace}.queries",
    )
    wait_until(lambda: len(consume_records(env, "predictions")) == 4)
    answers = {record.key(): json.loads(record.value()) for record in consume_records(env, "predictions")}
    assert answers[b"k"]["error"].startswith("k: ")
    assert "JSON" in answers[None]["error"]
    assert get_predicted_pages(answers[b"7"]) == ["/three"]

    client = redis.Redis.from_url(env["NEXTPAGE_REDIS"])
    client.lpush(f"{namespace}:queries", "nonsense", '{"id": "x", "path": 3}')
    wait_until(lambda: client.ttl(f"{namespace}:answer:x") > 0)
    assert json.loads(client.lpop(f"{namespace}:answer:x"))["error"].startswith("path: ")


def test_worker_warns_when_most_events_are_skipped_as_flood(env, worker):
    produce_records(
        env, [{"visitor": "proxy", "page": f"/{index % 7}", "time": 1.7e9 + index} for index in range(3000)]
    )
    assert worker.wait_until_caught_up(3000)["events"]["skipped"]["flood"] == 2000
    wait_until(lambda: worker.log.count("as flood: many users share one visitor ID") == 1)


def test_hide_unhide_and_forget_apply_to_every_interface_and_survive_redis_data_loss(env, worker, namespace):
    client = redis.Redis.from_url(env["NEXTPAGE_REDIS"])

    def assert_predicted_pages(*pages):
        answers = [
            json.loads(client.get(f"{namespace}:next:/a") or '{"predictions": []}'),
            worker.predict(path=["/a"]),
        ]
        assert [set(get_predicted_pages(answer)) for answer in answers] == [set(pages)] * 2
        return True

    produce_records(
        env,
        [
            *build_events("v", "/a", "/b"),
            *build_events("w", "/a", "/orders/7"),
            *build_events("x", "/a", "/c"),
        ],
    )
    worker.wait_until_caught_up(6)
    run_nextpage(env, "hide", "/b")
    run_nextpage(env, "forget", "/orders/*")
    wait_until(lambda: assert_predicted_pages("/c"), 5)
    assert not any(b"/orders" in key + client.dump(key) for key in client.keys(f"{namespace}:[nb]*"))

    client.delete(*client.keys(f"{namespace}:*"))
    wait_until(
        lambda: (
            assert_predicted_pages("/c") and worker.wait_until_caught_up(6) and assert_predicted_pages("/c")
        )
    )
    run_nextpage(env, "unhide", "/b")
    wait_until(lambda: assert_predicted_pages("/b", "/c"), 5)
    assert "is not hidden" in run_nextpage(env, "unhide", "/b", check=False).stderr

    worker.kill()
    run_nextpage(env, "hide", "/c")
    assert (
        get_predicted_pages(json.loads(client.get(f"{namespace}:next:/a")))
        == get_predicted_pages(run_json_command(env, "predict", "/a"))
        == ["/b"]
    )


def test_import_predicts_identically_in_other_namespace_and_resumes_in_original(
    env, worker, traffic_path, tmp_path, namespace
):
    lines, export_path = traffic_path.read_bytes().splitlines(), tmp_path / "model.nextpage"
    produce_records(env, lines[:15_000])
    worker.wait_until_caught_up(15_000)
    run_nextpage(env, "hide", STORY_PAGE)
    run_nextpage(env, "export", export_path)
    copy_env = {**env, "NEXTPAGE_NAMESPACE": f"{namespace}-copy"}
    run_nextpage(copy_env, "import", export_path)
    assert (
        run_json_command(copy_env, "predict", "/")
        == run_json_command(env, "predict", "/")
        == json.loads(nextpage.Model.open(export_path).predict(["/"]).to_json())
    )
    assert "--replace" in run_nextpage(env, "import", export_path, check=False).stderr

    with Worker(copy_env, use_free_ports=True) as copy_worker:
        produce_records(env, lines[15_000:])
        worker.wait_until_caught_up(20_000)
        run_nextpage(env, "import", export_path, "--replace")
        copy_worker.wait_until_ready()
        produce_records(copy_env, build_events("new", "/", "/sport"))
        assert copy_worker.wait_until_caught_up(15_002)["hidden"] == [STORY_PAGE]
    worker.wait_until_caught_up(20_000)
    assert read_stored_digests(env) == compute_digests(learn_from_files(env, traffic_path))


def test_roles_run_in_separate_workers_and_idle_sessions_close(env, tmp_path):
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_SESSION_GAP="6")
    path = tmp_path / "traffic.jsonl"
    path.write_text(run_nextpage(None, "simulate", "--events", 3000, "--pages", 20, "--rate", 100).stdout)
    with (
        Worker(env, "--role", "intake", use_free_ports=True) as intake,
        Worker(env, "--role", "learn", use_free_ports=True) as learn,
        Worker(env, "--role", "predict", use_free_ports=True) as predict,
    ):
        for worker in intake, learn, predict:
            worker.wait_until_ready()
        run_nextpage(env, "replay", path)
        wait_until(lambda: predict.wait_until_caught_up(3000)["sessions"]["open"] == 0)
        assert select_status_counts(intake.get_status()) == select_status_counts(predict.get_status())
        assert intake.send_request("/v1/predict?page=/")[0] == 503
        assert get_predicted_pages(predict.predict(path=["/"]))
    rules_command = ["rules", "--kind", "boolean", "--limit", 0, "--min-support", 0.002]
    assert run_json_command(env, *rules_command) == run_json_command(env, *rules_command, path) != []


def test_rate_limited_requests_on_public_port_do_not_stall_learning(env):
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_SITE="https://a.example")
    headers = {"Origin": "https://a.example", "User-Agent": "Mozilla/5.0"}
    status_codes, stop_event = set(), threading.Event()

    def send_beacons():
        connection = HTTPConnection("127.0.0.1", int(env["NEXTPAGE_PUBLIC_PORT"]), timeout=30)
        for _ in itertools.takewhile(lambda _: not stop_event.is_set(), range(200_000)):
            connection.request("POST", "/events", '{"visitor": "loop", "page": "/loop"}', headers)
            (response := connection.getresponse()).read()
            status_codes.add(response.status)

    with Worker(env) as worker, ThreadPoolExecutor() as pool:
        worker.wait_until_ready()
        futures = [pool.submit(send_beacons) for _ in range(8)]
        try:
            wait_until(lambda: 429 in status_codes)
            produce_records(
                env, [click for visitor in range(5) for click in build_events(visitor, "/a", "/b")]
            )
            wait_until(lambda: get_predicted_pages(worker.predict(path=["/a"])) == ["/b"])
            assert not any(future.done() for future in futures)
        finally:
            stop_event.set()
    assert status_codes == {204, 429}


def test_field_mapping_and_site_are_preserved_by_replay_and_import(env, tmp_path, namespace):
    path, export_path = tmp_path / "events.jsonl", tmp_path / "model"
    copy_env = {**env, "NEXTPAGE_NAMESPACE": f"{namespace}-copy"}
    env.update(
        SHORT_WINDOW_ENV,
        NEXTPAGE_SITE="https://a.example",
        NEXTPAGE_VISITOR_FIELD="visitor.id",
        NEXTPAGE_PAGE_FIELD="page.url",
    )
    page_views = [(visitor, page) for visitor in range(6) for page in ("/", "/news")] + [
        (7, "/"),
        (7, "/invoice/jane"),
    ]
    events = [
        {"visitor": {"id": visitor}, "page": {"url": page}, "time": 10**9 + index}
        for index, (visitor, page) in enumerate(page_views)
    ]
    path.write_text("\n".join(map(json.dumps, events)))
    with Worker(env) as worker:
        run_nextpage(worker.wait_until_ready().env, "replay", path)
        assert worker.wait_until_caught_up(14)["events"]["learned"] == 14
    run_nextpage({**copy_env, "NEXTPAGE_NAMESPACE": namespace}, "export", export_path)
    run_nextpage(copy_env, "import", export_path)
    precomputed_answer = json.loads(
        redis.Redis.from_url(env["NEXTPAGE_REDIS"]).get(f"{namespace}-copy:next:/")
    )
    assert (
        get_predicted_pages(run_json_command(copy_env, "predict", "/"))
        == get_predicted_pages(precomputed_answer)
        == ["/news"]
    )
    assert [prediction.page for prediction in nextpage.Model.open(export_path).predict("/").predictions] == [
        "/news"
    ]
