"""Memory and query latency while every ordered rule is exported: `python -m benchmarks export [FILE]`.

`nextpage serve` learns FILE, by default diginetica's training split. One process downloads the export while this
one sends a prediction query every 10 ms. Latency counts from when a query was due, so a stall delays every query
that falls within it. The run fails if a limit is exceeded.
"""

import argparse
import os
import subprocess
import sys
import time
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import numpy as np

from benchmarks.measurement import describe_hardware, get_cpu_seconds, get_peak_memory_mb
from tests.support.web import NextpageProcess

MAX_MEMORY_MB = 10**9 // 2**20
MAX_P99_MS = 50
_QUERY_INTERVAL_S = 0.01


def measure_export(server: NextpageProcess, format_name: str, output_path: Path) -> bool:
    """Print one row, and return whether it is within the limits."""
    pages = [row["page"] for row in server.get("/v1/pages", limit=1000).json]
    connection, latencies = HTTPConnection("127.0.0.1", server.port), []
    url = f"{server.url}/v1/rules?limit=0&format={format_name}"
    command = ["curl", "-sSf", "--noproxy", "*", "-o", output_path, "-w", "%header{x-total-count}", url]
    started_at, cpu_before = time.perf_counter(), get_cpu_seconds(server.process.pid)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as download:
        for index in count():
            due_at = started_at + index * _QUERY_INTERVAL_S
            time.sleep(max(0, due_at - time.perf_counter()))
            # The paths are distinct, so that no answer comes from a cache.
            path = [pages[index // len(pages) % len(pages)], pages[index % len(pages)]]
            connection.request("GET", f"/v1/predict?{urlencode({'page': path}, doseq=True)}")
            response = connection.getresponse()
            assert response.read() and response.status == 200
            latencies.append(time.perf_counter() - due_at)
            if download.poll() is not None:
                break
        assert download.returncode == 0
        rule_count = int(download.stdout.read())
    duration, cpu_seconds = time.perf_counter() - started_at, get_cpu_seconds(server.process.pid) - cpu_before
    body = output_path.read_bytes()
    assert rule_count == (body.count(b"\n") - 1 if format_name == "csv" else body.count(b'{"antecedent"'))
    p50, p99, maximum = np.percentile(latencies, [50, 99, 100]) * 1000
    memory_mb = get_peak_memory_mb(server.process.pid)
    print(
        f"{format_name}: {rule_count:,} rules, {len(body) / 1e6:,.0f} MB in {duration:.1f} s "
        f"({cpu_seconds:.1f} s of CPU); peak memory {memory_mb} MiB; "
        f"{len(latencies):,} queries: p50 {p50:.1f} ms, p99 {p99:.1f} ms, max {maximum:.1f} ms",
        flush=True,
    )
    return memory_mb < MAX_MEMORY_MB and p99 < MAX_P99_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    input_path = parser.parse_args().file
    if not input_path:
        if not os.environ.get("NEXTPAGE_DATA"):
            print("skipped: set NEXTPAGE_DATA, or pass FILE")
            return
        input_path = Path(os.environ["NEXTPAGE_DATA"], "splits/diginetica.train.seq.gz")
    print(describe_hardware())
    with (
        TemporaryDirectory(prefix="nextpage-bench-") as directory,
        NextpageProcess(Path(directory), "serve", input_path.resolve()) as server,
    ):
        print(f"before the export: peak memory {get_peak_memory_mb(server.process.pid)} MiB")
        results = [measure_export(server, name, Path(directory, "export")) for name in ("csv", "json")]
    if not all(results):
        sys.exit(f"expected under {MAX_MEMORY_MB} MiB, and a p99 under {MAX_P99_MS} ms")


if __name__ == "__main__":
    main()
