"""All the count tables of a model, into which each chunk is merged."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nextpage.arrays import SECOND, Hashes, mark_first_occurrences
from nextpage.config.mining_options import MiningOptions
from nextpage.mining.count_table import CountTable, SortedRun, TableRows
from nextpage.mining.decay import ExponentialDecay
from nextpage.mining.exits import count_exits, derive_exit_table
from nextpage.mining.ordered import count_ordered_sequences
from nextpage.mining.session_clicks import SessionClicks
from nextpage.mining.transaction_tree import count_transactions
from nextpage.mining.transitions import (
    QUOTA_VIEWS,
    RECENT_ROOT,
    count_page_views,
    count_short_term_transitions,
    count_transitions,
)
from nextpage.sessions.paths import Paths
from nextpage.sessions.records import Records
from nextpage.storage.format.names import (
    EXIT_TABLE,
    LATEST_VIEWS_TABLE,
    ORDERED_TABLE,
    SHORT_TERM_TABLE,
    TRANSACTION_TABLE,
    TRANSITION_TABLE,
    TREND_TABLE,
)
from nextpage.storage.format.state import CountTablesState

TABLE_NAMES = (
    TRANSITION_TABLE,
    SHORT_TERM_TABLE,
    TREND_TABLE,
    LATEST_VIEWS_TABLE,
    ORDERED_TABLE,
    TRANSACTION_TABLE,
    EXIT_TABLE,
)
SHORT_HALF_LIVES_S = {SHORT_TERM_TABLE: 300, TREND_TABLE: 3600}
"""The half-lives of the fast-decaying tables. A rescale removes their entries whose score has decayed to 0."""
LATEST_HALF_LIFE_VIEWS = 20_000
"""The half-life of `LATEST_VIEWS_TABLE`, which also drops entries whose score is 0.

