"""`nextpage rules`."""

from functools import partial
from typing import Annotated

import typer

from nextpage.choices import RuleKind, RuleSort
from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.cli.listing_printer import CsvFlag, Limit, ListingPrinter, Offset
from nextpage.cli.listing_source import Since, Timezone, Until, load_listing
from nextpage.cli.mining_flags import (
    ChunkSize,
    LocalModel,
    Prune,
    RecordLength,
    format_flag_name,
)
from nextpage.cli.output import JsonFlag
from nextpage.errors import NextpageError


@add_file_arguments(required=False)
def run_command(
    inputs: InputFiles,
    kind: Annotated[
        RuleKind, typer.Option(help="Kim's ordered or boolean rules, or the last 1 to 3 pages ⇒ the next.")
    ] = "ordered",
    page: Annotated[
        str | None,
        typer.Option(help="Only rules whose antecedent ends with this page (boolean: contains it)."),
    ] = None,
    search: Annotated[str | None, typer.Option(help="Only rules with this text in a page name.")] = None,
    min_support: Annotated[
        float | None,
        typer.Option(help="A fraction; 0 admits every rule. The default depends on the page count."),
    ] = None,
    min_confidence: Annotated[
        float | None, typer.Option(help="By default 0.01 if ordered, 0.1 if boolean, and 0 if recent.")
    ] = None,
    max_size: Annotated[int | None, typer.Option(help="Maximum number of pages in a rule.")] = None,
    sort: Annotated[RuleSort, typer.Option(help="The metric to sort by, in descending order.")] = "count",
    since: Since = None,
    until: Until = None,
    timezone: Timezone = None,
    limit: Limit = None,
    offset: Offset = 0,
    record_length: RecordLength = None,
    chunk_size: ChunkSize = None,
    model: LocalModel = None,
    prune: Prune = None,
    csv: CsvFlag = False,
    json: JsonFlag = False,
) -> None:
    """List rules, from the store or mined from files."""
    from nextpage.learning.chunked_learning import build_snapshot_from_log, create_chunk_models
    from nextpage.predict.listing import RuleQuery, select_top_rules
    from nextpage.predict.predictor import Predictor

    printer = ListingPrinter(limit, csv, json)
    if not inputs.paths and (chunk_size or record_length):
        raise NextpageError("--chunk-size and --record-length apply only to mining files: pass an input file")
    if model and not chunk_size:
        raise NextpageError(
            "--model selects how the rules of chunks are combined, so it requires --chunk-size"
        )
    if chunk_size and kind == "recent":
        raise NextpageError("--kind recent has no local models: omit --chunk-size")
    if chunk_size and (since or until):
        raise NextpageError("--chunk-size splits all sessions by count: omit it, or --since and --until")
    fields = {"kind": kind, "page": page, "search": search, "max_size": max_size, "sort": sort}
    thresholds = {"min_support": min_support, "min_confidence": min_confidence}
    query = RuleQuery.parse(
        fields
        | thresholds
        | {"limit": printer.fetch_limit, "offset": offset, "since": since, "until": until},
        format_flag_name,
    )
    settings = inputs.load_settings(record_length=record_length, prune=prune, timezone=timezone)

    if chunk_models := create_chunk_models(settings, chunk_size, model):
        log = inputs.open_source(settings).load_sessions()
        listing = select_top_rules(Predictor(build_snapshot_from_log(log, settings, chunk_models)), query)
    else:
        listing = load_listing(inputs, settings, partial(select_top_rules, query=query), bool(since or until))
    printer.print_listing(listing, query)
