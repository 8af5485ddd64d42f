"""The catalog under a worker and under `serve`."""

import asyncio
import json

import redis

import nextpage
from nextpage.catalog.record import CatalogRecord
from nextpage.config.settings import load_settings
from nextpage.learning.pipeline import Pipeline
from nextpage.standalone.catalog_edits import delete_state_entries, read_state_catalog, write_state_catalog
from nextpage.standalone.edit_queue import edit_state
from nextpage.storage.redis.transfer import export_model, import_model
from nextpage.stream.catalog_edits import _open_catalog, read_namespace_catalog, write_namespace_catalog
from nextpage.stream.catalog_follower import CatalogFollower
from nextpage.stream.cluster import Cluster
from nextpage.stream.edits import edit_namespace
from nextpage.stream.metadata_topic import MetadataTopic
from tests.support.catalog import FILTERS, SESSIONS, TITLE, build_records
from tests.support.polling import wait_until
from tests.support.web import (
    BROWSER_USER_AGENT,
    NextpageProcess,
    format_event_lines,
    send_request,
    write_events,
)
from tests.support.workers import consume_records, create_admin_client, produce_records, run_json_command

QUERY = {"id": "q", "path": ["/"], "k": 2, **FILTERS}
EXPECTED = [("/news/recent", TITLE), ("/news/unviewed", "Unviewed")]


def get_titles(answer):
    answer = json.loads(answer) if isinstance(answer, bytes) else answer
    return [(each["page"], each.get("title")) for each in answer["predictions"]]


def create_settings(env, namespace):
    return load_settings(kafka=env["NEXTPAGE_KAFKA"], redis=env["NEXTPAGE_REDIS"], namespace=namespace)


def list_stored_pages(settings):
    return {record.page for record in asyncio.run(read_namespace_catalog(settings)).iter_records()}


def test_worker_serves_the_topic_on_every_route_and_after_redis_loss_and_import(
    env, worker, namespace, tmp_path
):
    client, settings = redis.Redis.from_url(env["NEXTPAGE_REDIS"]), create_settings(env, namespace)
    records = [(record["page"] + "/", record) for record in build_records()]
    produce_records(env, [("/bad", b"{"), *records], f"{namespace}.pages")
    produce_records(env, format_event_lines(SESSIONS).encode().splitlines())
    worker.wait_until_caught_up(2 * len(SESSIONS))
    wait_until(lambda: get_titles(worker.predict(**QUERY)) == EXPECTED, 10)
    assert f"offset 0 of {namespace}.pages: invalid JSON" in worker.log

    produce_records(env, [QUERY], f"{namespace}.queries")
    client.lpush(f"{namespace}:queries", json.dumps(QUERY))
    flags = ["-k", 2, "--where", "type:article", "--max-age", FILTERS["max_age"]]
    with nextpage.Client(env["NEXTPAGE_REDIS"], namespace) as python_client:
        answers = [
            python_client.predict("/", 2, **FILTERS).to_json(),
            client.blpop(f"{namespace}:answer:q", 20)[1],
            run_json_command(env, "predict", "/", *flags),
            wait_until(lambda: consume_records(env, "predictions"))[0].value(),
        ]
    assert list(map(get_titles, answers)) == [EXPECTED] * 4

    def wait_for_key(title):
        key = f"{namespace}:next:/"
        wait_until(
            lambda: ("/news/unviewed", title) in get_titles(client.get(key) or {"predictions": []}), 20
        )

    wait_for_key("Unviewed")
    refresh = [CatalogRecord("/news/unviewed", "Renamed"), CatalogRecord("/news/removed", "Back")]
    assert asyncio.run(write_namespace_catalog(settings, refresh, merge=True)) == (1, 1, [])
    wait_for_key("Renamed")

    export_model(settings, tmp_path / "export")
    asyncio.run(edit_namespace(settings, "forget", "/video/*"))
    latest_values = {record.key(): record.value() for record in consume_records(env, "pages")}
    assert not any(b"/video" in (value or b"") for value in latest_values.values())
    client.delete(*client.keys(f"{namespace}:*"))
    wait_for_key("Renamed")
    expected = [EXPECTED[0], ("/news/unviewed", "Renamed")]
    wait_until(lambda: get_titles(worker.predict(**QUERY)) == expected, 20)
    assert worker.predict(path=["/"], where={"type": "video"})["predictions"] == []

    other_settings = create_settings(env, f"{namespace}-other")
    import_model(other_settings, tmp_path / "export", False)
    with nextpage.Client(env["NEXTPAGE_REDIS"], other_settings.namespace) as python_client:
        assert get_titles(python_client.predict("/", 2, **FILTERS).to_json()) == expected
    all_pages = {record["page"] for record in build_records()}
    assert list_stored_pages(other_settings) == all_pages
    client.delete(*client.keys(f"{other_settings.namespace}:*"))
    assert list_stored_pages(other_settings) == all_pages


