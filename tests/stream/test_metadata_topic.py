"""`NS.meta`, as a standby learner and the editing commands see it."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from nextpage.errors import NextpageError
from nextpage.learning.pipeline import Pipeline
from nextpage.storage.format.metadata import ForgetRecord
from nextpage.stream.cluster import Cluster
from nextpage.stream.metadata_topic import MetadataTopic
from tests.support.comparison import build_settings
from tests.support.kafka_faults import recreate_with_prefix
from tests.support.polling import wait_until
from tests.support.workers import consume_records, create_admin_client, produce_records


@asynccontextmanager
async def open_metadata(env):
    async with Cluster(build_settings(env)) as cluster:
        await cluster.ensure_topics([cluster.topics.meta])
        yield await MetadataTopic.open(cluster, await cluster.create_producer())


def set_configs(env, resource_type, name, configs):
    entries = [
        ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        for key, value in configs.items()
    ]
    admin, resource = (
        create_admin_client(env),
        ConfigResource(resource_type, name, incremental_configs=entries),
    )
    admin.incremental_alter_configs([resource])[resource].result()


def test_standby_sees_an_unhide_whose_tombstone_compaction_has_deleted(env, namespace):
    def has_deleted_tombstone():
        produce_records(env, [(b"followed:filler", None)], f"{namespace}.meta")  # Rolls the segment.
        return b"hide:/a" not in [record.key() for record in consume_records(env, "meta")]

    async def run_scenario():
        async with open_metadata(env) as standby, open_metadata(env) as command:
            await standby.set_hidden("/a", True)
            await command.set_hidden("/b", True)  # The standby's consumer prefetches this, and then waits.
            await asyncio.sleep(0.2)
            await command.set_hidden("/a", False)
            topic_configs = {"segment.ms": 1, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0}
            set_configs(env, "topic", f"{namespace}.meta", topic_configs)
            set_configs(env, "broker", "1", {"log.cleaner.backoff.ms": 500})
            await asyncio.to_thread(wait_until, has_deleted_tombstone, 60, 0.3)
            await standby.read_to_end()
            assert standby.hidden_patterns == ("/a", "/b")
            await standby.reload_records()
            assert standby.hidden_patterns == ("/b",)

    asyncio.run(run_scenario())


def test_patterns_that_a_truncation_lost_are_written_again_and_a_lost_salt_is_fatal(env, namespace):
    async def run_scenario():
        async with open_metadata(env) as metadata:
            await metadata.set_hidden("/a", True)
            await metadata.set_forgotten({"/b": ForgetRecord(1)})
            recreate_with_prefix(env, "meta", 1)
            set_configs(env, "topic", f"{namespace}.meta", {"cleanup.policy": "compact"})
            await metadata.check_topic()
            async with open_metadata(env) as other:
                assert (other.hidden_patterns, list(other.forgotten_patterns)) == (("/a",), ["/b"])
            recreate_with_prefix(env, "meta", 0)
            with pytest.raises(NextpageError, match="was deleted: restart the worker"):
                await metadata.check_topic()

    asyncio.run(run_scenario())


def test_imported_patterns_are_hidden_once_and_a_newer_format_is_refused(env, namespace):
    pipeline = Pipeline(build_settings(env))
    pipeline.attach_to_origin("another origin", 0)
    pipeline.set_hidden_patterns(("/a", "/b"))

    async def run_scenario():
        async with open_metadata(env) as metadata:
            await metadata.adopt_imported_patterns(pipeline.dump_manifest())
            await metadata.set_hidden("/a", False)
            await metadata.adopt_imported_patterns(pipeline.dump_manifest())
            assert metadata.hidden_patterns == ("/b",)
            produce_records(env, [(b"hide:/c", b'{"format":99}')], f"{namespace}.meta")
            with pytest.raises(NextpageError, match="has format 99"):
                await metadata.read_to_end()

    asyncio.run(run_scenario())
