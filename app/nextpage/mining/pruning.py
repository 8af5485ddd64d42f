"""Kim's pruning rules 2 and 5, and the size limit on the rules that a strategy serves.

Both pruning rules apply to two rules with the same consequent, where one antecedent contains the other. The paper
is ambiguous about which of the two to drop, and either choice changes predictions.
"""

from collections.abc import Iterator

import numpy as np

from nextpage.arrays import Hashes, Ints
from nextpage.choices import Pruning
from nextpage.mining.boolean import hash_itemsets
from nextpage.mining.contexts import SEQUENCE_MULTIPLIER
from nextpage.mining.rules import Rules

MAX_ANTECEDENT_PAGES = 2_000_000
"""The maximum total length of the antecedents that a strategy matches paths against."""


def prune_redundant_rules(rules: Rules, keys: Hashes, pruning: Pruning) -> Rules:
    """Drop each rule that contains another if `pruning` is `longer`, or that another contains if it is `shorter`.

    A boolean antecedent contains its subsets, and an ordered one contains its prefixes. `safe` drops no rule.
    """
    if pruning == "safe" or not len(rules):
        return rules
    hashes, redundant_mask = hash_rules(rules, keys), np.zeros(len(rules), bool)
    order = hashes.argsort()
    sorted_hashes = hashes[order]
    for rule_indices, contained_hashes in _iter_contained_rules(rules, keys):
        sorted_indices = sorted_hashes.searchsorted(contained_hashes).clip(max=len(sorted_hashes) - 1)
        match_mask = sorted_hashes[sorted_indices] == contained_hashes
        redundant_mask[
            rule_indices[match_mask] if pruning == "longer" else order[sorted_indices[match_mask]]
        ] = True
    return rules.take(~np.isin(hashes, hashes[redundant_mask]))  # A rule may occur once for each chunk.


def limit_rules(rules: Rules, max_antecedent_pages: int = MAX_ANTECEDENT_PAGES) -> Rules:
    """Drop rules until the total length of the antecedents is at most `max_antecedent_pages`.

    The rules with the lowest count are dropped first, and among those the longest.
    """
    lengths = rules.antecedent.lengths
    if lengths.sum() <= max_antecedent_pages:
        return rules
    priorities = np.minimum(rules.count, 10_000).astype(np.int64) * 64 - lengths
    pages_by_min_priority = np.bincount(priorities, lengths)[::-1].cumsum()[::-1]
    return rules.take(priorities >= np.count_nonzero(pages_by_min_priority > max_antecedent_pages))


def hash_rules(rules: Rules, keys: Hashes) -> Hashes:
    """Return a hash of each rule that is independent of page ids."""
    antecedent_hashes = np.add.reduceat(_hash_antecedent_pages(rules, keys), rules.antecedent.starts)
    return antecedent_hashes + _hash_consequent_and_start(rules, keys)


def _hash_antecedent_pages(rules: Rules, keys: Hashes) -> Hashes:
    """Return each antecedent page's key times a factor, which depends on its position if the rule is ordered."""
    antecedent = rules.antecedent
    positions = antecedent.position * (rules.start >= 0).take(antecedent.path_index)
    factors = np.uint64(SEQUENCE_MULTIPLIER) ** np.arange(2, 66, dtype=np.uint64)
    hashes: Hashes = keys.take(antecedent.pages) * factors.take(positions)
    return hashes


def _hash_consequent_and_start(rules: Rules, keys: Hashes) -> Hashes:
    hashes: Hashes = hash_itemsets(rules.consequent, keys) * np.uint64(
        SEQUENCE_MULTIPLIER
    ) + rules.start.astype(np.uint64)
    return hashes


def _iter_contained_rules(rules: Rules, keys: Hashes) -> Iterator[tuple[Ints, Hashes]]:
    """For each antecedent length, yield parallel arrays: a rule's index, and the hash of a rule it would contain."""
    antecedent, page_hashes = rules.antecedent, _hash_antecedent_pages(rules, keys)
    consequent_hashes = _hash_consequent_and_start(rules, keys)
    for length in range(2, antecedent.lengths.max() + 1):
        rule_indices = np.flatnonzero(antecedent.lengths == length)
        terms = page_hashes[antecedent.starts[rule_indices, None] + np.arange(length)]  # [rules, length]
        if rules.start[0] >= 0:
            subset_hashes = terms.cumsum(axis=1)[:, :-1]  # [rules, proper prefixes]
        else:
            subset_bits = np.arange(1, (1 << length) - 1) >> np.arange(length)[:, None] & 1
            subset_hashes = terms @ subset_bits.astype(np.uint64)  # [rules, proper subsets]
        yield (
            rule_indices.repeat(subset_hashes.shape[1]),
            (subset_hashes + consequent_hashes[rule_indices, None]).ravel(),
        )
