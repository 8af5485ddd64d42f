from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage.mining import count_table
from nextpage.mining.count_table import CountTable, SortedRun

# The key ranges of the first two contexts overlap, as those of two hashes can.
CONTEXTS = np.array([1 << 40, (1 << 40) + 100, 1 << 50, (1 << 63) - 1], np.uint64)
# (index into CONTEXTS, page, score)
OBSERVATION = st.tuples(st.integers(0, 3), st.integers(0, 9), st.sampled_from([0, 5, 2**31, 2**40]))


@pytest.mark.parametrize("use_kernel", [False, True])
@given(st.lists(st.tuples(st.lists(OBSERVATION, max_size=20), st.booleans()), max_size=8))
def test_rows_equal_sum_of_added_observations(use_kernel, chunks):
    counts, scores, finalized_counts, table = Counter(), Counter(), Counter(), CountTable()
    with mock.patch.multiple(count_table, _MIN_TIER_SIZE=2, is_numba_loaded=lambda: use_kernel):
        for observations, ends_step in chunks:
            context_indices, pages, weights = np.array(observations, np.int64).reshape(-1, 3).T
            table = table.add_run(SortedRun.aggregate_observations(CONTEXTS[context_indices], pages, weights))
            for context_index, page, score in observations:
                counts[context_index, page] += 1
                scores[context_index, page] += score
            if ends_step:
                table, finalized_counts = table.finalize_step(), counts.copy()
        entries = np.stack(table.get_rows(CONTEXTS), axis=1).tolist()
        assert entries == [[*key, counts[key], scores[key]] for key in sorted(counts)]
        assert table.at_step_boundary().get_rows(CONTEXTS).counts.tolist() == [
            finalized_counts[key] for key in sorted(finalized_counts)
        ]


@given(st.lists(st.integers(0, 2**64 - 1), max_size=200))
def test_bucket_index_range_contains_each_key(keys):
    run = SortedRun.aggregate_observations(np.array(keys, np.uint64), *np.zeros((2, len(keys)), np.int64))
    offsets, shift = run.bucket_index
    assert (offsets[0], offsets[-1]) == (0, len(set(keys)))
    for index, key in enumerate(run.key.tolist()):
        assert offsets[key >> int(shift)] <= index < offsets[(key >> int(shift)) + 1]
