"""A multi-key partial sort."""

from collections.abc import Callable, Sequence

import numpy as np

from nextpage.arrays import Array, Ints

type SortKey = Callable[[Ints], Array]
"""Maps row indices to the values to sort them by."""


def select_top_rows(indices: Ints, sort_keys: Sequence[SortKey], limit: int, offset: int = 0) -> Ints:
    """Sort `indices` by `sort_keys`, ascending, and return `limit` of them from `offset`, or all if `limit` is 0.

    Each key breaks the ties of the previous one. A later key is evaluated only for rows that can still be
    within `limit`.

    >>> select_top_rows(np.arange(4), [np.array([2, 1, 2, 3]).take, np.array([9, 9, 0, 0]).take], 2).tolist()
    [1, 2]
    """
    selected, remaining_count = [], offset + limit if limit else len(indices)
    for sort_key in sort_keys:
        if len(indices) > remaining_count:
            values = sort_key(indices)
            cutoff = np.sort(values)[remaining_count - 1]
            selected.append(indices[values < cutoff])
            indices = indices[values == cutoff]
            remaining_count -= len(selected[-1])
    indices = np.concatenate([*selected, indices[:remaining_count]])
    return indices[np.lexsort([sort_key(indices) for sort_key in reversed(sort_keys)])[offset:]]
