"""`nextpage catalog load`, `list` and `remove`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from nextpage.cli.catalog_target import CatalogTarget
from nextpage.cli.listing_printer import CsvFlag, Limit
from nextpage.cli.output import JsonFlag, print_warning
from nextpage.cli.page_edits import Pattern, StateFile, format_page_count, validate_pattern
from nextpage.errors import NextpageError

if TYPE_CHECKING:
    from nextpage.catalog.record_collector import RecordCollector

subcommands = typer.Typer(
    no_args_is_help=True, help="Edit and show the titles, dates and attributes of pages."
)


@subcommands.command("load")
def load_source(
    source: Annotated[
        str, typer.Argument(metavar="FILE|URL", help="JSON lines, CSV, a sitemap, RSS or Atom. - is stdin.")
    ],
    state: StateFile = None,
) -> None:
    """Add pages to the catalog. A row replaces the page's entry, and a sitemap or feed is merged into it."""
    from nextpage.catalog.record_collector import RecordCollector

    target = CatalogTarget(state)
    collector = RecordCollector(target.settings.date_order)
    _read_source(source, collector)
    result = target.write_records(collector.records, merge=collector.is_partial)
    collector.add_write_errors(result)
    for error in collector.errors:
        print_warning(str(error))
    if unreported_count := collector.error_count - len(collector.errors):
        print_warning(f"{unreported_count:,} more rows were rejected")
    loaded_count = len(collector.records) - len(result.errors)
    if collector.error_count and not loaded_count:
        raise NextpageError("no row is valid, so the catalog is unchanged")
    print(
        f"Loaded {format_page_count(loaded_count)}: {result.changed_count:,} changed. "
        f"Rejected rows: {collector.error_count:,}"
    )


@subcommands.command("list")
def list_entries(
    state: StateFile = None, limit: Limit = None, csv: CsvFlag = False, json: JsonFlag = False
) -> None:
    """Show the catalog, newest first. `catalog load` reads the CSV and JSON output."""
    from nextpage.cli.catalog_printer import print_records

    if csv and json:
        raise NextpageError("--csv and --json are mutually exclusive")
    if limit is not None and not 0 <= limit <= sys.maxsize:
        raise NextpageError(f"--limit: expected a number of rows, or 0 for all, got {limit}")
    print_records(CatalogTarget(state).read_catalog(), limit, "csv" if csv else "json" if json else "table")


@subcommands.command("remove")
def remove_entries(pattern: Pattern, state: StateFile = None) -> None:
    """Delete catalog entries. The pages can still be predicted; `nextpage hide` prevents that."""
    deleted_count = CatalogTarget(state).delete_entries(validate_pattern(pattern))
    print(f"Removed {format_page_count(deleted_count)} from the catalog")


def _read_source(source: str, collector: RecordCollector) -> None:
    if "://" in source:
        import asyncio

        from nextpage.serving.source_fetcher import fetch_source

        asyncio.run(fetch_source(source, collector))
        return
    from nextpage.ingest.files.chunks import read_chunks
    from nextpage.ingest.files.errors import UnreadableFileError

    name = "standard input" if source == "-" else source
    try:
        sitemap_urls = collector.add_document(name, read_chunks(source, lambda _: None))
    except UnreadableFileError as error:
        raise NextpageError(f"{name}: {error}") from None
    if sitemap_urls:
        raise NextpageError(
            f"{name} is a sitemap index, whose sitemaps are fetched only from its own origin; give its URL"
        )
