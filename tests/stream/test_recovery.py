"""Recovery from lost, foreign and misread Kafka records. The tests of `Site` share one worker and add to its counts."""

import asyncio
import itertools
import json
import os
import signal
import time
import uuid
from contextlib import contextmanager

import pytest
import redis
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from nextpage.storage.redis.transfer import export_model, import_model
from nextpage.stream.edits import edit_namespace
from nextpage.stream.rebuild import order_rebuild, wait_for_rebuild
from tests.support.comparison import build_settings
from tests.support.kafka_faults import FOREIGN_CLICKS_RECORDS, FOREIGN_META_RECORDS, recreate_with_prefix
from tests.support.polling import wait_until
from tests.support.workers import (
    SHORT_WINDOW_ENV,
    Worker,
    consume_records,
    create_topic,
    produce_records,
    run_nextpage,
)

_visitor_ids = itertools.count()


def build_events(visitor_count, *pages):
    """Return a session of `pages` for each of `visitor_count` new visitors."""
    return [
        {"visitor": visitor, "page": page, "time": time.time() - 1 + index / 100}
        for visitor in itertools.islice(_visitor_ids, visitor_count)
        for index, page in enumerate(pages)
    ]


def get_rule_counts(worker, page):
    """Return the transition counts from `page` that an answer cites."""
    rules = {each["page"]: each.get("rule") for each in worker.predict(path=[page])["predictions"]}
    return {
        name: rule["count"]
        for name, rule in rules.items()
        if rule and (rule["kind"], rule["antecedent"]) == ("recent", [page])
    }


class Site:
    """A namespace with one partition per topic, its worker, and the totals that its status must show."""

    def __init__(self, worker):
        self.worker, self.env, self.namespace = worker, worker.env, worker.env["NEXTPAGE_NAMESPACE"]
        self.read_count = self.gap = 0

    def send_events(self, events, **options):
        produce_records(self.env, events, **options)
        self.read_count += len(events)

    def assert_totals(self):
        status = self.worker.wait_until_caught_up(self.read_count, 30)
        assert (status["gap"], status["events"]["skipped"]) == (self.gap, {})

    @contextmanager
    def freeze_worker(self):
        self.worker.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.worker.process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def site(kafka, redis_server):
    env = {
        **{name: value for name, value in os.environ.items() if not name.startswith("NEXTPAGE_")},
        **SHORT_WINDOW_ENV,
        "NEXTPAGE_KAFKA": kafka.address,
        "NEXTPAGE_REDIS": redis_server.url,
        "NEXTPAGE_NAMESPACE": f"test-{uuid.uuid4().hex[:10]}",
        "NEXTPAGE_PARTITIONS": "1",
        "NEXTPAGE_MIN_VISITORS": "1",
        "NEXTPAGE_KAFKA_SESSION_TIMEOUT": "60",
    }
    with Worker(env, use_free_ports=True) as worker:
        yield Site(worker.wait_until_ready())
        assert "Traceback" not in worker.log


