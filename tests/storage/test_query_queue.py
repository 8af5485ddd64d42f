import asyncio
import time

import pytest

from nextpage.storage.redis import query_queue
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.storage.redis.query_queue import QueryQueue
from nextpage.storage.redis.worker_registry import WorkerRegistry
from tests.support.comparison import build_settings


@pytest.fixture
def store(redis_server, namespace, monkeypatch):
    monkeypatch.setattr(query_queue, "_POP_TIMEOUT_S", 0.01)
    return CheckpointStore(
        build_settings({"NEXTPAGE_REDIS": redis_server.url, "NEXTPAGE_NAMESPACE": namespace})
    )


async def echo_queries(queries):
    return [("id", query) for query in queries]


def serve_queries(store, *answer_functions):
    """Serve a batch of up to 3 queries with each function, as a new worker. Returns its registry."""
    registry = WorkerRegistry(store)
    registry.send_heartbeat()

    async def serve_batches():
        queue = QueryQueue(store.settings, registry)
        for answer_batch in answer_functions:
            await asyncio.gather(queue.serve_batch(answer_batch, 3), return_exceptions=True)
        await queue.close()

    asyncio.run(serve_batches())
    return registry


def push_queries(store, *queries):
    store.redis.lpush(f"{store.settings.namespace}:queries", *queries)


def list_answers(store):
    return store.redis.lrange(f"{store.settings.namespace}:answer:id", 0, -1)[::-1]


def test_queries_of_a_crashed_worker_are_answered_in_order_by_another(store):
    async def crash(_):
        raise asyncio.CancelledError

    push_queries(store, *"abcde")
    crashed_registry = serve_queries(store, crash)
    assert store.redis.llen(crashed_registry.queue_key) == 2
    crashed_registry.send_heartbeat(lease_s=0.001)
    time.sleep(0.002)
    serve_queries(store, *[echo_queries] * 3).release_lease()
    assert list_answers(store) == [b"a", b"b", b"c", b"d", b"e"]
    assert not store.redis.exists(crashed_registry.queue_key, crashed_registry.claimed_key)


def test_batch_that_raises_does_not_block_the_queue(store):
    async def raise_error(_):
        raise RuntimeError

    push_queries(store, *"abcd")
    serve_queries(store, raise_error, echo_queries)
    assert list_answers(store) == [b"d"]


def test_unread_answers_of_one_id_are_bounded(store, monkeypatch):
    monkeypatch.setattr(query_queue, "_MAX_RESPONSES_PER_ID", 2)
    push_queries(store, *"abcde")
    serve_queries(store, echo_queries, echo_queries)
    assert list_answers(store) == [b"d", b"e"]
