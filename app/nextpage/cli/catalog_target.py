"""The catalog that `nextpage catalog` acts on: a state file's, or else the namespace's."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextpage.catalog.catalog import Catalog
    from nextpage.catalog.record import CatalogRecord, WriteResult


class CatalogTarget:
    def __init__(self, state_path: Path | None) -> None:
        from nextpage.config.settings import load_settings

        self.settings = load_settings()
        self._state_path = state_path

    def write_records(self, records: Sequence[CatalogRecord], merge: bool) -> WriteResult:
        if self._state_path:
            from nextpage.standalone.catalog_edits import write_state_catalog

            return write_state_catalog(self._state_path, records, merge=merge)
        import asyncio

        from nextpage.stream.catalog_edits import write_namespace_catalog

        return asyncio.run(write_namespace_catalog(self.settings, records, merge=merge))

    def delete_entries(self, pattern: str) -> int:
        if self._state_path:
            from nextpage.standalone.catalog_edits import delete_state_entries

            return delete_state_entries(self._state_path, pattern)
        import asyncio

        from nextpage.stream.catalog_edits import delete_namespace_entries

        return asyncio.run(delete_namespace_entries(self.settings, pattern))

    def read_catalog(self) -> Catalog:
        if self._state_path:
            from nextpage.standalone.catalog_edits import read_state_catalog

            return read_state_catalog(self._state_path)
        import asyncio

        from nextpage.stream.catalog_edits import read_namespace_catalog

        return asyncio.run(read_namespace_catalog(self.settings))
