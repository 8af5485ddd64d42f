"""The output of `nextpage catalog list`."""

import sys
from itertools import batched, chain, islice
from typing import Literal

from nextpage.catalog.catalog import Catalog
from nextpage.catalog.record import CatalogRecord
from nextpage.cli.output import print_table, print_warning
from nextpage.predict.spreadsheet import format_csv_rows

_HEADERS = ("page", "title", "published", "attributes", "removed")
_DEFAULT_TABLE_LIMIT = 50
_BATCH_SIZE = 2048


def print_records(
    catalog: Catalog, limit: int | None, output_format: Literal["table", "csv", "json"]
) -> None:
    """Print `limit` records, or all if that is 0. Without `limit`, only a table is truncated, with a warning."""
    has_default_limit = limit is None and output_format == "table"
    all_records = iter(catalog.iter_records())
    records = islice(all_records, _DEFAULT_TABLE_LIMIT if has_default_limit else limit or None)
    output = sys.stdout.buffer
    if output_format == "table":
        print_table(_HEADERS, map(_build_row, records))
        if has_default_limit and next(all_records, None):
            print_warning(f"showing the first {_DEFAULT_TABLE_LIMIT} rows; --limit 0 lists all")
    elif output_format == "csv":
        for rows in batched(chain([_HEADERS], map(_build_row, records)), _BATCH_SIZE, strict=False):
            output.write(format_csv_rows(rows).encode())
    else:
        output.write(b"[")
        output.writelines(b",\n" * bool(index) + record.to_json() for index, record in enumerate(records))
        output.write(b"]\n")
    output.flush()


def _build_row(record: CatalogRecord) -> tuple[str, ...]:
    fields = record.to_dict()
    attributes = record.attributes_json if "attributes" in fields else ""
    return (
        record.page,
        record.title or "",
        fields.get("published", ""),
        attributes,
        "true" * record.is_removed,
    )
