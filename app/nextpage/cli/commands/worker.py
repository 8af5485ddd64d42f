"""`nextpage worker`."""

from typing import Annotated

import typer

from nextpage.choices import Role

_SHUTDOWN_TIMEOUT_S = 8


def run_command(
    role: Annotated[
        list[Role] | None, typer.Option(help="Run only this role. Repeatable.", show_default="all")
    ] = None,
) -> None:
    """Run the agents and HTTP: learn from Kafka, store the model in Redis, and answer queries."""
    from nextpage.config.settings import load_settings

    settings = load_settings()

    import asyncio
    import os
    import threading

    from nextpage.cli.runtime import run_event_loop
    from nextpage.stream.topics import ROLES, Topics
    from nextpage.stream.worker import Worker
    from nextpage.web.server import serve_http

    async def main(stop: asyncio.Event) -> None:
        worker = Worker(settings, [name for name in ROLES if not role or name in role])

        async def enforce_shutdown_timeout() -> None:
            """Leaving a consumer group blocks while the broker is unavailable. Exiting early loses no data."""
            await stop.wait()
            timer = threading.Timer(_SHUTDOWN_TIMEOUT_S, os._exit, [int(worker.health.fatal_error.done())])
            timer.daemon = True
            timer.start()

        async with serve_http(worker, settings, Topics(settings).events.name):
            await asyncio.gather(enforce_shutdown_timeout(), worker.run(stop))

    run_event_loop(settings, main)
