"""`nextpage sessions`."""

from typing import TYPE_CHECKING, Annotated

import typer

from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.output import JsonFlag, print_json, print_table
from nextpage.errors import NextpageError

if TYPE_CHECKING:
    from nextpage.ingest.files.file_reader import FileDescription

_DEFAULT_SESSION_LIMIT = 20
_MAX_DISPLAYED_PAGES = 12
_MAX_DISPLAYED_SCHEMAS = 5
_MAX_VISITOR_CHARS = 36


@add_file_arguments
def run_command(
    files: InputFiles,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help="Sessions to list; 0 is all.", show_default="20, or all with --json"),
    ] = None,
    session_gap: Annotated[
        float | None, typer.Option(help="Seconds of inactivity that end a session.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how files are read: their format, fields and sessions, and what was skipped and why."""
    settings = files.load_settings(session_gap=session_gap)
    source = files.open_source(settings, names=True)
    session_log = source.load_sessions()
    if not source.record_count:
        raise NextpageError("the input has no records")

    selection = slice((limit if limit is not None or as_json else _DEFAULT_SESSION_LIMIT) or None)
    visitors = [
        source.get_visitor_name(visitor).replace("\t", " ").strip()
        for visitor in session_log.visitor[selection].tolist()
    ]
    paths = session_log.paths.take(selection)
    start_times = (
        session_log.times[session_log.paths.starts[selection]]
        .astype("datetime64[us]")
        .astype("datetime64[s]")
        .astype(str)
    )
    sessions = zip(visitors, start_times.tolist(), paths.tolist(session_log.vocabulary.names), strict=True)
    if as_json:
        session_rows = [
            {"visitor": name, "start": f"{start}Z", "pages": pages} for name, start, pages in sessions
        ]
        file_rows = [
            {
                "file": description.name,
                "format": description.format_name,
                "newest_first": description.is_newest_first,
                "schemas": [{"name": schema.name, "fields": schema.fields} for schema in description.schemas],
            }
            for description in source.descriptions
        ]
        print_json({"sessions": session_rows, "events": session_log.event_counts, "files": file_rows})
        return
    _print_formats(source.descriptions)
    print_table(
        ["start (UTC)", "visitor", "pages"],
        [
            (start.replace("T", " "), _truncate_visitor(name), _format_path(pages))
            for name, start, pages in sessions
        ],
        f"{len(paths):,} of {len(session_log.paths):,} sessions",
    )
    print()
    counts = [("read", session_log.event_counts["read"]), ("learned", session_log.event_counts["learned"])]
    print_table(
        ["records", "count"],
        counts
        + [(label.replace(".", ": "), count) for label, count in sorted(session_log.drop_counts.items())],
    )


def _print_formats(descriptions: list[FileDescription]) -> None:
    """Print a row for each distinct format and schema, with the files that have it."""
    names_by_format: dict[tuple[str, str], list[str]] = {}
    for description in descriptions:
        format_name = description.format_name + ", newest first" * description.is_newest_first
        rows = [
            (
                format_name if schema.name in format_name else f"{schema.name} ({format_name})",
                ", ".join(f"{field}={key}" for field, key in schema.fields.items()),
            )
            for schema in description.schemas[:_MAX_DISPLAYED_SCHEMAS]
        ]
        for row in dict.fromkeys(rows or [(format_name, "")]):
            names_by_format.setdefault(row, []).append(description.name)
    print_table(
        ["file", "format", "fields"],
        [
            (names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1), *row)
            for row, names in names_by_format.items()
        ],
    )
    print()


def _truncate_visitor(name: str) -> str:
    return name if len(name) <= _MAX_VISITOR_CHARS else f"{name[: _MAX_VISITOR_CHARS - 1]}…"


def _format_path(pages: list[str]) -> str:
    suffix = f" → {len(pages) - _MAX_DISPLAYED_PAGES} more" if len(pages) > _MAX_DISPLAYED_PAGES else ""
    return " → ".join(pages[:_MAX_DISPLAYED_PAGES]) + suffix
