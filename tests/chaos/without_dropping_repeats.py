"""A learner that does not deduplicate redelivered event batches. The harness must detect it."""

from copy import copy
from dataclasses import replace

import numpy as np

from nextpage.cli.main import main
from nextpage.config.options import Options
from nextpage.learning.messages import EventBatch
from nextpage.learning.reorder_buffer import ReorderBuffer
from nextpage.storage.format.messages import BatchLink
from tests.support.reference import build_page_views

original_add_batch = ReorderBuffer.add_batch


def add_batch_without_deduplication(self, batch):
    """Buffer the rows of a rejected batch too. It still counts as rejected, so intake does not stall."""
    partition = self._get_partition(batch.source)
    if copy(partition).accept_batch(batch):
        return original_add_batch(self, batch)
    next_offset, partition.next_offset = partition.next_offset, batch.start_offset
    chunk = original_add_batch(self, replace(batch, link=None))
    partition.next_offset, partition.rejected_run_id = next_offset, batch.link.run_id
    return chunk


def count_rows_after_redelivery():
    """Deliver a batch of one page view twice, and return the number of buffered rows."""
    buffer = ReorderBuffer(Options())
    batch = EventBatch("events/0", 0, 1, 0, np.arange(1), build_page_views([(0, 1, "/")]))
    for _ in range(2):
        buffer.add_batch(replace(batch, link=BatchLink(1, -1, 0)))
    return len(buffer)


assert count_rows_after_redelivery() == 1, "ReorderBuffer.add_batch does not deduplicate before the patch"
ReorderBuffer.add_batch = add_batch_without_deduplication
assert count_rows_after_redelivery() == 2, "patching ReorderBuffer.add_batch changed nothing"
main()
