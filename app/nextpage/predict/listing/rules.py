"""Filters, sorts and decodes a model's rules."""

import numpy as np

from nextpage.arrays import Array, Bools, Hashes, Ints
from nextpage.choices import RuleKind
from nextpage.mining.pruning import hash_rules
from nextpage.mining.rules import Rules
from nextpage.predict.listing.listing import Listing
from nextpage.predict.listing.partial_sort import SortKey, select_top_rows
from nextpage.predict.listing.queries import RuleQuery
from nextpage.predict.listing.rows import RuleRow
from nextpage.predict.periods import select_period
from nextpage.predict.predictor import Predictor
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.rule_cache import ChunkedSnapshot, get_rules

_EXPECTED_TOP_RULE_COUNT = 16
_HASH_BATCH_SIZE = 1 << 16


def list_rules(predictor: Predictor, query: RuleQuery) -> list[RuleRow]:
    return select_top_rules(predictor, query).to_list()


def select_top_rules(predictor: Predictor, query: RuleQuery) -> Listing[RuleRow]:
    """Like `select_rules`, but faster for the most frequent rules, and `total_count` is only a lower bound."""
    if support := _estimate_top_rule_support(predictor.snapshot, query):
        listing = select_rules(predictor, query.model_copy(update={"min_support": support}))
        if len(listing) == query.limit:
            return listing
    return select_rules(predictor, query)


def select_rules(predictor: Predictor, query: RuleQuery) -> Listing[RuleRow]:
    """Select the rules that match `query` and contain no hidden page. Mining is cached for each snapshot."""
    predictor, warning = select_period(predictor, query.period)
    snapshot = predictor.snapshot
    max_size = query.max_size if query.kind == "boolean" else None
    rules = get_rules(snapshot, query.kind, query.min_support, query.min_confidence, max_size)
    matching_indices = np.flatnonzero(_build_filter_mask(rules, predictor, query))
    page_names, record_length = snapshot.vocabulary.names, snapshot.options.record_length
    return Listing(
        len(matching_indices),
        _sort_rules(rules, matching_indices, snapshot.vocabulary.keys, query),
        lambda indices: _decode_rules(rules.take(indices), page_names, query.kind, record_length),
        warning,
    )


def _estimate_top_rule_support(snapshot: ModelSnapshot, query: RuleQuery) -> float | None:
    """Return a raised `min_support` that the `query.limit` most frequent rules probably reach.

    On a large site, trying it first avoids mining the many rules that occurred once. Returns None if it
    could change the result, or is not above the model's own threshold.
    """
    is_top_by_count = query.limit and query.sort in ("count", "support") and query.min_support is None
    are_rules_independent = snapshot.options.prune == "safe" and not isinstance(snapshot, ChunkedSnapshot)
    if (
        query.kind == "boolean"
        or query.since
        or query.until
        or not (is_top_by_count and are_rules_independent)
    ):
        return None
    support = _EXPECTED_TOP_RULE_COUNT / (snapshot.state.progress.learned_count + _EXPECTED_TOP_RULE_COUNT)
    default_support, _ = snapshot.options.get_thresholds(query.kind, snapshot.page_count)
    return support if support > default_support else None


def _build_filter_mask(rules: Rules, predictor: Predictor, query: RuleQuery) -> Bools:
    """Return a mask of the `rules` that pass the filters of `query` and contain no hidden page."""
    antecedent = rules.antecedent
    mask = np.ones(len(rules), bool)
    if query.page is not None:
        page_id = predictor.get_page_id(query.page)
        page_id = UNKNOWN_PAGE if page_id is None else page_id
        if query.kind == "boolean":
            mask &= _reduce_any_per_path(antecedent, antecedent.pages == page_id)
        else:
            mask &= antecedent.pages.take(antecedent.starts + antecedent.lengths - 1) == page_id
    if query.search:
        substring, names = query.search.casefold(), predictor.snapshot.vocabulary.names.tolist()
        mask &= _mark_rules_containing(
            rules, np.array([substring in name.casefold() for name in names], bool)
        )
    if predictor.hidden_mask is not None:
        mask &= ~_mark_rules_containing(rules, predictor.hidden_mask)
    if query.max_size:
        mask &= antecedent.lengths + rules.consequent.lengths <= query.max_size
    return mask


def _reduce_any_per_path(paths: Paths, element_mask: Bools) -> Bools:
    """Reduce `element_mask`, which is aligned with `paths.pages`, to one value per path with logical or."""
    return np.logical_or.reduceat(element_mask, paths.starts)


def _mark_rules_containing(rules: Rules, page_mask: Bools) -> Bools:
    """Return a mask of the `rules` that contain a page of `page_mask`, which is indexed by page id."""
    in_antecedent, in_consequent = (
        _reduce_any_per_path(side, page_mask.take(side.pages))
        for side in (rules.antecedent, rules.consequent)
    )
    return in_antecedent | in_consequent


def _sort_rules(rules: Rules, rule_indices: Ints, page_keys: Hashes, query: RuleQuery) -> Ints:
    """Sort `rule_indices` by `query.sort`, and apply `offset` and `limit`. A rule's hash breaks the last ties."""
    metric, confidence = getattr(rules, query.sort), rules.confidence
    sort_keys: list[SortKey] = [
        lambda indices: -metric[indices].astype(float),
        lambda indices: -rules.count[indices].astype(float),
        lambda indices: -confidence[indices],
        rules.antecedent.lengths.take,
        lambda indices: _hash_rules_in_batches(rules, indices, page_keys),
    ]
    return select_top_rows(rule_indices, sort_keys, query.limit, query.offset)


def _hash_rules_in_batches(rules: Rules, indices: Ints, page_keys: Hashes) -> Hashes:
    """Hashing allocates several arrays per antecedent page, so batches bound its memory."""
    batches = np.array_split(indices, len(indices) // _HASH_BATCH_SIZE + 1)
    return np.concatenate([hash_rules(rules.take(batch), page_keys) for batch in batches])


def _decode_rules(rules: Rules, page_names: Array, kind: RuleKind, record_length: int) -> list[RuleRow]:
    sides = [side.tolist(page_names) for side in (rules.antecedent, rules.consequent)]
    if kind == "boolean":
        sides = [list(map(sorted, side)) for side in sides]
    metrics = (column.tolist() for column in (rules.count, rules.support, rules.confidence, rules.lift))
    rows: list[RuleRow] = [
        {
            "antecedent": antecedent,
            "consequent": consequent,
            "count": count,
            "support": support,
            "confidence": confidence,
            "lift": lift,
        }
        for antecedent, consequent, count, support, confidence, lift in zip(*sides, *metrics, strict=True)
    ]
    if kind == "ordered":
        weights = list(range(record_length, 0, -1))
        for row, start in zip(rows, rules.start.tolist(), strict=True):
            row["start"], row["weights"] = start, weights[start : start + len(row["antecedent"]) + 1]
    return rows
