"""`nextpage pages`."""

from functools import partial
from typing import Annotated

import typer

from nextpage.choices import PageSort
from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.listing_printer import CsvFlag, Limit, ListingPrinter, Offset
from nextpage.cli.listing_source import Since, Timezone, Until, load_listing
from nextpage.cli.mining_flags import format_flag_name
from nextpage.cli.output import JsonFlag


@add_file_arguments(required=False)
def run_command(
    inputs: InputFiles,
    search: Annotated[str | None, typer.Option(help="Only pages with this text in their name.")] = None,
    sort: Annotated[PageSort, typer.Option(help="The metric to sort by, in descending order.")] = "views",
    since: Since = None,
    until: Until = None,
    timezone: Timezone = None,
    limit: Limit = None,
    offset: Offset = 0,
    csv: CsvFlag = False,
    json: JsonFlag = False,
) -> None:
    """List pages with their views, entries, exits and exit rate, from the store or from files."""
    from nextpage.predict.listing import PageQuery, select_pages

    printer = ListingPrinter(limit, csv, json)
    fields = {"search": search, "sort": sort, "since": since, "until": until}
    query = PageQuery.parse(fields | {"limit": printer.fetch_limit, "offset": offset}, format_flag_name)
    settings = inputs.load_settings(timezone=timezone)
    listing = load_listing(inputs, settings, partial(select_pages, query=query), bool(since or until))
    printer.print_listing(listing, query)
