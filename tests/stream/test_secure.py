"""TLS, SASL and passwords, using accounts with only the ACL permissions that `nextpage topics` lists."""

import asyncio
import json
import os
import re
import ssl
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import parse_qs, quote_plus, urlsplit

import pytest
import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization

from deploy.local.services import Kafka, Redis, find_free_port
from nextpage.config.settings import load_settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.learning.pipeline import Pipeline
from nextpage.stream import oauth
from nextpage.stream.catalog_follower import CatalogFollower
from nextpage.stream.cluster import Cluster
from nextpage.stream.metadata_topic import MetadataTopic
from nextpage.stream.topics import Topics
from tests.support.polling import wait_until
from tests.support.registry import JsonServer
from tests.support.workers import SHORT_WINDOW_ENV, Worker, get_error_line, run_json_command, run_nextpage

PASSWORDS = {
    "kafka": "kafka-hunter2",
    "client": "client+hunter2",
    "key": "key-hunter2",
    "redis": "redis-hunter2",
    "token": "operator-hunter2",
}
SESSION_LIFETIME_S = 4
SECURITY_PACKAGE = "org.apache.kafka.common.security"


class TokenServer(JsonServer):
    """Issues unsigned JWTs for the client credentials grant. Kafka's default validator checks their claims."""

    def handle_json(self, segments, query, body):
        form = parse_qs(body.decode())
        if form.get("grant_type") != ["client_credentials"]:
            return 400, {"error": "unsupported_grant_type"}
        claims = {"sub": "service", "exp": time.time() + 300, "scope": form["scope"][0]}
        parts = [
            urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in ({"alg": "none"}, claims)
        ]
        return 200, {"access_token": b".".join([*parts, b""]).decode(), "expires_in": 300}


def create_topics_and_acls(address, requirements):
    """Create the topics and ACLs in `requirements`, as the broker's superuser."""
    client = admin.AdminClient({"bootstrap.servers": address})
    topics = [
        admin.NewTopic(topic["name"], topic["partitions"], config=topic["configs"])
        for topic in requirements["topics"]
    ]
    acl_bindings = [
        admin.AclBinding(
            resource_type,
            resource["name"],
            "LITERAL",
            "User:service",
            "*",
            re.sub(r"\B(?=[A-Z])", "_", operation).upper(),
            "ALLOW",
        )
        for resource_type, resources in (("TOPIC", requirements["topics"]), ("GROUP", requirements["groups"]))
        for resource in resources
        for operation in resource["rights"]
    ]
    for future in [*client.create_topics(topics).values(), *client.create_acls(acl_bindings).values()]:
        future.result()


