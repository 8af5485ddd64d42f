"""`nextpage rebuild`."""

from typing import Annotated

import typer


def run_command(
    wait: Annotated[bool, typer.Option(help="Return once the new model answers queries.")] = True,
) -> None:
    """Relearn the model from what the source topics retain. The current model answers until then.

    Counts of events that Kafka no longer has are discarded, so run `export` first if you need them.
    """
    import asyncio

    from rich.console import Console

    from nextpage.config.settings import load_settings
    from nextpage.stream.rebuild import order_rebuild, wait_for_rebuild

    settings = load_settings()
    ordered_at = asyncio.run(order_rebuild(settings))
    if not wait:
        print("Ordered a rebuild. `nextpage status` shows the remaining records as lag.")
        return
    with Console(stderr=True).status("Waiting for the learner") as spinner:
        learned_count = asyncio.run(
            wait_for_rebuild(settings, ordered_at, lambda count: spinner.update(f"Read {count:,} records"))
        )
    if learned_count is None:
        print("Ordered a rebuild, but no worker is learning. It continues when `nextpage worker` runs.")
    else:
        print(f"Rebuilt the model from {learned_count:,} page views")