def test_lost_clicks_are_read_from_the_source_again_and_deleted_records_count_in_gap(site):
    async def delete_source_records(before_offset):
        admin = AIOKafkaAdminClient(bootstrap_servers=site.env["NEXTPAGE_KAFKA"])
        await admin.start()
        partition = TopicPartition(f"{site.namespace}.events", 0)
        await admin.delete_records({partition: RecordsToDelete(before_offset)})
        await admin.close()

    site.send_events(build_events(50, "/clicks", "/before"))
    site.assert_totals()
    clicks_count, source_count = (len(consume_records(site.env, name)) for name in ("clicks", "events"))
    site.send_events(build_events(10, "/clicks", "/deleted") + build_events(40, "/clicks", "/retained"))
    site.assert_totals()
    with site.freeze_worker():
        recreate_with_prefix(site.env, "clicks", clicks_count)
        asyncio.run(delete_source_records(source_count + 20))
        redis.Redis.from_url(site.env["NEXTPAGE_REDIS"]).delete(f"{site.namespace}:checkpoint")
    site.read_count, site.gap = site.read_count - 20, site.gap + 20
    site.assert_totals()
    assert get_rule_counts(site.worker, "/clicks") == {"/before": 50, "/retained": 40}

    with site.freeze_worker():  # The checkpoint is now beyond the end of the topic.
        recreate_with_prefix(site.env, "clicks", clicks_count)
        site.send_events(build_events(30, "/clicks", "/after"))
    site.assert_totals()
    assert get_rule_counts(site.worker, "/clicks") == {"/before": 50, "/retained": 40, "/after": 30}
    assert f"truncated or recreated {site.namespace}.clicks" in site.worker.log

    with site.freeze_worker():
        recreate_with_prefix(site.env, "events", 0)
        site.send_events(build_events(300, "/clicks", "/recreated"))
    site.assert_totals()
    assert get_rule_counts(site.worker, "/clicks")["/recreated"] == 300


@pytest.mark.parametrize("new_count", [20, 50, 80], ids=["fewer", "as many", "more"])
def test_records_at_reused_source_offsets_are_learned_once(site, new_count):
    page = f"/source-{new_count}"
    site.send_events(build_events(100, page, "/old"))
    site.assert_totals()
    with site.freeze_worker():
        recreate_with_prefix(site.env, "events", len(consume_records(site.env, "events")) - 100)
        site.send_events(build_events(new_count, page, "/new"))
    site.assert_totals()
    assert get_rule_counts(site.worker, page) == {"/old": 100, "/new": new_count}
    assert f"truncated or recreated {site.namespace}.events/0" in site.worker.log


def test_late_views_and_wrong_clocks_are_learned_exactly(site):
    now, pages, rounds = time.time(), ["/late/1", "/late/2", "/late/3"], [[], [], []]
    for visitor, skew_hours in enumerate([0, 0, 0, -12, -1, 1, 12]):
        for index, page in enumerate(pages):
            event = {
                "visitor": f"late-{visitor}",
                "page": page,
                "time": now - 60 + 8 * index + 3600 * skew_hours,
            }
            rounds[(index + visitor) % 3 if not skew_hours else 2 * bool(index)].append(event)
    for events in rounds:
        site.send_events(events)
        site.assert_totals()
    for page, next_page in itertools.pairwise(pages):
        assert get_rule_counts(site.worker, page)[next_page] == 7


def test_each_view_of_a_segment_batch_counts_once_when_it_is_delivered_again(site):
    def build_batch(visitor):
        events = [
            {
                "type": "page",
                "anonymousId": visitor,
                "properties": {"path": page},
                "timestamp": time.time() - age,
            }
            for age, page in ((2, "/batch/1"), (1, "/batch/2"))
        ]
        return {"batch": events}

    site.send_events([build_batch(f"batch-{index}") for index in range(10)])
    site.read_count += 10
    site.assert_totals()
    last_batch = next(
        record for record in consume_records(site.env, "clicks")[::-1] if b"/batch/1" in record.value()
    )
    produce_records(site.env, [last_batch.value()], f"{site.namespace}.clicks")
    site.send_events([build_batch("last batch")])
    site.read_count += 1
    site.assert_totals()
    assert get_rule_counts(site.worker, "/batch/1") == {"/batch/2": 11}


def test_foreign_and_oversized_records_are_reported_and_learning_continues(site):
    produce_records(site.env, FOREIGN_CLICKS_RECORDS, f"{site.namespace}.clicks")
    produce_records(site.env, FOREIGN_META_RECORDS, f"{site.namespace}.meta")
    oversized_records = [b"\x01" * 950_000, b"\xff" * 950_000]
    site.send_events([*oversized_records, *build_events(5, "/foreign", "/")])
    site.assert_totals()
    for topic in "clicks", "meta":
        wait_until(lambda topic=topic: f"unreadable records of {site.namespace}.{topic}" in site.worker.log)
    assert get_rule_counts(site.worker, "/foreign") == {"/": 5}
    rejected = [json.loads(record.value()) for record in consume_records(site.env, "rejected")]
    assert [(each["size"], each["truncated"]) for each in rejected] == [(950_000, True)] * 2
    assert (rejected[0]["record"], rejected[1]["record_base64"]) == ("\x01" * 65536, "/" * 65536)


