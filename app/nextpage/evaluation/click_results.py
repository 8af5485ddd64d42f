"""A strategy's result for each click, and the metrics computed from those results."""

from dataclasses import dataclass
from typing import Self, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import Array, Bools, Columns, Floats, Ints
from nextpage.jit.threads import map_in_threads
from nextpage.ranking.blend.click_reservoir import mix_hash
from nextpage.ranking.strategy import Strategy
from nextpage.sessions.paths import Paths
from nextpage.sessions.url_locations import LocatedPaths

MAX_RANK = 20
MISS_RANK = 255
CALIBRATION_BINS = 10
"""The number of equal-width probability bins."""
TOP_PREDICTIONS = 3
"""The number of predictions per click whose probabilities are kept."""
_PATH_BATCH_SIZE = 4096
_NO_PREDICTION = -2
"""Equals neither a page id nor `UNKNOWN_PAGE`, so it is never a hit."""


@dataclass(frozen=True, eq=False)
class ClickResults(Columns):
    """One row per predicted click."""

    rank: NDArray[np.uint8]
    """The rank of the clicked page, from 1 to `MAX_RANK`, or `MISS_RANK`."""
    probability: Floats
    """Shape [clicks, TOP_PREDICTIONS]. 0 where there was no prediction, and NaN where it had no probability."""
    by_rule: Bools
    """Whether the top prediction came from a rule."""

    @classmethod
    def from_strategy(
        cls,
        strategy: Strategy,
        sessions: Paths,
        click_indices: Ints,
        unseen: bool,
        allowed_mask: Bools | None = None,
        unknown_locations: Ints | None = None,
    ) -> Self:
        """Predict `sessions.pages[click_indices]`, each from its session prefix. Equal prefixes are ranked once.

        `unknown_locations` has a row for each of `sessions.pages`: its location if it is unknown, and otherwise 0.
        """
        # A prefix's hash is the sum of the hashes of its (position, page) pairs.
        pair_hashes = mix_hash(
            (sessions.position << 32).view(np.uint64) + sessions.pages.astype(np.uint32) + 1
        )
        hash_sums = np.append(np.uint64(0), pair_hashes.cumsum())
        session_starts = click_indices - sessions.position.take(click_indices)
        prefix_hashes: Array = hash_sums.take(click_indices) - hash_sums.take(session_starts)
        if unknown_locations is not None:
            for field in unknown_locations.take(click_indices - 1, axis=0).T:
                prefix_hashes = mix_hash(prefix_hashes + field)
        _, first_indices, inverse = np.unique(prefix_hashes, return_index=True, return_inverse=True)
        prefix_ends, prefix_count = click_indices.take(first_indices), len(first_indices)
        pages = np.empty((prefix_count, MAX_RANK), np.int32)
        probability = np.zeros((prefix_count, TOP_PREDICTIONS), np.float32)
        by_rule = np.zeros(prefix_count, bool)
        # Prefixes with the same last pages read the same table rows, so they are batched together.
        order = np.lexsort([sessions.pages.take(prefix_ends - offset, mode="clip") for offset in (3, 2, 1)])

        def rank_batch(start: int) -> None:
            batch_indices = order[start : start + _PATH_BATCH_SIZE]
            prefixes = sessions.take_prefixes(prefix_ends.take(batch_indices))
            if unknown_locations is not None:
                locations = unknown_locations.take(prefix_ends.take(batch_indices) - 1, axis=0)
                prefixes = LocatedPaths(prefixes.pages, prefixes.lengths, locations)
            predictions, lengths, _ = strategy.rank_pages(prefixes, MAX_RANK, allowed_mask, unseen)
            filled_mask = np.arange(MAX_RANK) < lengths[:, None]
            pages[batch_indices] = np.where(filled_mask, predictions["page"], _NO_PREDICTION)
            probability[batch_indices] = predictions["probability"][:, :TOP_PREDICTIONS]
            by_rule[batch_indices] = predictions["kind"][:, 0] > 0

        list(map_in_threads(rank_batch, range(0, prefix_count, _PATH_BATCH_SIZE)))
        hit_mask = pages.take(inverse, axis=0) == sessions.pages.take(click_indices)[:, None]
        rank = np.where(hit_mask.any(1), hit_mask.argmax(1) + 1, MISS_RANK).astype(np.uint8)
        return cls(rank, probability[inverse], by_rule.take(inverse))

    def replace_rows(self, row_mask: Bools, replacements: Self) -> Self:
        """Return a copy in which the rows of `row_mask` are those of `replacements`."""
        columns = [column.copy() for column in self.get_columns().values()]
        for column, values in zip(columns, replacements.get_columns().values(), strict=True):
            column[row_mask] = values
        return type(self)(*columns)

    @property
    def reciprocal_rank(self) -> Floats:
        reciprocal: Floats = (self.rank <= MAX_RANK) / self.rank
        return reciprocal

    @property
    def has_probabilities(self) -> bool:
        return not np.isnan(self.probability).any()

    def compute_calibration_error(self) -> float:
        if not self.has_probabilities:
            return np.nan
        _, expected_hits, observed_hits = self.compute_calibration()
        return float(np.abs(expected_hits - observed_hits).sum() / len(self))

    def compute_calibration(self) -> tuple[Ints, Array, Array]:
        """Return the click count, expected hits and observed hits in each bin of the top probability."""
        top_probability = self.probability[:, 0]
        bins = np.minimum(top_probability * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
        return np.bincount(bins), np.bincount(bins, top_probability), np.bincount(bins, self.rank == 1)

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics over all clicks. A click without any prediction counts as a miss."""
        metrics: dict[str, SupportsFloat] = {
            **{f"hit@{k}": (self.rank <= k).mean() for k in (1, 3, MAX_RANK)},
            f"mrr@{MAX_RANK}": self.reciprocal_rank.mean(),
            "coverage": self.by_rule.mean(),
            "ece": self.compute_calibration_error(),
        }
        return {**{name: round(float(value), 6) for name, value in metrics.items()}, "predictions": len(self)}
