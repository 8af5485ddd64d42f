"""`nextpage paths`."""

from functools import partial
from typing import Annotated

import typer

from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.listing_printer import CsvFlag, Limit, ListingPrinter, Offset
from nextpage.cli.listing_source import Since, Timezone, Until, load_listing
from nextpage.cli.mining_flags import format_flag_name
from nextpage.cli.output import JsonFlag


@add_file_arguments(required=False)
def run_command(
    inputs: InputFiles,
    to: Annotated[str, typer.Option(metavar="PATTERN", help="The goal, such as /checkout or /order/*.")],
    length: Annotated[int, typer.Option(help="Maximum number of pages before the goal, up to 4.")] = 3,
    since: Since = None,
    until: Until = None,
    timezone: Timezone = None,
    limit: Limit = None,
    offset: Offset = 0,
    csv: CsvFlag = False,
    json: JsonFlag = False,
) -> None:
    """List the most common routes to a goal, from the store or from files."""
    from nextpage.predict.listing import PathQuery, select_paths

    printer = ListingPrinter(limit, csv, json)
    fields = {"to": to, "length": length, "since": since, "until": until}
    query = PathQuery.parse(fields | {"limit": printer.fetch_limit, "offset": offset}, format_flag_name)
    settings = inputs.load_settings(timezone=timezone)
    listing = load_listing(inputs, settings, partial(select_paths, query=query), bool(since or until))
    printer.print_listing(listing, query)
