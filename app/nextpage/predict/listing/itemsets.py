"""Mines, sorts and decodes frequent itemsets."""

from dataclasses import replace

import numpy as np

from nextpage.arrays import Ints
from nextpage.mining.boolean import hash_itemsets
from nextpage.mining.itemsets.search import mine_frequent_itemsets
from nextpage.predict.listing.listing import Listing
from nextpage.predict.listing.partial_sort import SortKey, select_top_rows
from nextpage.predict.listing.queries import ItemsetQuery
from nextpage.predict.listing.rows import ItemsetRow
from nextpage.predict.periods import select_period
from nextpage.predict.predictor import Predictor
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import Paths
from nextpage.snapshot.rule_cache import get_transactions


def list_itemsets(predictor: Predictor, query: ItemsetQuery) -> list[ItemsetRow]:
    return select_itemsets(predictor, query).to_list()


def select_itemsets(predictor: Predictor, query: ItemsetQuery) -> Listing[ItemsetRow]:
    """Return the frequent itemsets of the model's closed sessions, except those that contain a hidden page."""
    predictor, warning = select_period(predictor, query.period)
    transactions, weights = get_transactions(predictor.snapshot)
    if (hidden_mask := predictor.hidden_mask) is not None:
        transactions = transactions.filter_pages(~hidden_mask[transactions.pages])
    listing = select_session_itemsets(transactions, predictor.snapshot.vocabulary, query, weights)
    if predictor.snapshot.has_evictions:
        warning = "rare counts were evicted, so itemset counts may be too low; raise NEXTPAGE_MAX_RULES"
    return replace(listing, warning=warning)


def select_session_itemsets(
    sessions: Paths, vocabulary: PageVocabulary, query: ItemsetQuery, weights: Ints | None = None
) -> Listing[ItemsetRow]:
    """Return the frequent itemsets of `sessions`. `weights` has each session's multiplicity, by default 1."""
    itemsets = mine_frequent_itemsets(
        sessions, vocabulary.keys, query.min_support, query.max_size, query.algorithm, weights
    )
    metrics = {"count": itemsets.count, "support": itemsets.support, "interest": itemsets.interest}
    sort_keys: list[SortKey] = [
        lambda indices: -metrics[query.sort][indices],
        lambda indices: -itemsets.count[indices],
        itemsets.sets.lengths.take,
        hash_itemsets(itemsets.sets, vocabulary.keys).take,
    ]

    def decode_rows(indices: Ints) -> list[ItemsetRow]:
        page_lists = itemsets.sets.take(indices).tolist(vocabulary.names)
        metric_columns = (values[indices].tolist() for values in metrics.values())
        return [
            {"pages": sorted(pages), "count": count, "support": support, "interest": interest}
            for pages, count, support, interest in zip(page_lists, *metric_columns, strict=True)
        ]

    top_indices = select_top_rows(np.arange(len(itemsets)), sort_keys, query.limit, query.offset)
    return Listing(len(itemsets), top_indices, decode_rows)
