"""Reads and edits the catalog in the state file of `serve`, whether or not that is running."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import astuple

from nextpage.catalog.catalog import Catalog
from nextpage.catalog.record import CatalogRecord, WriteResult
from nextpage.config.options import Options
from nextpage.config.settings import load_settings
from nextpage.standalone.edit_queue import check_state_exists, send_request
from nextpage.storage.archive import load_archive

_TIMEOUT_S_PER_RECORD = 1e-4


def write_state_catalog(
    path: str | Path, records: Sequence[CatalogRecord], merge: bool = False, options: Options | None = None
) -> WriteResult:
    """Return once the file is saved. A missing file is created with `options`, by default the environment's."""
    argument = {"records": list(map(astuple, records)), "merge": merge}
    changed_count, unchanged_count, errors = send_request(
        Path(path),
        "write_catalog",
        argument,
        options or load_settings(),
        len(records) * _TIMEOUT_S_PER_RECORD,
    )
    return WriteResult(changed_count, unchanged_count, list(map(tuple, errors)))


def delete_state_entries(path: str | Path, pattern: str) -> int:
    """Delete the entries that match `pattern`, and return their number."""
    return int(send_request(Path(path), "delete_entries", pattern))


def read_state_catalog(path: str | Path) -> Catalog:
    check_state_exists(Path(path))
    return Catalog.from_state(load_archive(path)[1].catalog)
