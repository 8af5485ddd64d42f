"""Counts the records read from files, and reports the first rejected ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from nextpage.ingest.files.record_batch import RecordBatch
from nextpage.ingest.rejection_reasons import format_rejection_reason
from nextpage.outcome import Outcome

_MAX_REPORTED_REJECTIONS = 10
_NO_VISITOR_MESSAGE = "the record has no visitor ID; set its field with --visitor-field"


class ReadReporter:
    """Keeps the counts of one pass over the input files, and passes one-line warnings to `on_warning`."""

    def __init__(self, on_warning: Callable[[str], None] | None) -> None:
        self._on_warning = on_warning
        self._reported_count = 0
        self.record_count = 0
        self.drop_counts: Counter[str] = Counter()
        self._first_drop_message = ""

    def reset_counts(self) -> None:
        self._reported_count = self.record_count = 0
        self.drop_counts.clear()
        self._first_drop_message = ""

    def explain_unreadable_input(self) -> str | None:
        """Return an error message if no record was a page view, and most were rejected or had no visitor."""
        unreadable_count = sum(
            count
            for label, count in self.drop_counts.items()
            if label.startswith("rejected") or label == Outcome.NO_VISITOR.label
        )
        skipped_count = self.drop_counts.total() - unreadable_count
        if self.drop_counts.total() < self.record_count or unreadable_count <= skipped_count:
            return None
        return f"no page view is readable in {self.record_count:,} records; {self._first_drop_message}"

    def count_batches(
        self, file_name: str, batches: Iterable[RecordBatch | None]
    ) -> Iterator[RecordBatch | None]:
        """Yield one file's `batches` unchanged, counting each first. Warn if the file has no records."""
        initial_count = self.record_count
        for batch in batches:
            if batch is not None:
                self.record_count += len(batch.views)
                if batch.views.outcome.any():
                    self.drop_counts += batch.views.count_drops()
                    self._report_rejections(file_name, batch)
            yield batch
        if self.record_count == initial_count:
            self.emit_warning(f"{file_name} has no records")

    def emit_warning(self, message: str) -> None:
        if self._on_warning:
            self._on_warning(message)

    def _report_rejections(self, file_name: str, batch: RecordBatch) -> None:
        views = batch.views
        if not self._first_drop_message:
            unreadable_mask = (views.outcome >= Outcome.BAD_JSON) | (views.outcome == Outcome.NO_VISITOR)
            if unreadable_mask.any():
                self._first_drop_message = _describe_row(file_name, batch, int(unreadable_mask.argmax()))
        rejected_rows = np.flatnonzero(views.outcome >= Outcome.BAD_JSON)
        for row in rejected_rows[: _MAX_REPORTED_REJECTIONS + 1 - self._reported_count].tolist():
            self._reported_count += 1
            if self._reported_count > _MAX_REPORTED_REJECTIONS:
                self.emit_warning(
                    f"more than {_MAX_REPORTED_REJECTIONS} lines were rejected; the rest are only counted"
                )
            else:
                self.emit_warning(_describe_row(file_name, batch, row))


def _describe_row(file_name: str, batch: RecordBatch, row: int) -> str:
    outcome, record = int(batch.views.outcome[row]), batch.raw_records[row] if batch.raw_records else None
    reason = (
        _NO_VISITOR_MESSAGE
        if outcome == Outcome.NO_VISITOR
        else format_rejection_reason(outcome, int(batch.views.time[row]), record)
    )
    return f"{file_name}, line {batch.line_numbers[row]}: {reason}"