def test_import_resumes_shared_topics_and_rebuild_relearns_misread_events(env, namespace, tmp_path):
    topics, export_path = [f"{namespace}-web", f"{namespace}-app"], tmp_path / "model.nextpage"
    env.update(SHORT_WINDOW_ENV, NEXTPAGE_TOPIC=",".join(topics), NEXTPAGE_MIN_VISITORS="1")
    for topic in topics:
        create_topic(env, topic, 2)

    def send_sessions(topic, count, *pages):
        produce_records(env, build_events(count, *pages), topic)

    misread_events = [{**event, "target": "/logo.png"} for event in build_events(10, "/a", "/misread")]
    produce_records(env, misread_events, topics[0])
    produce_records(
        env, [{"target": event.pop("page"), **event} for event in build_events(20, "/a", "/b")], topics[1]
    )
    send_sessions(topics[0], 1, "/a", "/private")
    with Worker({**env, "NEXTPAGE_PAGE_FIELD": "target"}) as worker:
        assert worker.wait_until_caught_up(62)["events"]["learned"] == 42
        asyncio.run(edit_namespace(build_settings(env), "forget", "/private"))
    export_model(build_settings(env), export_path)

    env["NEXTPAGE_NAMESPACE"] = f"{namespace}-copy"
    settings = build_settings(env)
    import_model(settings, export_path, replace=False)
    send_sessions(topics[0], 5, "/legacy", "/a", "/hidden", "/a", "/orders/1")
    with Worker(env) as worker:
        assert worker.wait_until_caught_up(87)["gap"] == 0
        assert get_rule_counts(worker, "/a") == {"/b": 20, "/hidden": 5, "/orders/1": 5}
        format_1_order = b'{"format":1,"kind":"forget","pattern":"/legacy"}\n'
        produce_records(env, [format_1_order], f"{namespace}-copy.clicks")
        for action, pattern in ("hide", "/hidden"), ("forget", "/orders/*"):
            asyncio.run(edit_namespace(settings, action, pattern))
        send_sessions(topics[1], 3, "/a", "/orders/2")
        worker.wait_until_caught_up(93)

        old_counts, new_counts = {"/b": 20, "/orders/2": 3}, {"/misread": 10, "/orders/2": 3}
        ordered_at, observed_counts = asyncio.run(order_rebuild(settings)), []

        def observe_rebuild(_read_count):
            observed_counts.append(get_rule_counts(worker, "/a"))

        assert asyncio.run(wait_for_rebuild(settings, ordered_at, observe_rebuild)) == 42
        assert observed_counts[0] == old_counts
        assert all(counts in (old_counts, new_counts) for counts in observed_counts)
        wait_until(lambda: get_rule_counts(worker, "/a") == new_counts)
        status = worker.wait_until_caught_up(93)
        assert (status["events"]["skipped"], status["hidden"]) == ({"ignored": 11}, ["/hidden"])
        client = redis.Redis.from_url(env["NEXTPAGE_REDIS"])
        assert b"/misread" in client.get(f"{namespace}-copy:next:/a")

        produce_records(env, [b'{"format":99,"kind":"parcel"}\n'], f"{namespace}-copy.clicks")
        assert worker.process.wait(30) == 1
        assert "has format 99" in worker.log.splitlines()[-1]
    assert run_nextpage(env, "rebuild", "--no-wait").stdout.startswith("Ordered a rebuild")
