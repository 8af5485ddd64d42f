"""Answers queries from a snapshot. Every transport (HTTP, Kafka, Redis, CLI and Python) uses this class."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from threading import Lock
from typing import Any

import numpy as np

from nextpage.arrays import Bools, Floats
from nextpage.bounded_cache import BoundedCache
from nextpage.ingest.page_view_builder import hash_visitor
from nextpage.jit.threads import map_in_threads
from nextpage.predict.answer_list import AnswerList
from nextpage.predict.host_fallback import rank_with_host_fallback
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.page_id_resolver import PageIdResolver
from nextpage.predict.prediction_decoder import PredictionDecoder
from nextpage.predict.prediction_encoder import encode_predictions
from nextpage.predict.query import Answer, Query
from nextpage.predict.selection import PageSelector, Selection, to_pattern_tuple
from nextpage.ranking.blend import Blend
from nextpage.ranking.ranked_pages import ROUNDING_SCALE, RankedPages
from nextpage.ranking.sar.hybrid import Hybrid
from nextpage.ranking.sar.strategy import Sar
from nextpage.ranking.strategy import Strategy
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.sessions.url_locations import LOCATION_SIZE, LocatedPaths
from nextpage.sessions.vocabulary_builder import hash_vocabulary_host
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.urls.canonical import hash_page

_PAGE_ID_CACHE_BYTES = 12 << 20
_PREDICTIONS_PER_BATCH = 10_000
_STRATEGY_FACTORIES: dict[str, Callable[[ModelSnapshot], Strategy]] = {
    "blend": Blend,
    "sar": Sar,
    "hybrid": Hybrid,
}

type ResolvedPath = tuple[tuple[int, ...], tuple[str, ...]]
"""A path's page ids and, only if one is `UNKNOWN_PAGE`, its pages as the query gave them."""


