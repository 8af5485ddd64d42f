"""`nextpage itemsets`."""

from typing import TYPE_CHECKING, Annotated

import typer

from nextpage.choices import Algorithm, ItemsetSort
from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.listing_printer import CsvFlag, Limit, ListingPrinter, Offset
from nextpage.cli.listing_source import Since, Timezone, Until, load_listing
from nextpage.cli.mining_flags import format_flag_name
from nextpage.cli.output import JsonFlag, print_warning

if TYPE_CHECKING:
    from nextpage.predict.listing import ItemsetRow, Listing
    from nextpage.predict.predictor import Predictor


@add_file_arguments(required=False)
def run_command(
    inputs: InputFiles,
    min_support: Annotated[
        float, typer.Option(help="Minimum fraction of sessions that contain an itemset.")
    ] = 0.01,
    max_size: Annotated[int | None, typer.Option(help="Maximum number of pages in an itemset.")] = None,
    algorithm: Annotated[Algorithm, typer.Option(help="All algorithms find the same itemsets.")] = "eclat",
    sort: Annotated[ItemsetSort, typer.Option(help="The metric to sort by, in descending order.")] = "count",
    since: Since = None,
    until: Until = None,
    timezone: Timezone = None,
    limit: Limit = None,
    offset: Offset = 0,
    csv: CsvFlag = False,
    json: JsonFlag = False,
) -> None:
    """List frequent itemsets (pages visited together), from files or from the store's closed sessions."""
    from nextpage.predict.listing import ItemsetQuery, select_itemsets, select_session_itemsets

    printer = ListingPrinter(limit, csv, json)
    fields = {
        "min_support": min_support,
        "max_size": max_size,
        "algorithm": algorithm,
        "sort": sort,
        "offset": offset,
        "since": since,
        "until": until,
    }
    query = ItemsetQuery.parse(fields | {"limit": printer.fetch_limit}, format_flag_name)
    settings, has_period = inputs.load_settings(timezone=timezone), bool(since or until)

    def select_model_itemsets(predictor: Predictor) -> Listing[ItemsetRow]:
        listing = select_itemsets(predictor, query)
        if not (listing.total_count or has_period or predictor.snapshot.state.sessionizer.closed_count):
            print_warning("no session has closed yet, and itemsets are mined only from closed sessions")
        return listing

    if inputs.paths and not has_period:
        log = inputs.open_source(settings).load_sessions()
        listing = select_session_itemsets(log.paths, log.vocabulary, query)
    else:
        listing = load_listing(inputs, settings, select_model_itemsets, has_period)
    printer.print_listing(listing, query)
