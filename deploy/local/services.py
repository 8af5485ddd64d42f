"""Real Kafka and Redis on loopback, without Docker: `python -m deploy.local.services start|stop`."""

import argparse
import fcntl
import hashlib
import shutil
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from deploy.local.server import HOST, Server, SetupError, find_free_port

__all__ = ["Kafka", "Redis", "Sentinel", "SetupError", "find_free_port"]

ROOT = Path(__file__).parents[2]
STATE_DIRECTORY = ROOT / ".services"
POM = Path(__file__).with_name("pom.xml")

KAFKA_SETTINGS = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SSL:SSL,"
    "SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
    # A single broker, so the replication factor is 1.
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    # Fast startup and low resource use.
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,  # A restart after a crash waits for this timeout.
    "controller.quorum.election.timeout.ms": 100,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 2,
    "background.threads": 2,
    # Remove deleted topics from disk even if the broker runs only briefly.
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
}
JAVA_FLAGS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)


def fetch_maven_jars(pom: Path = POM) -> Path:
    """Return the directory of the jars that `pom` declares. Maven downloads them on the first call."""
    jar_directory = STATE_DIRECTORY / f"jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:8]}"
    STATE_DIRECTORY.mkdir(exist_ok=True)
    with pom.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test runs fetch once.
        if not jar_directory.exists():
            partial_directory, log_path = jar_directory.with_suffix(".partial"), STATE_DIRECTORY / "maven.log"
            shutil.rmtree(partial_directory, ignore_errors=True)
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
            command = [
                "mvn",
                "--batch-mode",
                "--file",
                str(pom),
                goal,
                f"-DoutputDirectory={partial_directory}",
            ]
            _run_logged(command, log_path, "Maven could not fetch Kafka")
            partial_directory.rename(jar_directory)
    return jar_directory


def _run_logged(command: list[str], log_path: Path, error_message: str) -> None:
    with log_path.open("w") as output:
        if subprocess.run(command, stdout=output, stderr=output).returncode:
            raise SetupError(f"{error_message}: see {log_path}")


class Kafka(Server):
    """One KRaft node. `settings` override `KAFKA_SETTINGS`, and the controller listener is appended to them."""

    name = "Kafka"
    ready_line = "Kafka Server started"
    probe_response = b"ping"
    probe_request = struct.pack(
        ">ihh4sh", 10, 18, 0, probe_response, 0
    )  # ApiVersions echoes the correlation ID.

    def __init__(
        self, directory: Path | str, port: int, settings: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(directory, port)
        self.settings = dict(settings or {})

    @staticmethod
    def build_java_command(main_class: str, *args: object) -> list[str]:
        """Return the command for a Kafka tool, such as `org.apache.kafka.tools.ConsoleProducer`."""
        return ["java", *JAVA_FLAGS, "-cp", f"{fetch_maven_jars()}/*", main_class, *map(str, args)]

    def prepare_command(self) -> list[str]:
        controller = f"{HOST}:{find_free_port()}"
        settings = {
            **KAFKA_SETTINGS,
            "listeners": f"PLAINTEXT://{self.address}",
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.directory / "data",
            **self.settings,
        }
        for name, entry in [
            ("listeners", f"CONTROLLER://{controller}"),
            ("listener.security.protocol.map", "CONTROLLER:PLAINTEXT"),
        ]:
            if "CONTROLLER:" not in str(settings[name]):
                settings[name] = f"{settings[name]},{entry}"
        config_path = self.directory / "server.properties"
        config_path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        if not (self.directory / "data" / "meta.properties").exists():
            self._format_storage(config_path)
        return self.build_java_command("kafka.Kafka", config_path)

    def _format_storage(self, config_path: Path) -> None:
        """Copy a formatted data directory. Only the first call for these jars starts a JVM to create it."""
        data_directory, template_directory = self.directory / "data", fetch_maven_jars() / "formatted"
        with POM.open() as lock:
            command = self.build_java_command(
                "kafka.tools.StorageTool", "format", "-c", config_path, "-t", "nextpage-local-kafka-A"
            )
            fcntl.flock(lock, fcntl.LOCK_EX)
            if template_directory.exists():
                shutil.copytree(template_directory, data_directory, dirs_exist_ok=True)
            else:
                _run_logged(command, self.log_path, "Kafka could not format its data directory")
                partial_directory = template_directory.with_suffix(".partial")
                shutil.copytree(data_directory, partial_directory, dirs_exist_ok=True).rename(
                    template_directory
                )


class Redis(Server):
    """A Redis that persists and never evicts. `args` are passed to redis-server and override the defaults."""

    name = "Redis"
    ready_line = "Ready to accept connections"
    probe_request = b"PING\r\n"
    probe_response = b"+PONG"

    def __init__(self, directory: Path | str, port: int, args: Sequence[object] = ()) -> None:
        super().__init__(directory, port)
        self.args = args
        self.url = f"redis://{self.address}"

    def prepare_command(self) -> list[str]:
        default_args = f"--bind {HOST} --port {self.port} --appendonly yes --maxmemory-policy noeviction"
        # Blobs are compact and short-lived, so RDB compression and frequent AOF rewrites would only cost CPU.
        default_args += " --rdbcompression no --auto-aof-rewrite-min-size 1gb"
        default_args += " --repl-diskless-sync-delay 0"
        return ["redis-server", *default_args.split(), "--save", "", *map(str, self.args)]


class Sentinel(Server):
    """A Redis Sentinel that alone decides on the failover of `primary`. `lines` are added to its configuration."""

    name = "Sentinel"
    ready_line = "+monitor master"
    probe_request = Redis.probe_request
    probe_response = Redis.probe_response
    primary_name = "mymaster"

    def __init__(self, directory: Path | str, port: int, primary: Redis, lines: Sequence[str] = ()) -> None:
        super().__init__(directory, port)
        self._lines = [f"sentinel monitor {self.primary_name} {HOST} {primary.port} 1", *lines]

    def prepare_command(self) -> list[str]:
        config_path = self.directory / "sentinel.conf"
        config_path.write_text("\n".join([f"bind {HOST}", f"port {self.port}", *self._lines]) + "\n")
        return ["redis-server", str(config_path), "--sentinel"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["start", "stop"])
    parser.add_argument("--kafka-port", type=int, default=9092)
    parser.add_argument("--redis-port", type=int, default=6379)
    args = parser.parse_args()
    try:
        for server in (
            Redis(STATE_DIRECTORY / "redis", args.redis_port),
            Kafka(STATE_DIRECTORY / "kafka", args.kafka_port),
        ):
            if args.action == "start":
                print(f"{server.name} is {'up' if server.start() else 'already up'} on {server.address}")
            elif server.pid:
                server.stop()
                print(f"{server.name} is stopped")
    except SetupError as error:
        sys.exit(f"nextpage: {error}")


if __name__ == "__main__":
    main()
