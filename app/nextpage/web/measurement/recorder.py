"""Accumulates measurements in memory, and adds them to a store in batches."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Protocol

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.web.measurement.counters import CELLS, FORMAT_VERSION, Measurement, assign_cell
from nextpage.web.measurement.report import WINDOW_DAYS, PrefetchReport, build_report

log = logging.getLogger(__name__)

_DAY_S = 86_400
_FLUSH_INTERVAL_S = 2
_FINAL_FLUSH_TIMEOUT_S = 2
_REPORT_TIMEOUT_S = 2


class CounterStore(Protocol):
    """Counters by period and cell. Both methods block, and may raise `NextpageError`."""

    def add_counters(
        self, period: str, cells: Mapping[str, Mapping[str, int]], batch_number: int, ttl_s: int
    ) -> None:
        """Add `cells` to `period`, which then expires after `ttl_s`. A repeated `batch_number` has no effect."""
        ...

    def read_counters(
        self, periods: Sequence[str], cells: Sequence[str]
    ) -> Iterable[tuple[str, Mapping[str, int]]]:
        """Return the name and the counters of each of `cells` in each of `periods`, if it has any."""
        ...


class _Batch(NamedTuple):
    period: str
    cells: Mapping[str, Counter[str]]
    number: int


class MeasurementRecorder:
    """While the store is unavailable, counters accumulate in memory, whose size is bounded by their names."""

    def __init__(self, store: CounterStore, settings: Settings) -> None:
        self._store, self._holdout, self._budget = store, settings.holdout, settings.prefetch_budget
        self._pending_cells = defaultdict[str, Counter[str]](Counter)
        self._unacknowledged_batch: _Batch | None = None
        self._batch_count = 0
        self._flush_lock = asyncio.Lock()
        self._report_task: asyncio.Task[PrefetchReport] | None = None

    def record_measurement(self, visitor: str, measurement: Measurement, is_view: bool) -> None:
        counters = self._pending_cells[assign_cell(visitor, self._holdout)]
        counters["views"] += is_view
        measurement.add_to_counters(counters)

    async def get_report(self) -> PrefetchReport:
        """Return the report of all workers. Concurrent calls share one read. May raise `UnavailableError`."""
        if self._report_task is None or self._report_task.done():
            self._report_task = asyncio.create_task(self._read_report())
            self._report_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.wait_for(asyncio.shield(self._report_task), _REPORT_TIMEOUT_S)
        except TimeoutError:
            raise UnavailableError(
                f"the prefetch counters were not read within {_REPORT_TIMEOUT_S} s"
            ) from None
        except NextpageError as error:
            raise UnavailableError(str(error)) from None

    @asynccontextmanager
    async def flush_periodically(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._run_flush_loop())
        try:
            yield
        finally:
            task.cancel()
            with suppress(NextpageError, TimeoutError):
                await asyncio.wait_for(self.flush_counters(), _FINAL_FLUSH_TIMEOUT_S)

    async def flush_counters(self) -> None:
        async with self._flush_lock:
            await self._send_batch()
            if self._pending_cells:
                self._batch_count += 1
                cells = {cell: +counters for cell, counters in self._pending_cells.items()}
                self._unacknowledged_batch = _Batch(self._list_periods()[0], cells, self._batch_count)
                self._pending_cells.clear()
                await self._send_batch()

    async def _send_batch(self) -> None:
        if batch := self._unacknowledged_batch:
            await asyncio.to_thread(self._store.add_counters, *batch, WINDOW_DAYS * _DAY_S)
            self._unacknowledged_batch = None

    async def _run_flush_loop(self) -> None:
        last_message = None
        while True:
            await asyncio.sleep(_FLUSH_INTERVAL_S)
            try:
                await self.flush_counters()
                last_message = None
            except NextpageError as error:
                if str(error) != last_message:
                    log.warning("Prefetch measurements are held in memory: %s", last_message := str(error))

    async def _read_report(self) -> PrefetchReport:
        def read_and_build_report() -> PrefetchReport:
            cells = defaultdict[str, Counter[str]](Counter)
            for cell, counters in self._store.read_counters(self._list_periods(), CELLS):
                cells[cell].update(counters)
            return build_report(cells, self._holdout, self._budget)

        await self.flush_counters()
        return await asyncio.to_thread(read_and_build_report)

    def _list_periods(self) -> list[str]:
        """Return a period for each UTC day of the window, today first.

        Each holdout share has its own periods, so that both arms always cover the same time.
        """
        today = int(time.time() // _DAY_S)
        return [f"{FORMAT_VERSION}:{self._holdout:g}:{today - age}" for age in range(WINDOW_DAYS)]
