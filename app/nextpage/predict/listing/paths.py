"""Lists the most common routes to a goal."""

from collections.abc import Iterator

import numpy as np

from nextpage.arrays import Bools, Ints
from nextpage.mining.contexts import traverse_levels
from nextpage.mining.transitions import RECENT_ROOT
from nextpage.predict.listing.listing import Listing
from nextpage.predict.listing.partial_sort import SortKey, select_top_rows
from nextpage.predict.listing.queries import PathQuery
from nextpage.predict.listing.rows import PathRow
from nextpage.predict.periods import select_period
from nextpage.predict.predictor import Predictor
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.names import TRANSITION_TABLE


def select_paths(predictor: Predictor, query: PathQuery) -> Listing[PathRow]:
    """Return the routes without a hidden page. A click from one goal page to another is not an arrival."""
    predictor, warning = select_period(predictor, query.period)
    snapshot, hidden_mask = predictor.snapshot, predictor.hidden_mask
    names, keys = snapshot.vocabulary.names, snapshot.vocabulary.keys
    goal_mask = predictor.page_filter.match_patterns(snapshot.vocabulary, (query.to,))
    goal_mask = goal_mask & snapshot.vocabulary.live_mask & (True if hidden_mask is None else ~hidden_mask)
    if not goal_mask.any():
        warning = "; ".join(filter(None, [warning, f"no page matches {query.to[:200]!a}"]))
    elif snapshot.has_evictions:
        warning = "rare counts were evicted, so rare routes appear shorter than they were; a period is exact"
    routes, counts = _count_routes(snapshot, goal_mask, query.length)
    mask = (counts > 0) & ~np.append(goal_mask, False)[routes[:, -2]]
    arrival_count = int(counts[mask].sum())
    if hidden_mask is not None:
        mask &= ~np.append(hidden_mask, False)[routes].any(axis=1)
    sort_keys: list[SortKey] = [(-counts).take, *(keys.take(column).take for column in routes.T)]

    def decode_rows(indices: Ints) -> list[PathRow]:
        page_mask = routes[indices] != UNKNOWN_PAGE
        paths = Paths(routes[indices][page_mask], page_mask.sum(axis=1)).tolist(names)
        return [
            PathRow(path=path, count=count, share=count / arrival_count)
            for path, count in zip(paths, counts[indices].tolist(), strict=True)
        ]

    top_indices = select_top_rows(np.flatnonzero(mask), sort_keys, query.limit, query.offset)
    return Listing(int(mask.sum()), top_indices, decode_rows, warning)


def _count_routes(snapshot: ModelSnapshot, goal_mask: Bools, length: int) -> tuple[Ints, Ints]:
    """Return [routes, length + 1] pages and the counts. `UNKNOWN_PAGE` precedes the start of a session."""
    parts: list[tuple[Ints, Ints]] = [(np.empty((0, length + 1), np.int32), np.empty(0, np.int64))]
    for pages, counts in iterate_sequences(snapshot, length, last_mask=goal_mask):
        routes = np.pad(pages, ((0, 0), (length + 1 - pages.shape[1], 0)), constant_values=UNKNOWN_PAGE)
        parts.append((routes, counts))
        if pages.shape[1] > 1:  # These clicks are also in the count of the route without its first page.
            suffixes = routes.copy()
            suffixes[:, -pages.shape[1]] = UNKNOWN_PAGE
            parts.append((suffixes, -counts))
    routes, counts = map(np.concatenate, zip(*parts, strict=True))
    routes, indices = np.unique(routes, axis=0, return_inverse=True)
    return routes, np.bincount(indices.ravel(), counts, len(routes)).astype(np.int64)


def iterate_sequences(snapshot: ModelSnapshot, length: int, last_mask: Bools) -> Iterator[tuple[Ints, Ints]]:
    """Yield the [sequences, pages] that end in `last_mask` and their counts, for 1 to `length + 1` pages."""
    run, roots = snapshot.counts.tables[TRANSITION_TABLE].to_single_run(), np.array([RECENT_ROOT], np.uint64)
    for depth, level in enumerate(
        traverse_levels(run, roots, snapshot.vocabulary.keys, max_depth=length + 1), 1
    ):
        counts = run.count.take(level.entry_indices).astype(np.int64)
        indices = np.flatnonzero(last_mask.take(run.page.take(level.entry_indices)) & (counts > 0))
        yield level.trace_prefixes(run, indices)[1].pages.reshape(-1, depth), counts.take(indices)
