"""The paging flags and the output of the commands that list rows."""

import sys
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nextpage.cli.output import print_table, print_warning
from nextpage.errors import NextpageError

if TYPE_CHECKING:
    from nextpage.predict.listing import Listing, ListingQuery

_DEFAULT_TABLE_LIMIT = 50
_BATCH_SIZE = 2048

Limit = Annotated[
    int | None,
    typer.Option(help="Maximum number of rows; 0 means no limit. By default 50 in a table, else 0."),
]
Offset = Annotated[int, typer.Option(help="Number of rows to skip.")]
CsvFlag = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


class ListingPrinter:
    """Streams rows as a table, CSV or JSON. Without `limit`, only a table is truncated, with a warning."""

    def __init__(self, limit: int | None, csv: bool, json: bool) -> None:
        if csv and json:
            raise NextpageError("--csv and --json are mutually exclusive")
        self._csv, self._json = csv, json
        self._has_default_limit = limit is None and not (csv or json)
        self.fetch_limit = _DEFAULT_TABLE_LIMIT + 1 if self._has_default_limit else limit or 0
        """The number of rows to fetch, or 0 for all. One row beyond the default limit reveals truncation."""

    def print_listing(self, listing: Listing[Any], query: ListingQuery) -> None:
        from nextpage.predict.listing.encoding import encode_csv, encode_json_array

        if listing.warning:
            print_warning(listing.warning)
        batches = listing.iter_batches(_BATCH_SIZE)
        if self._json or self._csv:
            chunks = encode_csv(batches, query) if self._csv else chain(encode_json_array(batches), [b"\n"])
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        elif self._has_default_limit and len(listing) > _DEFAULT_TABLE_LIMIT:
            print_table(*query.to_table(islice(chain.from_iterable(batches), _DEFAULT_TABLE_LIMIT)))
            print_warning(f"showing the first {_DEFAULT_TABLE_LIMIT} rows; --limit 0 lists all")
        else:
            print_table(*query.to_table(chain.from_iterable(batches)))
