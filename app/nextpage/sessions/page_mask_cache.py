"""Incrementally evaluates a predicate over page names."""

from collections.abc import Callable

import numpy as np

from nextpage.arrays import Bools, Texts


class PageMaskCache:
    """Caches the last mask, so that a new model version calls `predicate` only for the names that changed."""

    def __init__(self, predicate: Callable[[str], bool]) -> None:
        self._predicate = predicate
        self._cached: tuple[Texts, Bools] = (np.empty(0, object), np.empty(0, bool))

    def is_current(self, names: Texts) -> bool:
        return names is self._cached[0]

    def get_mask(self, names: Texts) -> Bools:
        """Return a mask of the `names` that are not empty and satisfy the predicate."""
        cached_names, cached_mask = self._cached
        if names is cached_names:
            return cached_mask
        overlap = min(len(cached_names), len(names))
        changed_indices = np.append(
            np.flatnonzero(cached_names[:overlap] != names[:overlap]), np.arange(overlap, len(names))
        )
        mask = np.zeros(len(names), bool)
        mask[:overlap] = cached_mask[:overlap]
        mask[changed_indices] = [
            bool(name) and self._predicate(name) for name in names[changed_indices].tolist()
        ]
        self._cached = (names, mask)
        return mask
