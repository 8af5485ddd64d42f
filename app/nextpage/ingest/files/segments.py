"""Summarizes a sequence of record hashes as segments, and finds known segments in another sequence."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from nextpage.arrays import Bools, Hashes, Ints, concat_ranges
from nextpage.storage.format.file_cursors import FileCursor, Segment

MAX_SEGMENT_RECORDS = 1 << 16
"""A segment's records are buffered until its checksum is verified, so this bounds memory use."""


class SegmentBuilder:
    """Splits the hashes of one file into segments whose lengths halve towards its end.

    So a copy that lacks the last n records, or has a different last record, still matches all but 2n of them.
    """

    def __init__(self) -> None:
        self._full_segments: list[Segment] = []
        self._tail: list[Hashes] = []
        self._tail_length = 0
        self._segments: tuple[Segment, ...] | None = ()

    def append_hashes(self, hashes: Hashes) -> None:
        self._tail.append(hashes)
        self._tail_length, self._segments = self._tail_length + len(hashes), None
        while self._tail_length >= 2 * MAX_SEGMENT_RECORDS:
            tail = np.concatenate(self._tail)
            self._full_segments.append(_summarize_hashes(tail[:MAX_SEGMENT_RECORDS]))
            self._tail, self._tail_length = [tail[MAX_SEGMENT_RECORDS:]], len(tail) - MAX_SEGMENT_RECORDS

    def get_segments(self) -> tuple[Segment, ...]:
        if self._segments is None:
            self._tail = [tail := np.concatenate(self._tail)]
            boundaries = [len(tail) - (1 << power) for power in range(max(len(tail) - 1, 0).bit_length())]
            tail_segments = map(_summarize_hashes, np.split(tail, boundaries[::-1]) if len(tail) else ())
            self._segments = (*self._full_segments, *tail_segments)
        return self._segments

    def close(self) -> None:
        """Release the buffered hashes. No more can be appended."""
        self.get_segments()
        self._tail = []


def _summarize_hashes(hashes: Hashes) -> Segment:
    return Segment(int(hashes[0]), len(hashes), int(hashes.sum()))


class SegmentIndex:
    """The segments of `cursors`, as arrays sorted by first hash."""

    def __init__(self, cursors: Iterable[FileCursor]) -> None:
        self.cursors = list(cursors)
        values = chain.from_iterable(
            (segment.first_hash, segment.record_count, segment.checksum, cursor_index)
            for cursor_index, cursor in enumerate(self.cursors)
            for segment in cursor.segments
        )
        table = np.fromiter(values, np.uint64).reshape(-1, 4)
        self.first_hashes, counts, self.checksums, cursor_indices = table[table[:, 0].argsort()].T.copy()
        self.record_counts, self.cursor_indices = counts.astype(np.int64), cursor_indices.astype(np.int64)


class SegmentMatcher:
    """Finds the segments of `index` in a stream of record hashes, at any position.

    A record with a segment's first hash is a candidate. It is a match if the running sum of the hashes has
    grown by the segment's checksum at the segment's end. Positions count records from 0.
    """

    def __init__(self, index: SegmentIndex) -> None:
        self._index = index
        self.position = 0
        self._running_sum = np.zeros(1, np.uint64)
        self._candidates = self._matches = np.empty((0, 3), np.int64)
        """Rows of start position, end position and segment."""
        self._expected_sums = np.empty(0, np.uint64)
        self._consumed_segments: set[int] = set()

    @property
    def decided_position(self) -> int:
        """No candidate covers a record before this position."""
        return int(self._candidates[:, 0].min(initial=self.position))

    def append_hashes(self, hashes: Hashes) -> None:
        index, start = self._index, self.position
        self.position += len(hashes)
        if not len(index.first_hashes):
            return
        sums = np.concatenate([self._running_sum, hashes]).cumsum()
        self._running_sum = sums[-1:]
        first_segments = index.first_hashes.searchsorted(hashes)
        rows = np.flatnonzero(index.first_hashes.take(first_segments, mode="clip") == hashes)
        counts = index.first_hashes.searchsorted(hashes[rows], "right") - first_segments[rows]
        segments, rows = concat_ranges(first_segments[rows], counts), rows.repeat(counts)
        new_candidates = np.stack([start + rows, start + rows + index.record_counts[segments], segments], 1)
        candidates = np.concatenate([self._candidates, new_candidates])
        expected_sums = np.concatenate([self._expected_sums, sums[rows] + index.checksums[segments]])
        ended_mask = candidates[:, 1] <= self.position
        ended = candidates[ended_mask]
        self._matches = np.concatenate(
            [self._matches, ended[sums[ended[:, 1] - start] == expected_sums[ended_mask]]]
        )
        self._candidates, self._expected_sums = candidates[~ended_mask], expected_sums[~ended_mask]

    def discard_candidates(self) -> None:
        """Decide every record so far, because the input has ended."""
        self._candidates, self._expected_sums = self._candidates[:0], self._expected_sums[:0]

    def consume_matches(self, start: int, times: Ints) -> tuple[Bools, Bools]:
        """Return two masks for the decided records from position `start`, whose event times are `times`.

        The first marks the records that any cursor has, and the second those within its time range too.
        """
        known_mask, consumed_mask = np.zeros((2, len(times)), bool)
        end = start + len(times)
        matches = self._matches[self._matches[:, 0] < end]
        cursor_indices = self._index.cursor_indices[matches[:, 2]]
        for cursor_index in set(cursor_indices.tolist()):
            starts, ends = (matches[cursor_indices == cursor_index, :2] - start).clip(0, len(times)).T
            depth_deltas = np.bincount(starts, minlength=len(times) + 1) - np.bincount(
                ends, minlength=len(times) + 1
            )
            mask, cursor = depth_deltas.cumsum()[:-1] > 0, self._index.cursors[cursor_index]
            known_mask |= mask
            consumed_mask |= mask & (times >= cursor.since) & (times < cursor.until)
        self._consumed_segments.update(matches[matches[:, 1] <= end, 2].tolist())
        self._matches = self._matches[self._matches[:, 1] > end]
        return known_mask, consumed_mask

    def get_contained_cursors(self) -> list[FileCursor]:
        """Return the cursors of which every segment is among the records passed to `consume_matches`."""
        cursor_indices = self._index.cursor_indices[list(self._consumed_segments)]
        return [
            self._index.cursors[cursor_index]
            for cursor_index, count in zip(*np.unique(cursor_indices, return_counts=True), strict=True)
            if count == len(self._index.cursors[cursor_index].segments)
        ]
