"""Kim's experiment: local models of earlier chunks predict the 2nd, 3rd and 4th pages of the next chunk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, get_args

import numpy as np

from nextpage.arrays import Floats, Hashes, Ints
from nextpage.choices import ModelName
from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.evaluation.published import METRICS, get_published_results
from nextpage.mining.chunk_models import ChunkModels
from nextpage.mining.contexts import extend_context
from nextpage.mining.rules import Rules
from nextpage.ranking.sar.rule_ranker import RuleRanker, build_rule_index
from nextpage.sessions.paths import Paths

KINDS = ("ordered", "boolean")
MODELS: tuple[ModelName, ...] = get_args(ModelName)
POSITIONS = (2, 3, 4)
MAX_CHUNKS = 100
_PAPER_CHUNK_COUNT = 20


@dataclass(frozen=True, eq=False)
class HitCounts:
    """One model's results. All arrays but `rule_counts` have shape [test chunks, POSITIONS]."""

    rule_counts: Ints
    """For each test chunk, the number of rules in the model that predicted it."""
    predictions: Ints
    hits: Ints
    rule_predictions: Ints
    """The predictions that came from a rule, not from popularity."""
    rule_hits: Ints

    def compute_metric(self, metric: str) -> Floats:
        """Return `accuracy`, `coverage` or `rule_accuracy`, with NaN where the denominator is 0."""
        numerator, denominator = {
            "accuracy": (self.hits, self.predictions),
            "coverage": (self.rule_predictions, self.predictions),
            "rule_accuracy": (self.rule_hits, self.rule_predictions),
        }[metric]
        fractions: Floats = np.where(denominator > 0, numerator / np.maximum(denominator, 1), np.nan)
        return fractions

    def compute_mean(self, metric: str) -> list[float]:
        """Return the mean of `metric` over the chunks for each position, as in the paper."""
        fractions = self.compute_metric(metric)
        chunk_counts = (~np.isnan(fractions)).sum(axis=0)
        means: list[float] = (np.nansum(fractions, axis=0) / np.maximum(chunk_counts, 1)).tolist()
        return means


class HoldoutSet:
    """A chunk's test cases: the first one, two or three pages of each record, and the page that followed."""

    def __init__(self, chunk: Paths, keys: Hashes) -> None:
        records = chunk.drop_revisits()
        target_indices = np.flatnonzero((records.position > 0) & (records.position < POSITIONS[-1]))
        self._position_indices = records.position[target_indices] - 1
        self._target_pages = records.pages[target_indices]
        prefix_hashes = np.zeros(len(target_indices), np.uint64)
        for offset in range(1, POSITIONS[-1]):
            page_keys = keys[records.pages.take(target_indices - offset, mode="clip")]
            in_prefix = offset <= self._position_indices + 1
            prefix_hashes = np.where(in_prefix, extend_context(prefix_hashes, page_keys), prefix_hashes)
        _, first_indices, self._prefix_indices = np.unique(
            prefix_hashes, return_index=True, return_inverse=True
        )
        self._distinct_prefixes = records.take_prefixes(target_indices[first_indices])

    def score_ranker(self, ranker: RuleRanker) -> list[Ints]:
        """Return the counts of predictions, hits, rule predictions and rule hits, each by position."""
        ranked = ranker.rank_pages(self._distinct_prefixes, 1)
        top_pages = np.where(ranked.lengths > 0, ranked.predictions["page"][:, 0], -1)
        rule_mask = (ranked.predictions["kind"][:, 0] > 0).take(self._prefix_indices)
        hit_mask = top_pages.take(self._prefix_indices) == self._target_pages
        masks = (np.ones_like(hit_mask), hit_mask, rule_mask, hit_mask & rule_mask)
        return [np.bincount(self._position_indices[mask], minlength=len(POSITIONS)) for mask in masks]


