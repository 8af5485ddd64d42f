"""`nextpage import`."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `export` wrote.")],
    replace: Annotated[bool, typer.Option("--replace", help="Discard the model that the store has.")] = False,
) -> None:
    """Load a saved model into Redis."""
    from nextpage.config.settings import load_settings
    from nextpage.storage.redis.transfer import import_model

    print(f"Imported a model of {import_model(load_settings(), file, replace):,} page views")
