"""Kim's prediction algorithm (his Figure 1): the best matching rule, or else the most popular page."""

from collections.abc import Sequence
from math import fsum

import numpy as np

from nextpage.arrays import Array, Bools, Floats, Hashes, Ints
from nextpage.jit import kernel, nogil_kernel, to_typed_list
from nextpage.mining.pruning import limit_rules
from nextpage.mining.rules import Rules
from nextpage.ranking.ranked_pages import ALLOW_ALL, RULE_KINDS, RankedPages
from nextpage.ranking.sar.matching import MATCH_DTYPE, match_record, sort_matches
from nextpage.ranking.sar.rule_index import HEADER_SIZE, LENGTH_FIELD, RuleIndex
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths

_FIXED_POINT_ONE = 1 << 30
"""Probabilities are summed in fixed point, so that they do not depend on the order of summation."""
_POPULARITY_RESERVE = _FIXED_POINT_ONE >> 10
"""The minimum probability mass that rules leave for the popularity backfill."""
_ORDERED_KIND, _BOOLEAN_KIND = RULE_KINDS.index("ordered"), RULE_KINDS.index("boolean")


class RuleRanker:
    """A `Strategy` that uses the first of `indexes` with a match, then backfills to `k` by popularity.

    A path is matched by its last record: its first visits are split into records of `record_length` pages.
    It never predicts a page of the path.
    """

    def __init__(self, indexes: Sequence[RuleIndex], popularity: Floats, page_keys: Hashes) -> None:
        self._boxed_indexes, self._page_count = [to_typed_list([index]) for index in indexes], len(page_keys)
        viewed_pages = np.flatnonzero(popularity)
        self._popular_pages = viewed_pages[np.lexsort((page_keys[viewed_pages], -popularity[viewed_pages]))]
        self._view_shares = popularity / (fsum(popularity.tolist()) + 1)
        self._idle_buffers: list[tuple[Ints, Array]] = []

    def rank_pages(
        self, paths: Paths, k: int, allowed: Bools | None = None, unseen: bool = False
    ) -> RankedPages:
        predictions, lengths, antecedents = RankedPages.allocate(len(paths), k)
        residual_probabilities, buffers = np.ones(len(paths)), self._acquire_buffers()
        inputs = *paths.to_kernel_arrays(), ALLOW_ALL if allowed is None else allowed
        for boxed_index in self._boxed_indexes:
            antecedents = _rank_unmatched_paths(
                boxed_index, *inputs, *buffers, predictions, lengths, antecedents, residual_probabilities
            )
        self._idle_buffers.append(buffers)
        ranked = RankedPages(predictions, lengths, antecedents)
        if min(lengths.tolist(), default=k) < k:
            pages = self._get_popular_pages(k + max(paths.lengths.tolist()), allowed)
            ranked.backfill_with_popular(paths, residual_probabilities, pages, self._view_shares)
        return ranked

    def _acquire_buffers(self) -> tuple[Ints, Array]:
        """Return the `scratch` and `matches` of `match_record`, which no other thread is using."""
        try:
            return self._idle_buffers.pop()
        except IndexError:
            return np.zeros((2, self._page_count), np.int32), np.empty(self._page_count, MATCH_DTYPE)

    def _get_popular_pages(self, limit: int, allowed: Bools | None) -> Ints:
        pages = self._popular_pages[: 4 * limit]
        if allowed is not None and len(pages := pages[allowed.take(pages)]) < limit:
            pages = self._popular_pages[allowed.take(self._popular_pages)]
        return pages[:limit]


def build_rule_index(
    kind: str, rules: Rules, page_keys: Hashes, record_length: int, kappa: float
) -> RuleIndex:
    """Index the `rules` that can predict a next page. `record_length` is Kim's P.

    Rules with a multi-page consequent are dropped, because they do not say which page comes next.
    """
    single_page_mask = rules.consequent.lengths == 1
    indexed_rules = limit_rules(rules if single_page_mask.all() else rules.take(single_page_mask))
    return RuleIndex.from_rules(indexed_rules, page_keys, record_length, kappa, kind == "ordered")


