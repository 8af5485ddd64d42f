"""Encodes batches of rows as consecutive chunks of one JSON or CSV document."""

from collections.abc import Iterable, Iterator, Sequence

import orjson

from nextpage.predict.listing.queries import ListingQuery
from nextpage.predict.listing.rows import Row
from nextpage.predict.spreadsheet import format_csv_rows


def encode_json_array(batches: Iterable[Sequence[Row]]) -> Iterator[bytes]:
    """No batch may be empty."""
    yield b"["
    for index, rows in enumerate(batches):
        yield (b"," if index else b"") + orjson.dumps(rows)[1:-1]
    yield b"]"


def encode_csv(batches: Iterable[Sequence[Row]], query: ListingQuery) -> Iterator[bytes]:
    headers, _ = query.to_table([])
    yield format_csv_rows([headers]).encode()
    for rows in batches:
        yield format_csv_rows(query.to_table(rows)[1]).encode()