It is measured in page views, so the table retains the same amount of data at any traffic rate.
"""


@dataclass(frozen=True, eq=False)
class CountTables:
    """One immutable version of the tables. Merging is exact addition, so chunk size does not affect it."""

    tables: Mapping[str, CountTable]
    decays: Mapping[str, ExponentialDecay]
    """The decay of each table's scores."""
    record_length: int
    age: int = 0
    """The decay clock, in microseconds of event time. See `ExponentialDecay`."""
    view_count: int = 0
    """The decay clock of `LATEST_VIEWS_TABLE`."""
    record_count: int = 0
    """The number of `Records` with two or more pages."""

    @classmethod
    def empty(cls, options: MiningOptions) -> Self:
        return cls(
            dict.fromkeys(TABLE_NAMES, CountTable()),
            _build_decays(options, dict.fromkeys(TABLE_NAMES, 0)),
            options.record_length,
        )

    def get_click_weight(self, table_name: str) -> float:
        """Return the score that one click adds to the table at its current age."""
        return self.decays[table_name].get_click_weight(self._get_table_age(table_name))

    def _get_table_age(self, table_name: str) -> int:
        return self.view_count if table_name == LATEST_VIEWS_TABLE else self.age

    @property
    def next_rescale_age(self) -> int:
        """The lowest `age` at which a table is due for a rescale."""
        return min(
            decay.next_rescale_age for name, decay in self.decays.items() if name != LATEST_VIEWS_TABLE
        )

    def add_clicks(self, clicks: SessionClicks) -> Self:
        runs, record_count = self._count_clicks(clicks)
        tables = {name: self.tables[name].add_run(run) for name, run in runs.items()}
        return replace(self.with_tables(tables), record_count=self.record_count + record_count)

    def retract_clicks(self, clicks: SessionClicks) -> Self:
        """Return the tables without what `add_clicks(clicks)` added."""
        if not len(clicks.indices):
            return self
        runs, record_count = self._count_clicks(clicks)
        tables = {name: self.tables[name].subtract_run(run) for name, run in runs.items()}
        return replace(self.with_tables(tables), record_count=self.record_count - record_count)

    def _count_clicks(self, clicks: SessionClicks) -> tuple[dict[str, SortedRun], int]:
        """Return the run that `clicks` add to each table, and the number of records that they start."""
        sessions, indices, ranked_clicks = clicks.sessions, clicks.indices, clicks.ranked_clicks
        path_ages = clicks.get_values(clicks.views.age)
        path_weights = self.decays[TRANSITION_TABLE].compute_weights(path_ages)
        ages, weights = path_ages.take(indices), path_weights.take(indices)
        click_weights = np.full(len(sessions.pages), -1)
        click_weights[indices] = weights
        records = Records.from_sessions(sessions, self.record_length)
        if (paths := ranked_clicks.paths) is sessions:
            first_visit_mask = np.zeros(len(sessions.pages), bool)
            first_visit_mask[records.click_indices] = True
        else:
            first_visit_mask = mark_first_occurrences(paths.path_index, paths.pages)
        ordered_run, record_count = count_ordered_sequences(records, click_weights, clicks.keys)
        scored_mask = clicks.get_values(clicks.views.view_rank) < QUOTA_VIEWS
        runs = {
            ORDERED_TABLE: ordered_run,
            TRANSITION_TABLE: count_transitions(ranked_clicks, first_visit_mask, weights),
            EXIT_TABLE: count_exits(sessions, indices, path_weights * scored_mask),
        }
        if self.decays[SHORT_TERM_TABLE].half_life:
            view_lags = np.uint32(self.view_count & 0xFFFFFFFF) - clicks.get_values(clicks.views.view_count)
            view_counts = self.view_count - view_lags.take(indices).astype(np.int64)
            for name, clocks in (SHORT_TERM_TABLE, ages), (LATEST_VIEWS_TABLE, view_counts):
                runs[name] = count_short_term_transitions(
                    ranked_clicks, self.decays[name].compute_weights(clocks)
                )
            runs[TREND_TABLE] = count_page_views(
                ranked_clicks, self.decays[TREND_TABLE].compute_weights(ages)
            )
        return runs, record_count

    def add_closed_sessions(self, sessions: Paths, keys: Hashes) -> Self:
        """Return the tables with each of the closed `sessions` added as a transaction."""
        return self._update_transactions(CountTable.add_run, sessions, keys)

    def retract_closed_sessions(self, sessions: Paths, keys: Hashes) -> Self:
        return self._update_transactions(CountTable.subtract_run, sessions, keys)

    def _update_transactions(
        self, update: Callable[[CountTable, SortedRun], CountTable], sessions: Paths, keys: Hashes
    ) -> Self:
        if not len(sessions):
            return self
        run = count_transactions(sessions, np.ones(len(sessions), np.int64), keys)
        return self.with_tables({TRANSACTION_TABLE: update(self.tables[TRANSACTION_TABLE], run)})

    def with_exit_table(self, keys: Hashes) -> Self:
        """Return the tables with `EXIT_TABLE`, which is derived from the transitions if format 1 stored them."""
        if EXIT_TABLE in self.tables:
            return self
        return replace(
            self.with_tables({EXIT_TABLE: derive_exit_table(self.tables[TRANSITION_TABLE], keys)}),
            decays={**self.decays, EXIT_TABLE: self.decays[TRANSITION_TABLE]},
        )

    def with_tables(self, tables: Mapping[str, CountTable]) -> Self:
        return replace(self, tables={**self.tables, **tables})

    def get_popularity(self) -> TableRows:
        """Return the click count and score of each page."""
        return self.tables[TRANSITION_TABLE].get_rows(np.array([RECENT_ROOT], np.uint64))

    def finalize_step(self) -> Self:
        """Return the tables at a new step boundary, with the scores rescaled in those that are due."""
        tables, decays = {}, {}
        for name, table in self.tables.items():
            decays[name], shift_bits = self.decays[name].plan_rescale(self._get_table_age(name))
            if shift_bits:
                run = table.to_single_run()
                run = replace(run, score=run.score >> shift_bits)
                drops_zero_scores = name in (*SHORT_HALF_LIVES_S, LATEST_VIEWS_TABLE)
                table = CountTable([run.take(run.score > 0) if drops_zero_scores else run])
            tables[name] = table.finalize_step()
        return replace(self, tables=tables, decays=decays)

    def at_step_boundary(self, age: int, view_count: int) -> Self:
        """Return the tables as of the last step boundary, whose decay clocks were `age` and `view_count`."""
        return replace(
            self,
            tables={name: table.at_step_boundary() for name, table in self.tables.items()},
            age=age,
            view_count=view_count,
        )

    def dump_state(self) -> CountTablesState:
        return CountTablesState(
            {name: table.dump_state() for name, table in self.tables.items()},
            {name: decay.anchor for name, decay in self.decays.items()},
            self.age,
            self.view_count,
            self.record_count,
        )

    @classmethod
    def from_state(cls, state: CountTablesState, options: MiningOptions) -> Self:
        tables = {name: CountTable.from_state(table) for name, table in state.tables.items()}
        decays = _build_decays(options, state.decay_anchors)
        return cls(tables, decays, options.record_length, state.age, state.view_count, state.record_count)


def _build_decays(options: MiningOptions, anchors: Mapping[str, int]) -> dict[str, ExponentialDecay]:
    half_lives = {
        name: round(min(options.half_life, SHORT_HALF_LIVES_S.get(name, math.inf)) * SECOND)
        for name in anchors
    }
    half_lives[LATEST_VIEWS_TABLE] = LATEST_HALF_LIFE_VIEWS * bool(options.half_life)
    return {name: ExponentialDecay(half_lives[name], anchor) for name, anchor in anchors.items()}
