"""`nextpage export`."""

from pathlib import Path
from typing import Annotated

import typer


def run_command(file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")]) -> None:
    """Save the model in Redis as one file, which `import`, `serve --state` and `nextpage.Model` open."""
    from nextpage.config.settings import load_settings
    from nextpage.storage.redis.transfer import export_model

    print(f"Exported a model of {export_model(load_settings(), file):,} page views to {file}")
