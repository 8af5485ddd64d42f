"""The cost of the write-ahead log of `serve --state`: `python -m benchmarks event_log`.

It posts beacons with and without `--state`, then kills the server and checks the count after recovery.
"""

import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import ClientSession

from benchmarks.measurement import describe_hardware, get_cpu_seconds
from tests.support.web import BROWSER_USER_AGENT, NextpageProcess

_SETTINGS = {"site": "https://example.com", "public_rate": 1e9, "window": 5, "lateness": 5}
_DURATION_S = 4


async def post_beacons(server: NextpageProcess, connection_count: int) -> int:
    """Return the number of beacons acknowledged in `_DURATION_S`."""
    deadline, acknowledged_count = time.perf_counter() + _DURATION_S, 0

    async def run_client(client: int) -> None:
        nonlocal acknowledged_count
        while time.perf_counter() < deadline:
            beacon = {
                "visitor": f"{client}-{acknowledged_count // 500}",
                "page": f"/{acknowledged_count % 97}",
            }
            async with session.post("/events", json=beacon) as response:
                assert response.status == 204
            acknowledged_count += 1

    headers = {"Origin": server.site, "User-Agent": BROWSER_USER_AGENT}
    async with ClientSession(server.public_url, headers=headers) as session:
        await asyncio.gather(*map(run_client, range(connection_count)))
    return acknowledged_count


def main() -> None:
    print(describe_hardware())
    with TemporaryDirectory(prefix="nextpage-bench-") as directory:
        for arguments in ["serve"], ["serve", "--state", "model"]:
            total_count = 0
            with NextpageProcess(Path(directory), *arguments, **_SETTINGS) as server:
                for connection_count in 1, 64:
                    cpu_before = get_cpu_seconds(server.process.pid)
                    count = asyncio.run(post_beacons(server, connection_count))
                    cpu_us = (get_cpu_seconds(server.process.pid) - cpu_before) / count * 1e6
                    total_count += count
                    print(
                        f"{' '.join(arguments)}, {connection_count} connections: "
                        f"{count / _DURATION_S:,.0f} beacons/s, {cpu_us:.0f} µs of CPU each"
                    )
                server.process.kill()
        with NextpageProcess(Path(directory), *arguments, **_SETTINGS) as server:
            recovered_count = server.get_event_counts()["read"]
    print(f"after SIGKILL: {recovered_count:,} of {total_count:,} acknowledged beacons recovered")
    assert recovered_count == total_count


if __name__ == "__main__":
    main()
