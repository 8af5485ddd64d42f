"""Lists pages with their views, entries and exits."""

import numpy as np

from nextpage.arrays import Ints
from nextpage.mining.exits import EXIT_ROOTS
from nextpage.mining.transitions import LANDINGS_ROOT
from nextpage.predict.listing.listing import Listing
from nextpage.predict.listing.partial_sort import SortKey, select_top_rows
from nextpage.predict.listing.queries import PageQuery
from nextpage.predict.listing.rows import PageRow
from nextpage.predict.periods import select_period
from nextpage.predict.predictor import Predictor
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.snapshot.period_snapshot import PeriodSnapshot
from nextpage.storage.format.names import EXIT_TABLE, TRANSITION_TABLE


def select_pages(predictor: Predictor, query: PageQuery) -> Listing[PageRow]:
    """Return the pages that have a view and are not hidden."""
    predictor, warning = select_period(predictor, query.period)
    snapshot, vocabulary = predictor.snapshot, predictor.snapshot.vocabulary
    names = vocabulary.names
    views, entries, exits = (
        snapshot.page_counts if isinstance(snapshot, PeriodSnapshot) else _read_page_counts(snapshot)
    )
    mask = vocabulary.live_mask & (views > 0)
    pages = np.flatnonzero(mask if predictor.hidden_mask is None else mask & ~predictor.hidden_mask)
    if search := (query.search or "").casefold():
        pages = pages[np.array([search in name.casefold() for name in names[pages].tolist()], bool)]
    metrics = {"views": views, "entries": entries, "exits": exits, "exit_rate": exits / views.clip(min=1)}
    sort_keys: list[SortKey] = [(-metrics[query.sort]).take, (-views).take, names.take]

    def decode_rows(indices: Ints) -> list[PageRow]:
        columns = (column[indices].tolist() for column in (names, *metrics.values()))
        return [
            PageRow(page=page, count=count, views=count, entries=entries, exits=exits, exit_rate=exit_rate)
            for page, count, entries, exits, exit_rate in zip(*columns, strict=True)
        ]

    return Listing(
        len(pages), select_top_rows(pages, sort_keys, query.limit, query.offset), decode_rows, warning
    )


def _read_page_counts(snapshot: ModelSnapshot) -> Ints:
    """Return the running totals as in `PeriodSnapshot.page_counts`."""
    tables = snapshot.counts.with_exit_table(snapshot.vocabulary.keys).tables
    counts = np.zeros((4, len(snapshot.vocabulary)), np.int64)
    popularity, exit_rows = snapshot.counts.get_popularity(), tables[EXIT_TABLE].get_rows(EXIT_ROOTS)
    landings = tables[TRANSITION_TABLE].get_rows(np.array([LANDINGS_ROOT], np.uint64))
    counts[0, popularity.page], counts[1, landings.page] = popularity.counts, landings.counts
    counts[2 + exit_rows.context_index, exit_rows.page] = exit_rows.counts
    counts[2] -= counts[3]
    # Each table is pruned separately, so another may have more than the views.
    page_counts: Ints = np.minimum(counts[:3].clip(min=0), counts[0])
    return page_counts
