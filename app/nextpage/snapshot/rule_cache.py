"""Mines the rules of a snapshot on first use, and caches them for as long as the snapshot lives."""

from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from nextpage.arrays import Floats, Ints
from nextpage.choices import RuleKind
from nextpage.config.options import Options
from nextpage.mining.boolean import drop_singletons, generate_boolean_rules, mine_bounded_itemsets
from nextpage.mining.chunk_models import ChunkModels, compute_popularity
from nextpage.mining.itemsets.search import mine_frequent_itemsets
from nextpage.mining.ordered import ORDERED_ROOTS
from nextpage.mining.pruning import prune_redundant_rules
from nextpage.mining.rules import Rules, extract_ordered_rules, extract_recent_rules
from nextpage.mining.transaction_tree import read_transactions
from nextpage.sessions.paths import Paths
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.period_snapshot import PeriodSnapshot
from nextpage.storage.format.names import ORDERED_TABLE, TRANSACTION_TABLE
from nextpage.storage.format.state import ModelState

_RULE_CACHE_SIZE = 4
"""The number of rule sets that are cached for each snapshot."""
_rule_caches = WeakKeyDictionary[ModelSnapshot, LRUCache[tuple[object, ...], Rules]]()
_cache_lock = Lock()


class ChunkedSnapshot(ModelSnapshot):
    """A snapshot whose ordered and boolean rules come from Kim's local models, not from the global counts."""

    def __init__(self, state: ModelState, options: Options, chunk_models: ChunkModels) -> None:
        super().__init__(state, options)
        self.chunk_models = chunk_models


def get_rules(
    snapshot: ModelSnapshot,
    kind: RuleKind,
    min_support: float | None = None,
    min_confidence: float | None = None,
    max_size: int | None = None,
) -> Rules:
    """Return the rules of one `kind`. The thresholds default to those that the model serves.

    By default the search for boolean rules is bounded. With `min_support` or `max_size` it is exhaustive,
    and raises `SearchLimitError` if it grows too large.
    """
    cache_key = (kind, min_support, min_confidence, max_size)
    with _cache_lock:
        cache = _rule_caches.setdefault(snapshot, LRUCache(_RULE_CACHE_SIZE))
        rules = cache.get(cache_key)
    if rules is None:
        rules = _mine_rules(snapshot, kind, min_support, min_confidence, max_size)
        with _cache_lock:
            cache[cache_key] = rules
    return rules


def get_transactions(snapshot: ModelSnapshot) -> tuple[Paths, Ints]:
    """Return the distinct transactions of the closed sessions, and the number of sessions with each."""
    return read_transactions(
        snapshot.counts.tables[TRANSACTION_TABLE].to_single_run(), snapshot.vocabulary.keys
    )


def get_page_popularity(snapshot: ModelSnapshot) -> Floats:
    """Return Kim's popularity score for each page id."""
    keys, counts = snapshot.vocabulary.keys, snapshot.counts
    if isinstance(snapshot, ChunkedSnapshot):
        return snapshot.chunk_models.get_popularity(keys)
    record_counts, click_counts = (
        np.bincount(rows.page, rows.counts, len(keys))
        for rows in (counts.tables[ORDERED_TABLE].get_rows(ORDERED_ROOTS), counts.get_popularity())
    )
    return compute_popularity(record_counts, click_counts)


def _mine_rules(
    snapshot: ModelSnapshot,
    kind: RuleKind,
    min_support: float | None,
    min_confidence: float | None,
    max_size: int | None,
) -> Rules:
    keys, options = snapshot.vocabulary.keys, snapshot.options
    default_support, default_confidence = options.get_thresholds(kind, snapshot.page_count)
    support = default_support if min_support is None else min_support
    confidence = default_confidence if min_confidence is None else min_confidence
    if kind == "recent":
        with np.errstate(invalid="ignore"):  # A period has contexts whose count is 0.
            return extract_recent_rules(snapshot.counts, keys, support, confidence)
    if isinstance(snapshot, ChunkedSnapshot):
        return snapshot.chunk_models.mine_rules(kind, keys, snapshot.page_count, min_support, min_confidence)
    if kind == "boolean":
        transactions, weights = drop_singletons(*get_transactions(snapshot))
        if min_support is None and max_size is None:
            itemsets = mine_bounded_itemsets(transactions, weights, keys, support)
        else:
            itemsets = mine_frequent_itemsets(transactions, keys, support, max_size, weights=weights)
        rules = generate_boolean_rules(itemsets, keys, confidence)
    elif isinstance(snapshot, PeriodSnapshot):
        rules = snapshot.extract_ordered_rules(support, confidence)
    elif (support, confidence) == (default_support, default_confidence):
        rules = snapshot.ordered_rules
    else:
        rules = extract_ordered_rules(snapshot.counts, keys, support, confidence)
    return prune_redundant_rules(rules, keys, options.prune)
