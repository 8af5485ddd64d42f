"""Kim's local models: each chunk of sessions is mined separately, and the rules are combined in one of three ways."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from nextpage.arrays import Hashes
from nextpage.choices import ModelName
from nextpage.mining.boolean import (
    drop_singletons,
    generate_boolean_rules,
    hash_itemsets,
    mine_bounded_itemsets,
)
from nextpage.mining.count_table import CountTable, SortedRun
from nextpage.mining.itemsets.collector import Itemsets
from nextpage.mining.ordered import count_ordered_sequences
from nextpage.mining.rules import Rules, compute_min_count, decode_ordered_rules
from nextpage.mining.transaction_tree import count_transactions, read_transactions
from nextpage.sessions.paths import Paths
from nextpage.sessions.records import Records

_MAX_LOCAL_BOOLEAN_RULES = 100_000
"""The limit for one local model. It is low because `wrm` retains the rules of every chunk."""


class LocalModels(ABC):
    """Mines rules of one kind at fixed thresholds. Chunks are append-only, and only the last may be replaced.

    - `simple` has the rules of the last chunk.
    - `wrm` concatenates the rules of all chunks.
    - `rm` has each rule that is frequent in any chunk once, with its counts over all chunks. Every rule is
      frequent in a small chunk, so `rm` also requires `min_support / 2` over all chunks.
    """

    def __init__(self, record_length: int, min_support: float, min_confidence: float) -> None:
        self.record_length, self.min_support, self.min_confidence = record_length, min_support, min_confidence
        self._rules_by_chunk = WeakKeyDictionary[Paths, Rules]()
        self._totals, self._record_count, self._merged_chunk_count = CountTable(), 0, 0

    def mine_rules(self, model: ModelName, chunks: Sequence[Paths], keys: Hashes) -> Rules:
        if model == "rm" and chunks:
            for chunk in chunks[self._merged_chunk_count : -1]:
                run, record_count = self._count_chunk(chunk, keys)
                self._totals, self._record_count = (
                    self._totals.add_run(run),
                    self._record_count + record_count,
                )
                self._merged_chunk_count += 1
            run, record_count = self._count_chunk(chunks[-1], keys)
            totals = self._totals.add_run(run).to_single_run()
            return self._mine_merged_rules(totals, self._record_count + record_count, chunks, keys)
        chunks = chunks if model == "wrm" else chunks[-1:]
        for chunk in chunks:
            if chunk not in self._rules_by_chunk:
                self._rules_by_chunk[chunk] = self._mine_chunk_rules(chunk, keys)
        return Rules.concat([self._rules_by_chunk[chunk] for chunk in chunks])

    @abstractmethod
    def _count_chunk(self, chunk: Paths, keys: Hashes) -> tuple[SortedRun, int]:
        """Return the counts that `chunk` adds to the totals, and its number of records."""

    @abstractmethod
    def _mine_chunk_rules(self, chunk: Paths, keys: Hashes) -> Rules:
        """Return the rules of `chunk` alone."""

    @abstractmethod
    def _mine_merged_rules(
        self, totals: SortedRun, record_count: int, chunks: Sequence[Paths], keys: Hashes
    ) -> Rules:
        """Return the `rm` rules, given the `totals` and the `record_count` of all `chunks`."""


class OrderedModels(LocalModels):
    """Local models of ordered rules. An entry's score is the number of chunks in which it is frequent."""

    def _count_chunk(self, chunk: Paths, keys: Hashes) -> tuple[SortedRun, int]:
        run, record_count = count_ordered_sequences(
            Records.from_sessions(chunk, self.record_length), np.ones_like(chunk.pages), keys
        )
        frequent_mask = run.count >= compute_min_count(self.min_support, record_count)
        return replace(run, score=frequent_mask.astype(np.uint32)), record_count

    def _mine_chunk_rules(self, chunk: Paths, keys: Hashes) -> Rules:
        return decode_ordered_rules(
            *self._count_chunk(chunk, keys), keys, self.min_support, self.min_confidence
        )

    def _mine_merged_rules(
        self, totals: SortedRun, record_count: int, chunks: Sequence[Paths], keys: Hashes
    ) -> Rules:
        run = totals.take(totals.score > 0)
        return decode_ordered_rules(run, record_count, keys, self.min_support / 2, self.min_confidence)


class BooleanModels(LocalModels):
    """Local models of boolean rules. The totals are a prefix tree of transactions."""

    def __init__(self, record_length: int, min_support: float, min_confidence: float) -> None:
        super().__init__(record_length, min_support, min_confidence)
        self._itemset_hashes_by_chunk = WeakKeyDictionary[Paths, Hashes]()

    def _count_chunk(self, chunk: Paths, keys: Hashes) -> tuple[SortedRun, int]:
        transactions, weights = drop_singletons(chunk.drop_revisits(), np.ones(len(chunk), np.int64))
        return count_transactions(transactions, weights, keys), len(transactions)

    def _mine_chunk_itemsets(self, chunk: Paths, keys: Hashes) -> Itemsets:
        """Return the frequent itemsets of `chunk`, and cache their hashes."""
        transactions, weights = drop_singletons(chunk.drop_revisits(), np.ones(len(chunk), np.int64))
        itemsets = mine_bounded_itemsets(
            transactions, weights, keys, self.min_support, _MAX_LOCAL_BOOLEAN_RULES
        )
        self._itemset_hashes_by_chunk[chunk] = hash_itemsets(itemsets.sets, keys)
        return itemsets

    def _mine_chunk_rules(self, chunk: Paths, keys: Hashes) -> Rules:
        return generate_boolean_rules(self._mine_chunk_itemsets(chunk, keys), keys, self.min_confidence)

    def _mine_merged_rules(
        self, totals: SortedRun, record_count: int, chunks: Sequence[Paths], keys: Hashes
    ) -> Rules:
        itemsets = mine_bounded_itemsets(
            *read_transactions(totals, keys), keys, self.min_support / 2, _MAX_LOCAL_BOOLEAN_RULES
        )
        hashes, locally_frequent_mask = hash_itemsets(itemsets.sets, keys), np.zeros(len(itemsets), bool)
        for chunk in chunks:
            if locally_frequent_mask.all():
                break
            if chunk not in self._itemset_hashes_by_chunk:
                self._mine_chunk_itemsets(chunk, keys)
            locally_frequent_mask |= np.isin(hashes, self._itemset_hashes_by_chunk[chunk])
        return generate_boolean_rules(itemsets.take(locally_frequent_mask), keys, self.min_confidence)
