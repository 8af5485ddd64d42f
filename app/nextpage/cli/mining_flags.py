"""The flags that `rules`, `itemsets`, `evaluate` and `reproduce` share."""

from typing import Annotated, Any

import typer

from nextpage.choices import ModelName, Pruning

_HELP_PANEL = "Kim's model"


RecordLength = Annotated[
    int | None,
    typer.Option(
        help="P: the maximum number of pages in a record. 17 by default.", rich_help_panel=_HELP_PANEL
    ),
]
ChunkSize = Annotated[
    int | None,
    typer.Option(
        min=1, help="Mine each chunk of this many sessions separately.", rich_help_panel=_HELP_PANEL
    ),
]
LocalModel = Annotated[
    ModelName | None,
    typer.Option(
        help="Use the rules of the last chunk (simple), of all chunks (wrm), or merge them (rm, the default).",
        rich_help_panel=_HELP_PANEL,
    ),
]
Prune = Annotated[
    Pruning | None,
    typer.Option(
        help="Which of two nested rules to drop. The default, safe, keeps both.", rich_help_panel=_HELP_PANEL
    ),
]


def build_paper_option(help_text: str) -> Any:
    return typer.Option(help=help_text, rich_help_panel=_HELP_PANEL)


def format_flag_name(field: str) -> str:
    return f"--{field.replace('_', '-')}"
