"""Eviction that keeps the vocabulary within `max_pages` and the count tables within `max_rules`.

Eviction depends only on scores and page hashes, so a file and a stream of the same events evict the same entries.
"""

import math
from functools import partial

import numpy as np

from nextpage.arrays import NEVER, Bools, Hashes, Ints
from nextpage.config.mining_options import MiningOptions
from nextpage.mining.contexts import SET_MULTIPLIER, extend_context, traverse_levels
from nextpage.mining.count_table import SortedRun
from nextpage.mining.count_tables import CountTables
from nextpage.mining.ordered import ORDERED_ROOTS
from nextpage.mining.transaction_tree import TRANSACTION_ROOTS
from nextpage.mining.transitions import (
    AFTER_ROOT,
    BEFORE_ROOT,
    LANDINGS_ROOT,
    RECENT_ROOT,
    REVISITS_ROOT,
    SEQUENCE_DEPTH,
    VISITED_SET_FLAG,
)
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.session_store import SessionStore
from nextpage.storage.format.names import (
    EXIT_TABLE,
    LATEST_VIEWS_TABLE,
    ORDERED_TABLE,
    SHORT_TERM_TABLE,
    TRANSACTION_TABLE,
    TRANSITION_TABLE,
    TREND_TABLE,
)

TABLE_BUDGET_FRACTIONS = {
    TRANSITION_TABLE: 0.5,
    ORDERED_TABLE: 0.31,
    TRANSACTION_TABLE: 0.07,
    LATEST_VIEWS_TABLE: 0.05,
    SHORT_TERM_TABLE: 0.04,
    TREND_TABLE: 0.03,
}
"""Each table's fraction of `max_rules`. `EXIT_TABLE` has two entries for each page, so `max_pages` bounds it."""
PRUNE_TRIGGER_FRACTION = 7 / 8
"""The fraction of a budget above which a step boundary prunes. The rest is headroom for the next step."""
PRUNE_TARGET_FRACTION = 5 / 8
"""The fraction of a budget that remains in use after pruning."""
_TRAVERSAL_BATCH_SIZE = 1 << 19


