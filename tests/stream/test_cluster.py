"""The Kafka settings, the producer's codec, and the checks of existing topics."""

import asyncio
from dataclasses import replace

import pytest
from aiokafka import errors
from confluent_kafka.admin import NewTopic

from nextpage.config.settings import load_settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.stream.cluster import Cluster
from nextpage.stream.connection import translate_errors
from nextpage.stream.topics import Topics
from tests.support.polling import wait_until
from tests.support.workers import create_admin_client

SASL = {"kafka_security": "SASL_SSL", "kafka_username": "user", "kafka_password": "hunter2"}
OAUTH = {**SASL, "kafka_mechanism": "oauthbearer", "kafka_token_url": "https://login.example.com/token"}
BATCH_ATTRIBUTES_OFFSET = 22
"""The index of the byte whose lowest 3 bits are the codec, in a record batch."""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"topic": "views,bad name"}, "give topic names"),
        ({"topic": "views,nextpage.clicks"}, "NEXTPAGE_TOPIC: nextpage.clicks holds"),
        ({"kafka_compression": "brotli"}, "'gzip'"),
        ({"kafka_cert": __file__}, "NEXTPAGE_KAFKA_CERT needs NEXTPAGE_KAFKA_SECURITY"),
        ({"kafka_security": "SSL", "kafka_key": __file__}, "NEXTPAGE_KAFKA_CERT"),
        ({**OAUTH, "kafka_token_url": None}, "needs NEXTPAGE_KAFKA_TOKEN_URL"),
        ({**OAUTH, "kafka_token_url": "http://login.example.com/token"}, "give an https URL"),
        ({**OAUTH, "kafka_token_url": "https://user:hunter2@login.example.com"}, "without credentials"),
        ({**OAUTH, "kafka_extensions": "lkc-1"}, "NAME=VALUE"),
        ({**SASL, "kafka_scope": "kafka"}, "needs NEXTPAGE_KAFKA_MECHANISM=OAUTHBEARER"),
        ({**SASL, "kafka_mechanism": "AWS_MSK_IAM"}, "uses AWS credentials"),
        ({"kafka_mechanism": "AWS_MSK_IAM"}, "needs NEXTPAGE_KAFKA_SECURITY=SASL_SSL"),
        ({"schema_registry": "registry:8081"}, "give one URL"),
        ({"schema_registry": "http://one:8081,http://two:8081"}, "give one URL"),
        ({"schema_registry": "https://key:hunter2/x@registry"}, "NEXTPAGE_SCHEMA_REGISTRY_PASSWORD"),
        ({"schema_registry": "https://key:12/hunter2@registry"}, "NEXTPAGE_SCHEMA_REGISTRY_PASSWORD"),
        ({"schema_registry": "http://registry", "schema_registry_password": "hunter2"}, "set both"),
    ],
)
def test_invalid_settings_name_the_cause(settings, message):
    with pytest.raises(NextpageError, match=message) as error:
        Topics(load_settings(**settings))
    assert "hunter2" not in str(error.value)


def test_source_topics_are_deduplicated():
    topics = Topics(load_settings(topic="web, app,web,nextpage.events"))
    assert topics.source_names == ["nextpage.events", "web", "app"]


@pytest.mark.parametrize(("codec_id", "codec"), list(enumerate(["none", "gzip", "snappy", "lz4", "zstd"])))
def test_broker_stores_the_configured_codec(kafka, namespace, codec_id, codec):
    async def send_record():
        settings = load_settings(kafka=kafka.address, namespace=namespace, kafka_compression=codec)
        async with Cluster(settings) as cluster:
            await cluster.ensure_topics([cluster.topics.clicks])
            await (await cluster.create_producer()).send_and_wait(cluster.topics.clicks.name, b"a" * 1000)

    asyncio.run(send_record())
    (segment_path,) = (kafka.directory / "data" / f"{namespace}.clicks-0").glob("*.log")
    assert segment_path.read_bytes()[BATCH_ATTRIBUTES_OFFSET] & 7 == codec_id


