"""Explains each prediction by the rule that contributed most to it."""

import numpy as np

from nextpage.arrays import Array, Floats, Ints
from nextpage.jit import kernel, noalloc_kernel
from nextpage.ranking.blend.candidate_set import CandidateSet, get_entry_range, is_url_candidate
from nextpage.ranking.blend.candidate_sources import (
    FIRST_HISTORY_SLOT,
    FIRST_PAGE_TERM,
    FIRST_SECOND_HOP_SLOT,
    NEIGHBOUR_COUNT,
    SECOND_HOP_SOURCES,
    TABLE_SOURCES,
    find_distinct_pages,
)
from nextpage.ranking.ranked_pages import ROUNDING_SCALE, RULE_KINDS, URL_KIND
from nextpage.sessions.paths import UNKNOWN_PAGE

_INDIRECT_RULE_PRIORITY = 0.2
"""A `recent` rule is the easiest to interpret, so another kind must contribute 5 times as much to be reported."""
_RULE_SLOT_COUNT = FIRST_HISTORY_SLOT
"""The slots whose entries are rules from a table."""
_SLOT_KIND_NAMES = [source.rule_kind for source in TABLE_SOURCES] + ["neighbour"] * len(SECOND_HOP_SOURCES)
_SLOT_PRIORITIES = np.array(
    [{"recent": 1, "fresh": 1e-9}.get(kind, _INDIRECT_RULE_PRIORITY) for kind in _SLOT_KIND_NAMES]
)
_SLOT_KINDS = np.array([RULE_KINDS.index(kind) for kind in _SLOT_KIND_NAMES])
_VISITED_KIND, _RETURN_KIND, _ANY_RETURN_KIND = map(RULE_KINDS.index, ("visited", "return", "any return"))
_FIRST_TERMS = np.array([source.terms[0] for source in TABLE_SOURCES])
_ANTECEDENT_LENGTHS = np.array([len(source.terms) for source in TABLE_SOURCES])
_TOP_RULE_DTYPE = np.dtype(
    [
        *(("contribution", "f8"), ("slot", "i8"), ("count", "i8"), ("total_count", "i8")),
        *(("slot_decayed_count", "f8"), ("slot_count", "i8")),
    ]
)
"""A prediction's best rule so far, and the sums of its entries in the slot that is being read."""


@noalloc_kernel
def get_antecedent_capacity(path_length: int) -> int:
    """Return the maximum number of pages that one call of `explain_predictions` appends to `antecedents`."""
    return 2 * path_length + NEIGHBOUR_COUNT


@kernel
def explain_predictions(
    predictions: Array,
    candidate_indices: Ints,
    candidates: CandidateSet,
    path: Ints,
    revisit_counts: Floats,
    antecedents: Ints,
    antecedent_end: int,
) -> int:
    """Fill the rule fields of `predictions`, whose candidates are `candidate_indices`.

    Appends `path`, its distinct pages and its neighbours to `antecedents[:antecedent_end]`, so that every
    antecedent is a range of that array. Returns the new `antecedent_end`.
    """
    section_offsets = np.empty(4, np.int64)
    section_offsets[0] = antecedent_end
    for section, pages in enumerate((path, find_distinct_pages(path), candidates.neighbours)):
        for page in pages:
            antecedents[antecedent_end] = page
            antecedent_end += 1
        section_offsets[section + 1] = antecedent_end
    top_rules = _find_top_rules(candidate_indices, candidates)
    for index in range(len(candidate_indices)):
        prediction, rule = predictions[index], top_rules[index]
        slot, contribution = rule["slot"], rule["contribution"]
        position = _find_position(prediction["page"], path)
        if position >= 0 and _try_explain_as_revisit(prediction, contribution, revisit_counts):
            start = section_offsets[0] + position
            prediction["start"], prediction["end"] = start, start + 1
        elif contribution:
            _set_rule(prediction, _SLOT_KINDS[slot], rule["count"], rule["total_count"])
            prediction["start"], prediction["end"] = _get_antecedent_range(slot, section_offsets)
        elif is_url_candidate(candidates, candidate_indices[index]):
            prediction["kind"] = URL_KIND
    return antecedent_end