def get_max_step_size(options: MiningOptions) -> int:
    """Return the maximum number of clicks between step boundaries.

    At 32 entries per click, a step and its overrun fit in the headroom above `PRUNE_TRIGGER_FRACTION`.
    """
    return max(16, min(options.max_pages // 10, options.max_rules // 320, 100_000))


def get_max_step_overrun(options: MiningOptions) -> int:
    """Return how many extra clicks a step may include, so that clicks with equal times stay in one step."""
    return max(64, get_max_step_size(options) // 4)


def find_page_watermarks(sessions: SessionStore, page_count: int) -> Ints:
    """Return, for each page id, the latest watermark of the sessions that refer to it, or `NEVER`."""
    watermarks = np.full(page_count, NEVER)
    for batch in sessions.iterate_batches():
        pages, session_indices = batch.get_referenced_pages()
        np.maximum.at(watermarks, pages, batch.headers.watermark.take(session_indices))
    return watermarks


def select_session_cutoff(page_watermarks: Ints, budget_units: Ints, max_pages: int) -> int:
    """Return the watermark up to which sessions must close, so that the pages of the rest take at most
    `max_pages // 2` of `budget_units`. Both arrays are indexed by page id."""
    order = np.argsort(page_watermarks)[::-1]
    retained_count = budget_units.take(order).cumsum().searchsorted(max_pages // 2, "right")
    return int(page_watermarks[order[retained_count]]) if retained_count < len(order) else NEVER


def select_pages_to_evict(
    vocabulary: PageVocabulary, counts: CountTables, pinned_pages: Ints, max_pages: int
) -> Bools:
    """Return a mask of the vocabulary rows to free: secondary URL variants, then the lowest-scoring pages.

    `pinned_pages`, the page ids that open sessions reference, are never evicted.
    """
    required_mask = vocabulary.live_mask.copy()
    required_mask[vocabulary.primary_variant_indices[vocabulary.live_mask]] = True
    evict_mask = (vocabulary.url_variants.page >= 0) & ~required_mask
    unpinned_mask = vocabulary.live_mask.copy()
    unpinned_mask[pinned_pages] = False
    scores, popularity = np.zeros(len(vocabulary), np.int64), counts.get_popularity()
    scores[popularity.page] = popularity.scores
    pages = np.flatnonzero(unpinned_mask)
    pages = pages[np.lexsort((vocabulary.keys[pages], scores[pages]))]
    excess_units = vocabulary.budget_units[required_mask].sum() - int(max_pages * PRUNE_TARGET_FRACTION)
    units = vocabulary.budget_units.take(pages)
    evict_mask[pages[units.cumsum() - units < excess_units]] = True
    return evict_mask


def is_table_full(table_name: str, entry_count: int, max_rules: int) -> bool:
    return entry_count > max_rules * TABLE_BUDGET_FRACTIONS.get(table_name, math.inf) * PRUNE_TRIGGER_FRACTION


def prune_table(table_name: str, run: SortedRun, vocabulary: PageVocabulary, max_rules: int) -> SortedRun:
    """Remove from `run`, a whole table, the pages that are no longer in `vocabulary`.

    If the table is full, its lowest-scoring entries are removed too.
    """
    retain_mask = vocabulary.live_mask[run.page]
    if is_table_full(table_name, len(run), max_rules):
        capacity = int(max_rules * TABLE_BUDGET_FRACTIONS[table_name] * PRUNE_TARGET_FRACTION)
        retain_mask &= _mark_top_scores(run, vocabulary.keys, capacity)
    reachable_mask = _mark_reachable(table_name, run, vocabulary, retain_mask)
    # `run.take` would need far more memory.
    return SortedRun(*(column[reachable_mask] for column in run.get_columns().values()))


def _mark_top_scores(run: SortedRun, keys: Hashes, capacity: int) -> Bools:
    """Return a mask of the `capacity` highest-scoring entries. A hash of context and page breaks ties."""
    if len(run) <= capacity:
        return np.ones(len(run), bool)
    min_score = np.partition(run.score, len(run) - capacity)[len(run) - capacity]
    top_mask: Bools = run.score > min_score
    tied_indices = np.flatnonzero(run.score == min_score)
    tie_hashes = extend_context(
        run.key[tied_indices] - run.page[tied_indices], keys.take(run.page[tied_indices])
    )
    remaining_count = capacity - int(top_mask.sum())
    max_hash = np.partition(tie_hashes, remaining_count - 1)[remaining_count - 1]
    top_mask[tied_indices[tie_hashes <= max_hash]] = True
    return top_mask


def _mark_reachable(table_name: str, run: SortedRun, vocabulary: PageVocabulary, retain_mask: Bools) -> Bools:
    """Restrict `retain_mask` to the entries whose ancestors it includes, so that each can still be decoded."""
    keys, live_keys = vocabulary.keys, vocabulary.keys[:-1][vocabulary.live_mask]
    traverse_retained = partial(traverse_levels, run, keys=keys, predicate=retain_mask.take)
    if table_name == ORDERED_TABLE:
        traversals = [traverse_retained(ORDERED_ROOTS)]
    elif table_name == EXIT_TABLE:
        return retain_mask
    elif table_name == TRANSACTION_TABLE:
        traversals = [traverse_retained(TRANSACTION_ROOTS, multiplier=SET_MULTIPLIER)]
    else:
        traversals = [traverse_retained(np.array([RECENT_ROOT], np.uint64), max_depth=SEQUENCE_DEPTH + 1)]
        traversals += [
            traverse_retained(extend_context(root, key_batch), max_depth=1)
            for root in (AFTER_ROOT, BEFORE_ROOT)
            for key_batch in np.array_split(live_keys, len(run) // _TRAVERSAL_BATCH_SIZE + 1)
        ]
        traversals.append(traverse_retained(np.array([LANDINGS_ROOT, REVISITS_ROOT], np.uint64), max_depth=1))
    # Visited-set entries are in no prefix tree, so they have no ancestors.
    reachable_mask: Bools = retain_mask & (run.key >= VISITED_SET_FLAG) & (table_name == TRANSITION_TABLE)
    for levels in traversals:
        for level in levels:
            reachable_mask[level.entry_indices] = True
    return reachable_mask
