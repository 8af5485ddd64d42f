"""Progress bars on standard error."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nextpage.cli.output import print_warning
from nextpage.config.session_options import SessionOptions
from nextpage.ingest.diagnostics import diagnose_drops
from nextpage.ingest.files.file_cursor import ResumableFileSource
from nextpage.ingest.files.file_source import FileSource
from nextpage.sessions.session_log import SessionLog, read_sessions

if TYPE_CHECKING:
    from rich.progress import Progress

_MIN_PROGRESS_BYTES = 2 << 20
"""Smaller inputs are read before a progress bar would be visible."""


class ProgressBar:
    """Displayed only on a terminal, and only for a task of at least `min_total` units."""

    def __init__(self, label: str, min_total: int, in_bytes: bool = False) -> None:
        self._label, self._min_total, self._in_bytes = label, min_total, in_bytes
        self._is_enabled = sys.stderr.isatty()
        self._bar: Progress | None = None

    def update(self, completed: int, total: int | None) -> None:
        if not self._is_enabled or (total or completed) < self._min_total:
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import DownloadColumn, Progress

            columns = (*Progress.get_default_columns(), *[DownloadColumn()] * self._in_bytes)
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.add_task(self._label, total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=completed)

    def close(self) -> None:
        self._is_enabled = False
        if self._bar:
            self._bar.stop()


class ProgressFileSource(FileSource):
    """A `FileSource` with a progress bar. It reports rejected records, and warns if most records are dropped."""

    def __init__(self, files: Sequence[str], options: SessionOptions, **source_options: Any) -> None:
        self._session_options = options
        self._bar = ProgressBar("Reading", _MIN_PROGRESS_BYTES, in_bytes=True)
        self._has_reported_diagnostic = False
        source_options = {"progress": self._bar.update, "report": print_warning} | source_options
        super().__init__(files, options, **source_options)

    def load_sessions(self) -> SessionLog:
        """Read all sessions. The diagnostic also counts records dropped as reloads, duplicates or floods."""
        session_log = read_sessions(self.read_views(), self._session_options)
        self.check_readable()
        self.report_diagnostic(session_log.drop_counts)
        return session_log

    def on_caught_up(self, failed: bool) -> None:
        self._bar.close()
        if not failed:
            self.report_diagnostic(self.drop_counts)

    def report_diagnostic(self, drop_counts: Mapping[str, int]) -> None:
        """Warn at most once if most records were dropped. `drop_counts` may include the sessionizer's drops."""
        if not self._has_reported_diagnostic and (
            diagnostic := diagnose_drops(drop_counts, self.record_count)
        ):
            self._has_reported_diagnostic = True
            print_warning(diagnostic)


class ResumableProgressFileSource(ResumableFileSource, ProgressFileSource):
    """The source of `replay` and `serve`."""
