"""The result of a strategy: each path's top pages and the rules that explain them, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nextpage.arrays import Array, Floats, Ints, concat_ranges
from nextpage.jit import kernel
from nextpage.jit.primitives import contains_page
from nextpage.sessions.paths import Paths

RULE_KINDS = (
    *("", "recent", "sequence", "visited", "after", "before", "neighbour", "fresh", "return", "any return"),
    *("ordered", "boolean"),
)
"""Indexed by a prediction's `kind`. Index 0 means that the page comes from popularity, without a rule."""
URL_KIND = -1
"""The `kind` of a page that has no rule either, and whose URL is in the current page's section or series."""

PREDICTION_DTYPE = np.dtype(
    [
        ("page", "i8"),
        ("probability", "f8"),
        ("kind", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("count", "i8"),
        ("confidence", "f8"),
    ]
)
"""A page and the rule that contributed most to it, whose antecedent is `RankedPages.antecedents[start:end]`."""

ALLOW_ALL = np.empty(0, bool)
"""Kernels take an empty mask in place of `allowed=None`."""
ROUNDING_SCALE = 1e6
"""Probabilities and confidences are rounded to 6 decimals."""
_SCALE_WITH_HEADROOM = 0.999 * ROUNDING_SCALE
"""Probabilities are rounded up, so none is 0. The headroom keeps the sum of 1,000 of them at most 1."""


class RankedPages(NamedTuple):
    predictions: Array
    """[paths, k] of `PREDICTION_DTYPE`, best first. `kind` and `probability` are 0 beyond a row's length."""
    lengths: Ints
    """[paths]: the number of predictions in each row."""
    antecedents: Ints
    """The page ids of all antecedents, concatenated."""

    @classmethod
    def allocate(cls, path_count: int, k: int) -> RankedPages:
        """Return a result with capacity for `k` predictions per path, and all lengths 0."""
        predictions = np.zeros((path_count, k), PREDICTION_DTYPE)
        return cls(predictions, np.zeros(path_count, np.int64), np.empty(0, np.int32))

    @classmethod
    def concat(cls, batches: Sequence[RankedPages]) -> RankedPages:
        predictions = np.concatenate([batch.predictions for batch in batches])
        batch_offsets = np.cumsum([0, *(len(batch.antecedents) for batch in batches[:-1])])
        row_offsets = batch_offsets.repeat([len(batch.lengths) for batch in batches])
        for field in ("start", "end"):
            predictions[field] += row_offsets[:, None]
        return cls(
            predictions,
            np.concatenate([batch.lengths for batch in batches]),
            np.concatenate([batch.antecedents for batch in batches]),
        )

    def take(self, rows: Sequence[int]) -> RankedPages:
        """Return the results at `rows`, with only the antecedents that they refer to."""
        predictions = self.predictions.take(rows, axis=0)
        starts, lengths = predictions["start"].ravel(), (predictions["end"] - predictions["start"]).ravel()
        antecedents = self.antecedents.take(concat_ranges(starts, lengths))
        predictions["end"] = lengths.cumsum().reshape(predictions.shape)
        predictions["start"] = predictions["end"] - lengths.reshape(predictions.shape)
        return RankedPages(predictions, self.lengths.take(rows), antecedents)

    def backfill_with_popular(
        self, excluded: Paths, residual_probabilities: Floats, popular_pages: Ints, view_shares: Floats
    ) -> None:
        """Append `popular_pages` to rows with fewer than k predictions, skipping each path's `excluded` pages.

        A page's probability is `view_shares[page] * residual_probabilities[path]`.
        """
        fallbacks = np.zeros(len(popular_pages), PREDICTION_DTYPE)
        fallbacks["page"], fallbacks["probability"] = popular_pages, view_shares.take(popular_pages)
        _backfill_paths(
            self.predictions, self.lengths, *excluded.to_kernel_arrays(), residual_probabilities, fallbacks
        )


@kernel
def _backfill_paths(
    predictions: Array,
    lengths: Ints,
    excluded_pages: Ints,
    excluded_lengths: Ints,
    residual_probabilities: Floats,
    fallbacks: Array,
) -> None:
    end = 0
    for row in range(len(lengths)):
        start, end = end, end + excluded_lengths[row]
        lengths[row] = backfill_path(
            predictions[row], lengths[row], excluded_pages[start:end], residual_probabilities[row], fallbacks
        )


@kernel
def backfill_path(
    predictions: Array, length: int, excluded_pages: Ints, residual_probability: float, fallbacks: Array
) -> int:
    """Append `fallbacks` to `predictions[:length]`, skipping duplicates, and return the new length.

    Their probabilities are scaled by `residual_probability` and capped at that of the last prediction.
    """
    max_probability = predictions[length - 1]["probability"] if length else 1.0
    initial_length = length
    for fallback in fallbacks:
        if length == len(predictions):
            break
        is_eligible = not contains_page(excluded_pages, fallback["page"])
        for rank in range(initial_length):
            is_eligible &= predictions[rank]["page"] != fallback["page"]
        if is_eligible:
            probability = round_up_probability(residual_probability * fallback["probability"])
            predictions[length] = fallback
            predictions[length]["probability"] = min(max_probability, probability)
            length += 1
    return length


@kernel
def round_up_probability(probability: float) -> float:
    return float(np.floor(probability * _SCALE_WITH_HEADROOM) + 1) / ROUNDING_SCALE
