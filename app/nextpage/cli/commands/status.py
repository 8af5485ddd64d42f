"""`nextpage status`."""

from collections.abc import Iterator, Mapping
from typing import Any

from nextpage.cli.output import JsonFlag, print_json, print_table, print_warning


def run_command(json: JsonFlag = False) -> None:
    """Show how the service is doing."""
    import asyncio

    from nextpage.config.settings import load_settings
    from nextpage.errors import UnavailableError
    from nextpage.ingest.diagnostics import diagnose_drops
    from nextpage.storage.redis.checkpoint_store import CheckpointStore
    from nextpage.storage.redis.reader import load_snapshot
    from nextpage.stream.cluster import Cluster
    from nextpage.stream.status import build_checkpoint_status, measure_lag

    settings = load_settings()
    checkpoint, status = CheckpointStore(settings).read_checkpoint(
        lambda checkpoint: (
            checkpoint,
            build_checkpoint_status(checkpoint, load_snapshot(checkpoint, settings), True),
        )
    )

    async def fetch_lag() -> int:
        async with Cluster(settings) as cluster:
            return await measure_lag(cluster, checkpoint)

    try:
        status["lag"] = asyncio.run(fetch_lag())
    except UnavailableError as error:
        print_warning(f"the lag is unknown. {error}")
    if json:
        print_json(status)
    else:
        figures = {name: value for name, value in status.items() if name != "warnings"}
        print_table(["figure", "value"], _flatten_status(figures))
    for warning in status["warnings"]:
        print_warning(warning)
    events = status["events"]
    drop_counts = {
        f"{kind}.{reason}": count
        for kind in ("skipped", "rejected")
        for reason, count in events[kind].items()
    }
    if not checkpoint.token:
        print_warning(f"no worker has run in the namespace {settings.namespace!r} yet")
    elif diagnostic := diagnose_drops(drop_counts, events["read"]):
        print_warning(diagnostic)


def _flatten_status(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    from datetime import UTC, datetime

    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten_status(value, f"{prefix}{name} ")
        elif name == "committed_at" and value:
            yield name, datetime.fromtimestamp(value, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        else:
            yield prefix + name, ", ".join(value) if isinstance(value, list) else value
