"""The `CounterStore` of `serve`: in memory, and in one JSON file per period if there is a state file."""

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from threading import Lock

import msgspec

from nextpage.errors import NextpageError, UnavailableError


class _Period(msgspec.Struct):
    expires_at: float = 0
    cells: dict[str, dict[str, int]] = {}


class LocalCounterStore:
    """A period's name contains the format version, so the files of another version are never read as counters."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._lock = Lock()
        self._periods: dict[str, _Period] = {}
        self._last_batch_number = 0
        for path in directory.glob("prefetch-*.json") if directory else ():
            try:
                name, period = msgspec.json.decode(path.read_bytes(), type=tuple[str, _Period])
            except (OSError, msgspec.DecodeError) as error:
                raise NextpageError(
                    f"cannot read the prefetch counters in {path} ({error}): delete the file"
                ) from None
            self._periods[name] = period

    def add_counters(
        self, period: str, cells: Mapping[str, Mapping[str, int]], batch_number: int, ttl_s: int
    ) -> None:
        with self._lock:
            stored = self._periods.setdefault(period, _Period())
            stored.expires_at = time.time() + ttl_s
            if batch_number > self._last_batch_number:
                self._last_batch_number = batch_number
                for cell, counters in cells.items():
                    stored.cells[cell] = Counter(stored.cells.get(cell)) + Counter(counters)
            try:
                self._delete_expired_periods()
                self._save_period(period)
            except OSError as error:
                raise UnavailableError(f"cannot write to {self._directory} ({error.strerror})") from None

    def read_counters(
        self, periods: Sequence[str], cells: Sequence[str]
    ) -> list[tuple[str, Mapping[str, int]]]:
        with self._lock:
            stored_cells = [self._periods[period].cells for period in periods if period in self._periods]
            return [(cell, stored[cell]) for stored in stored_cells for cell in cells if cell in stored]

    def _get_path(self, period: str) -> Path | None:
        return self._directory and self._directory / f"prefetch-{period.replace(':', '-')}.json"

    def _save_period(self, period: str) -> None:
        if path := self._get_path(period):
            temporary_path = path.with_name("prefetch.partial")
            with temporary_path.open("wb") as file:
                file.write(msgspec.json.encode((period, self._periods[period])))
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)

    def _delete_expired_periods(self) -> None:
        for name in [name for name, period in self._periods.items() if period.expires_at < time.time()]:
            del self._periods[name]
            if path := self._get_path(name):
                path.unlink(missing_ok=True)
