"""Which pages have a precomputed prediction, and which of those a new model version changes."""

from collections.abc import Callable

import numpy as np

from nextpage.arrays import Bools, Hashes, Ints, Texts
from nextpage.catalog.failures import get_withdrawn_keys
from nextpage.mining.contexts import extend_context
from nextpage.mining.transitions import AFTER_ROOT, BEFORE_ROOT
from nextpage.predict.predictor import Predictor
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.names import TRANSITION_TABLE

MAX_PRECOMPUTED_PAGES = 50_000
"""Only this many pages, the most viewed, have a key."""
_KEY_OVERHEAD_BYTES = 96
"""What Redis uses for a key beside its name and value."""
_MIN_BYTES_PER_NAME_BYTE = 8
"""Limits the names to an eighth of the budget, so that long URLs with empty answers cannot fill it."""
_UNVERIFIED, _MISSING = -1, 0
"""The written version of a key that may hold a prediction of an earlier fence, and of one that does not exist."""


class PredictionPlan:
    """The state of one shard of the `NS:next:` keys. Its arrays have a row for each page, most viewed first.

    `is_in_shard` tests a key, and the keys of the shard use at most `max_bytes`.
    """

    def __init__(self, key_prefix: bytes, is_in_shard: Callable[[bytes], bool], max_bytes: int) -> None:
        self._key_prefix, self._is_in_shard, self._max_bytes = key_prefix, is_in_shard, max_bytes
        self.predictor: Predictor | None = None
        self.orphan_keys: set[bytes] = set()
        """The keys of the shard that may be in Redis, and must be deleted."""
        self.page_ids: Ints = np.empty(0, np.int64)
        self.keys: Texts = np.empty(0, object)
        self._page_hashes: Hashes = np.empty(0, np.uint64)
        self._view_counts: Ints = np.empty(0, np.int64)
        self._sizes: Ints = np.empty(0, np.int64)
        """The bytes of each key when it was last computed, or 0 if it is in another shard."""
        self._written_versions: Ints = np.empty(0, np.int64)
        self._changed_mask: Bools = np.empty(0, bool)
        self._budget_mask: Bools = np.empty(0, bool)
        """The keys of the shard that fit in `max_bytes`."""
        self._version = 0

    @property
    def unverified_count(self) -> int:
        return int(np.count_nonzero(self._written_versions == _UNVERIFIED))

    def update_model(self, predictor: Predictor, is_catching_up: bool = False) -> None:
        """Select the pages of a new model version, and mark the keys that it changes.

        A new plan must write every key at once, except that during a backlog the missing ones wait for its end.
        """
        previous, snapshot = self.predictor, predictor.snapshot
        vocabulary, popularity = snapshot.vocabulary, snapshot.counts.get_popularity()
        top_rows = np.lexsort((vocabulary.keys[popularity.page], -popularity.scores))[:MAX_PRECOMPUTED_PAGES]
        page_ids, view_counts = popularity.page[top_rows].astype(np.int64), popularity.counts[top_rows]
        page_hashes, row_count = vocabulary.keys[page_ids], len(page_ids)
        has_same_host = previous and previous.snapshot.vocabulary.primary_host == vocabulary.primary_host
        old_hashes = self._page_hashes if has_same_host else page_hashes[:0]
        _, rows, old_rows = np.intersect1d(page_hashes, old_hashes, True, True)

        keys, sizes = np.empty(row_count, object), np.zeros(row_count, np.int64)
        versions, changed_mask = np.full(row_count, _MISSING), np.ones(row_count, bool)
        keys[rows], sizes[rows] = self.keys[old_rows], self._sizes[old_rows]
        versions[rows] = self._written_versions[old_rows]
        changed_mask[rows] = self._changed_mask[old_rows] | (view_counts[rows] != self._view_counts[old_rows])
        self.orphan_keys.update(
            np.delete(self.keys, old_rows)[np.delete(self._written_versions, old_rows) != _MISSING]
        )
        requires_all_keys = not (previous or is_catching_up)
        for row in np.delete(np.arange(row_count), rows).tolist():
            key = self._key_prefix + vocabulary.get_lookup_key(page_ids[row]).encode()
            if self._is_in_shard(key):
                keys[row], sizes[row] = key, _measure_key(key, b"")
                versions[row] = _UNVERIFIED if key in self.orphan_keys or requires_all_keys else _MISSING
                self.orphan_keys.discard(key)
        if previous:
            shard_rows = np.flatnonzero(sizes)
            changed_mask[shard_rows] |= _has_new_successors(
                previous.snapshot, snapshot, page_hashes[shard_rows]
            )
            revealed_hashes, withheld_hashes = _compare_visibility(previous, predictor)
            changed_mask |= np.isin(page_ids, _find_neighbors(snapshot, revealed_hashes))
            changed_mask |= _has_catalog_changed(previous.snapshot, snapshot)
            if len(withheld_hashes):  # Any key may have one of them as a popular page.
                versions[versions != _MISSING] = _UNVERIFIED
        self.predictor, self.page_ids, self.keys, self._page_hashes = predictor, page_ids, keys, page_hashes
        self._view_counts, self._sizes, self._written_versions = view_counts, sizes, versions
        self._changed_mask, self._version = changed_mask | (versions == _UNVERIFIED), self._version + 1
        self._apply_budget()

    def select_rows(self, max_count: int, is_changed: bool) -> Ints:
        """Return the least recently written of the changed keys, or else of those from an older model version."""
        due_mask = self._changed_mask if is_changed else self._written_versions < self._version
        rows = np.flatnonzero(due_mask & self._budget_mask)
        return rows[np.argsort(self._written_versions[rows], kind="stable")[:max_count]]

    def record_values(self, rows: Ints, values: list[bytes]) -> dict[bytes, bytes]:
        """Record that the keys of `rows` are about to be written, and return those that fit in the budget."""
        entries = list(zip(self.keys[rows].tolist(), values, strict=True))
        self._sizes[rows] = [_measure_key(key, value) for key, value in entries]
        self._written_versions[rows], self._changed_mask[rows] = self._version, False
        self.orphan_keys.difference_update(self.keys[rows])
        self._apply_budget()
        return {key: value for key, value in entries if key not in self.orphan_keys}

    def _apply_budget(self) -> None:
        self._budget_mask = (self._sizes > 0) & (self._sizes.cumsum() <= self._max_bytes)
        evicted_mask = ~self._budget_mask & (self._written_versions != _MISSING)
        self.orphan_keys.update(self.keys[evicted_mask])
        self._written_versions[evicted_mask], self._changed_mask[evicted_mask] = _MISSING, True


