"""HTTP prediction cost relative to an empty route on the same server, and the load time of each dashboard view.

    python -m benchmarks.http [FILE…]

Without files it uses msnbc and diginetica from NEXTPAGE_DATA, or simulated traffic if that is unset.
"""

import argparse
import asyncio
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import numpy as np
import orjson
import uvloop
from aiohttp import web
from playwright.sync_api import sync_playwright

from benchmarks.measurement import get_cpu_seconds
from deploy.local.services import find_free_port
from nextpage.cli.output import print_table
from nextpage.cli.process_tuning import tune_process
from nextpage.cli.runtime import run_event_loop
from nextpage.config.settings import Settings
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.ingest.files.file_source import FileSource
from nextpage.sessions.session_log import read_sessions
from nextpage.standalone.local_learner import LocalLearner
from nextpage.standalone.local_service import LocalService
from nextpage.storage.format.state import Manifest
from nextpage.web.server import build_operator_app, listen_on_port

CONNECTION_COUNTS = (16, 128)
REQUESTS_PER_ROUND = 3000
ROUND_COUNT = 5
PATH_SAMPLE_SIZE = 200_000
DASHBOARD_VIEWS = ("overview", "flow", "try", "rules", "rules?kind=ordered", "rules?kind=boolean", "trends")
CHROMIUM_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def run_server(input_path: str, port: int) -> None:
    """Run the equivalent of `nextpage serve FILE`, with the additional route `/empty`."""
    tune_process()
    settings = Settings(port=port, log_format="text")
    learner = LocalLearner(settings, Manifest(), None)
    source = ResumableFileSource([input_path], settings, salt=learner.pipeline.learner.salt)

    async def handle_empty(_: web.Request) -> web.Response:
        return web.Response()

    async def serve_until_stopped(stop: asyncio.Event) -> None:
        service = LocalService(learner, None)
        app = build_operator_app(service, settings)
        app.router.add_get("/empty", handle_empty)
        async with listen_on_port(app, settings.host, port):
            await service.run_until_stopped(source, False, stop)

    run_event_loop(settings, serve_until_stopped)


@contextmanager
def start_server(input_path: str) -> Iterator[tuple[int, int | None]]:
    """Yield the port and PID of a server process, once it has learned `input_path`."""
    port = find_free_port()
    process = multiprocessing.get_context("spawn").Process(target=run_server, args=(input_path, port))
    process.start()
    try:
        while process.is_alive():
            try:
                uvloop.run(send_requests(port, [build_get_request("/readyz")]))
                break
            except OSError:
                time.sleep(0.2)
        yield port, process.pid
    finally:
        process.terminate()
        process.join()


def build_get_request(target: str) -> bytes:
    return f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def build_post_request(target: str, body: bytes) -> bytes:
    return f"POST {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


async def send_requests(port: int, requests: list[bytes], connection_count: int = 1) -> None:
    """Send `requests` over `connection_count` connections, each with one request in flight."""
    unsent_requests = iter(requests)

    async def run_client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            for request in unsent_requests:
                writer.write(request)
                headers = await reader.readuntil(b"\r\n\r\n")
                if not headers.startswith(b"HTTP/1.1 200"):
                    raise OSError(headers.decode())
                await reader.readexactly(int(headers.partition(b"Content-Length: ")[2].partition(b"\r")[0]))
        finally:
            writer.close()

    await asyncio.gather(*(run_client() for _ in range(connection_count)))


def sample_paths(input_path: str) -> list[list[str]]:
    """Return the session prefixes of randomly sampled clicks, so that paths repeat at their real frequency."""
    settings = Settings()
    session_log = read_sessions(FileSource([input_path], settings).read_views(), settings)
    click_indices = np.random.default_rng(0).permutation(np.flatnonzero(session_log.paths.position > 0))
    prefixes = session_log.paths.take_prefixes(click_indices[:PATH_SAMPLE_SIZE])
    return [path[-20:] for path in prefixes.tolist(session_log.vocabulary.names)]


