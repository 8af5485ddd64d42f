"""`nextpage compare`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.listing_printer import CsvFlag, Limit, ListingPrinter, Offset
from nextpage.cli.listing_source import Timezone, load_listing
from nextpage.cli.mining_flags import format_flag_name
from nextpage.cli.output import JsonFlag, print_warning
from nextpage.errors import NextpageError


@add_file_arguments(required=False)
def run_command(
    inputs: InputFiles,
    false_discovery_rate: Annotated[
        float, typer.Option(help="The greatest expected fraction of rows that are due to chance.")
    ] = 0.05,
    timezone: Timezone = None,
    limit: Limit = None,
    offset: Offset = 0,
    csv: CsvFlag = False,
    json: JsonFlag = False,
) -> None:
    """List the transitions that changed between two periods, in the store or in files.

    The two periods precede any FILE. Each is a date, or SINCE/UNTIL with an exclusive UNTIL, as in:
    nextpage compare 2027-01-04 2027-01-05/2027-01-08
    """
    from nextpage.predict.listing import CompareQuery, select_changes

    printer, arguments = ListingPrinter(limit, csv, json), inputs.paths
    if len(arguments) < 2:
        raise NextpageError("expected two periods, as in: nextpage compare 2027-01-04 2027-01-05/2027-01-08")
    if len(arguments) > 2 and (arguments[0] == "-" or Path(arguments[0]).exists()):
        arguments = [*arguments[-2:], *arguments[:-2]]  # The files may also come first.
    fields = {"before": arguments[0], "after": arguments[1], "false_discovery_rate": false_discovery_rate}
    query = CompareQuery.parse(fields | {"limit": printer.fetch_limit, "offset": offset}, _format_field_name)
    inputs, settings = replace(inputs, paths=arguments[2:]), inputs.load_settings(timezone=timezone)
    listing = load_listing(inputs, settings, partial(select_changes, query=query), has_period=True)
    printer.print_listing(listing, query)
    if not listing.total_count and not (csv or json):
        print_warning("no transition changed by more than chance explains")


def _format_field_name(field: str) -> str:
    return {"before": "first period", "after": "second period"}.get(field) or format_flag_name(field)
