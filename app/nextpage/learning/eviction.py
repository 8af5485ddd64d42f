"""Removes pages and counts from a learner: to stay within its budgets, or on an order to forget."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from nextpage.arrays import Bools, Texts
from nextpage.mining import budget
from nextpage.mining.actor_quota import ActorQuota
from nextpage.mining.count_table import CountTable, SortedRun
from nextpage.mining.transaction_tree import remove_pages
from nextpage.mining.visited_sets import remove_visited_set_rules
from nextpage.sessions.session_batch import SessionBatch
from nextpage.storage.format.names import TRANSACTION_TABLE, TRANSITION_TABLE

if TYPE_CHECKING:
    from nextpage.learning.learner import Learner


def finalize_counts(learner: Learner) -> None:
    """Finalize the step in the count tables, and evict what exceeds `max_pages` and `max_rules`."""
    max_pages, evicted_page_count = learner.options.max_pages, 0
    is_over_budget = learner.vocabulary_builder.budget_units > max_pages * budget.PRUNE_TRIGGER_FRACTION
    if is_over_budget:
        units = learner.get_vocabulary().budget_units
        page_watermarks = budget.find_page_watermarks(learner.sessionizer.open_sessions, len(units))
        cutoff = budget.select_session_cutoff(page_watermarks, units, max_pages)
        learner.close_sessions(lambda sessions: sessions.headers.watermark <= cutoff)
        learner.sessionizer.discard_reopenable()
    learner.counts = learner.counts.finalize_step()
    if is_over_budget:
        vocabulary, pages_in_use = learner.get_vocabulary(), np.flatnonzero(page_watermarks > cutoff)
        eviction_mask = budget.select_pages_to_evict(vocabulary, learner.counts, pages_in_use, max_pages)
        evicted_page_count = int((eviction_mask & vocabulary.live_mask).sum())
        learner.days.seal_segment(vocabulary)
        learner.vocabulary_builder.free_rows(eviction_mask)
    learner.progress.dropped_page_count += evicted_page_count
    learner.progress.dropped_rule_count += _prune_tables(learner, has_removed_pages=evicted_page_count > 0)


def delete_pages(learner: Learner, match_names: Callable[[Texts], Bools]) -> None:
    """Delete the pages that `match_names` marks, and every count that names them. Call it at a step boundary."""
    vocabulary = learner.get_vocabulary()
    page_mask = match_names(vocabulary.names) & vocabulary.live_mask

    def mark_sessions(sessions: SessionBatch) -> Bools:
        pages, session_indices = sessions.get_referenced_pages()
        return np.bincount(session_indices[page_mask[pages]], minlength=len(sessions)) > 0

    if page_mask.any():
        learner.close_sessions(mark_sessions)
    learner.days.forget_pages(vocabulary, match_names)
    if not page_mask.any():
        return
    learner.sessionizer.discard_reopenable()
    learner.quota = ActorQuota()  # Its hashes would confirm a guess that a visitor viewed a page.
    transactions = learner.counts.tables[TRANSACTION_TABLE].to_single_run()
    _replace_table(
        learner, TRANSACTION_TABLE, remove_pages(transactions, learner.get_vocabulary().keys, page_mask)
    )
    learner.vocabulary_builder.free_rows(page_mask)
    transitions = learner.counts.tables[TRANSITION_TABLE].to_single_run()
    vocabulary = learner.get_vocabulary()
    _replace_table(
        learner,
        TRANSITION_TABLE,
        remove_visited_set_rules(transitions, vocabulary.keys, vocabulary.live_mask),
    )
    _prune_tables(learner, has_removed_pages=True)


def _prune_tables(learner: Learner, has_removed_pages: bool) -> int:
    """Return the number of entries removed. Each copy of a table replaces the last at once, to save memory."""
    vocabulary, max_rules, removed_count = learner.get_vocabulary(), learner.options.max_rules, 0
    for name in learner.counts.tables:
        if has_removed_pages or budget.is_table_full(name, len(learner.counts.tables[name]), max_rules):
            run = learner.counts.tables[name].to_single_run()
            _replace_table(learner, name, run)
            entry_count = len(run)
            if has_removed_pages or budget.is_table_full(name, entry_count, max_rules):
                run = budget.prune_table(name, run, vocabulary, max_rules)
                _replace_table(learner, name, run)
                removed_count += entry_count - len(run)
    return removed_count


def _replace_table(learner: Learner, name: str, run: SortedRun) -> None:
    learner.counts = learner.counts.with_tables({name: CountTable([run], 1)})