def test_refresh_does_not_undo_a_concurrent_removal(env, namespace):
    settings = create_settings(env, namespace)

    async def refresh_during_removal():
        async with _open_catalog(settings) as (topic, state):
            produce_records(env, [("/a", {"page": "/a", "removed": True})], f"{namespace}.pages")
            await topic.write_changes(state, [CatalogRecord("/a", "A")], merge=True)
        return await read_namespace_catalog(settings)

    assert list(asyncio.run(refresh_during_removal()).iter_records()) == [
        CatalogRecord("/a", is_removed=True)
    ]


def test_serve_keeps_the_catalog_across_a_kill_and_the_public_port_withdraws_nothing(tmp_path):
    state, site, records = (
        tmp_path / "state",
        "https://example.com",
        list(map(CatalogRecord.parse, build_records())),
    )
    assert write_state_catalog(state, [*records[:3], CatalogRecord("/a.png")])[:2] == (3, 0)
    traffic = write_events(tmp_path / "traffic.jsonl", SESSIONS)
    with NextpageProcess(tmp_path, "serve", traffic, "--state", state, site=site) as server:
        assert write_state_catalog(state, records) == (2, 3, [])
        headers = {"Origin": site, "User-Agent": BROWSER_USER_AGENT}
        for index in range(5):
            event = {"visitor": f"v{index}", "page": "/news/recent", "status": 404, "removed": True}
            send_request(server.public_port, "/events", event, headers)
        assert server.post_beacon("last", "/news/old").status == 204
        wait_until(lambda: server.get_event_counts()["pending"] == 0)
        assert get_titles(send_request(server.port, "/v1/predict", QUERY).json) == EXPECTED
        assert delete_state_entries(state, "/news/old") == 1
        server.process.kill()
    edit_state(state, "forget", "/video/*")
    stored_pages = {record.page for record in read_state_catalog(state).iter_records()}
    assert stored_pages == {"/news/recent", "/news/unviewed", "/news/removed"}
    assert get_titles(nextpage.Model.open(state).predict("/", 2, **FILTERS).to_json()) == EXPECTED


def test_learner_restores_a_recreated_topic(env, namespace):
    settings, topic = create_settings(env, namespace), f"{namespace}.pages"
    asyncio.run(write_namespace_catalog(settings, [CatalogRecord("/a"), CatalogRecord("/b")]))

    pipeline = Pipeline(settings)

    async def start_learner():
        async with Cluster(settings) as cluster:
            producer = await cluster.create_producer()
            follower = CatalogFollower(cluster, producer, await MetadataTopic.open(cluster, producer))
            await follower.update_pipeline(pipeline, is_new=True)

    asyncio.run(start_learner())
    admin = create_admin_client(env)
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in admin.list_topics().topics)
    asyncio.run(start_learner())
    assert list_stored_pages(settings) == {"/a", "/b"}
