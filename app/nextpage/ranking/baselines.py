"""Baseline rankers. They read the same counts as the strategies, and have no popularity backfill."""

import numpy as np

from nextpage.arrays import Array, Bools, Floats, Hashes, Ints
from nextpage.jit import nogil_kernel
from nextpage.jit.primitives import contains_page
from nextpage.mining.contexts import extend_context
from nextpage.mining.count_table import TableRows
from nextpage.mining.transitions import AFTER_ROOT, RECENT_ROOT
from nextpage.ranking.ranked_pages import ALLOW_ALL, RULE_KINDS, RankedPages
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.names import TRANSITION_TABLE


class Markov:
    """A first-order Markov chain: ranks pages by how often they directly followed the current page."""

    rule_kind = "recent"

    def __init__(self, snapshot: ModelSnapshot) -> None:
        self._table, self._keys = snapshot.counts.tables[TRANSITION_TABLE], snapshot.vocabulary.keys

    def rank_pages(
        self, paths: Paths, k: int, allowed_mask: Bools | None = None, unseen: bool = False
    ) -> RankedPages:
        suffixes, current_pages = paths.take_suffixes(1), np.full(len(paths), UNKNOWN_PAGE)
        current_pages[suffixes.path_index] = suffixes.pages
        excluded = paths if unseen else suffixes
        contexts, inverse = np.unique(
            self._hash_contexts(self._keys.take(current_pages)), return_inverse=True
        )
        rows = self._table.get_rows(contexts)
        scores = self._get_scores(rows)
        probabilities = scores / np.bincount(rows.context_index, scores).clip(1).take(rows.context_index)
        # Enough candidates that `k` remain after the excluded pages are removed.
        limit = k + int(excluded.lengths.max(initial=0))
        ranked = RankedPages.allocate(len(paths), k)
        _write_top_pages(
            rows.context_index.searchsorted(np.arange(len(contexts) + 1)),
            rows.page.astype(np.int32),
            scores.astype(np.int64),
            probabilities,
            self._keys,
            ALLOW_ALL if allowed_mask is None else allowed_mask,
            limit,
            inverse,
            *excluded.to_kernel_arrays(),
            RULE_KINDS.index(self.rule_kind),
            ranked.predictions,
            ranked.lengths,
        )
        return ranked

    def _hash_contexts(self, page_keys: Hashes) -> Hashes:
        return extend_context(RECENT_ROOT, page_keys)

    def _get_scores(self, rows: TableRows) -> Array:
        return rows.counts


@nogil_kernel
def _write_top_pages(
    row_offsets: Ints,
    pages: Ints,
    scores: Ints,
    probabilities: Floats,
    page_keys: Hashes,
    allowed: Bools,
    limit: int,
    path_rows: Ints,
    excluded_pages: Ints,
    excluded_lengths: Ints,
    kind: int,
    predictions: Array,
    lengths: Ints,
) -> None:
    """Select the top `limit` allowed entries of each table row, and write them for each path that has that row."""
    top_entries, top_counts = np.empty(len(pages), np.int64), np.zeros(len(row_offsets), np.int64)
    for row in range(len(row_offsets) - 1):
        start, count = row_offsets[row], 0
        for entry in range(start, row_offsets[row + 1]):
            if len(allowed) and not allowed[pages[entry]]:
                continue
            index = start + count
            while index > start:  # An insertion sort by exact score, unlike `select_top_k`.
                other = top_entries[index - 1]
                if (-scores[other], page_keys[pages[other]]) < (-scores[entry], page_keys[pages[entry]]):
                    break
                top_entries[index], index = other, index - 1
            top_entries[index], count = entry, min(count + 1, limit)
        top_counts[row] = count
    end = 0
    for path_index, row in enumerate(path_rows):
        excluded, length = excluded_pages[end:][: excluded_lengths[path_index]], 0
        end += len(excluded)
        for entry in top_entries[row_offsets[row] :][: top_counts[row]]:
            if length < predictions.shape[1] and not contains_page(excluded, pages[entry]):
                prediction = predictions[path_index, length]
                prediction["page"], prediction["probability"] = pages[entry], probabilities[entry]
                prediction["kind"], length = kind, length + 1
        lengths[path_index] = length


class SequentialRules(Markov):
    """Ranks the pages that followed the current page within a few clicks, weighted by 1 ÷ distance."""

    rule_kind = "after"

    def _hash_contexts(self, page_keys: Hashes) -> Hashes:
        return extend_context(AFTER_ROOT, page_keys)

    def _get_scores(self, rows: TableRows) -> Array:
        return rows.scores


class MostPopular(Markov):
    """Ranks pages by view count, regardless of the path."""

    rule_kind = ""

    def _hash_contexts(self, page_keys: Hashes) -> Hashes:
        return np.full(len(page_keys), RECENT_ROOT, np.uint64)


BASELINES: dict[str, type[Markov]] = {"popularity": MostPopular, "markov": Markov, "sr": SequentialRules}