class KimExperiment:
    """The default `chunk_size` gives about 20 chunks. On msnbc, that is the paper's 50,000 records per chunk."""

    def __init__(
        self, sessions: Paths, keys: Hashes, page_count: int, options: Options, chunk_size: int | None = None
    ) -> None:
        self.sessions, self.keys, self.page_count, self.options = sessions, keys, page_count, options
        self.chunk_size = chunk_size or _round_up_to_two_digits(-(-len(sessions) // _PAPER_CHUNK_COUNT))
        self.kappa = options.get_min_cosine(page_count)
        starts = range(0, len(sessions), self.chunk_size)
        if len(starts) < 2:
            raise NextpageError(
                f"the experiment needs at least two chunks, but there are {len(sessions):,} sessions for a chunk "
                f"size of {self.chunk_size:,}: use a larger file or a smaller --chunk-size"
            )
        if len(starts) > MAX_CHUNKS:
            raise NextpageError(
                f"the experiment supports at most {MAX_CHUNKS} chunks, got {len(starts):,}: set --chunk-size to "
                f"{-(-len(sessions) // MAX_CHUNKS):,} or more, or use `nextpage evaluate`"
            )
        self.chunks = [sessions.take(slice(start, start + self.chunk_size)) for start in starts]
        self._holdout_sets = [HoldoutSet(chunk, keys) for chunk in self.chunks[1:]]

    @cached_property
    def hit_counts(self) -> dict[tuple[str, str], HitCounts]:
        """The results at `kappa`, by rule kind and model."""
        return {
            (kind, model): self.score_model(kind, model, [self.kappa])[0]
            for kind, model in product(KINDS, MODELS)
        }

    def score_model(self, kind: str, model: ModelName, kappas: Sequence[float]) -> list[HitCounts]:
        """Return the results of one model for each cosine threshold in `kappas`."""
        results, rule_counts = [], []
        for holdout, (rules, popularity) in zip(
            self._holdout_sets, self._mine_models(kind, model), strict=True
        ):
            indexes = (
                build_rule_index(kind, rules, self.keys, self.options.record_length, kappa)
                for kappa in kappas
            )
            results.append(
                [holdout.score_ranker(RuleRanker([index], popularity, self.keys)) for index in indexes]
            )
            rule_counts.append(len(rules))
        counts = np.array(results).transpose(1, 2, 0, 3)  # Shape [kappas, 4 counts, test chunks, positions].
        return [HitCounts(np.array(rule_counts), *kappa_counts) for kappa_counts in counts]

    def build_rows(self) -> list[dict[str, Any]]:
        """Return a row for each rule kind, model and position.

        `rules` is the mean rule count for the `simple` model, and the final count for the cumulative models.
        """
        rows = []
        for (kind, model), counts in self.hit_counts.items():
            rule_count = (
                round(counts.rule_counts.mean()) if model == "simple" else int(counts.rule_counts[-1])
            )
            rows += [
                {
                    "representation": kind,
                    "model": model,
                    "position": position,
                    **{metric: counts.compute_mean(metric)[column] for metric in METRICS},
                    "rules": rule_count,
                    "predictions": int(counts.predictions[:, column].sum()),
                    "paper": get_published_results(kind, model, position),
                }
                for column, position in enumerate(POSITIONS)
            ]
        return rows

    def _mine_models(self, kind: str, model: ModelName) -> Iterator[tuple[Rules, Floats]]:
        """Yield the rules and the page popularity after each chunk but the last."""
        chunk_models = ChunkModels(self.options, self.chunk_size, model)
        for chunk in self.chunks[:-1]:
            chunk_models.add_sessions(chunk)
            yield (
                chunk_models.mine_rules(kind, self.keys, self.page_count),
                chunk_models.get_popularity(self.keys),
            )


def _round_up_to_two_digits(value: int) -> int:
    """Round `value` up to two significant digits, and to at least 1."""
    unit: int = 10 ** max(0, len(str(value)) - 2)
    return max(1, -(-value // unit) * unit)
