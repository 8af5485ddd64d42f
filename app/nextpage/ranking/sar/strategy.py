"""The `sar` strategy: Kim's streaming association rules."""

from weakref import WeakKeyDictionary

from nextpage.choices import RuleKind
from nextpage.ranking.sar.rule_index import RuleIndex
from nextpage.ranking.sar.rule_ranker import RuleRanker, build_rule_index
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.rule_cache import get_page_popularity, get_rules

_index_cache = WeakKeyDictionary[ModelSnapshot, dict[RuleKind, RuleIndex]]()


class Sar(RuleRanker):
    """Ranks the consequents of ordered rules by the cosine similarity of their antecedent to the path."""

    rule_kinds: tuple[RuleKind, ...] = ("ordered",)

    def __init__(self, snapshot: ModelSnapshot) -> None:
        indexes = [_get_rule_index(snapshot, kind) for kind in self.rule_kinds]
        super().__init__(indexes, get_page_popularity(snapshot), snapshot.vocabulary.keys)


def _get_rule_index(snapshot: ModelSnapshot, kind: RuleKind) -> RuleIndex:
    """Return the index of the rules of `kind`. It is built once per snapshot and shared with `hybrid`."""
    indexes, options = _index_cache.setdefault(snapshot, {}), snapshot.options
    if kind not in indexes:
        rules, kappa = get_rules(snapshot, kind), options.get_min_cosine(snapshot.page_count)
        indexes[kind] = build_rule_index(kind, rules, snapshot.vocabulary.keys, options.record_length, kappa)
    return indexes[kind]
