from dataclasses import dataclass

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nextpage.arrays import Columns, collapse_constant, mark_first_occurrences, stable_argsort


@given(st.lists(st.integers(0, 9) | st.integers(2**64 - 9, 2**64 - 1) | st.integers(0, 2**64 - 1)))
def test_stable_argsort_matches_builtin_stable_sort(values):
    order = stable_argsort(np.array(values, np.uint64))
    assert order.tolist() == sorted(range(len(values)), key=values.__getitem__)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 3))))
def test_mark_first_occurrences_matches_reference(pairs):
    groups, items = np.array(pairs, np.int64).reshape(-1, 2).T
    assert mark_first_occurrences(groups, items).tolist() == [
        pair not in pairs[:row] for row, pair in enumerate(pairs)
    ]


@dataclass(frozen=True, eq=False)
class Pair(Columns):
    first: np.ndarray
    second: np.ndarray


@given(st.lists(st.lists(st.integers(0, 1), max_size=3), min_size=1, max_size=4), st.data())
def test_constant_columns_take_and_concat_like_others(parts, data):
    columns = [np.array(part, np.int32) for part in parts]
    rows = Pair.concat([Pair(column, collapse_constant(column)) for column in columns])
    rows = rows.take(np.array(data.draw(st.permutations(range(len(rows)))), np.int64)[1:])
    assert (rows.second.tolist(), rows.second.dtype) == (rows.first.tolist(), np.int32)