def write_certificate(ca, path, password=None):
    """Write a PKCS #8 key and its certificate, for the host 127.0.0.1 and the user `service`, to `path`."""
    certificate = ca.issue_cert("127.0.0.1", common_name="service")
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encryption = (
        serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
    )
    pkcs8 = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    path.with_suffix(".key").write_bytes(pkcs8)
    path.with_suffix(".crt").write_bytes(certificate.cert_chain_pems[0].bytes())
    path.write_bytes(pkcs8 + certificate.cert_chain_pems[0].bytes())
    return path


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """One broker with a listener for each kind of authentication, a token endpoint and a Redis, all on TLS."""
    directory, ca = tmp_path_factory.mktemp("secure"), trustme.CA()
    ca_path, pem_path = directory / "ca.pem", write_certificate(ca, directory / "server.pem")
    ca.cert_pem.write_to_path(ca_path)
    client_path = write_certificate(ca, directory / "client.pem", PASSWORDS["key"])
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(pem_path)
    token_server = TokenServer(f"service:{quote_plus(PASSWORDS['client'])}", server_context)

    ports = {name: find_free_port() for name in ("PLAINTEXT", "SASL_SSL", "SSL", "REDIS")}
    kafka = Kafka(
        directory / "kafka",
        ports["PLAINTEXT"],
        {
            "listeners": ",".join(
                f"{name}://127.0.0.1:{ports[name]}" for name in ("PLAINTEXT", "SASL_SSL", "SSL")
            ),
            "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{SECURITY_PACKAGE}.plain.PlainLoginModule required user_service="{PASSWORDS["kafka"]}";'
            ),
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                f"{SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="kafka";'
            ),
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": SESSION_LIFETIME_S * 1000,
            "listener.name.ssl.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": pem_path,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": ca_path,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        },
    )
    sasl_settings = {
        "kafka": f"127.0.0.1:{ports['SASL_SSL']}",
        "kafka_security": "SASL_SSL",
        "kafka_ca": ca_path,
    }
    settings = {
        "plain": {**sasl_settings, "kafka_username": "service", "kafka_password": PASSWORDS["kafka"]},
        "oauth": {
            **sasl_settings,
            "kafka_mechanism": "OAUTHBEARER",
            "kafka_username": "service",
            "kafka_password": PASSWORDS["client"],
            "kafka_token_url": f"{token_server.url}/token",
            "kafka_scope": "kafka",
            "kafka_extensions": "logicalCluster=lkc-1,identityPoolId=pool-1",
        },
        "msk": {**sasl_settings, "kafka_mechanism": "AWS_MSK_IAM"},
        "mtls": {
            "kafka": f"127.0.0.1:{ports['SSL']}",
            "kafka_security": "SSL",
            "kafka_ca": ca_path,
            "kafka_cert": client_path.with_suffix(".crt"),
            "kafka_key": client_path.with_suffix(".key"),
            "kafka_key_password": PASSWORDS["key"],
        },
    }
    env = {
        **SHORT_WINDOW_ENV,
        **{f"NEXTPAGE_{name.upper()}": str(value) for name, value in settings["oauth"].items()},
        "NEXTPAGE_REDIS": f"rediss://service:{PASSWORDS['redis']}@127.0.0.1:{ports['REDIS']}?ssl_ca_certs={ca_path}",
        "NEXTPAGE_TOKEN": PASSWORDS["token"],
        "NEXTPAGE_PORT": str(find_free_port()),
    }
    requirements = run_json_command(env, "topics")
    user_args = ["--user", "service", "on", f">{PASSWORDS['redis']}", *requirements["redis_acl"].split()]
    tls_args = ["--tls-cert-file", pem_path, "--tls-key-file", pem_path, "--tls-auth-clients", "no"]
    redis = Redis(
        directory / "redis", find_free_port(), ["--tls-port", ports["REDIS"], *tls_args, *user_args]
    )
    try:
        kafka.start()
        redis.start()
        create_topics_and_acls(kafka.address, requirements)
        with token_server:
            yield SimpleNamespace(env=env, settings=settings, ca=ca, kafka=kafka)
    finally:
        kafka.kill()
        redis.kill()


