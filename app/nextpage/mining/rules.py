"""Association rules with their support, confidence and lift, decoded from count tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import Self

import numpy as np

from nextpage.arrays import Bools, Floats, Hashes, Ints
from nextpage.mining.contexts import TreeLevel, traverse_levels
from nextpage.mining.count_table import SortedRun
from nextpage.mining.count_tables import CountTables
from nextpage.mining.ordered import ORDERED_ROOTS
from nextpage.mining.transitions import RECENT_DEPTH, RECENT_ROOT
from nextpage.sessions.paths import Paths
from nextpage.storage.format.names import (
    ORDERED_TABLE,
    TRANSITION_TABLE,
)


@dataclass(frozen=True, eq=False)
class Rules:
    """One row per rule. Counts are out of `total` records, or `total` transitions for `recent` rules."""

    antecedent: Paths
    consequent: Paths
    start: Ints
    """The zero-based position of an ordered rule's first page, or -1 for other kinds."""
    count: Ints
    antecedent_count: Ints
    consequent_count: Ints
    total: Ints
    """The same for all rules, unless they come from different chunks."""

    @classmethod
    def from_counts(
        cls,
        antecedent: Paths,
        consequent: Paths,
        start: Ints | int,
        count: Ints,
        antecedent_count: Ints,
        consequent_count: Ints,
        total: int,
    ) -> Self:
        starts, totals = np.full(len(count), start, np.int8), np.full(len(count), total)
        return cls(antecedent, consequent, starts, count, antecedent_count, consequent_count, totals)

    def __len__(self) -> int:
        return len(self.count)

    @property
    def support(self) -> Floats:
        return self.count / self.total

    @property
    def confidence(self) -> Floats:
        return self.count / self.antecedent_count

    @property
    def lift(self) -> Floats:
        return self.confidence * self.total / self.consequent_count

    def _get_numeric_columns(self) -> tuple[Ints, ...]:
        return self.start, self.count, self.antecedent_count, self.consequent_count, self.total

    def take(self, rows: Ints | Bools) -> Self:
        indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        numeric_columns = (column.take(indices) for column in self._get_numeric_columns())
        return type(self)(self.antecedent.take(indices), self.consequent.take(indices), *numeric_columns)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        columns = (
            list(zip(*(part._get_numeric_columns() for part in parts), strict=True))
            or [(np.empty(0, np.int64),)] * 5
        )
        antecedent = Paths.concat([part.antecedent for part in parts])
        return cls(
            antecedent, Paths.concat([part.consequent for part in parts]), *map(np.concatenate, columns)
        )


def compute_min_count(min_support: float, total: int) -> int:
    """Return the smallest positive count out of `total` that reaches `min_support`, read as an exact decimal."""
    count = max(1, ceil(Fraction(str(min_support)) * total))
    return count - 1 if count > 1 and (count - 1) / total >= min_support else count


def extract_ordered_rules(
    counts: CountTables, keys: Hashes, min_support: float, min_confidence: float
) -> Rules:
    """Return Kim's ordered rules. Confidence is out of the records that have the antecedent at its position."""
    return decode_ordered_rules(
        counts.tables[ORDERED_TABLE].to_single_run(), counts.record_count, keys, min_support, min_confidence
    )


def decode_ordered_rules(
    run: SortedRun, record_count: int, keys: Hashes, min_support: float, min_confidence: float
) -> Rules:
    """Return the ordered rules in `run`, which has the counts of `count_ordered_sequences`."""
    min_count, rule_parts = compute_min_count(min_support, record_count), []
    # For each entry of the previous level: its start position, its count, and its pages from the root.
    starts, parent_counts, prefixes = np.empty(0, np.int8), run.count[:0], np.empty((0, 0), np.int32)
    position_counts = np.empty((0, 0), run.count.dtype)  # [positions, pages]
    for level in traverse_levels(
        run, ORDERED_ROOTS, keys, predicate=lambda indices: run.count.take(indices) >= min_count
    ):
        parent_indices, counts = level.parent_indices, run.count.take(level.entry_indices)
        pages = run.page.take(level.entry_indices).astype(np.int32)
        if not level.parent_level:
            starts, parent_counts, prefixes = parent_indices.astype(np.int8), counts, pages[:, None]
            position_counts = np.zeros((len(ORDERED_ROOTS), len(keys)), counts.dtype)
            position_counts[starts, pages] = counts
            continue
        starts, prefixes = starts.take(parent_indices), prefixes.take(parent_indices, axis=0)
        # A parent that was evicted and then observed again may have a lower count than its child.
        antecedent_counts = np.maximum(parent_counts.take(parent_indices), counts)
        indices, length = np.flatnonzero(counts / antecedent_counts >= min_confidence), prefixes.shape[1]
        antecedent = Paths(prefixes.take(indices, axis=0).ravel(), np.full(len(indices), length))
        consequent, rule_starts = Paths(pages.take(indices), np.ones_like(indices)), starts.take(indices)
        consequent_counts = np.maximum(
            position_counts[rule_starts + length, consequent.pages], counts.take(indices)
        )
        rule_counts = counts.take(indices), antecedent_counts.take(indices), consequent_counts
        rule_parts.append(Rules.from_counts(antecedent, consequent, rule_starts, *rule_counts, record_count))
        parent_counts, prefixes = counts, np.column_stack([prefixes, pages])
    return Rules.concat(rule_parts)


def extract_recent_rules(
    counts: CountTables,
    keys: Hashes,
    min_support: float,
    min_confidence: float,
    table_name: str = TRANSITION_TABLE,
) -> Rules:
    """Return the rules "last 1 to `RECENT_DEPTH` pages ⇒ next page".

    Confidence is out of the transitions that follow the antecedent.
    """
    run, rule_parts = counts.tables[table_name].to_single_run(), []
    inbound_counts = np.zeros(len(keys), np.int64)  # The number of transitions into each page.
    for level in traverse_levels(run, np.array([RECENT_ROOT], np.uint64), keys, max_depth=RECENT_DEPTH + 1):
        if level.parent_level:
            entry_counts = run.count[level.entry_indices].astype(np.int64)
            if not level.parent_level.parent_level:
                np.add.at(inbound_counts, run.page[level.entry_indices], entry_counts)
            antecedent_counts = np.bincount(level.parent_indices, entry_counts).astype(np.int64)[
                level.parent_indices
            ]
            transition_count = int(inbound_counts.sum())
            frequent_mask = entry_counts >= compute_min_count(min_support, transition_count)
            rule_indices = np.flatnonzero(
                frequent_mask & (entry_counts / antecedent_counts >= min_confidence)
            )
            antecedent, consequent = _decode_rules(level, run, rule_indices)
            consequent_counts = np.maximum(inbound_counts[consequent.pages], entry_counts[rule_indices])
            rule_counts = entry_counts[rule_indices], antecedent_counts[rule_indices], consequent_counts
            rule_parts.append(Rules.from_counts(antecedent, consequent, -1, *rule_counts, transition_count))
    return Rules.concat(rule_parts)


def _decode_rules(level: TreeLevel, run: SortedRun, indices: Ints) -> tuple[Paths, Paths]:
    """Return the antecedent and the consequent of the entries of `level` at `indices`."""
    assert level.parent_level
    _, antecedent = level.parent_level.trace_prefixes(run, level.parent_indices[indices])
    consequent = Paths(run.page[level.entry_indices[indices]].astype(np.int32), np.ones_like(indices))
    return antecedent, consequent
