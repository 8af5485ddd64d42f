"""Scores a predictor of the caller's own on the same clicks as the strategies."""

from collections.abc import Iterable, Set
from functools import cache
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from nextpage.arrays import Bools, Ints
from nextpage.errors import NextpageError
from nextpage.evaluation.click_results import MAX_RANK, MISS_RANK, TOP_PREDICTIONS, ClickResults
from nextpage.predict.query import Answer
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.sessions.session_log import SessionLog
from nextpage.urls.page_normalizer import PageNormalizer

_RESULT_HINT = "expected pages or (page, probability) pairs, best first, or a dict of probabilities by page"


class CustomPredictor:
    """Adapts a function of a path, or an object with `predict(path, k)` and optionally `learn(sessions)`."""

    def __init__(self, name: str, predictor: Any, normalizer: PageNormalizer) -> None:
        if isinstance(predictor, type) or not (hasattr(predictor, "predict") or callable(predictor)):
            raise NextpageError(
                f"predictors[{name!r}]: expected a function of a path, or an instance with predict(path, k)"
            )
        self._name, self._predictor, self._normalizer = name, predictor, normalizer
        self.can_learn = hasattr(predictor, "learn")

    def learn_sessions(self, log: SessionLog, session_indices: Ints) -> None:
        if self.can_learn and len(session_indices):
            self._predictor.learn(log.paths.take(session_indices).tolist(log.vocabulary.names))

    def score_clicks(
        self, log: SessionLog, sessions: Paths, target_indices: Ints, unseen: bool, withheld_mask: Bools
    ) -> ClickResults:
        """Predict `sessions.pages[target_indices]`, each from its session prefix. Page ids are those of `log`.

        As for the strategies, pages of `withheld_mask` are dropped from a ranking and, with `unseen`, so are
        the pages of the prefix.
        """

        @cache
        def find_page_id(page: str) -> int:
            name = self._normalizer.normalize_page(page)
            return log.vocabulary.find_page_id(name) if isinstance(name, str) else UNKNOWN_PAGE

        click_count, names = len(target_indices), log.vocabulary.names.tolist()
        rank, by_rule = np.full(click_count, MISS_RANK, np.uint8), np.zeros(click_count, bool)
        probability = np.zeros((click_count, TOP_PREDICTIONS), np.float32)
        withheld_ids = set(np.flatnonzero(withheld_mask).tolist())
        pages, path_lengths = sessions.pages.tolist(), sessions.position.take(target_indices).tolist()
        for index, end in enumerate(target_indices.tolist()):
            path, target = pages[end - path_lengths[index] : end], pages[end]
            visited_ids = set(path) if unseen else set()
            ranking = [
                (page_id, page_probability)
                for page, page_probability in self._predict([names[id_] for id_ in path], len(visited_ids))
                if (page_id := find_page_id(page)) not in visited_ids and page_id not in withheld_ids
            ][:MAX_RANK]
            if not ranking:
                continue
            page_ids, probabilities = zip(*ranking, strict=True)
            by_rule[index] = True
            probability[index, : len(ranking)] = probabilities[:TOP_PREDICTIONS]
            if target != UNKNOWN_PAGE and target in page_ids:
                rank[index] = page_ids.index(target) + 1
        return ClickResults(rank, probability, by_rule)

    def _predict(self, path: list[str], extra_count: int) -> list[tuple[str, float]]:
        """Return up to `MAX_RANK + extra_count` pages, each with its probability, or NaN if it has none."""
        k, predictor = MAX_RANK + extra_count, self._predictor
        result = predictor.predict(path, k) if hasattr(predictor, "predict") else predictor(path)
        if isinstance(result, Answer):
            return [(prediction.page, prediction.probability) for prediction in result.predictions]
        if hasattr(result, "items"):  # A mapping or a pandas Series.
            return sorted(map(self._parse_item, result.items()), key=lambda item: -item[1])[:k]
        if not isinstance(result, Iterable) or isinstance(result, str | bytes | Set):
            raise NextpageError(f"predictors[{self._name!r}] returned {repr(result)[:40]}: {_RESULT_HINT}")
        return list(map(self._parse_item, islice(result, k)))

    def _parse_item(self, item: Any) -> tuple[str, float]:
        match item:
            case str() | Integral():
                return str(item), np.nan
            case [str() | Integral() as page, Real() as probability] if 0 <= float(probability) <= 1:
                return str(page), float(probability)
        raise NextpageError(
            f"predictors[{self._name!r}] returned the item {repr(item)[:60]}: {_RESULT_HINT}; "
            "a page is a string or an integer, and a probability is from 0 to 1"
        )