@nogil_kernel
def _rank_unmatched_paths(
    boxed_index: list[RuleIndex],
    path_pages: Ints,
    path_lengths: Ints,
    allowed: Bools,
    scratch: Ints,
    matches: Array,
    predictions: Array,
    lengths: Ints,
    antecedents: Ints,
    residual_probabilities: Floats,
) -> Ints:
    """Fill each row of `predictions` whose length is 0. Returns `antecedents`, followed by those of the new rows."""
    index = boxed_index[0]
    path_end, antecedent_end, is_new_row = 0, len(antecedents), np.zeros(len(lengths), np.bool_)
    for row, path_length in enumerate(path_lengths):
        path_end += path_length
        if lengths[row] or not path_length:
            continue
        visits = _find_first_visits(path_pages[path_end - path_length : path_end], scratch[0])
        record = visits[(len(visits) - 1) // index.record_length * index.record_length :]
        match_count = match_record(index, record, scratch, matches)
        match_count = _drop_ineligible_matches(matches[:match_count], visits, allowed, scratch[0])
        lengths[row], is_new_row[row] = min(match_count, predictions.shape[1]), True
        residual_probabilities[row] = _write_predictions(index, matches[:match_count], predictions[row])
        for prediction in predictions[row][: lengths[row]]:
            antecedent_end += prediction["end"] - prediction["start"]
    all_antecedents, end = np.empty(antecedent_end, np.int32), len(antecedents)
    for offset, page in enumerate(antecedents):
        all_antecedents[offset] = page
    for row in range(len(lengths)):
        for prediction in predictions[row][: lengths[row] if is_new_row[row] else 0]:
            pages, prediction["start"] = index.blocks[prediction["start"] : prediction["end"]], end
            for page in pages:
                all_antecedents[end] = page
                end += 1
            prediction["end"] = end
    return all_antecedents


@kernel
def _find_first_visits(path: Ints, scratch: Ints) -> Ints:
    """Return `path` without revisits. Each unknown page counts as new, so that it keeps its position."""
    visits, count = np.empty(len(path), np.int32), 0
    for page in path:
        visits[count] = page
        count += int(page == UNKNOWN_PAGE or not scratch[page])
        scratch[page] = 1
    for page in path:
        scratch[page] = 0
    return visits[:count]


@kernel
def _drop_ineligible_matches(matches: Array, visits: Ints, allowed: Bools, scratch: Ints) -> int:
    """Compact `matches` to those of `allowed` pages outside `visits`, and return their number."""
    count = 0
    for page in visits:
        scratch[page] = 1
    for match in matches:
        if not scratch[match["page"]] and (not len(allowed) or allowed[match["page"]]):
            matches[count] = match
            count += 1
    for page in visits:
        scratch[page] = 0
    return count


@kernel
def _write_predictions(index: RuleIndex, matches: Array, predictions: Array) -> float:
    """Write the best `matches`, with antecedents as ranges of `index.blocks`. Returns the residual probability.

    The paper defines no probability. It is the confidence with the antecedent count smoothed by 1, so that a rule
    seen once is not certain. Probabilities are made non-increasing, and are scaled down if they sum to more than 1.
    """
    weight, weight_sum = 2 * _FIXED_POINT_ONE, 0
    for rank, match_index in enumerate(sort_matches(index, matches)):
        match = matches[match_index]
        smoothed_confidence = match["count"] / (index.rule_counts[match["rule"], 1] + 1.0)
        weight = min(weight, int(smoothed_confidence * _FIXED_POINT_ONE) + 1)
        weight_sum += weight
        if rank < len(predictions):
            prediction = predictions[rank]
            prediction["page"], prediction["probability"] = match["page"], weight
            prediction["count"], prediction["confidence"] = match["count"], match["confidence"]
            prediction["kind"] = _ORDERED_KIND if index.is_ordered else _BOOLEAN_KIND
            prediction["start"] = match["block"] + HEADER_SIZE
            prediction["end"] = prediction["start"] + index.blocks[match["block"] + LENGTH_FIELD]
    total = max(weight_sum + _POPULARITY_RESERVE, _FIXED_POINT_ONE)
    for prediction in predictions[: len(matches)]:
        prediction["probability"] /= total
    return (total - weight_sum) / total
