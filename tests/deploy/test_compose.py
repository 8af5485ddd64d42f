import os
import re
import shutil
import subprocess

import pytest
import yaml
from confluent_kafka import Consumer, Producer

from deploy.local.services import POM, ROOT, Kafka, find_free_port
from nextpage.config.settings import Settings

COMPOSE_FILE = ROOT / "docker-compose.yml"
SERVICES = yaml.safe_load(COMPOSE_FILE.read_text())["services"]


@pytest.fixture
def render_services(run_tool, tmp_path, monkeypatch):
    """A function that returns the services as Compose resolves them, in a copy of the project in `tmp_path`."""
    for name in [name for name in os.environ if name.startswith("NEXTPAGE_")]:
        monkeypatch.delenv(name)
    path = shutil.copy(COMPOSE_FILE, tmp_path)
    return lambda *flags: yaml.safe_load(run_tool("docker-compose", "-f", path, *flags, "config"))["services"]


def test_default_services_need_no_env_file_and_no_token(render_services):
    services = render_services()
    assert services.keys() == {"kafka", "redis", "worker"}
    assert services["worker"]["environment"]["NEXTPAGE_ALLOW_UNAUTHENTICATED"] == "true"


def test_env_file_reaches_the_worker_but_not_the_demo(render_services, tmp_path, monkeypatch):
    settings = {f"NEXTPAGE_{name.upper()}": "from-file" for name in Settings.model_fields}
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    monkeypatch.setenv("NEXTPAGE_SITE", "from-shell")
    services = render_services("--profile", "demo")
    fixed_settings = yaml.safe_load(COMPOSE_FILE.read_text())["x-network-settings"]
    assert services["worker"]["environment"] == settings | fixed_settings | {"NEXTPAGE_SITE": "from-shell"}
    for name in "demo", "traffic":
        assert services[name]["profiles"] == ["demo"]
        assert services[name]["environment"] == fixed_settings | {"NEXTPAGE_NAMESPACE": "compose-demo"}


def test_image_has_parquet_and_a_writable_jit_cache():
    dockerfile = (ROOT / "Dockerfile").read_text()
    [cache_directory] = set(re.findall(r"NUMBA_CACHE_DIR=(\S+)", dockerfile))
    [user] = re.findall(r"^USER (.*)", dockerfile, re.MULTILINE)
    assert f"--chown={user} {cache_directory} {cache_directory}\nVOLUME {cache_directory}\n" in dockerfile
    assert SERVICES["worker"]["volumes"] == [f"jit-cache:{cache_directory}"]
    assert "'.[parquet,msk]'" in dockerfile


def test_ports_are_published_on_loopback_only():
    published = {port for service in SERVICES.values() for port in service.get("ports", [])}
    default_ports = {f"127.0.0.1:{port}:{port}" for port in (9092, 6379, 6066, 6067)}
    assert published == default_ports | {"127.0.0.1:6076:6066"}


def test_kafka_image_matches_tested_version():
    version = SERVICES["kafka"]["image"].removeprefix("apache/kafka:")
    assert f"<kafka.version>{version}</kafka.version>" in POM.read_text()


def test_worker_uses_known_settings_and_container_listener():
    environment = SERVICES["worker"]["environment"]
    assert environment.keys() <= {f"NEXTPAGE_{name.upper()}" for name in Settings.model_fields}
    advertised = SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    assert f"COMPOSE://{environment['NEXTPAGE_KAFKA']}" in advertised


class ComposeKafka(Kafka):
    """A broker configured from the compose file's variables, by the class that the official image runs.

    Only what a container would isolate is changed: ports, host names and the data directory.
    """

    def __init__(self, directory):
        self.ports = {port: find_free_port() for port in ("9092", "19092", "9093")}
        super().__init__(directory, self.ports["9092"])

    def prepare_command(self):
        variables = {
            name: re.sub(r"[\w.]*:(\d+)", lambda match: f"127.0.0.1:{self.ports[match[1]]}", str(value))
            for name, value in SERVICES["kafka"]["environment"].items()
        }
        variables["KAFKA_LOG_DIRS"] = str(self.directory / "data")
        setup_args = ["setup"]
        for kind in "default", "mounted", "final":
            (self.directory / kind).mkdir()
            setup_args += [f"--{kind}-configs-dir", self.directory / kind]
        for name in "log4j2.yaml", "tools-log4j2.yaml":
            (self.directory / "default" / name).write_text("Configuration: {Loggers: {Root: {}, Logger: []}}")
        command = self.build_java_command("kafka.docker.KafkaDockerWrapper", *setup_args)
        subprocess.run(command, env={"PATH": os.environ["PATH"], **variables}, check=True)
        return self.build_java_command("kafka.Kafka", self.directory / "final" / "server.properties")


@pytest.fixture
def broker(tmp_path):
    broker = ComposeKafka(tmp_path)
    broker.start()
    yield broker
    broker.kill()


def test_broker_delivers_transaction_from_host_listener_to_container_listener(broker):
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": "host"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("events", b"a click")
    producer.commit_transaction(60)

    container_address = f"127.0.0.1:{broker.ports['19092']}"
    consumer = Consumer(
        {"bootstrap.servers": container_address, "group.id": "worker", "auto.offset.reset": "earliest"}
    )
    consumer.subscribe(["events"])
    message = consumer.poll(60)
    consumer.close()
    assert message.value() == b"a click"

    healthcheck_args = SERVICES["kafka"]["healthcheck"]["test"][2:-1]
    probe = broker.build_java_command(
        "org.apache.kafka.tools.BrokerApiVersionsCommand", *healthcheck_args, broker.address
    )
    assert "(id: 1 " in subprocess.run(probe, capture_output=True, text=True, check=True).stdout
