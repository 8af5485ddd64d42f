"""The buffer of entries that candidate sources emit, and the dense indexing of their pages."""

from typing import NamedTuple

import numpy as np

from nextpage.arrays import Floats, Ints
from nextpage.jit import kernel, noalloc_kernel


class CandidateEntries(NamedTuple):
    """Parallel arrays of [capacity]. The caller tracks how many entries are filled.

    A rule has one entry for each sorted run that contains it.
    """

    pages: Ints
    """`UNKNOWN_PAGE` stands for the truncated remainder of a row."""
    decayed_counts: Floats
    counts: Ints


@kernel
def allocate_entries(capacity: int) -> CandidateEntries:
    return CandidateEntries(np.empty(capacity, np.int32), np.empty(capacity), np.empty(capacity, np.int64))


@noalloc_kernel
def set_entry(entries: CandidateEntries, index: int, page: int, decayed_count: float, count: int) -> None:
    entries.pages[index], entries.decayed_counts[index], entries.counts[index] = page, decayed_count, count


@noalloc_kernel
def factorize_pages(pages: Ints, codes: Ints, unique_pages: Ints, unique_count: int, scratch: Ints) -> int:
    """Write to `codes` each page's index in `unique_pages[:unique_count]`, appending pages that are missing.

    Returns the new `unique_count`. `scratch` has a zero for each page id and for `UNKNOWN_PAGE`, and is reset
    before returning. The GIL serializes access to it.
    """
    for code in range(unique_count):  # scratch[page + 1] is code + 1, or 0 for a page without a code.
        scratch[np.uint32(unique_pages[code] + 1)] = code + 1
    for index in range(len(pages)):
        scratch_index = np.uint32(pages[index] + 1)
        unique_pages[np.uint32(unique_count)], existing = pages[index], int(scratch[scratch_index])
        unique_count += int(not existing)
        scratch[scratch_index] = one_based_code = existing + unique_count * int(not existing)
        codes[index] = one_based_code - 1
    for code in range(unique_count):
        scratch[np.uint32(unique_pages[code] + 1)] = 0
    return unique_count
