"""The entry point: dispatches the command, and prints a user error as one line."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from nextpage.cli.process_tuning import tune_process
from nextpage.errors import NextpageError

COMMANDS = {
    "Run": ("worker", "serve", "replay", "simulate"),
    "Query": ("predict", "rules", "itemsets", "pages", "paths", "compare", "status"),
    "Analyze files": ("sessions", "evaluate", "reproduce"),
    "Operate": ("topics", "catalog", "hide", "unhide", "forget", "rebuild", "export", "import"),
}
"""The commands by help panel. Each is the `run_command` or `subcommands` of the module with its name."""


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"nextpage {version('nextpage')}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn from a site's clickstream which page each visitor opens next."""


def build_app(command_name: str | None = None) -> typer.Typer:
    """Build the Typer application. If `command_name` is a command, only its module is imported."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_declare_global_options)
    panels = {name: panel for panel, names in COMMANDS.items() for name in names}
    for name in [command_name] if command_name in panels else panels:
        module = import_module(f"nextpage.cli.commands.{'import_' if name == 'import' else name}")
        if hasattr(module, "subcommands"):
            app.add_typer(module.subcommands, name=name, rich_help_panel=panels[name])
        else:
            app.command(name, rich_help_panel=panels[name])(module.run_command)
    return app


def main() -> None:
    tune_process()
    try:
        exit_code = build_app(sys.argv[1] if len(sys.argv) > 1 else None)(
            prog_name="nextpage", standalone_mode=False
        )
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except NextpageError as error:
        _exit_with_error(str(error), 1)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    sys.exit(exit_code if isinstance(exit_code, int) else 0)


def _exit_with_error(message: str, exit_code: int) -> None:
    if message:
        line = "".join(char if char.isprintable() else " " for char in message)
        print(f"nextpage: {line}", file=sys.stderr)
    sys.exit(exit_code)
