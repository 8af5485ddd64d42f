"""A memoizing cache of bounded size, whose hits cost one `dict` lookup.

`python -m benchmarks.plumbing` compares it with cachetools, whose lookups run in Python.
"""

from collections.abc import Callable, Hashable, Iterable

_ENTRY_OVERHEAD_BYTES = 150


class BoundedCache[K: Hashable, V](dict[K, V]):
    """Memoizes the pure function `compute_value`. Evicts all entries when it exceeds about `max_bytes`.

    >>> BoundedCache(str.upper).get_many(["a", "b", "a"])
    ['A', 'B', 'A']
    """

    def __init__(self, compute_value: Callable[[K], V], max_bytes: int = 4 << 20) -> None:
        self._compute_value = compute_value
        self._max_bytes = self._free_bytes = max_bytes

    def __missing__(self, key: K) -> V:
        return self._insert_entry(key, self._compute_value(key))

    def _insert_entry(self, key: K, value: V) -> V:
        entry_bytes = _ENTRY_OVERHEAD_BYTES + len(key if isinstance(key, str) else repr(key))
        self._free_bytes -= entry_bytes
        if self._free_bytes < 0:
            self.clear()
            self._free_bytes = self._max_bytes - entry_bytes
        self[key] = value
        return value

    def get_many(self, keys: Iterable[K]) -> list[V]:
        return list(map(self.__getitem__, keys))