def benchmark_routes(input_path: str, port: int, server_pid: int | None, connection_count: int) -> None:
    """Print the throughput and CPU cost of each route.

    The model is constant, so the response cache is never invalidated. Unique paths are therefore the worst
    case, and a single page is the best case.
    """
    sampled_paths = sample_paths(input_path)
    queried_paths = sampled_paths[: 2 * ROUND_COUNT * REQUESTS_PER_ROUND]
    cached_paths = set(map(tuple, queried_paths))
    uncached_paths = [path for path in dict.fromkeys(map(tuple, sampled_paths)) if path not in cached_paths]
    real_paths, unique_paths = cycle(queried_paths), cycle(uncached_paths or cached_paths)

    def build_predict_request(pages: object) -> bytes:
        return build_get_request(f"/v1/predict?{urlencode({'page': pages}, doseq=True)}")

    request_builders = {
        "empty": lambda: build_get_request("/empty"),
        "GET /v1/predict": lambda: build_predict_request(next(real_paths)),
        "POST /v1/predict": lambda: build_post_request(
            "/v1/predict", orjson.dumps({"path": next(real_paths)})
        ),
        "GET, unique paths": lambda: build_predict_request(next(unique_paths)),
        "GET, one hot page": lambda: build_predict_request(sampled_paths[0][-1:]),
    }
    request_rates: dict[str, list[float]] = {route: [] for route in request_builders}
    costs_us: dict[str, list[float]] = {route: [] for route in request_builders}
    for _ in range(ROUND_COUNT):
        for route, build_request in request_builders.items():
            requests = [build_request() for _ in range(REQUESTS_PER_ROUND * (4 if route == "empty" else 1))]
            initial_cpu_seconds, started_at = get_cpu_seconds(server_pid), time.perf_counter()
            uvloop.run(send_requests(port, requests, connection_count))
            request_rates[route].append(len(requests) / (time.perf_counter() - started_at))
            costs_us[route].append((get_cpu_seconds(server_pid) - initial_cpu_seconds) / len(requests) * 1e6)
    rows = []
    for route in request_builders:
        ratios = np.divide(costs_us["empty"], costs_us[route])
        ratio_summary = f"{median(ratios):.2f} ({ratios.min():.2f}–{ratios.max():.2f})"
        rows.append(
            [route, round(median(request_rates[route])), round(median(costs_us[route])), ratio_summary]
        )
    print_table(
        ["route", "requests/s", "server CPU µs", "empty route's CPU ÷ this route's"],
        rows,
        f"{Path(input_path).name}, {connection_count} connections",
    )


def benchmark_dashboard(port: int) -> None:
    """Print the time from navigation until each view is rendered, with an empty browser cache."""
    rows = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_OFFLINE_FLAGS
        )
        for view in DASHBOARD_VIEWS:
            render_time_script = (
                f"document.querySelector('#{view.partition('?')[0]}[aria-busy=false]') && performance.now()"
            )
            durations_ms = []
            for _ in range(2):
                with browser.new_context(bypass_csp=True) as context:
                    tab = context.new_page()
                    tab.goto(f"http://127.0.0.1:{port}/#{view}", wait_until="commit")
                    durations_ms.append(round(tab.wait_for_function(render_time_script).json_value()))
                    assert tab.is_hidden("#error"), tab.inner_text("#error")
            rows.append([view, *durations_ms])
    print_table(["view", "first load, ms", "second load, ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*")
    input_paths = parser.parse_args().files
    with TemporaryDirectory() as directory:
        if not input_paths and (data_directory := os.environ.get("NEXTPAGE_DATA")):
            input_paths = [f"{data_directory}/splits/{site}.train.seq.gz" for site in ("msnbc", "diginetica")]
        elif not input_paths:
            input_paths = [f"{directory}/simulated.jsonl"]
            with Path(input_paths[0]).open("wb") as file:
                command = [sys.executable, "-m", "nextpage", "simulate", "--events", "500000"]
                subprocess.run(command, stdout=file, check=True)
        for input_path in input_paths:
            for connection_count in CONNECTION_COUNTS:
                with start_server(input_path) as (port, server_pid):
                    benchmark_routes(input_path, port, server_pid, connection_count)
                    benchmark_dashboard(port)


if __name__ == "__main__":
    main()