@pytest.mark.parametrize("error_code", [43, 76])
def test_refused_codec_names_the_setting(error_code):
    async def raise_error():
        async with translate_errors(load_settings()):
            raise errors.for_code(error_code)()

    with pytest.raises(NextpageError, match="lz4 compression: set NEXTPAGE_KAFKA_COMPRESSION"):
        asyncio.run(raise_error())


@pytest.mark.parametrize(
    ("suffix", "partition_count", "configs", "message"),
    [
        ("clicks", 1, {"cleanup.policy": "compact"}, "set cleanup.policy=delete"),
        ("clicks", 1, {"max.message.bytes": "100000"}, "max.message.bytes=100000"),
        ("clicks", 2, {}, "has 2 partitions"),
        ("events", 1, {"cleanup.policy": "compact,delete"}, "set cleanup.policy=delete"),
        ("rejected", 1, {"cleanup.policy": "compact"}, "set cleanup.policy=delete"),
        ("predictions", 1, {"max.message.bytes": "100000"}, "max.message.bytes=100000"),
        ("meta", 1, {}, "set cleanup.policy=compact"),
        ("meta", 1, {"cleanup.policy": "compact,delete"}, "set cleanup.policy=compact"),
    ],
)
def test_existing_topic_with_an_unsafe_config_is_refused(
    kafka, namespace, suffix, partition_count, configs, message
):
    async def ensure_topics():
        async with Cluster(load_settings(kafka=kafka.address, namespace=namespace)) as cluster:
            await cluster.ensure_topics(cluster.topics.all)

    name, admin = f"{namespace}.{suffix}", create_admin_client({"NEXTPAGE_KAFKA": kafka.address})
    admin.create_topics([NewTopic(name, partition_count, config=configs)])[name].result()
    wait_until(lambda: name in admin.list_topics().topics, interval_s=0.01)
    with pytest.raises(NextpageError, match=f"{name} .*{message}|{name} {message}") as error:
        asyncio.run(ensure_topics())
    assert not isinstance(error.value, UnavailableError)
    assert [topic for topic in admin.list_topics().topics if topic.startswith(namespace)] == [name]


def test_topic_is_created_without_a_segment_time_that_the_broker_refuses(kafka, namespace, caplog):
    async def create_topic():
        async with Cluster(load_settings(kafka=kafka.address, namespace=namespace)) as cluster:
            topic = cluster.topics.meta
            await cluster.ensure_topics([replace(topic, configs=topic.configs | {"segment.ms": "-1"})])
            await cluster.ensure_topics([topic])  # Raises unless the topic is compacted.

    asyncio.run(create_topic())
    assert f"Created {namespace}.meta with the default segment.ms" in caplog.text


def test_requests_to_event_hubs_stay_within_its_size_limit(kafka, namespace, monkeypatch):
    async def send_records():
        settings = load_settings(kafka=kafka.address, namespace=namespace, kafka_compression="none")
        async with Cluster(settings) as cluster:
            topic = cluster.topics.events
            await cluster.ensure_topics([topic])
            producer = await cluster.create_producer()
            deliveries = [
                await producer.send(topic.name, bytes(400_000), partition=index) for index in range(6)
            ]
            await asyncio.gather(*deliveries)
            return await cluster.get_end_offsets([topic.name])

    def record_size(writer, data):
        write_sizes.append(len(data))
        write(writer, data)

    write_sizes, write = [], asyncio.StreamWriter.write
    monkeypatch.setattr(asyncio.StreamWriter, "write", record_size)
    monkeypatch.setattr("nextpage.stream.cluster.EVENT_HUBS_DOMAIN", "127.0.0.1")
    assert list(asyncio.run(send_records()).values()) == [1] * 6
    assert 800_000 < max(write_sizes) < 1_046_528
