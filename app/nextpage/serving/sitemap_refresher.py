"""Merges the sources in NEXTPAGE_SITEMAP into the catalog periodically."""

import asyncio
import logging
import time

from nextpage.catalog.record_collector import RecordCollector, RowError
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError
from nextpage.serving.service import Service
from nextpage.serving.source_fetcher import fetch_source

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.1
_FIRST_RETRY_DELAY_S = 1.0
_MIN_IDLE_RATIO = 10
"""The delay after a refresh is at least this many times its read duration, which bounds the load on both servers."""
_MAX_LOGGED_ERRORS = 10


class SitemapRefresher:
    """Refreshes only while `service` is the learner, so that a cluster has one refresher."""

    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings
        self._logged_messages: list[str] = []
        self._read_duration_s = 0.0

    async def refresh_periodically(self) -> None:
        """Run until cancelled. After a failure the delay starts short, and doubles up to the interval."""
        interval, retry_delay = self._settings.sitemap_interval, _FIRST_RETRY_DELAY_S
        while True:
            while not self._service.is_learning:
                await asyncio.sleep(_POLL_INTERVAL_S)
            try:
                has_succeeded = await self.refresh_catalog()
            except Exception:
                log.exception("The refresh of NEXTPAGE_SITEMAP failed")
                has_succeeded = False
            delay = interval if has_succeeded else min(retry_delay, interval)
            retry_delay = _FIRST_RETRY_DELAY_S if has_succeeded else 2 * delay
            await asyncio.sleep(max(delay, _MIN_IDLE_RATIO * self._read_duration_s))

    async def refresh_catalog(self) -> bool:
        """Return whether every source was read and written. A source that fails does not affect the others."""
        collector, failures = RecordCollector(self._settings.date_order), []
        started_at = time.monotonic()
        for url in self._settings.sitemap:
            try:
                await fetch_source(url, collector)
            except NextpageError as error:
                failures.append(str(error))
        self._read_duration_s = time.monotonic() - started_at
        # One write for all sources, so that two which disagree about a page do not alternate.
        try:
            result = await self._service.write_catalog(collector.records, merge=True)
        except NextpageError as error:
            failures.append(f"cannot write the catalog: {error}")
        else:
            collector.add_write_errors(result)
            if result.changed_count:
                log.info("NEXTPAGE_SITEMAP: catalog entries changed: %d", result.changed_count)
        self._log_new_errors(failures, collector.errors, collector.error_count)
        return not failures

    def _log_new_errors(self, failures: list[str], row_errors: list[RowError], error_count: int) -> None:
        """Log the messages that the previous refresh did not have."""
        messages = [*failures, *map(str, row_errors[:_MAX_LOGGED_ERRORS])]
        if error_count > _MAX_LOGGED_ERRORS:
            messages.append(f"{error_count - _MAX_LOGGED_ERRORS:,} more rows were rejected")
        for message in messages:
            if message not in self._logged_messages:
                log.warning("NEXTPAGE_SITEMAP: %s", message)
        self._logged_messages = messages