@pytest.fixture
def aws_env(monkeypatch):
    """Leave botocore no source of credentials, so that it reads no file and contacts no metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")


async def send_and_receive(cluster):
    """Send a record to `NS.meta` and read it back, on new connections."""
    producer, consumer = await cluster.create_producer(), await cluster.create_consumer()
    metadata = await producer.send_and_wait(cluster.topics.meta.name, b"value", b"test")
    consumer.assign([metadata.topic_partition])
    consumer.seek(metadata.topic_partition, metadata.offset)
    assert (await consumer.getone()).value == b"value"


def connect_to_cluster(settings, action=send_and_receive):
    async def run_action():
        async with Cluster(load_settings(**settings)) as cluster:
            await cluster.ensure_topics(cluster.topics.all)
            await action(cluster)

    asyncio.run(run_action())


def test_listed_acl_permissions_are_sufficient_across_expired_oauth_sessions(servers, tmp_path):
    env = servers.env
    with Worker(env) as worker:
        worker.wait_until_ready()
        assert worker.send_request("/v1/status", authenticated=False)[0] == 401
        events = run_nextpage(None, "simulate", "--events", 2000).stdout
        run_nextpage(env, "replay", "-", input=events)
        status = worker.wait_until_caught_up(2000)
        for command in ("hide", "/news"), ("forget", "/sport"), ("export", tmp_path / "model"), ("rules",):
            run_nextpage(env, *command)
        assert run_json_command(env, "predict", "/")["predictions"]
        assert worker.send_request("/readyz")[0] == 200
        assert "hunter2" not in worker.log + json.dumps([status, run_json_command(env, "status")])
        log_entries = map(json.loads, worker.log.splitlines())
        assert {entry["level"] for entry in log_entries if entry["logger"] != "nextpage.jit.compiler"} == {
            "info"
        }


@pytest.mark.parametrize("kind", ["plain", "mtls"])
def test_authenticated_client_produces_and_consumes(servers, kind, caplog):
    connect_to_cluster(servers.settings[kind])
    assert not caplog.records


def test_request_succeeds_after_the_first_session_expired(servers):
    async def request_after_expiry(cluster):
        await asyncio.sleep(SESSION_LIFETIME_S + 0.1)
        assert await cluster.get_partition_counts(["nextpage.meta"]) == {"nextpage.meta": 1}

    connect_to_cluster(servers.settings["oauth"], request_after_expiry)


def test_renewed_client_certificate_needs_no_restart(servers, tmp_path):
    pem_path = write_certificate(servers.ca, tmp_path / "client.pem")

    async def replace_certificate(cluster):
        write_certificate(trustme.CA(), pem_path)
        with pytest.raises(NextpageError):
            await cluster.create_producer()
        write_certificate(servers.ca, pem_path)
        await send_and_receive(cluster)

    settings = servers.settings["mtls"] | {
        "kafka_cert": pem_path,
        "kafka_key": None,
        "kafka_key_password": None,
    }
    connect_to_cluster(settings, replace_certificate)


@pytest.mark.parametrize(
    ("kind", "overrides", "message"),
    [
        (
            "plain",
            {"kafka_password": "wrong-hunter2"},
            "refused the credentials: check NEXTPAGE_KAFKA_USERNAME",
        ),
        ("plain", {"kafka_mechanism": "SCRAM-SHA-256"}, "does not support SCRAM-SHA-256"),
        ("plain", {"kafka_ca": None}, "not trusted"),
        ("plain", {"kafka_ca": __file__}, "contains no PEM certificate"),
        ("plain", {"namespace": "another"}, "grant the ACL permissions that `nextpage topics` lists"),
        ("oauth", {"kafka_password": "wrong-hunter2"}, r"refused the request \(invalid_client\)"),
        ("oauth", {"kafka_scope": "mail"}, "refused the credentials: .*NEXTPAGE_KAFKA_SCOPE"),
        ("mtls", {"kafka_key_password": None}, "NEXTPAGE_KAFKA_KEY_PASSWORD"),
        ("mtls", {"kafka_key": None}, "NEXTPAGE_KAFKA_KEY"),
        (
            "mtls",
            {"kafka_cert": None, "kafka_key": None, "kafka_key_password": None},
            "refused the client certificate .*NEXTPAGE_KAFKA_CERT",
        ),
    ],
)
def test_invalid_kafka_credentials_are_fatal(servers, kind, overrides, message):
    with pytest.raises(NextpageError, match=message) as error:
        connect_to_cluster(servers.settings[kind] | overrides)
    assert not isinstance(error.value, UnavailableError)
    assert "hunter2" not in str(error.value)


def test_client_certificate_of_another_ca_is_fatal(servers, tmp_path):
    pem_path = write_certificate(trustme.CA(), tmp_path / "client.pem")
    with pytest.raises(NextpageError, match="refused the client certificate"):
        connect_to_cluster(servers.settings["mtls"] | {"kafka_cert": pem_path, "kafka_key": None})


@pytest.mark.parametrize(
    ("name", "transform", "message"),
    [
        ("KAFKA_PASSWORD", lambda value: "wrong-hunter2", "check NEXTPAGE_KAFKA_USERNAME"),
        (
            "REDIS",
            lambda value: value.replace("redis-hunter2", "wrong-hunter2"),
            "check the password in NEXTPAGE_REDIS",
        ),
        ("REDIS", lambda value: value.split("?")[0], "not trusted"),
    ],
)
def test_invalid_credentials_give_one_line_error(servers, name, transform, message):
    env, name = servers.env, f"NEXTPAGE_{name}"
    line = get_error_line(run_nextpage({**env, name: transform(env[name])}, "worker", check=False))
    assert message in line
    assert "hunter2" not in line


def test_token_endpoint_outage_is_retried(servers):
    with TokenServer("") as token_server:
        token_server.forced_response = 503, {}
        with pytest.raises(UnavailableError, match="returned HTTP 503 without a token"):
            connect_to_cluster(servers.settings["oauth"] | {"kafka_token_url": token_server.url})


def test_token_is_refreshed_at_half_life_and_outlasts_an_outage(monkeypatch):
    clock, results = SimpleNamespace(now=0), ["first", None, "second", None]
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: clock.now))

    def fetch_token():
        if token := results.pop(0):
            return token, 100
        raise UnavailableError("outage")

    provider = oauth.TokenProvider(fetch_token, {})
    for clock.now, expected in (0, "first"), (49, "first"), (50, "first"), (60, "second"):
        assert asyncio.run(provider.token()) == expected
    clock.now = 160
    with pytest.raises(oauth.TokenError):
        asyncio.run(provider.token())


def test_msk_token_is_a_presigned_connect_request(servers, aws_env, monkeypatch):
    with pytest.raises(UnavailableError, match="found no AWS credentials"):
        connect_to_cluster(servers.settings["msk"] | {"namespace": "no-credentials"})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "aws-hunter2")
    token = asyncio.run(oauth.get_token_provider(load_settings(**servers.settings["msk"])).token())
    url = urlsplit(urlsafe_b64decode(token + "==").decode())
    query = parse_qs(url.query)
    assert (url.hostname, query["Action"]) == ("kafka.eu-west-1.amazonaws.com", ["kafka-cluster:Connect"])
    assert re.fullmatch(
        r"AKIDEXAMPLE/\d{8}/eu-west-1/kafka-cluster/aws4_request", query["X-Amz-Credential"][0]
    )
    # The token reaches the broker, which is not MSK and so refuses it.
    with pytest.raises(NextpageError, match=r"refused the credentials: .*kafka-cluster:Connect"):
        connect_to_cluster(servers.settings["msk"])


def test_msk_region_comes_from_the_host_name(aws_env, monkeypatch):
    assert oauth.find_msk_region("b-1.demo.abc123.c2.kafka.us-east-2.amazonaws.com:9098") == "us-east-2"
    assert oauth.find_msk_region("boot-abc.c1.kafka-serverless.ap-south-1.amazonaws.com:9098") == "ap-south-1"
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(NextpageError, match="AWS_REGION"):
        oauth.find_msk_region("kafka.internal:9098")


def test_acls_without_describe_configs_give_a_warning(servers, caplog):
    topic = {"name": "older.meta", "partitions": 1, "configs": {}, "rights": ["Read", "Write", "Describe"]}
    create_topics_and_acls(servers.kafka.address, {"topics": [topic], "groups": []})

    async def check_topic():
        async with Cluster(load_settings(**servers.settings["plain"], namespace="older")) as cluster:
            await cluster.ensure_topics([cluster.topics.meta])

    def is_accepted():
        with suppress(NextpageError):  # The broker applies new topics and ACLs asynchronously.
            asyncio.run(check_topic())
            return True
        return False

    wait_until(is_accepted, 10)
    assert "older.meta: grant DescribeConfigs" in caplog.text


def test_learner_continues_without_an_acl_for_the_catalog(servers, caplog):
    settings = load_settings(**servers.settings["plain"], namespace="upgraded")
    topics = [
        {"name": topic.name, "partitions": 1, "configs": topic.configs, "rights": topic.acl_operations}
        for topic in Topics(settings).required
    ]
    create_topics_and_acls(servers.kafka.address, {"topics": topics, "groups": []})

    async def update_catalog():
        async with Cluster(settings) as cluster:
            await cluster.ensure_topics(cluster.topics.required)
            producer = await cluster.create_producer()
            follower = CatalogFollower(cluster, producer, await MetadataTopic.open(cluster, producer))
            for is_new in True, False:
                await follower.update_pipeline(Pipeline(settings), is_new)

    def is_accepted():
        with suppress(NextpageError):  # The broker applies new topics and ACLs asynchronously.
            asyncio.run(update_catalog())
            return True
        return False

    wait_until(is_accepted, 10)
    assert len(re.findall(r"catalog is not updated: .* denied access .*upgraded\.pages", caplog.text)) == 1
