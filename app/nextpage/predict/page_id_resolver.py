"""Maps the pages of a query to page ids."""

import numpy as np

from nextpage.errors import NextpageError
from nextpage.outcome import Outcome
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.urls.page_normalizer import PageNormalizer

_MAX_INDEXED_PAGES = 200_000
_PAGES_PER_LOOKUP = 64
"""Indexing this many pages costs about as much as one `PageVocabulary.find_page_id`."""


class PageIdResolver:
    """Once its lookups have cost as much as a `dict` of the stored URL variants does, it builds that."""

    def __init__(self, normalizer: PageNormalizer, vocabulary: PageVocabulary) -> None:
        self._normalizer, self._vocabulary = normalizer, vocabulary
        self._lookup_count = 0
        self._id_by_variant: dict[str, int] = {}

    def resolve_page_id(self, page: str) -> int | None:
        """Return the id of `page`, `UNKNOWN_PAGE`, or None if ingestion would skip it."""
        normalized = self._normalizer.normalize_page(page)
        if isinstance(normalized, str):
            page_id = self._id_by_variant.get(normalized)
            return self._find_page_id(normalized) if page_id is None else page_id
        if normalized.is_rejected:
            raise NextpageError(f"path: {page[:40]!r} is empty, too long or not a page")
        return UNKNOWN_PAGE if normalized is Outcome.OTHER_SITE else None

    def _find_page_id(self, url_variant: str) -> int:
        vocabulary = self._vocabulary
        self._lookup_count += 1
        if (
            self._lookup_count == len(vocabulary) // _PAGES_PER_LOOKUP
            and len(vocabulary) <= _MAX_INDEXED_PAGES
        ):
            page_ids = np.flatnonzero(vocabulary.live_mask)
            hosts, variants = vocabulary.url_variants.host[page_ids], vocabulary.names[page_ids]
            if (hosts == hosts[:1]).all():  # With several hosts, a path may refer to another host's page.
                self._id_by_variant = dict(zip(variants.tolist(), page_ids.tolist(), strict=True))
        return vocabulary.find_page_id(url_variant)
