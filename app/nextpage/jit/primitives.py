"""Small shared kernels: membership, top-k selection and the logarithm."""

import numpy as np

from nextpage.arrays import Floats, Hashes, Ints
from nextpage.jit import kernel, noalloc_kernel

_LOG_2, _SQRT_HALF_BITS = np.log(2), np.sqrt(0.5).view(np.int64)


@noalloc_kernel
def contains_page(pages: Ints, page: int) -> bool:
    found = False
    for other_page in pages:
        found |= other_page == page
    return found


@kernel
def select_top_k(scores: Floats, pages: Ints, page_keys: Hashes, k: int) -> Ints:
    """Return the indices of the `k` highest positive `scores`, in descending order of score.

    Ties go to the lower `page_keys[pages[index]]`. Scores are compared as float32, which hides the rounding
    error from the order of summation.
    """
    top_indices, top_scores = np.empty(k + 1, np.int64), np.empty(k + 1, np.float32)
    count, min_score = 0, np.float32(1e-37)
    for index in range(len(scores)):
        score = np.float32(scores[index])
        if score < min_score:
            continue
        rank = count
        while rank and (
            top_scores[rank - 1] < score
            or (
                top_scores[rank - 1] == score
                and page_keys[pages[top_indices[rank - 1]]] > page_keys[pages[index]]
            )
        ):
            top_indices[rank], top_scores[rank] = top_indices[rank - 1], top_scores[rank - 1]
            rank -= 1
        top_indices[rank], top_scores[rank] = index, score
        count = min(count + 1, k)
        if count == k:
            min_score = top_scores[count - 1]
    return top_indices[:count]


@noalloc_kernel
def log_in_place(values: Floats) -> None:
    """Replace the positive float64 `values` by their logarithms, to within 1e-10. Unlike `log`, it vectorizes."""
    for index in range(len(values)):
        bits = np.float64(values[index]).view(np.int64)
        exponent = np.int32(bits - _SQRT_HALF_BITS >> 32) >> np.int32(20)
        mantissa = np.int64(bits - (np.int64(exponent) << 52)).view(np.float64)  # In [√½, √2).
        ratio = (mantissa - 1) / (mantissa + 1)
        square = ratio * ratio
        series = 2 + square * (
            2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9 + square * (2 / 11))))
        )
        values[index] = np.int32(exponent) * _LOG_2 + ratio * series
