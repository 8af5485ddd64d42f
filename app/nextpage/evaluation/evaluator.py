"""Holdout and prequential evaluation: each click is predicted by a model that has not learned it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nextpage.arrays import SECOND, Bools, Ints, mark_first_occurrences, mark_run_starts, stable_argsort
from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.evaluation.click_results import ClickResults
from nextpage.evaluation.custom_predictor import CustomPredictor
from nextpage.evaluation.exit_results import ExitResults
from nextpage.ingest.page_views import PageViews, compute_witnesses
from nextpage.jit.threads import map_in_threads
from nextpage.learning.chunked_learning import add_learned_sessions, build_snapshot
from nextpage.learning.learner import Learner
from nextpage.mining.chunk_models import ChunkModels
from nextpage.predict.page_filter import PageFilter
from nextpage.predict.predictor import Predictor
from nextpage.ranking.baselines import BASELINES
from nextpage.ranking.blend.click_reservoir import mix_hash
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.sessions.session_log import SessionLog, read_sessions
from nextpage.sessions.url_locations import LOCATION_SIZE

MIN_CHUNK_FRACTION = 0.05
"""Windows are merged until a chunk has this fraction of the clicks before it, which bounds the chunk count."""


@dataclass(frozen=True, eq=False)
class EvaluationResults:
    """`time`, `position` and each of `click_results` have one row per predicted click."""

    time: Ints
    position: Ints
    """The number of pages before the click in its session."""
    click_results: dict[str, ClickResults]
    """By the name of the strategy or baseline."""
    exit_results: ExitResults
    last_page_results: dict[str, ClickResults]
    """The predictions on the last page of each session. They have no rows without `simulates_prefetching`."""
    frozen: bool
    """True for a holdout evaluation, in which the model does not learn the test data."""

    def compute_scores(self) -> dict[str, dict[str, float]]:
        exit_metrics = {"exit_ece": round(self.exit_results.compute_calibration_error(), 6)}
        return {
            name: results.compute_metrics() | exit_metrics for name, results in self.click_results.items()
        }

    def simulate_prefetching(self, name: str, threshold: float) -> tuple[float, float]:
        """Return the hits and the wasted loads per click of the strategy or baseline `name`."""
        return self.exit_results.simulate_prefetching(
            self.click_results[name], self.last_page_results[name], threshold
        )


class _Chunk(NamedTuple):
    """The targets that one version of the model predicts: `sessions.pages[target_indices]`."""

    predictor: Predictor
    sessions: Paths
    unknown_locations: Ints
    target_indices: Ints
    exit_mask: Bools
    """[targets]: whether the session has ended instead."""
    allowed_mask: Bools | None
    custom_results: dict[str, ClickResults]


class Evaluator:
    """Scores `strategies`, the baselines and the caller's `predictors`. Call `run` only once.

    With `chunk_models`, `sar` and `hybrid` use Kim's local models. With `first_visits`, sessions keep only
    the first visit to each page, and no visited page is predicted. With `simulates_prefetching`, the last page
    of each session gets predictions too.
    """

    def __init__(
        self,
        options: Options,
        strategies: Sequence[str],
        first_visits: bool,
        chunk_models: ChunkModels | None,
        simulates_prefetching: bool = False,
        predictors: Mapping[str, Any] | None = None,
    ) -> None:
        self._simulates_prefetching = simulates_prefetching
        self._page_filter = PageFilter(options, is_offline=True)
        self._options, self._first_visits, self._chunk_models = options, first_visits, chunk_models
        self._learner = Learner(options, fits_weights="blend" in strategies)
        self._predicted_click_indices: list[Ints] = []
        self._built_in_names = list(dict.fromkeys((*strategies, *BASELINES)))
        self._custom_predictors = {
            name: CustomPredictor(name, predictor, self._page_filter.normalizer)
            for name, predictor in (predictors or {}).items()
        }
        names = (*self._built_in_names, *self._custom_predictors)
        self._chunk_results: dict[str, list[ClickResults]] = {name: [] for name in names}
        self._last_page_results: dict[str, list[ClickResults]] = {name: [] for name in self._chunk_results}
        self._exit_results: list[ExitResults] = []
        self.on_progress: Callable[[int, int], None] = lambda processed_count, total_count: None
        """Called with the number of clicks processed and the total number."""
        self.drop_counts: Mapping[str, int] = self._learner.drop_counts
        """The number of records in `train` that were not clicks, by reason."""

    def run(self, train: Iterable[PageViews], test: Iterable[PageViews] | None = None) -> EvaluationResults:
        """Learn `train`, then predict `test`. Without `test`, predict each chunk of `train`, then learn it."""
        log = self._read_log(train if test is None else test)
        chunks = self._run_prequential(log) if test is None else self._run_holdout(train, log)
        # A chunk is scored from an immutable snapshot, while the learner continues with the next ones.
        # A holdout set is one chunk, so its batches are scored in threads instead.
        score_chunk = self._score_strategies
        for chunk, results_by_name in (
            map_in_threads(score_chunk, chunks) if test is None else map(score_chunk, chunks)
        ):
            for name, results in (results_by_name | chunk.custom_results).items():
                self._chunk_results[name].append(results.take(~chunk.exit_mask))
                self._last_page_results[name].append(results.take(chunk.exit_mask))
        if not any(map(len, self._predicted_click_indices)):
            hint = " after the first chunk; lower --chunk-size" if self._chunk_models and test is None else ""
            raise NextpageError(f"nothing to predict: no session has a second page{hint}")
        click_indices = np.concatenate(self._predicted_click_indices)
        return EvaluationResults(
            log.times.take(click_indices),
            log.paths.position.take(click_indices),
            {name: ClickResults.concat(results) for name, results in self._chunk_results.items()},
            ExitResults.concat(self._exit_results),
            {name: ClickResults.concat(results) for name, results in self._last_page_results.items()},
            frozen=test is not None,
        )

    def _run_prequential(self, log: SessionLog) -> Iterator[_Chunk]:
        self.drop_counts = log.drop_counts
        for chunk_index, click_indices in enumerate(self._split_into_chunks(log)):
            if chunk_index or not self._chunk_models:
                page_id_map = self._learner.get_vocabulary().map_ids_from(log.vocabulary)
                yield from self._prepare_chunk(log, click_indices, page_id_map)
            self._learn_clicks(log, click_indices)

    def _run_holdout(self, train: Iterable[PageViews], log: SessionLog) -> Iterator[_Chunk]:
        self._learn_training_data(train)
        find_page_id = self._learner.get_vocabulary().find_page_id
        page_id_map = np.fromiter(map(find_page_id, log.vocabulary.names.tolist()), np.int32)
        yield from self._prepare_chunk(log, np.arange(len(log.times)), page_id_map)

    def _read_log(self, batches: Iterable[PageViews]) -> SessionLog:
        log = read_sessions(batches, self._options)
        if not self._first_visits:
            return log
        first_visit_mask = mark_first_occurrences(log.paths.path_index, log.paths.pages)
        return replace(log, paths=log.paths.filter_pages(first_visit_mask), times=log.times[first_visit_mask])

    def _split_into_chunks(self, log: SessionLog) -> Iterator[Ints]:
        """Yield each chunk's clicks in time order, as indices into `log.times`."""
        if self._chunk_models:
            chunk_size = self._chunk_models.chunk_size
            for indices in np.split(np.arange(len(log.times)), log.paths.starts[chunk_size::chunk_size]):
                yield indices.take(np.argsort(log.times.take(indices), kind="stable"))
            return
        order = stable_argsort(log.times - log.times.min(initial=0))
        windows = log.times.take(order) // round(self._options.window * SECOND)
        boundaries, start = np.append(np.flatnonzero(mark_run_starts(windows)), len(order)), 0
        while start < len(order):
            boundary_index = boundaries.searchsorted(start * (1 + MIN_CHUNK_FRACTION), "right")
            end = int(boundaries.take(boundary_index, mode="clip"))
            yield order[start:end]
            self.on_progress(end, len(order))
            start = end

    def _learn_training_data(self, batches: Iterable[PageViews]) -> None:
        can_learn = any(predictor.can_learn for predictor in self._custom_predictors.values())
        if self._first_visits or self._chunk_models:
            log = self._read_log(batches)
            self.drop_counts = log.drop_counts
            self._learn_clicks(log, np.argsort(log.times, kind="stable"))
        else:
            if can_learn:
                log = self._read_log(batches := list(batches))
                self._learn_custom_sessions(log, np.arange(len(log.paths)))
            for views in batches:
                self._learner.learn_views(views)
        self._learner.close_sessions()
        if not self._learner.progress.learned_count:
            raise NextpageError("nothing to learn: the training data has no page view")

    def _learn_clicks(self, log: SessionLog, click_indices: Ints) -> None:
        """Replay the clicks at `click_indices`, with each session of `log` as a separate visitor."""
        session_indices, click_count = log.paths.path_index.take(click_indices), len(click_indices)
        self._learner.learn_views(
            PageViews.from_columns(
                outcome=np.zeros(click_count, np.uint8),
                time=log.times.take(click_indices),
                visitor=mix_hash(session_indices.astype(np.uint64)),
                witness=compute_witnesses(log.visitor.take(session_indices)),
                page=log.vocabulary.names.take(log.paths.pages.take(click_indices)),
            )
        )
        is_last = log.paths.position.take(click_indices) == log.paths.lengths.take(session_indices) - 1
        self._learn_custom_sessions(log, np.sort(session_indices[is_last]))
        if self._chunk_models and click_count:
            self._learner.close_sessions()
            sessions = log.paths.take(np.unique(session_indices))
            add_learned_sessions(self._chunk_models, self._learner, sessions, log.vocabulary)

    def _learn_custom_sessions(self, log: SessionLog, session_indices: Ints) -> None:
        for predictor in self._custom_predictors.values():
            predictor.learn_sessions(log, session_indices)

    def _prepare_chunk(self, log: SessionLog, view_indices: Ints, page_id_map: Ints) -> Iterator[_Chunk]:
        """Yield a chunk, if it has targets: the views that start no session, and what follows each that ends one.

        `page_id_map` maps page ids of `log` to the model's.
        """
        if not len(view_indices):
            return
        session_indices, inverse = np.unique(log.paths.path_index.take(view_indices), return_inverse=True)
        sessions, positions = log.paths.take(session_indices), log.paths.position.take(view_indices)
        is_click, is_last = positions > 0, positions == sessions.lengths.take(inverse) - 1
        # Each session gets an unknown page after its last, as the target of the prediction there.
        ends = sessions.lengths.cumsum()
        pages = np.insert(page_id_map.take(sessions.pages), ends, UNKNOWN_PAGE)
        log_sessions = Paths(np.insert(sessions.pages, ends, UNKNOWN_PAGE), sessions.lengths + 1)
        sessions = Paths(pages, log_sessions.lengths)
        indices = sessions.starts.take(inverse) + positions
        target_indices = np.append(indices[is_click], indices[is_last] + 1)
        is_exit = np.arange(len(target_indices)) >= is_click.sum()

        snapshot = build_snapshot(self._learner.dump_state(), self._options, self._chunk_models)
        exit_probabilities = snapshot.exit_probabilities.take(pages.take(target_indices - 1))
        self._exit_results.append(ExitResults(exit_probabilities, is_exit))
        self._predicted_click_indices.append(view_indices[is_click])
        if not self._simulates_prefetching:
            target_indices, is_exit = target_indices[~is_exit], is_exit[~is_exit]
        if len(target_indices):
            withheld_mask = self._page_filter.get_withheld_mask(snapshot)
            log_withheld_mask = np.isin(page_id_map, np.flatnonzero(withheld_mask))
            custom_results = {
                name: predictor.score_clicks(
                    log, log_sessions, target_indices, self._first_visits, log_withheld_mask
                )
                for name, predictor in self._custom_predictors.items()
            }
            predictor = Predictor(snapshot, self._page_filter)
            if self._chunk_models:  # The next chunk changes the local models, so their rules are mined now.
                for name in self._built_in_names[: -len(BASELINES)]:
                    predictor.get_strategy(name)
            allowed_mask = ~withheld_mask if withheld_mask.any() else None
            locations = _locate_unknown_pages(log.vocabulary, snapshot.vocabulary, log_sessions.pages, pages)
            yield _Chunk(
                predictor, sessions, locations, target_indices, is_exit, allowed_mask, custom_results
            )

    def _score_strategies(self, chunk: _Chunk) -> tuple[_Chunk, dict[str, ClickResults]]:
        predictor, sessions, target_indices = chunk.predictor, chunk.sessions, chunk.target_indices
        snapshot, filters = predictor.snapshot, (self._first_visits, chunk.allowed_mask)
        results: dict[str, ClickResults] = {}
        for name in self._built_in_names:
            strategy = BASELINES[name](snapshot) if name in BASELINES else predictor.get_strategy(name)
            if name == "hybrid" and (sar_results := results.get("sar")):
                # `hybrid` equals `sar` wherever an ordered rule matches, so only the other clicks are predicted.
                fallback_mask = ~sar_results.by_rule
                fallback_results = ClickResults.from_strategy(
                    strategy, sessions, target_indices[fallback_mask], *filters
                )
                results[name] = sar_results.replace_rows(fallback_mask, fallback_results)
            else:
                locations = chunk.unknown_locations if name == "blend" else None
                results[name] = ClickResults.from_strategy(
                    strategy, sessions, target_indices, *filters, locations
                )
        return chunk, results


def _locate_unknown_pages(
    log_vocabulary: PageVocabulary, vocabulary: PageVocabulary, log_pages: Ints, pages: Ints
) -> Ints:
    """Return the location of each of `log_pages` whose id in `vocabulary`, `pages`, is unknown, and otherwise 0."""
    locations = np.zeros((len(pages), LOCATION_SIZE), np.uint32)
    indices = np.flatnonzero((pages == UNKNOWN_PAGE) & (log_pages != UNKNOWN_PAGE))
    distinct_pages, inverse = np.unique(log_pages.take(indices), return_inverse=True)
    locations[indices] = vocabulary.locate_pages(log_vocabulary.names.take(distinct_pages).tolist())[inverse]
    return locations