def _measure_key(key: bytes, value: bytes) -> int:
    return max(len(key) + len(value) + _KEY_OVERHEAD_BYTES, _MIN_BYTES_PER_NAME_BYTE * len(key))


def _has_new_successors(previous: ModelSnapshot, current: ModelSnapshot, page_hashes: Hashes) -> Bools:
    """Return a mask of the pages whose count of later clicks has changed. Runs that both versions share are skipped."""
    old_runs, new_runs = (set(each.counts.tables[TRANSITION_TABLE].runs) for each in (previous, current))
    contexts = extend_context(AFTER_ROOT, page_hashes)
    order = np.argsort(contexts)  # Binary search is several times faster for sorted queries.
    differences = np.zeros(len(contexts))
    for run in old_runs ^ new_runs:
        context_indices, entry_indices = run.find_entries(contexts[order])
        totals = np.bincount(context_indices, run.count.take(entry_indices), len(contexts))
        differences[order] += totals if run in new_runs else -totals
    changed_mask: Bools = differences != 0
    return changed_mask


def _has_catalog_changed(previous: ModelSnapshot, current: ModelSnapshot) -> bool:
    if previous.catalog is not current.catalog:
        return True
    old_keys, new_keys = (get_withdrawn_keys(each.state.catalog) for each in (previous, current))
    return bool(current.catalog.segments) and not np.array_equal(old_keys, new_keys)


def _compare_visibility(previous: Predictor, current: Predictor) -> tuple[Hashes, Hashes]:
    """Return the hashes of the pages that were withheld and are now visible, and of those that did the reverse.

    A page keeps its id for as long as it is in the vocabulary.
    """
    old_hashes, new_hashes = (each.snapshot.vocabulary.keys[:-1] for each in (previous, current))
    size = min(len(old_hashes), len(new_hashes))
    old_mask, new_mask = (
        np.ones(size, bool) if each.visible_mask is None else each.visible_mask[:size]
        for each in (previous, current)
    )
    page_ids = np.flatnonzero(old_mask != new_mask)
    page_ids = page_ids[old_hashes[page_ids] == new_hashes[page_ids]]
    return new_hashes[page_ids[new_mask[page_ids]]], new_hashes[page_ids[old_mask[page_ids]]]


def _find_neighbors(snapshot: ModelSnapshot, page_hashes: Hashes) -> Ints:
    """Return the ids of the pages that were viewed shortly before or after any of `page_hashes`."""
    contexts = np.concatenate([extend_context(root, page_hashes) for root in (BEFORE_ROOT, AFTER_ROOT)])
    return snapshot.counts.tables[TRANSITION_TABLE].get_rows(contexts).page
