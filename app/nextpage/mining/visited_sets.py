"""Decodes the `visited` rules, whose contexts are hashes of sets, by following them from each first page."""

import numpy as np

from nextpage.arrays import Bools, Hashes, mark_run_starts
from nextpage.mining.count_table import SortedRun
from nextpage.mining.transitions import MAX_VISITED_SET_CLICKS, VISITED_SET_FLAG, hash_visited_sets
from nextpage.sessions.paths import UNKNOWN_PAGE


def remove_visited_set_rules(run: SortedRun, keys: Hashes, allowed_mask: Bools) -> SortedRun:
    """Return `run` without the `visited` rules that name a page outside `allowed_mask`, which is [page ids].

    A rule's page extends its set to the set of another rule. So a breadth-first search through the allowed pages
    reaches exactly the rules to keep.
    """
    retain_mask = run.key < VISITED_SET_FLAG
    current_pages = np.flatnonzero(allowed_mask).astype(np.int32)
    # [states, depth] The pages of each set, padded with `UNKNOWN_PAGE`.
    set_pages, set_hashes = current_pages[:, None], keys.take(current_pages)
    for _ in range(MAX_VISITED_SET_CLICKS):
        contexts = hash_visited_sets(set_hashes, keys.take(current_pages))
        order = np.argsort(contexts)
        order = order[mark_run_starts(contexts.take(order))]
        context_indices, entry_indices = run.find_entries(contexts.take(order))
        new_mask = ~retain_mask.take(entry_indices) & allowed_mask.take(run.page.take(entry_indices))
        states, entry_indices = order.take(context_indices[new_mask]), entry_indices[new_mask]
        retain_mask[entry_indices] = True
        current_pages, set_pages = run.page.take(entry_indices).astype(np.int32), set_pages[states]
        first_visit_mask = (set_pages != current_pages[:, None]).all(axis=1)
        set_hashes = set_hashes.take(states) + keys.take(current_pages) * first_visit_mask
        set_pages = np.column_stack([set_pages, np.where(first_visit_mask, current_pages, UNKNOWN_PAGE)])
    return run.take(retain_mask)
