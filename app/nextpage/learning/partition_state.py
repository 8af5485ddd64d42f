"""The offset and the watermark of one source partition."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from msgspec.structs import asdict

from nextpage.arrays import Ints
from nextpage.learning.messages import EventBatch, OffsetHeartbeat
from nextpage.storage.format.stream_state import PartitionProgress, RecordAnchor

_MAX_PENDING_HEARTBEATS = 256
_MAX_ANCHORS = 24


class PartitionState(PartitionProgress):
    """Advances a partition's stored progress."""

    @classmethod
    def copy_from(cls, progress: PartitionProgress) -> Self:
        self = cls(**asdict(progress))
        self.pending_heartbeats = list(progress.pending_heartbeats)
        return self

    @property
    def unread_count(self) -> int:
        """The number of records beyond `next_offset` at the last heartbeat."""
        return self.pending_heartbeats[-1][0] - max(self.next_offset, 0) if self.pending_heartbeats else 0

    def accept_batch(self, batch: EventBatch) -> bool:
        """Compare and set the position. Returns False for a batch that must be discarded.

        After True, the rows from `next_offset` on are new. The caller then calls `advance_offset`.
        """
        link = batch.link
        if link is None:
            return True
        if (link.previous_offset, link.previous_token) == (self.next_offset, self.token):
            self.next_offset = min(self.next_offset, batch.start_offset)
        elif link.previous_offset is None or not self.accepts_any_link or batch.end_offset < self.next_offset:
            self.rejected_run_id = link.run_id
            return False
        self.rejected_run_id, self.accepts_any_link = 0, False
        self.token = link.anchors[-1].digest if link.anchors else link.previous_token
        first_new_offset = min([batch.start_offset, *(anchor.offset for anchor in link.anchors)])
        kept_anchors = [anchor for anchor in self.anchors if anchor.offset < first_new_offset]
        self.anchors = _thin_anchors([*kept_anchors, *link.anchors])
        if batch.start_offset == 0:
            self.fingerprint = 0
        return True

    def add_heartbeat(self, end_offset: int, heartbeat: OffsetHeartbeat) -> int:
        """Returns the number of unread records that Kafka has lost since the previous heartbeat."""
        pending, lost_count = self.pending_heartbeats, 0
        last_end_offset, last_responded_at = self.last_end
        if heartbeat.requested_at >= last_responded_at:  # Two workers' heartbeats can arrive out of order.
            lost_count = max(0, last_end_offset - max(end_offset, self.next_offset))
            self.last_end = (end_offset, heartbeat.responded_at)
            while pending and pending[-1][0] > end_offset:
                pending.pop()
        if pending and end_offset == pending[-1][0]:
            _, first_seen_at, last_seen_at = pending[-1]
            pending[-1] = (end_offset, first_seen_at, max(last_seen_at, heartbeat.requested_at))
        elif not pending or end_offset > pending[-1][0]:
            pending.append((end_offset, heartbeat.responded_at, heartbeat.requested_at))
        if len(pending) > _MAX_PENDING_HEARTBEATS:
            del pending[1:-1:2]  # Dropping heartbeats only delays a release.
        self.advance_offset(self.next_offset)
        return lost_count

    def advance_offset(self, next_offset: int) -> None:
        self.next_offset = next_offset
        while self.pending_heartbeats and self.pending_heartbeats[0][0] <= max(next_offset, 0):
            self.drained_at = max(self.drained_at, self.pending_heartbeats.pop(0)[2])

    def advance_watermark(self, times: Ints, lateness_us: int, gap_us: int) -> None:
        """Advance by the event `times` of new rows, in arrival order.

        A jump of more than `gap_us` may be a live click in the middle of a replay, or one from a fast clock. It
        counts only once the partition has continued from there for `lateness_us`, in most of its rows. This is
        a Boyer-Moore majority vote, so a minority of rows from slow clocks does not hold the watermark back.
        """
        max_advance = gap_us + lateness_us
        if np.diff(np.maximum.accumulate(np.append(self.watermark, times))).max() <= max_advance:
            self.watermark = max(self.watermark, int(times.max()))
            self.unconfirmed_votes = max(0, self.unconfirmed_votes - len(times))
            return
        watermark, candidate, votes = self.watermark, self.unconfirmed_time, self.unconfirmed_votes
        for time in times.tolist():
            if time <= watermark + max_advance:
                watermark, votes = max(watermark, time), max(0, votes - 1)
            elif not votes:
                candidate, votes = time, 1
            elif lateness_us < time - candidate <= max_advance:
                watermark, votes = time, 0
            elif abs(time - candidate) <= max_advance:
                votes += 1
            elif not (votes := votes - 1):
                candidate, votes = time, 1
        self.watermark, self.unconfirmed_time, self.unconfirmed_votes = watermark, candidate, votes

    def get_first_seen_times(self, offsets: Ints, read_at: int) -> Ints:
        """Return when each record was first known to be in the topic, which is `read_at` at the latest."""
        end_offsets = np.array([heartbeat[0] for heartbeat in self.pending_heartbeats], np.int64)
        times = np.array([*(heartbeat[1] for heartbeat in self.pending_heartbeats), read_at]).clip(
            max=read_at
        )
        first_seen_times: Ints = times[end_offsets.searchsorted(offsets, "right")]
        return first_seen_times


def _thin_anchors(anchors: Sequence[RecordAnchor]) -> tuple[RecordAnchor, ...]:
    """Keep the first and last anchor, and others at distances from the last that grow about geometrically."""
    kept, last_offset = list(anchors), anchors[-1].offset if anchors else 0
    while len(kept) > _MAX_ANCHORS:
        _, index = min(
            ((kept[index + 1].offset - kept[index - 1].offset) / (last_offset - kept[index].offset), index)
            for index in range(1, len(kept) - 1)
        )
        max_timestamp_ms = max(kept.pop(index).max_timestamp_ms, kept[index].max_timestamp_ms)
        kept[index] = kept[index]._replace(max_timestamp_ms=max_timestamp_ms)
    return tuple(kept)
