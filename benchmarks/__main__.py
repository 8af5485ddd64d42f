"""Runs one benchmark, or all of them: `python -m benchmarks [NAME [ARGUMENT…]]`."""

import subprocess
import sys

BENCHMARK_NAMES = (
    "ingest",
    "queries",
    "http",
    "prediction",
    "batch",
    "catalog",
    "interfaces",
    "reading",
    "file_formats",
    "encodings",
    "prefetch",
    "plumbing",
    "json_arrays",
    "tables",
    "export",
    "event_log",
    "itemsets",
    "periods",
    "accuracy",
    "operations",
)

if sys.argv[1:] and sys.argv[1] not in BENCHMARK_NAMES:
    sys.exit(f"benchmarks: unknown benchmark {sys.argv[1]!r}, expected one of {', '.join(BENCHMARK_NAMES)}")
failed_names = []
for name in sys.argv[1:2] or BENCHMARK_NAMES:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[2:]]).returncode:
        failed_names.append(name)
sys.exit(f"benchmarks: {', '.join(failed_names)} failed" if failed_names else 0)
