"""File cursors for `replay` and `serve`: no record is consumed twice, whichever file it reappears in."""

import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from nextpage.arrays import Bools, Hashes
from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.files.chunks import is_regular_file, read_chunks
from nextpage.ingest.files.file_source import FileSource
from nextpage.ingest.files.record_batch import RecordBatch
from nextpage.ingest.files.segments import SegmentBuilder, SegmentIndex, SegmentMatcher
from nextpage.ingest.files.stream_merge import END_OF_TIME, BatchStream
from nextpage.limits import MAX_FILE_CURSORS
from nextpage.storage.format.file_cursors import FileCursor, PrefixCursor

ALL_TIME = range(END_OF_TIME)


class _FileTracker:
    """Compares one file's records with the stored cursors, and builds the cursor that replaces them."""

    def __init__(self, index: SegmentIndex, prefix_cursors: list[PrefixCursor]) -> None:
        self._matcher, self._builder = SegmentMatcher(index), SegmentBuilder()
        self._prefix_cursors = prefix_cursors
        self._cursor_id, self._opened_at = secrets.token_hex(8), time.time_ns() // 1000
        self._position = 0
        self._min_time, self._max_time = END_OF_TIME, -1
        self.is_closed = False

    def match_batches(self, batches: BatchStream) -> Iterator[tuple[RecordBatch, Bools, Bools] | None]:
        """Yield each batch with the masks of `SegmentMatcher.consume_matches`, once they are decided."""
        buffer: deque[tuple[RecordBatch, Hashes]] = deque()

        def release_batches() -> Iterator[tuple[RecordBatch, Bools, Bools]]:
            while buffer and self._position + len(buffer[0][1]) <= self._matcher.decided_position:
                yield self._record_batch(*buffer.popleft())

        for batch in batches:
            if batch is None:
                self._matcher.discard_candidates()
                yield from release_batches()
                yield None
            else:
                buffer.append((batch, hashes := batch.get_record_hashes()))
                self._matcher.append_hashes(hashes)
                yield from release_batches()
        self._matcher.discard_candidates()
        yield from release_batches()
        self._builder.close()
        self.is_closed = True

    def _record_batch(self, batch: RecordBatch, hashes: Hashes) -> tuple[RecordBatch, Bools, Bools]:
        known_mask, consumed_mask = self._matcher.consume_matches(self._position, batch.views.time)
        for _, _, record_count in self._prefix_cursors:
            skip_count = max(record_count - self._position, 0)
            known_mask[:skip_count] = consumed_mask[:skip_count] = True
        self._position += len(hashes)
        self._builder.append_hashes(hashes)
        times = batch.views.time[batch.views.outcome == 0]
        self._min_time = int(times.min(initial=self._min_time))
        self._max_time = int(times.max(initial=self._max_time))
        return batch, known_mask, consumed_mask

    def build_cursor(self, since: int, until: int) -> FileCursor | None:
        """Return the cursor for the time range, or None if the file has no page view in it.

        A bound that excludes no page view is widened, so that the cursor no longer changes with the watermark.
        """
        if max(since, self._min_time) >= min(until, self._max_time + 1):
            return None
        since, until = since * (since > self._min_time), until if until <= self._max_time else END_OF_TIME
        return FileCursor(self._cursor_id, self._builder.get_segments(), since, until, self._opened_at)

    def find_superseded(self, cursor: FileCursor) -> Iterator[FileCursor | PrefixCursor]:
        """Yield the stored cursors that `cursor` makes redundant."""
        for stored in self._matcher.get_contained_cursors():
            if cursor.since <= stored.since and stored.until <= cursor.until:
                yield stored
        if range(cursor.since, cursor.until) == ALL_TIME:
            yield from (stored for stored in self._prefix_cursors if stored[2] <= self._position)


