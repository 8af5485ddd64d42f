"""`make demo`: runs the whole service on simulated traffic or on a file, until Ctrl-C."""

import argparse
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from deploy.local.cleanup import delete_keys, delete_topics
from deploy.local.programs import SERVICES, ensure_installed
from deploy.local.server import HOST, STOP_TIMEOUT_S, SetupError, is_port_free
from deploy.local.services import ROOT, STATE_DIRECTORY, Kafka, Redis

NEXTPAGE_EXECUTABLE = Path(sys.executable).with_name("nextpage")
SIMULATED_EVENT_COUNT = 200_000
SIMULATED_START_AGE_S = 4 * 3600
"""The traffic must end in the past, but not have decayed by the first click on the demo site."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
EXCLUDED_ENV_PREFIXES = tuple(
    f"NEXTPAGE_{name}" for name in ("KAFKA", "REDIS", "SCHEMA_REGISTRY", "SITEMAP", "TOPIC", "TOKEN")
)
"""Variables that may point to a real deployment, which the demo does not inherit from the shell."""
SITE_PREFETCH_PATTERNS = "/garden,/herbs*,/vegetables*,/recipes/*"


class Demo:
    """Registers a cleanup callback on `exit_stack` for every process that it starts and all data that it stores."""

    def __init__(self, exit_stack: ExitStack, args: argparse.Namespace) -> None:
        self.exit_stack = exit_stack
        self.args = args
        self.namespace = f"demo-{secrets.token_hex(3)}"
        # Commands run in this directory, so that they do not read the checkout's .env.
        self.directory = STATE_DIRECTORY / self.namespace
        self.dashboard_url = f"http://{HOST}:{args.port}"
        self.site_url = None if args.data else f"http://{HOST}:{args.site_port}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith(EXCLUDED_ENV_PREFIXES)
        }
        self.env |= {
            "NEXTPAGE_HOST": HOST,
            "NEXTPAGE_PORT": str(args.port),
            "NEXTPAGE_PUBLIC_HOST": HOST,
            "NEXTPAGE_PUBLIC_PORT": str(args.public_port),
            "NEXTPAGE_SITE": self.site_url or "",
            "NEXTPAGE_PREFETCH": SITE_PREFETCH_PATTERNS if self.site_url else "",
            "NEXTPAGE_SITEMAP": f"{self.site_url}/feed.xml" if self.site_url else "",
        }

    def run(self) -> None:
        self.check_arguments()
        self.directory.mkdir(parents=True)
        traffic_path = self.args.data or self.simulate_traffic()
        try:
            ensure_installed(SERVICES)
        except SetupError as error:
            print(f"For the stream, {error}. Falling back to `nextpage serve`, which needs no servers.")
            self.run_standalone(traffic_path)
        else:
            self.run_worker(traffic_path)
        if self.site_url:
            script, public_url = ROOT / "deploy/demo-site/serve.py", f"http://{HOST}:{self.args.public_port}"
            self.spawn_process(
                "site", sys.executable, script, "--port", self.args.site_port, "--nextpage", public_url
            )
            self.wait_until(lambda: not is_port_free(self.args.site_port))
            print(f"Demo site: {self.site_url}/")
        print(f"Dashboard: {self.dashboard_url}/\nPress Ctrl-C to stop.")
        self.wait_until(lambda: False)

    def check_arguments(self) -> None:
        if self.args.data and not self.args.data.is_file():
            raise SetupError(f"{self.args.data} is not a file: set DATA to an access log or an event file")
        ports = {"NEXTPAGE_PORT": self.args.port}
        if self.site_url:
            ports |= {"NEXTPAGE_PUBLIC_PORT": self.args.public_port, "SITE_PORT": self.args.site_port}
        for name, port in ports.items():
            if not is_port_free(port):
                raise SetupError(f"port {port} is in use: free it, or choose another with {name}=…")

    def simulate_traffic(self) -> Path:
        traffic_path = self.directory / "traffic.jsonl"
        start_time = int(time.time()) - SIMULATED_START_AGE_S
        with traffic_path.open("wb") as file:
            self.run_nextpage("simulate", "--events", self.args.events, "--start", start_time, stdout=file)
        return traffic_path

    def run_worker(self, traffic_path: Path) -> None:
        print("Starting Kafka, Redis and a worker…")
        redis = Redis(STATE_DIRECTORY / "redis", self.args.redis_port)
        kafka = Kafka(STATE_DIRECTORY / "kafka", self.args.kafka_port)
        for server, delete_data in (redis, delete_keys), (kafka, delete_topics):
            if server.start():
                self.exit_stack.callback(server.stop)
            self.exit_stack.callback(delete_data, server, self.namespace)
        connection_env = {
            "NEXTPAGE_NAMESPACE": self.namespace,
            "NEXTPAGE_KAFKA": kafka.address,
            "NEXTPAGE_REDIS": redis.url,
        }
        self.env |= connection_env
        self.spawn_process("worker", NEXTPAGE_EXECUTABLE, "worker")
        self.wait_until(self.is_ready)

        print(f"Replaying {self.args.data or f'{self.args.events:,} simulated page views'} into Kafka…")
        self.run_nextpage("replay", traffic_path)
        print("Waiting for the last window to close…")
        self.wait_until(self.is_caught_up)
        for command in [["status"], *(["predict", page, "-k", "5"] for page in self.get_popular_pages())]:
            print(f"\n$ nextpage {shlex.join(command)}")
            self.run_nextpage(*command)
        print(f"\nTo query from another terminal, with {NEXTPAGE_EXECUTABLE}:")
        print("  export", *(f"{name}={value}" for name, value in connection_env.items()), end="\n\n")

    def run_standalone(self, traffic_path: Path) -> None:
        self.spawn_process("server", NEXTPAGE_EXECUTABLE, "serve", traffic_path)
        self.wait_until(self.is_ready)
        for page in self.get_popular_pages():
            print(f"\nAfter {page}:")
            for prediction in self.fetch_predictions(page=page, k=5):
                print(f"  {prediction['probability']:6.1%}  {prediction['page']}")
        print()

    def get_popular_pages(self) -> list[str]:
        return [prediction["page"] for prediction in self.fetch_predictions(k=3)]

    def fetch_predictions(self, **query: object) -> list[dict[str, Any]]:
        return json.loads(self.fetch_path(f"/v1/predict?{urlencode(query)}"))["predictions"]

    def fetch_path(self, path: str) -> bytes:
        with build_opener(ProxyHandler({})).open(self.dashboard_url + path, timeout=30) as response:
            return response.read()

    def is_ready(self) -> bool:
        with suppress(OSError):
            self.fetch_path("/readyz")
            return True
        return False

    def is_caught_up(self) -> bool:
        status = json.loads(self.fetch_path("/v1/status"))
        return status["lag"] == 0 and status["events"]["pending"] == 0

    def run_nextpage(self, *args: object, stdout: Any = None) -> None:
        command = [NEXTPAGE_EXECUTABLE, *map(str, args)]
        subprocess.run(command, cwd=self.directory, env=self.env, stdout=stdout, check=True)

    def spawn_process(self, name: str, *command: object) -> None:
        with (self.directory / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                list(map(str, command)), cwd=self.directory, env=self.env, stdout=log, stderr=log
            )
        self.processes[name] = process
        self.exit_stack.callback(stop_process, process)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            time.sleep(0.25)
            for name, process in self.processes.items():
                if process.poll() is not None:
                    log = self.directory / f"{name}.log"
                    last_log_line = "".join(log.read_text().strip().splitlines()[-1:])
                    raise SetupError(f"the {name} exited (see {log}): {last_log_line}")


def stop_process(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def handle_stop_signal(*_: object) -> None:
    """Start the cleanup, and ignore further signals so that it completes."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=lambda name: Path(name).expanduser().absolute())
    parser.add_argument("--events", type=int, default=SIMULATED_EVENT_COUNT, help="Page views to simulate.")
    for name in "kafka-port", "redis-port", "port", "public-port", "site-port":
        parser.add_argument(f"--{name}", type=int, required=True)
    exit_stack = ExitStack()
    demo = Demo(exit_stack, parser.parse_args())
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handle_stop_signal)
    try:
        with exit_stack:
            demo.run()
    except KeyboardInterrupt:
        shutil.rmtree(demo.directory, ignore_errors=True)
    except SetupError as error:
        sys.exit(f"nextpage: {error}")
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # The command has already printed its error.


if __name__ == "__main__":
    main()
