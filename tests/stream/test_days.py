"""Stored days through Kafka with kills, over HTTP, and on the command line."""

import gc
import json

import pytest

from nextpage import Client, NextpageError
from nextpage.config.settings import Settings
from nextpage.mining.days.calendar import Period
from nextpage.predict.listing import PageQuery, select_pages
from nextpage.serving.checkpoint_poller import CheckpointPoller
from nextpage.snapshot.period_snapshot import PeriodSnapshot
from nextpage.storage.redis.checkpoint_store import CheckpointStore, CorruptCheckpointError
from nextpage.storage.redis.reader import read_snapshot
from nextpage.stream.checkpointed_learner import CheckpointedLearner
from tests.support.days import DAY_S, START_S, count_day, generate_events, get_date, group_sessions, read_day
from tests.support.polling import wait_until
from tests.support.reference import build_page_views
from tests.support.web import NextpageProcess, send_request
from tests.support.workers import SHORT_WINDOW_ENV, Worker, produce_records, run_json_command, run_nextpage

EVENTS = generate_events(5, 300)
SESSIONS = group_sessions(EVENTS)
RECORDS = [(str(visitor), {"visitor": visitor, "page": page, "time": time}) for time, visitor, page in EVENTS]
PERIOD = {"since": "2024-03-10", "until": "2024-03-11"}


def test_days_are_exact_after_a_kill_and_every_interface_agrees(env, namespace, save):
    env.update(SHORT_WINDOW_ENV)
    with Worker(env) as worker:
        produce_records(worker.wait_until_ready().env, RECORDS[:600])
        worker.wait_until_caught_up(600)
        produce_records(env, RECORDS[600:1000])
    with Worker(env) as worker, Client(env["NEXTPAGE_REDIS"], namespace) as client:
        produce_records(worker.wait_until_ready().env, RECORDS[1000:])
        worker.wait_until_caught_up(len(RECORDS))
        for day in map(get_date, range(3)):
            assert read_day(client, day) == count_day(SESSIONS, day)

        def get_route(route):
            return send_request(int(env["NEXTPAGE_PORT"]), f"/v1/{route}")

        parameters = "since=2024-03-10&until=2024-03-11&limit=5"
        for route, rows in [
            ("pages?sort=exit_rate", client.pages(sort="exit_rate", **PERIOD)),
            ("paths?to=/3", client.paths("/3", **PERIOD)),
            ("rules?kind=ordered", client.rules(**PERIOD)),
            ("itemsets?max_size=2", client.itemsets(max_size=2, **PERIOD)),
        ]:
            response = get_route(f"{route}&{parameters}")
            assert (response.json, int(response.headers["X-Total-Count"])) == (rows[:5], len(rows))
        assert get_route(f"flows?page=/3&steps=2&{parameters}").json["links"] == client.flows(
            "/3", 2, limit=5, **PERIOD
        )
        assert get_route("compare?before=2024-03-09&after=2024-03-10/2024-03-12").json == []
        assert get_route("days").json == client.days()
        assert "before the first click" in get_route("rules?since=2024-01-01").headers["X-Period-Warning"]
        assert get_route("pages?since=yesterday").status == 400

        path = save("\n".join(json.dumps(event) for _, event in RECORDS), "events.jsonl")
        flags = ["--since", PERIOD["since"], "--until", PERIOD["until"]]
        assert run_json_command(env, "paths", "--to", "/3", *flags) == client.paths("/3", **PERIOD)
        assert run_json_command(env, "pages", path, *flags) == client.pages(**PERIOD)
        assert (
            "no transition changed" in run_nextpage(env, "compare", "2024-03-09", "2024-03-10", path).stderr
        )


def test_a_commit_frees_the_days_and_a_repair_survives_a_lost_one(redis_server, namespace):
    store = CheckpointStore(Settings(_env_file=None, redis=redis_server.url, namespace=namespace))
    committer = CheckpointedLearner(store)
    learner = committer.pipeline.learner
    learner.learn_views(build_page_views(EVENTS))
    committer.commit_checkpoint()
    first_segment, *_ = segments = learner.days.state.segments
    assert all(segment.clicks.fetch_blobs == store.blobs.fetch_blobs for segment in segments)

    store.redis.delete(store.blobs.key_prefix + first_segment.clicks.descriptor["blocks"][0][0])
    committer.commit_checkpoint()  # It neither fetches nor rewrites a stored day.
    assert learner.days.state.segments == segments
    with Client(redis_server.url, namespace) as client:
        with pytest.raises(NextpageError, match="a stored day has changed or is missing"):
            read_day(client, get_date(0))
        with pytest.raises(CorruptCheckpointError):
            read_snapshot(store.settings, lambda snapshot: PeriodSnapshot(snapshot, Period(get_date(0))))
        committer.commit_checkpoint()
        with pytest.raises(NextpageError, match="the period is not kept"):
            read_day(client, get_date(0))
        assert read_day(client, get_date(2)) == count_day(SESSIONS, get_date(2))
        with (
            Client(redis_server.url, namespace, timezone="Asia/Tokyo") as other_client,
            pytest.raises(NextpageError, match="days are in UTC, not in Asia/Tokyo"),
        ):
            other_client.pages(**PERIOD)


def test_an_installed_snapshot_answers_for_a_period_after_later_commits(redis_server, namespace):
    store = CheckpointStore(Settings(_env_file=None, redis=redis_server.url, namespace=namespace))
    committer, poller = CheckpointedLearner(store), CheckpointPoller(store)
    committer.pipeline.learner.learn_views(build_page_views(EVENTS))
    committer.commit_checkpoint()
    del committer  # Otherwise the poller would share its frames, as only one in the same process can.
    gc.collect()
    poller.refresh_model()
    committer = CheckpointedLearner(store)
    committer.pipeline.learner.learn_views(
        build_page_views([(EVENTS[-1][0] + 9000 * step, 0, "/0") for step in range(3)])
    )
    committer.commit_checkpoint()
    rows = select_pages(poller.prediction_service.predictor, PageQuery(since=get_date(2))).to_list()
    assert {row["page"]: [row["views"], row["entries"], row["exits"]] for row in rows} == count_day(
        SESSIONS, get_date(2)
    )[0]


def test_serve_compares_periods_and_says_which_are_not_kept(tmp_path, save):
    start = START_S + 2 * DAY_S
    planted = [
        (start + 100 * index + step, 9000 + index, page)
        for index in range(60)
        for step, page in enumerate(["/1", "/promo"])
    ]
    lines = [
        json.dumps({"visitor": visitor, "page": page, "time": time})
        for time, visitor, page in sorted(EVENTS + planted)
    ]
    with NextpageProcess(tmp_path, "serve", save("\n".join(lines), "events.jsonl"), keep_days=2) as server:
        wait_until(lambda: server.get_event_counts()["learned"] == len(lines))
        response = server.get("/v1/compare", before="2024-03-09/2024-03-11", after="2024-03-11")
        assert [response.json[0][name] for name in ("source", "target", "change", "after_count")] == [
            "/1",
            "/promo",
            "appeared",
            60,
        ]
        assert "first period: the start of the period is not kept" in response.headers["X-Period-Warning"]
        response = server.get("/v1/rules", until="2024-03-10")
        assert response.status == 400 and "NEXTPAGE_KEEP_DAYS is 2" in response.json["error"]