class ResumableFileSource(FileSource):
    """Yields the page views in `time_range` that `cursors`, a result of `dump_cursors`, do not cover.

    With `force`, it also yields those that they cover. `repeats_drops` counts the skipped and rejected records
    that they cover again.
    """

    def __init__(
        self,
        files: Sequence[str],
        options: TrafficOptions,
        cursors: Iterable[FileCursor | PrefixCursor] = (),
        *,
        time_range: range = ALL_TIME,
        force: bool = False,
        repeats_drops: bool = False,
        **source_options: Any,
    ) -> None:
        super().__init__(files, options, **source_options)
        self._time_range, self._force, self._repeats_drops = time_range, force, repeats_drops
        self._trackers: list[_FileTracker] = []
        self.covered_count = 0
        """The number of page views so far that were omitted because a cursor covers them."""
        self.load_cursors(cursors)

    def load_cursors(self, cursors: Iterable[FileCursor | PrefixCursor], consumed_until: int = 0) -> None:
        """Replace the stored cursors. The backlog's page views before `consumed_until` count as covered too."""
        self._cursors = {_get_cursor_key(cursor): cursor for cursor in cursors}
        self._consumed_until = consumed_until
        self._index: SegmentIndex | None = None

    def dump_cursors(self) -> list[FileCursor | PrefixCursor]:
        """Return cursors that also cover every batch yielded so far. Consume those before storing the cursors."""
        cursors = dict(self._cursors)
        open_cursors = []
        for tracker in self._trackers:
            if cursor := tracker.build_cursor(
                self._time_range.start, min(self._time_range.stop, self.watermark)
            ):
                cursors.pop(cursor.cursor_id, None)
                for stored in tracker.find_superseded(cursor):
                    if cursors.get(_get_cursor_key(stored)) == stored:
                        del cursors[_get_cursor_key(stored)]
                if tracker.is_closed:
                    cursors[cursor.cursor_id] = cursor
                else:
                    open_cursors.append(cursor)
        newest_last = sorted(cursors.values(), key=lambda cursor: getattr(cursor, "opened_at", 0))
        return [*newest_last, *open_cursors][-MAX_FILE_CURSORS:]

    def filter_batches(self, path: str, batches: BatchStream) -> BatchStream:
        if (
            self.watermark == END_OF_TIME
        ):  # A followed file was replaced, possibly by a longer copy of itself.
            self.load_cursors(self.dump_cursors())
            self._trackers = [tracker for tracker in self._trackers if not tracker.is_closed]
            self._force = False
        if self._index is None:
            self._index = SegmentIndex(
                cursor for cursor in self._cursors.values() if isinstance(cursor, FileCursor)
            )
        tracker = _FileTracker(self._index, _match_prefix_cursors(path, self._cursors.values()))
        self._trackers.append(tracker)
        for result in tracker.match_batches(batches):
            batch = result and self._select_new_rows(*result)
            if batch is None or len(batch.views):
                yield batch

    def _select_new_rows(self, batch: RecordBatch, known_mask: Bools, consumed_mask: Bools) -> RecordBatch:
        times, accepted_mask = batch.views.time, batch.views.outcome == 0
        if self.watermark < END_OF_TIME:
            consumed_mask |= times < self._consumed_until
        range_mask = (times >= self._time_range.start) & (times < self._time_range.stop)
        selected_mask = accepted_mask & range_mask
        # A failed request that is only counted must not withdraw its page.
        batch.views.page[~accepted_mask & (~range_mask | (known_mask & (not self._force)))] = ""
        if not self._force:
            self.covered_count += int((selected_mask & consumed_mask).sum())
            selected_mask &= ~consumed_mask
        selected_mask |= ~accepted_mask & (~known_mask | self._repeats_drops)
        self._read_reporter.record_count += len(selected_mask) - int(np.count_nonzero(selected_mask))
        return batch if selected_mask.all() else batch.select_rows(selected_mask)


def _get_cursor_key(cursor: FileCursor | PrefixCursor) -> str | PrefixCursor:
    return cursor.cursor_id if isinstance(cursor, FileCursor) else cursor


def _match_prefix_cursors(path: str, cursors: Iterable[FileCursor | PrefixCursor]) -> list[PrefixCursor]:
    """Return format 1's cursors that match the first bytes of `path`."""
    prefix_cursors = [cursor for cursor in cursors if isinstance(cursor, tuple)]
    if not prefix_cursors or not is_regular_file(path):
        return []
    prefix, max_size = b"", max(size for size, _, _ in prefix_cursors)
    with suppress(FileNotFoundError):
        for chunk in read_chunks(path, lambda _: None):
            if len(prefix := prefix + chunk) >= max_size:
                break
    return [cursor for cursor in prefix_cursors if xxh3_64_hexdigest(prefix[: cursor[0]]) == cursor[1]]