class Predictor:
    """Answers queries from one snapshot. Reuse the previous snapshot's `page_filter` to keep its caches."""

    def __init__(self, snapshot: ModelSnapshot, page_filter: PageFilter | None = None) -> None:
        self.snapshot = snapshot
        self.page_filter = page_filter or PageFilter(snapshot.options)
        self._has_catalog = bool(snapshot.state.catalog.segments)
        self._strategies: dict[str, Strategy] = {}
        self._strategy_lock = Lock()
        self._page_id_cache = BoundedCache(
            PageIdResolver(self.page_filter.normalizer, snapshot.vocabulary).resolve_page_id,
            _PAGE_ID_CACHE_BYTES,
        )

    def answer_query(self, query: Query) -> Answer:
        """Raises `NextpageError` if `query.path` contains an invalid page."""
        answer = self.answer_resolved([self.resolve_path(query.path, query.visitor)], query)[0]
        answer.id = query.id
        return answer

    def answer_many(self, raw_paths: Sequence[Sequence[str]], query: Query) -> AnswerList:
        """Answer `query` for each of `raw_paths`, which replace `query.path`. Equal paths are ranked once."""
        paths: list[ResolvedPath] = []
        row_by_path: dict[ResolvedPath, int] = {}

        def resolve_distinct_paths() -> Iterator[ResolvedPath]:
            for raw_path in raw_paths:
                paths.append(path := self.resolve_path(raw_path, query.visitor))
                if path not in row_by_path:
                    row_by_path[path] = len(row_by_path)
                    yield path

        selection, batch_size = self._select_pages(query), _PREDICTIONS_PER_BATCH // query.k
        rank_batch = partial(self._rank_paths, query=query, selection=selection)
        if len(raw_paths) <= batch_size:
            ranked = rank_batch(list(resolve_distinct_paths()))
        else:  # Later paths are resolved while other threads rank the earlier ones.
            batches = batched(resolve_distinct_paths(), batch_size, strict=False)
            ranked = RankedPages.concat(list(map_in_threads(rank_batch, batches)))
        return AnswerList(
            len(paths),
            lambda block: self._build_answers(
                ranked.take([row_by_path[path] for path in paths[block]]), paths[block], query, selection
            ),
        )

    def answer_resolved(
        self, paths: Sequence[ResolvedPath], query: Query, fallback_host: int | None = None
    ) -> list[Answer]:
        """Answer `query` with a null id for each of `paths`, which replace its `path` and `visitor`."""
        selection = self._select_pages(query)
        return self._build_answers(
            self._rank_paths(paths, query, selection, fallback_host), paths, query, selection
        )

    def encode_answers(self, paths: Sequence[ResolvedPath], query: Query) -> list[bytes]:
        """Return the JSON of each answer of `answer_resolved`."""
        is_blend = (query.strategy or self.snapshot.options.strategy) == "blend"  # Only it rounds its values.
        if self._has_catalog or not is_blend or not len(self._decoder.visible_names):
            return list(map(Answer.to_json, self.answer_resolved(paths, query)))
        ranked = self._rank_paths(paths, query, self._select_pages(query))
        json_arrays = encode_predictions(ranked, self._decoder.visible_names)
        return list(map(Answer.to_json, self._wrap_predictions(json_arrays, paths, query)))

    def answer_fallback(self, host: str, query: Query) -> Answer:
        """Answer `query` for an empty path on `host`, which is one of `PageVocabulary.list_hosts`."""
        host_hash = hash_vocabulary_host(host, self.snapshot.vocabulary.default_host)
        return self.answer_resolved([((), ())], query, host_hash)[0]

    def is_warm(self, query: Query) -> bool:
        """Return whether the strategy and the masks that `query` needs are cached.

        If they are not, a server should answer `query` on another thread than the event loop.
        """
        vocabulary = self.snapshot.vocabulary
        if self._has_catalog and (query.only or query.exclude or query.where):
            if not self._selector.find_selection(self._selector.get_filters(query)):
                return False
        else:
            for patterns in query.only, query.exclude:
                if patterns and not self.page_filter.is_match_cached(vocabulary, to_pattern_tuple(patterns)):
                    return False
        return (query.strategy or self.snapshot.options.strategy) in self._strategies

    def get_options_key(self, query: Query) -> Hashable:
        """Return all that the answer to `query` depends on, except for its id and its `ResolvedPath`."""
        has_catalog = self._has_catalog or query.has_catalog_filter
        filters = self._selector.get_filters(query) if has_catalog else (query.only, query.exclude)
        return query.k, query.strategy, query.unseen, filters

    def warm_up_catalog(self) -> None:
        """Build the indexes that the first query with a catalog filter would otherwise wait for."""
        if self._has_catalog:
            self.answer_query(Query(max_age=0))

    @cached_property
    def _selector(self) -> PageSelector:
        return PageSelector(self.snapshot, self.page_filter, self.visible_mask)

    def get_strategy(self, name: str) -> Strategy:
        """Return the strategy called `name`, which is built on first use."""
        if name not in self._strategies:
            with self._strategy_lock:
                if name not in self._strategies:
                    self._strategies[name] = _STRATEGY_FACTORIES[name](self.snapshot)
        return self._strategies[name]

    @cached_property
    def hidden_mask(self) -> Bools | None:
        """A mask of the pages that match the model's hidden patterns, or None if it has no such patterns."""
        patterns = self.snapshot.state.hidden_patterns
        return self.page_filter.match_patterns(self.snapshot.vocabulary, patterns) if patterns else None

    @cached_property
    def visible_mask(self) -> Bools | None:
        """A mask of the pages that any answer may contain, or None if all may."""
        return self.page_filter.get_visible_mask(self.snapshot, self.hidden_mask)

    def get_page_id(self, page: str) -> int | None:
        """Normalize `page` and return its id, `UNKNOWN_PAGE`, or None if ingestion would skip it."""
        return self._page_id_cache[page]

    def resolve_path(self, raw_path: Sequence[str], visitor: str | None = None) -> ResolvedPath:
        """Resolve the open session of `visitor`, followed by `raw_path`. Reloads and skipped pages are dropped."""
        path = []
        if visitor is not None:
            path = self.snapshot.get_session_path(hash_visitor(visitor, self.snapshot.state.salt))
        previous_page, page_id_cache = None, self._page_id_cache
        for page in raw_path:
            page_id = page_id_cache[page]
            # All unknown pages share one id, so their reloads are detected by name.
            is_reload = page == previous_page if page_id == UNKNOWN_PAGE else path and page_id == path[-1]
            if page_id is not None and not is_reload:
                path.append(page_id)
            previous_page = page
        return tuple(path), tuple(raw_path) if UNKNOWN_PAGE in path else ()

    def _select_pages(self, query: Query) -> Selection | None:
        has_filter = self._has_catalog or query.only or query.exclude or query.has_catalog_filter
        return self._selector.select_pages(query) if has_filter else None

    def _rank_paths(
        self,
        paths: Sequence[ResolvedPath],
        query: Query,
        selection: Selection | None,
        fallback_host: int | None = None,
    ) -> RankedPages:
        strategy = self.get_strategy(query.strategy or self.snapshot.options.strategy)
        allowed_mask = selection.allowed_mask if selection else self.visible_mask
        vocabulary, id_paths = self.snapshot.vocabulary, self._build_id_paths(paths)
        if len(vocabulary.hosts) <= 1 or query.candidates is not None:
            return strategy.rank_pages(id_paths, query.k, allowed_mask, query.unseen)
        hosts = [self._find_fallback_host(path) if fallback_host is None else fallback_host for path in paths]
        return rank_with_host_fallback(
            lambda subset, mask: strategy.rank_pages(subset, query.k, mask, query.unseen),
            id_paths,
            allowed_mask,
            np.array(hosts, np.uint64),
            vocabulary.url_variants.host,
        )

    def _build_id_paths(self, paths: Sequence[ResolvedPath]) -> Paths:
        """Return the page ids of `paths`, with the location of each current page that is unknown."""
        id_paths = Paths.from_lists([page_ids for page_ids, _ in paths])
        rows = [
            row for row, (page_ids, raw_path) in enumerate(paths) if raw_path and page_ids[-1] == UNKNOWN_PAGE
        ]
        if not rows:
            return id_paths
        names = (
            self.page_filter.normalizer.normalize_page(self._find_current_page(paths[row][1])) for row in rows
        )
        locations = np.zeros((len(paths), LOCATION_SIZE), np.uint32)
        locations[rows] = self.snapshot.vocabulary.locate_pages(
            name if isinstance(name, str) else "" for name in names
        )
        return LocatedPaths(id_paths.pages, id_paths.lengths, locations)

    def _find_current_page(self, raw_path: Sequence[str]) -> str:
        """Return the last page of `raw_path` that ingestion would not skip, or an empty string."""
        return next((page for page in raw_path[::-1] if self._page_id_cache[page] is not None), "")

    def _find_fallback_host(self, path: ResolvedPath) -> int:
        """Return the hash of the host of the last page of `path`, or else of the primary host."""
        vocabulary, (page_ids, raw_path) = self.snapshot.vocabulary, path
        if page_ids and page_ids[-1] != UNKNOWN_PAGE:
            return int(vocabulary.url_variants.host.item(page_ids[-1]))
        page = self._find_current_page(raw_path)
        if (
            "://" in page
            and (host := hash_page(page.strip(), vocabulary.default_host)[0]) in vocabulary.hosts
        ):
            return host
        return vocabulary.primary_host_hash

    def _build_answers(
        self, ranked: RankedPages, paths: Sequence[ResolvedPath], query: Query, selection: Selection | None
    ) -> list[Answer]:
        prediction_lists = self._decoder.decode_predictions(ranked)
        if selection and self._has_catalog:
            for predictions, page_ids, (path, raw_path) in zip(
                prediction_lists, ranked.predictions["page"].tolist(), paths, strict=True
            ):
                self._selector.view.describe_predictions(predictions, page_ids)
                if len(predictions) < query.k:
                    page = path[-1] if path else UNKNOWN_PAGE
                    self._selector.append_cold_pages(predictions, selection, page, raw_path, query)
        return self._wrap_predictions(prediction_lists, paths, query)

    def _wrap_predictions(
        self, prediction_lists: Sequence[Any], paths: Sequence[ResolvedPath], query: Query
    ) -> list[Answer]:
        """Each of `prediction_lists` is a `list[Prediction]`, or its raw JSON if the answer is only to be encoded."""
        strategy_name, as_of = query.strategy or self.snapshot.options.strategy, self.snapshot.as_of
        get_exit_probability, page_id_cache = self._exit_probabilities.item, self._page_id_cache
        return [
            Answer(
                None,
                strategy_name,
                as_of,
                predictions,
                get_exit_probability(page_ids[-1] if page_ids else UNKNOWN_PAGE),
                [name for name in dict.fromkeys(raw_path) if page_id_cache[name] == UNKNOWN_PAGE]
                if raw_path
                else [],
            )
            for predictions, (page_ids, raw_path) in zip(prediction_lists, paths, strict=True)
        ]

    @cached_property
    def _exit_probabilities(self) -> Floats:
        """Rounded like the other probabilities of an answer."""
        return np.rint(self.snapshot.exit_probabilities.astype(np.float64) * ROUNDING_SCALE) / ROUNDING_SCALE

    @cached_property
    def _decoder(self) -> PredictionDecoder:
        return PredictionDecoder(self.snapshot.vocabulary.names, self.visible_mask)
