"""CPU time and memory measurements. It imports no client library, so it adds little to a process's memory."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path

import psutil


def measure_cpu_seconds(function: Callable[[], object], run_count: int = 1) -> float:
    """Return the minimum CPU time of `function` over `run_count` calls."""
    durations = []
    for _ in range(run_count):
        started_at = time.process_time()
        function()
        durations.append(time.process_time() - started_at)
    return min(durations)


def get_cpu_seconds(*pids: int | None) -> float:
    """Return the total CPU time of the processes `pids`, including their threads and reaped children."""
    return sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in pids)


def get_peak_memory_mb(pid: int | None) -> int:
    """Return the peak resident set size of the process `pid`."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def describe_hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu_model = next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine()
    )
    memory_gb = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores of {cpu_model}, {memory_gb:.0f} GB, Python {platform.python_version()}"
