"""The `FILE...` argument and the flags shared by all commands that read files."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Any, overload

import typer

from nextpage.choices import DateOrder

if TYPE_CHECKING:
    from nextpage.cli.progress import ProgressFileSource
    from nextpage.config.settings import Settings

type Command = Callable[..., None]


def _build_flag(value_type: Any, help_text: str, *names: str, metavar: str | None = None) -> Any:
    option = typer.Option(
        *names, help=help_text, metavar=metavar, rich_help_panel="Reading files", show_default=False
    )
    return Annotated[value_type | None, option]


_FILES_ARGUMENT = typer.Argument(
    metavar="FILE...",
    help="JSON, CSV, TSV, Parquet, access logs or .seq; plain or compressed; - for standard input.",
    show_default=False,
)
_SHARED_FLAGS = {
    "visitor_field": _build_flag(
        str, "The visitor's field or column; a.b is a nested field.", metavar="NAME"
    ),
    "page_field": _build_flag(str, "The page's field or column.", metavar="NAME"),
    "time_field": _build_flag(str, "The time's field or column.", metavar="NAME"),
    "session_field": _build_flag(str, "The field or column that identifies sessions.", metavar="NAME"),
    "date_order": _build_flag(DateOrder, "How to parse a date such as 01/02/2027."),
    "access_log_format": _build_flag(
        str, "The log's nginx log_format or Apache LogFormat string.", metavar="FORMAT"
    ),
    "groups": _build_flag(
        list[str], "Count pages as one: /product/* or NAME=PATTERN. Repeatable.", "--group", metavar="PATTERN"
    ),
    "ignore": _build_flag(list[str], "Skip these pages. Repeatable.", metavar="PATTERN"),
    "site": _build_flag(str, "The site's origins; other hosts are skipped.", metavar="ORIGINS"),
}


@dataclass(frozen=True)
class InputFiles:
    """A command's file arguments, and the values of the shared flags."""

    paths: list[str]
    flags: dict[str, Any]

    def load_settings(self, **flags: Any) -> Settings:
        """Load the settings, overridden by the shared flags and the command's own `flags`."""
        from nextpage.config.settings import load_settings

        return load_settings(
            **self.flags | {name: value for name, value in flags.items() if value is not None}
        )

    def open_source(
        self, settings: Settings, paths: Sequence[str] | None = None, **options: Any
    ) -> ProgressFileSource:
        """Open `paths` (default: the file arguments). Progress and warnings go to standard error."""
        from nextpage.cli.progress import ProgressFileSource

        return ProgressFileSource(self.paths if paths is None else paths, settings, **options)


@overload
def add_file_arguments(command: Command, /) -> Command: ...
@overload
def add_file_arguments(*, required: bool) -> Callable[[Command], Command]: ...
def add_file_arguments(command: Command | None = None, /, *, required: bool = True) -> Any:
    """Replace a command's first parameter, an `InputFiles`, with the `FILE...` argument and the shared flags."""
    if command is None:
        return partial(add_file_arguments, required=required)
    files_parameter, *own_parameters = inspect.signature(command, eval_str=True).parameters.values()
    shared_flags = {
        name: flag
        for name, flag in _SHARED_FLAGS.items()
        if name not in {parameter.name for parameter in own_parameters}
    }

    @wraps(command)
    def run_with_files(**arguments: Any) -> None:
        flags = {name: arguments.pop(name) or None for name in shared_flags}
        command(InputFiles(arguments.pop(files_parameter.name) or [], flags), **arguments)

    build_parameter = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        build_parameter(files_parameter.name, annotation=Annotated[list[str], _FILES_ARGUMENT])
        if required
        else build_parameter(
            files_parameter.name, annotation=Annotated[list[str] | None, _FILES_ARGUMENT], default=None
        ),
        *(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in own_parameters),
        *(build_parameter(name, annotation=flag, default=None) for name, flag in shared_flags.items()),
    ]
    run_with_files.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_with_files.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_with_files
