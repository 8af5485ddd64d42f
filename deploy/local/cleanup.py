"""Deletes the keys and topics of a demo, because Kafka and Redis keep their data after it exits."""

import asyncio

import redis
from aiokafka.admin import AIOKafkaAdminClient

from deploy.local.services import Kafka, Redis

_PENDING_FETCH_WAIT_S = 3
"""A stopped worker's metadata request may still be queued behind a fetch, and would recreate its topic."""


def delete_keys(server: Redis, namespace: str) -> None:
    if server.is_responding():
        with redis.Redis.from_url(server.url) as client:
            if keys := list(client.scan_iter(f"{namespace}:*", count=10_000)):
                client.unlink(*keys)


def delete_topics(server: Kafka, namespace: str) -> None:
    async def delete_namespace_topics() -> None:
        await asyncio.sleep(_PENDING_FETCH_WAIT_S)
        admin = AIOKafkaAdminClient(bootstrap_servers=server.address)
        await admin.start()
        try:
            await admin.delete_topics(
                [name for name in await admin.list_topics() if name.startswith(namespace)]
            )
        finally:
            await admin.close()

    if server.is_responding():
        asyncio.run(delete_namespace_topics())
