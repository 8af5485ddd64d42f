"""Keeps intake from running further ahead than the reorder buffer can hold."""

from collections.abc import Mapping

from nextpage.storage.format.stream_state import BackpressureState, PartitionBacklog

MAX_BUFFERED_ROWS = 360_000
"""The limit on rows that are in transit or unreleased, over all partitions."""
_MIN_PARTITION_QUOTA = 10_000


def select_sources_to_pause(sent_offsets: Mapping[str, range], state: BackpressureState) -> set[str]:
    """Return the sources that exceed their quota, given the offsets that intake has sent from each.

    A source over its quota continues if the oldest unreleased row waits for it and the checkpoint is not far
    behind it. Pausing it then would be a deadlock.
    """
    quota = max(_MIN_PARTITION_QUOTA, MAX_BUFFERED_ROWS // max(1, len({*sent_offsets, *state.partitions})))
    paused_sources = set()
    for source, offsets in sent_offsets.items():
        backlog = state.partitions.get(source, PartitionBacklog())
        in_transit = offsets.stop - (backlog.next_offset if backlog.next_offset >= 0 else offsets.start)
        is_needed = backlog.is_awaited and in_transit < max(quota, MAX_BUFFERED_ROWS // 2)
        if in_transit + backlog.unreleased_count > quota and not is_needed:
            paused_sources.add(source)
    return paused_sources