@kernel
def _find_top_rules(candidate_indices: Ints, candidates: CandidateSet) -> Array:
    """Return, for each of `candidate_indices`, the rule with the largest priority-weighted contribution."""
    rules = np.zeros(len(candidate_indices), _TOP_RULE_DTYPE)
    rank_by_candidate = np.zeros(len(candidates.pages), np.uint32)  # 1-based, or 0 if it is not predicted.
    for index, candidate in enumerate(candidate_indices):
        rank_by_candidate[candidate] = index + 1
    selected_entries = np.empty(len(candidates.entry_candidates), np.uint32)
    for slot in range(_RULE_SLOT_COUNT):
        if candidates.slot_ranges[slot, 0] < candidates.slot_ranges[slot, 1]:
            _update_top_rules(rules, slot, candidates, rank_by_candidate, selected_entries)
    return rules


@noalloc_kernel
def _update_top_rules(
    rules: Array, slot: int, candidates: CandidateSet, rank_by_candidate: Ints, selected_entries: Ints
) -> None:
    """Replace each of `rules` by the rule in `slot`, if that contributes more. `selected_entries` is scratch."""
    entry_range, selected_count, total_count = get_entry_range(candidates, slot), 0, 0
    entry_candidates, counts = (
        candidates.entry_candidates[entry_range],
        candidates.entries.counts[entry_range],
    )
    decayed_counts = candidates.entries.decayed_counts[entry_range]
    for entry in range(len(counts)):  # Few entries are predicted, unpredictably, so compact without a branch.
        selected_entries[np.uint32(selected_count)] = entry
        selected_count += int(rank_by_candidate[entry_candidates[entry]] != 0)
        total_count += counts[entry]
    for index in range(selected_count):  # A page has one entry for each sorted run.
        entry = selected_entries[index]
        rule = rules[np.uint32(rank_by_candidate[entry_candidates[entry]] - 1)]
        rule["slot_decayed_count"] += decayed_counts[entry]
        rule["slot_count"] += counts[entry]
    entry_weight, priority = candidates.entry_weights[slot], _SLOT_PRIORITIES[slot]
    for index in range(selected_count):
        rule = rules[np.uint32(rank_by_candidate[entry_candidates[selected_entries[index]]] - 1)]
        contribution = (
            (rule["slot_decayed_count"] * entry_weight + 1e-99) * priority * (rule["slot_count"] > 0)
        )
        if contribution > rule["contribution"] * (1 + 1e-9):
            rule["contribution"], rule["slot"] = contribution, slot
            rule["count"], rule["total_count"] = rule["slot_count"], total_count
        rule["slot_decayed_count"], rule["slot_count"] = 0, 0


@noalloc_kernel
def _find_position(page: int, path: Ints) -> int:
    """Return the first position of `page` in `path`, or -1."""
    for position in range(len(path)):
        if path[position] == page:
            return position
    return -1


@noalloc_kernel
def _try_explain_as_revisit(prediction: Array, rule_contribution: float, revisit_counts: Floats) -> bool:
    """Give a visited page a `return` or `any return` rule and return True, unless `rule_contribution` wins."""
    page, kind = int(prediction["page"]), _RETURN_KIND
    if _INDIRECT_RULE_PRIORITY * revisit_counts[0, page] / (revisit_counts[1, page] + 2) <= rule_contribution:
        page, kind = UNKNOWN_PAGE, _ANY_RETURN_KIND
        if rule_contribution or not revisit_counts[0, page]:
            return False
    revisits, views = revisit_counts[0, page], revisit_counts[1, page]
    _set_rule(prediction, kind, int(revisits), int(max(revisits, views)))
    return True


@noalloc_kernel
def _set_rule(prediction: Array, kind: int, count: int, total_count: int) -> None:
    prediction["kind"], prediction["count"] = kind, count
    prediction["confidence"] = np.rint(count / total_count * ROUNDING_SCALE) / ROUNDING_SCALE


@noalloc_kernel
def _get_antecedent_range(slot: int, section_offsets: Ints) -> tuple[int, int]:
    """Return the start and end of the antecedent of `slot`, given the offsets from `explain_predictions`."""
    path_start, path_end, neighbours_start = section_offsets[0], section_offsets[1], section_offsets[2]
    if slot >= FIRST_SECOND_HOP_SLOT:
        start = neighbours_start + (slot - FIRST_SECOND_HOP_SLOT) // 2
        return start, start + 1
    if _SLOT_KINDS[slot] == _VISITED_KIND:
        return path_end, neighbours_start
    start = path_start if _FIRST_TERMS[slot] == FIRST_PAGE_TERM else path_end - 1 - _FIRST_TERMS[slot]
    return start, start + _ANTECEDENT_LENGTHS[slot]
