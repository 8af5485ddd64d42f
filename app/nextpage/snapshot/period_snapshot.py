"""The local model of a period, which is mined from the stored days."""

import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from nextpage.arrays import Hashes, Ints
from nextpage.errors import MissingBlobError, NextpageError
from nextpage.mining.contexts import extend_context
from nextpage.mining.count_table import CountTable, SortedRun
from nextpage.mining.count_tables import CountTables
from nextpage.mining.days.calendar import Period
from nextpage.mining.days.day_clicks import DayClicks
from nextpage.mining.days.day_store import get_day_state
from nextpage.mining.days.period_clicks import PeriodClicks, select_segments
from nextpage.mining.ordered import ORDERED_ROOTS
from nextpage.mining.rules import Rules, compute_min_count, decode_ordered_rules
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.period_coverage import clip_period
from nextpage.storage.format.names import TRANSACTION_TABLE, TRANSITION_TABLE

_MAX_CLICKS_PER_RULE = 2
"""A period may have this many times `max_rules` clicks, which bounds the memory of a query."""


class PeriodSnapshot(ModelSnapshot):
    """Has a vocabulary of its own, in which the page with the id 0 stands for all forgotten pages.

    It answers listings, but not predictions. Raises `NextpageError` if `period` is not kept or too large.
    """

    def __init__(self, model: ModelSnapshot, period: Period) -> None:
        super().__init__(model.state, model.options)
        state = get_day_state(model.state, model.options)
        if "timezone" in self.options.model_fields_set and self.options.timezone != state.timezone:
            raise NextpageError(
                f"the model's days are in {state.timezone}, not in {self.options.timezone}: "
                "omit --timezone or NEXTPAGE_TIMEZONE"
            )
        days, self.warning = clip_period(period, state)
        click_count = sum(len(segment.clicks) for segment in select_segments(state, days))
        if click_count > _MAX_CLICKS_PER_RULE * self.options.max_rules:
            raise self._build_size_error(f"about {click_count:,} clicks")
        unsealed = [*model.pending_day_clicks, DayClicks.from_sessions(model.open_sessions.to_batch())]
        try:
            self.clicks = PeriodClicks.load_days(state, DayClicks.concat(unsealed), model.vocabulary, days)
        except MissingBlobError as error:
            error.args = (
                "a stored day has changed or is missing: retry, or run `nextpage pages` "
                "with the same period, which requests a repair",
            )
            raise
        self.vocabulary, self.page_count = self.clicks.vocabulary, model.page_count
        self.counts = replace(CountTables.empty(self.options), tables=_LazyTables(self))

    @property
    def has_evictions(self) -> bool:
        return False

    @cached_property
    def page_counts(self) -> Ints:
        """[3, page ids] The views, the entries and the exits of each page."""
        counts: Ints = np.sum([chunk.count_pages() for chunk in self.clicks.iterate_chunks()], axis=0)
        return counts

    def extract_ordered_rules(self, min_support: float, min_confidence: float) -> Rules:
        """Return the rules whose consequent was clicked in the period. Their antecedent may precede it."""
        table, record_count, keys = CountTable(), 0, self.vocabulary.keys
        for chunk in self.clicks.iterate_chunks():
            run, chunk_record_count = chunk.count_ordered_sequences(self.options.record_length)
            table, record_count = self._add_runs(table, [run]), record_count + chunk_record_count
        run = table.to_single_run()
        rules = decode_ordered_rules(run, record_count, keys, min_support, min_confidence)
        # The counts include the clicks before the period, which are few. Only their rules are recounted.
        page_mask = np.bincount(run.page[run.count != run.score], minlength=len(keys)) > 0
        indices, counts = np.flatnonzero(page_mask.take(rules.consequent.pages)), rules.count.copy()
        counts[indices] = run.score.take(run.key.searchsorted(_hash_entries(rules.take(indices), keys)))
        rules = replace(rules, count=counts)
        mask = (counts >= compute_min_count(min_support, record_count)) & (rules.confidence >= min_confidence)
        return rules if mask.all() else rules.take(mask)

    def mine_table(self, name: str) -> CountTable:
        count_chunk = {
            TRANSITION_TABLE: PeriodClicks.count_sequences,
            TRANSACTION_TABLE: PeriodClicks.count_transactions,
        }[name]
        return self._add_runs(CountTable(), map(count_chunk, self.clicks.iterate_chunks()))

    def _add_runs(self, table: CountTable, runs: Iterable[SortedRun]) -> CountTable:
        for run in runs:
            if len(table := table.add_run(run)) > self.options.max_rules:
                table = CountTable([table.to_single_run()])
            if len(table) > self.options.max_rules:
                raise self._build_size_error(f"more than {self.options.max_rules:,} rules")
        return table

    def _build_size_error(self, size: str) -> NextpageError:
        return NextpageError(f"the period has {size}: shorten it, or raise NEXTPAGE_MAX_RULES")


def _hash_entries(rules: Rules, keys: Hashes) -> Hashes:
    """Return the `SortedRun.key` of each ordered rule."""
    antecedent, contexts = rules.antecedent, ORDERED_ROOTS.take(rules.start)
    indices, position = np.arange(len(rules)), 0
    while len(indices):
        page_keys = keys.take(antecedent.pages.take(antecedent.starts.take(indices) + position))
        contexts[indices], position = extend_context(contexts.take(indices), page_keys), position + 1
        indices = indices[antecedent.lengths.take(indices) > position]
    entry_keys: Hashes = contexts + rules.consequent.pages.astype(np.uint64)
    return entry_keys


class _LazyTables(dict[str, CountTable]):
    """Mines each table on first use. Its weak reference lets the snapshot be freed without a garbage collection."""

    def __init__(self, snapshot: PeriodSnapshot) -> None:
        self._snapshot: PeriodSnapshot = weakref.proxy(snapshot)

    def __missing__(self, name: str) -> CountTable:
        return self.setdefault(name, self._snapshot.mine_table(name))
