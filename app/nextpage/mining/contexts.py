"""Contexts: rolling hashes of a rule's kind and antecedent, and their decoding to pages.

A context is a root hash, extended by one page at a time. Extending an entry's context by its page gives the
context of its children, so each count table is an implicit prefix tree. Traversing it recovers the antecedents.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from nextpage.arrays import Bools, Hashes, Ints
from nextpage.mining.count_table import SortedRun
from nextpage.sessions.paths import Paths

CONTEXT_MASK = (1 << 63) - 1
SEQUENCE_MULTIPLIER = 0x5851F42D4C957F2D
"""Makes a context depend on the order of its pages."""
SET_MULTIPLIER = 1
"""Makes a context independent of the order of its pages."""


def hash_root(name: str) -> int:
    return xxh3_64_intdigest(name.encode()) & CONTEXT_MASK


def extend_context(contexts: Hashes | int, keys: Hashes, multiplier: int = SEQUENCE_MULTIPLIER) -> Hashes:
    """Append one page to each of `contexts`. `keys` has the `PageVocabulary.keys` value of each page."""
    products = (
        contexts * multiplier & CONTEXT_MASK
        if isinstance(contexts, int)
        else contexts * np.uint64(multiplier)
    )
    extended_contexts: Hashes = np.bitwise_and(keys + products, CONTEXT_MASK)
    return extended_contexts


@dataclass(frozen=True, eq=False)
class TreeLevel:
    """The entries at one depth of a prefix tree."""

    entry_indices: Ints
    """[entries] Indices into the run."""
    parent_indices: Ints
    """[entries] Indices into `parent_level`, or into the roots if that is None."""
    parent_level: TreeLevel | None

    def trace_prefixes(self, run: SortedRun, indices: Ints) -> tuple[Ints, Paths]:
        """Return, for this level's entries at `indices`, the root index and the pages from root to entry."""
        page_columns, level = [], self
        while True:
            page_columns.append(run.page[level.entry_indices[indices]].astype(np.int32))
            indices = level.parent_indices[indices]
            if level.parent_level is None:
                pages = np.stack(page_columns[::-1], axis=1).ravel()
                return indices, Paths(pages, np.full(len(indices), len(page_columns)))
            level = level.parent_level


def traverse_levels(
    run: SortedRun,
    roots: Hashes,
    keys: Hashes,
    *,
    multiplier: int = SEQUENCE_MULTIPLIER,
    predicate: Callable[[Ints], Bools] | None = None,
    max_depth: int = 1 << 30,
) -> Iterator[TreeLevel]:
    """Traverse the prefix trees under `roots` breadth-first, yielding at most `max_depth` levels.

    `predicate` maps indices into `run` to a mask. An entry that it rejects is skipped with its subtree.
    """
    contexts, level = roots, None
    for _ in range(max_depth):
        order = np.argsort(contexts)  # Binary search is several times faster for sorted queries.
        context_indices, entry_indices = run.find_entries(contexts[order])
        if predicate:
            accepted_mask = predicate(entry_indices)
            context_indices, entry_indices = context_indices[accepted_mask], entry_indices[accepted_mask]
        if not len(entry_indices):
            return
        level = TreeLevel(entry_indices, order[context_indices], level)
        yield level
        contexts = extend_context(contexts[level.parent_indices], keys[run.page[entry_indices]], multiplier)
