"""Array type aliases, columnar row storage, and the numpy helpers that all layers share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Bools = NDArray[np.bool_]
type Ints = NDArray[np.integer[Any]]
type Floats = NDArray[np.floating[Any]]
type Hashes = NDArray[np.uint64]
type Texts = NDArray[np.object_]

SECOND = 1_000_000
"""One second in the unit of all timestamps, which are microseconds since the epoch."""
NEVER = -(2**62)
"""A timestamp earlier than any other. A duration can be subtracted from it without int64 overflow."""


class Stored(ABC):
    """A frame of rows in a model's state: either in memory, or in a store until it is loaded."""

    stored_names: ClassVar[tuple[str, ...]]
    """For a `Columns` class that is stored, the stored name of each field, from `storage.format.columns`."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def load_rows[C: Columns](self, kind: type[C], key_ranges: tuple[Hashes, Hashes] | None = None) -> C:
        """Return the rows. Given ranges of a sorted `key` column, the result may omit rows outside them."""


@dataclass(frozen=True, eq=False)
class Columns(Stored):
    """A struct of equal-length arrays, one per field. They are never mutated, so threads may share them."""

    __match_args__: ClassVar[tuple[str, ...]]
    """The field names, which `dataclass` sets."""

    def get_columns(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.__match_args__}

    def __len__(self) -> int:
        return len(getattr(self, self.__match_args__[0]))

    def load_rows[C: Columns](self, kind: type[C], key_ranges: object = None) -> C:
        assert isinstance(self, kind)
        return self

    def take(self, rows: Ints | Bools | slice) -> Self:
        if isinstance(rows, slice):
            return type(self)(*[getattr(self, name)[rows] for name in self.__match_args__])
        indices: Array = rows.nonzero()[0] if rows.dtype == bool else rows
        return type(self)(*[_take_rows(getattr(self, name), indices) for name in self.__match_args__])

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*[_concat_rows([getattr(part, name) for part in parts]) for name in cls.__match_args__])


def repeat_value(value: np.generic | Array, row_count: int) -> Array:
    """Return a read-only column of one scalar. It takes no memory, also after `Columns.take` and `concat`."""
    return np.ndarray(row_count, value.dtype, value.tobytes(), strides=(0,))


def collapse_constant(column: Array) -> Array:
    """Return `column`, or an equal result of `repeat_value` if all its values are the same."""
    return repeat_value(column[0], len(column)) if len(column) and (column == column[0]).all() else column


def _is_repeated_value(column: Array) -> bool:
    """Return whether `column` is a non-empty result of `repeat_value`."""
    return column.strides == (0,) and len(column) > 0


def _take_rows(column: Array, indices: Ints) -> Array:
    return (
        repeat_value(column[0], len(indices)) if _is_repeated_value(column) else column.take(indices, axis=0)
    )


def _concat_rows(parts: list[Array]) -> Array:
    filled_parts = [part for part in parts if len(part)]
    if all(map(_is_repeated_value, filled_parts)) and len({part.item(0) for part in filled_parts}) == 1:
        return repeat_value(filled_parts[0][0], sum(map(len, filled_parts)))
    return np.concatenate(parts)


def to_python_scalar(value: Any) -> Any:
    """Convert a numpy scalar to the equivalent Python type. Other values are returned unchanged."""
    return value.item() if isinstance(value, np.generic) else value


def concat_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate `range(start, start + length)` for each pair of `starts` and `lengths`.

    >>> concat_ranges(np.array([5, 1]), np.array([2, 3])).tolist()
    [5, 6, 1, 2, 3]
    """
    ends = lengths.cumsum()
    indices: Ints = (starts - ends + lengths).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def mark_run_starts(values: Array) -> Bools:
    """Return a mask of the first element of each run of consecutive equal `values`."""
    mask = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=mask[1:])
    return mask


def enumerate_within_runs(start_mask: Bools) -> Ints:
    """Return each element's zero-based index within its run. `start_mask` marks each run's first element.

    >>> enumerate_within_runs(mark_run_starts(np.array([7, 7, 7, 2, 2]))).tolist()
    [0, 1, 2, 0, 1]
    """
    indices = np.arange(len(start_mask))
    return indices - np.maximum.accumulate(indices * start_mask)


def stable_argsort(values: Ints) -> Ints:
    """Return a stable argsort of non-negative integers, several times faster than `np.argsort` does.

    Each value is packed above its index in one uint64, so that an unstable sort of the words is enough.
    A value that does not fit loses its low bits.
    """
    index_bits = len(values).bit_length()
    truncated_bits = max(0, int(values.max(initial=0)).bit_length() + index_bits - 64)
    packed = values.astype(np.uint64) >> truncated_bits << index_bits | np.arange(
        len(values), dtype=np.uint64
    )
    packed.sort()
    order = (packed & ((1 << index_bits) - 1)).view(np.int64)
    if truncated_bits:
        sorted_values = values.take(order)
        if (sorted_values[1:] < sorted_values[:-1]).any():  # Two values differ only in the truncated bits.
            return order[np.argsort(sorted_values, kind="stable")]
    return order


def mark_first_occurrences(groups: Ints, items: Ints) -> Bools:
    """Return a mask of the first occurrence of each (group, item) pair. `items` must be in [-1, 2**31)."""
    pair_keys = groups.astype(np.int64) * (int(items.max(initial=0)) + 2) + items + 1
    order = stable_argsort(pair_keys)
    mask = np.empty(len(pair_keys), bool)
    mask[order] = mark_run_starts(pair_keys.take(order))
    return mask


def forward_fill(values: Array, valid_mask: Bools) -> Array:
    """Replace each value outside `valid_mask` by the last valid value before it. Index 0 counts as valid."""
    return values.take(np.maximum.accumulate(np.arange(len(valid_mask)) * valid_mask))
