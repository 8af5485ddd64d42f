"""Joins one version of the catalog with one version of the page vocabulary."""

from functools import cached_property

import numpy as np
import orjson

from nextpage.arrays import Bools, Hashes, Ints
from nextpage.catalog.catalog import NO_ENTRY, Catalog
from nextpage.catalog.failures import mark_withdrawn
from nextpage.predict.query import Prediction
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.vocabulary_builder import hash_vocabulary_host
from nextpage.urls.canonical import hash_host, hash_page


class CatalogView:
    """A page's index is that of its entry in `catalog`."""

    def __init__(self, catalog: Catalog, vocabulary: PageVocabulary) -> None:
        self.catalog = catalog
        self.host = catalog.host or vocabulary.primary_host
        """The host of the entries that have none."""
        self._url_variants, self._live_mask = vocabulary.url_variants, vocabulary.live_mask
        self._host_hash = np.uint64(hash_vocabulary_host(self.host, vocabulary.default_host))

    def is_view_of(self, catalog: Catalog, vocabulary: PageVocabulary) -> bool:
        has_same_host = self.host == (catalog.host or vocabulary.primary_host)
        return catalog is self.catalog and vocabulary.url_variants is self._url_variants and has_same_host

    @cached_property
    def page_indices(self) -> Ints:
        """[page ids] The index of each page, or `NO_ENTRY`."""
        hosts, paths = self._url_variants.host, self._url_variants.path
        keys = np.where(hosts == self._host_hash, paths, hosts ^ paths)
        order, indices = keys.argsort(), np.empty(len(keys), np.int32)
        indices[order] = self.catalog.find_indices(keys.take(order))  # Faster for sorted keys.
        return np.where(self._live_mask, indices, NO_ENTRY)

    @cached_property
    def listed_mask(self) -> Bools:
        """[page ids] The pages that have an entry."""
        mask: Bools = self.page_indices != NO_ENTRY
        return mask

    @cached_property
    def removed_mask(self) -> Bools:
        """[page ids]"""
        return np.append(self.catalog.removed_mask, False).take(self.page_indices)

    @cached_property
    def cold_indices(self) -> Ints:
        """The sorted indices of the entries that are not removed, and that the vocabulary lacks."""
        mask = np.append(~self.catalog.removed_mask, False)
        mask[self.page_indices] = False
        return np.flatnonzero(mask).astype(np.int32)

    def mark_pages(self, indices: Ints) -> Bools:
        """Return a mask of the page ids whose index is one of `indices`."""
        mask = np.zeros(len(self.catalog) + 1, bool)
        mask[indices] = True
        return mask.take(self.page_indices)

    def find_indices(self, pages: list[str]) -> Ints:
        """Return the index of each normalized page, or `NO_ENTRY`."""
        keys = [host ^ path for host, path in (hash_page(page, self.host) for page in pages)]
        return self.catalog.find_indices(np.array(keys, np.uint64))

    def find_withdrawn_indices(self, withdrawn_keys: Hashes) -> Ints:
        """Return the indices of the entries that a log reports as deleted, with or without their host."""
        withdrawn_indices = []
        for host_hash in {np.uint64(0), np.uint64(hash_host(self.host))}:
            keys: Hashes = np.concatenate([withdrawn_keys, withdrawn_keys ^ np.uint64(1)])
            indices = self.catalog.find_indices(keys ^ host_hash)
            keys, indices = keys[indices != NO_ENTRY], indices[indices != NO_ENTRY]
            pages = [self.catalog.get_record(index).page for index in indices.tolist()]
            withdrawn_indices.append(indices[mark_withdrawn(withdrawn_keys, keys, pages.__getitem__)])
        return np.concatenate(withdrawn_indices)

    def describe_predictions(self, predictions: list[Prediction], page_ids: list[int]) -> None:
        """Set the title and the attributes of each prediction whose page has an entry. `page_ids` may be longer."""
        get_text, get_index = self.catalog.texts.item, self.page_indices.item
        for prediction, page_id in zip(predictions, page_ids, strict=False):
            if (index := get_index(page_id)) != NO_ENTRY:
                _, title, attributes_json = get_text(index).split("\t")
                prediction.title, prediction.attributes = title or None, orjson.loads(attributes_json)

    def create_predictions(self, indices: list[int]) -> list[Prediction]:
        """Return predictions for pages that have no view, and so no probability."""
        return [
            Prediction(page, 0.0, "catalog", None, title or None, orjson.loads(attributes_json))
            for page, title, attributes_json in (self.catalog.texts.item(i).split("\t") for i in indices)
        ]
