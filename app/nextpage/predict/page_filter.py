"""Computes the masks, indexed by page id, of the pages that an answer may contain."""

from threading import Lock

from cachetools import LRUCache

from nextpage.arrays import Bools
from nextpage.catalog.failures import get_withdrawn_keys, mark_withdrawn
from nextpage.config.options import Options
from nextpage.predict.catalog_view import CatalogView
from nextpage.sessions.page_mask_cache import PageMaskCache
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.urls.actions import is_action_url
from nextpage.urls.page_normalizer import PageNormalizer
from nextpage.urls.patterns import PagePatterns
from nextpage.urls.tokens import has_query_or_token, is_opaque_id

TRIAL_SESSION_COUNT = 100
"""Until a namespace without a site has this many sessions, one visitor suffices for a URL with no query or token."""
_PATTERN_CACHE_SIZE = 32


class PageFilter:
    """Caches its result for each page name. Share one between snapshots, so only new names are tested.

    `is_offline` is for a `Model` or an evaluation, which have their own default of `min_visitors` and no trial.
    """

    def __init__(self, options: Options, is_offline: bool = False) -> None:
        self.normalizer = PageNormalizer(options)
        self._min_visitors = options.get_offline_min_visitors() if is_offline else options.min_visitors
        self._has_trial = not (is_offline or options.site)
        self._opaque_id_mask_cache = PageMaskCache(is_opaque_id)
        self._token_mask_cache = PageMaskCache(has_query_or_token)
        self._action_mask_cache = PageMaskCache(is_action_url) if options.site else None
        self._pattern_mask_caches = LRUCache[tuple[str, ...], PageMaskCache](_PATTERN_CACHE_SIZE)
        self._catalog_view: CatalogView | None = None
        self._lock = Lock()

    def get_catalog_view(self, snapshot: ModelSnapshot) -> CatalogView:
        """Return the previous snapshot's view if neither the catalog nor the set of pages has changed."""
        view = self._catalog_view
        if view is None or not view.is_view_of(snapshot.catalog, snapshot.vocabulary):
            view = self._catalog_view = CatalogView(snapshot.catalog, snapshot.vocabulary)
        return view

    def get_visible_mask(self, snapshot: ModelSnapshot, hidden_mask: Bools | None) -> Bools | None:
        """Return a mask of the pages that any answer may contain, or None if all may.

        It excludes hidden and withdrawn pages, URLs with too few distinct visitors and, if `site` is set, action URLs.
        """
        vocabulary = snapshot.vocabulary
        excluded_mask = self.get_withheld_mask(snapshot)
        if hidden_mask is not None:
            excluded_mask |= hidden_mask
        if snapshot.catalog.segments:
            excluded_mask |= self.get_catalog_view(snapshot).removed_mask
        if len(withdrawn_keys := get_withdrawn_keys(snapshot.state.catalog)):
            excluded_mask |= mark_withdrawn(withdrawn_keys, vocabulary.keys[:-1], vocabulary.names.item)
        if self._action_mask_cache:
            excluded_mask |= self._action_mask_cache.get_mask(vocabulary.names)
        return ~excluded_mask if excluded_mask.any() else None

    def get_withheld_mask(self, snapshot: ModelSnapshot) -> Bools:
        """Return a new mask of the URLs that too few distinct visitors have viewed, and the catalog lacks."""
        vocabulary = snapshot.vocabulary
        withheld_mask = vocabulary.live_mask & (self._min_visitors > 1)
        withheld_mask &= ~vocabulary.has_visitors(self._min_visitors)
        if withheld_mask.any():
            if snapshot.catalog.segments:
                withheld_mask &= ~self.get_catalog_view(snapshot).listed_mask
            withheld_mask &= ~self._opaque_id_mask_cache.get_mask(vocabulary.names)
            if self._has_trial and _count_sessions(snapshot) < TRIAL_SESSION_COUNT:
                withheld_mask &= self._token_mask_cache.get_mask(vocabulary.names)
        return withheld_mask

    def match_patterns(self, vocabulary: PageVocabulary, patterns: tuple[str, ...]) -> Bools:
        """Return a mask of the pages that match any of `patterns`."""
        if (mask_cache := self._find_mask_cache(patterns)) is None:
            # Compile outside the lock, which `is_match_cached` takes on the event loop.
            mask_cache = PageMaskCache(PagePatterns(patterns, vocabulary.default_host).matches_page)
            with self._lock:
                mask_cache = self._pattern_mask_caches.setdefault(patterns, mask_cache)
        return mask_cache.get_mask(vocabulary.names)

    def is_match_cached(self, vocabulary: PageVocabulary, patterns: tuple[str, ...]) -> bool:
        """Return whether `match_patterns` can answer without testing any page name."""
        mask_cache = self._find_mask_cache(patterns)
        return mask_cache is not None and mask_cache.is_current(vocabulary.names)

    def _find_mask_cache(self, patterns: tuple[str, ...]) -> PageMaskCache | None:
        with self._lock:
            return self._pattern_mask_caches.get(patterns)


def _count_sessions(snapshot: ModelSnapshot) -> int:
    sessionizer = snapshot.state.sessionizer
    return sessionizer.closed_count + sessionizer.open_sessions.session_count
