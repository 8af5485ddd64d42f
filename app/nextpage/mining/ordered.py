"""Counts Kim's ordered rules: the pages at consecutive positions of a record ⇒ the next page."""

import numpy as np

from nextpage.arrays import Hashes, Ints
from nextpage.mining.contexts import extend_context, hash_root
from nextpage.mining.count_table import SortedRun
from nextpage.sessions.records import Records
from nextpage.storage.format import names as stored_names

ORDERED_ROOTS = np.array(
    [hash_root(stored_names.ORDERED_ROOT.format(position=position)) for position in range(64)], np.uint64
)
"""One root for each start position of an antecedent. A root's row counts the pages at that position."""


def count_ordered_sequences(records: Records, click_weights: Ints, keys: Hashes) -> tuple[SortedRun, int]:
    """Count the contiguous subsequences that end at a new click, and the records whose second page is new.

    `click_weights` has an entry for each click of the sessions, which is -1 if an earlier chunk counted it.
    No sequence with an unvisited page or a gap is generated, which implements Kim's pruning rules 1, 3 and 4.
    """
    paths = records.paths
    weights = click_weights.take(records.click_indices)  # [pages of `paths`]
    remaining_counts = paths.lengths.repeat(paths.lengths) - paths.position - 1
    starts = np.flatnonzero(paths.position == 0)
    # A record's first page is counted when its second page is, and with that page's weight.
    weights[starts] = np.where(remaining_counts[starts] > 0, np.roll(weights, -1)[starts], -1)
    extended_record_mask = weights.take(paths.starts + paths.lengths - 1) >= 0
    page_keys = keys.take(paths.pages)

    # Each iteration lengthens the sequences by one page. `ends` has the index of each sequence's last page.
    ends = np.flatnonzero(extended_record_mask.repeat(paths.lengths))
    contexts = ORDERED_ROOTS.take(paths.position.take(ends))
    observations = [(contexts[:0], paths.pages[:0], weights[:0])]
    while len(ends):
        new_indices = np.flatnonzero(weights.take(ends) >= 0)
        new_ends = ends.take(new_indices)
        observations.append((contexts.take(new_indices), paths.pages.take(new_ends), weights.take(new_ends)))
        extendable_indices = np.flatnonzero(remaining_counts.take(ends))
        ends = ends.take(extendable_indices)
        contexts, ends = extend_context(contexts.take(extendable_indices), page_keys.take(ends)), ends + 1
    run = SortedRun.aggregate_observations(*map(np.concatenate, zip(*observations, strict=True)))
    return run, int((weights[starts] >= 0).sum())
