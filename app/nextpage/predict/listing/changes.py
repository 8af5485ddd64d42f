"""Lists the transitions that changed between two periods."""

import numpy as np

from nextpage.arrays import Ints
from nextpage.errors import NextpageError
from nextpage.mining.days.changes import compare_transitions
from nextpage.predict.listing.listing import Listing
from nextpage.predict.listing.partial_sort import SortKey, select_top_rows
from nextpage.predict.listing.queries import CompareQuery
from nextpage.predict.listing.rows import ChangeKind, ChangeRow
from nextpage.predict.periods import PeriodPredictor
from nextpage.predict.predictor import Predictor


def select_changes(predictor: Predictor, query: CompareQuery) -> Listing[ChangeRow]:
    """Return the significant changes, the most significant first. Raises `NextpageError` for an empty period."""
    periods = dict(zip(("first", "second"), query.periods, strict=True))
    predictors, warnings = [], []
    for label, period in periods.items():
        predictors.append(PeriodPredictor(predictor, period))
        snapshot = predictors[-1].snapshot
        if not len(snapshot.clicks.clicks):
            raise NextpageError(f"{label} period: {snapshot.warning or 'the period has no clicks'}")
        if snapshot.warning:
            warnings.append(f"{label} period: {snapshot.warning}")
    before, after = (item.snapshot for item in predictors)
    keys, first_rows = np.unique(
        np.append(after.vocabulary.keys[:-1], before.vocabulary.keys[:-1]), return_index=True
    )
    names = np.append(after.vocabulary.names, before.vocabulary.names).take(first_rows)
    hidden_mask = np.append(predictors[1].hidden_mask, predictors[0].hidden_mask).take(first_rows)
    changes = compare_transitions((before.clicks, after.clicks), keys)
    changes = changes.take(
        (changes.q_value <= query.false_discovery_rate)
        & ~hidden_mask[changes.source]
        & ~hidden_mask[changes.target]
    )
    effects = 2 * np.diff(np.arcsin(np.sqrt(changes.rates)))[:, 0]
    # Where a page has two links, the rise of one is as significant as the fall of the other.
    sort_keys: list[SortKey] = [(-changes.statistic.round(6)).take, (-effects).take, np.asarray]

    def decode_row(index: int) -> ChangeRow:
        (before_count, after_count), rates = changes.counts[index].tolist(), changes.rates[index].tolist()
        kind: ChangeKind = "rose" if effects[index] > 0 else "fell"
        return ChangeRow(
            source=names[changes.source[index]],
            target=names[changes.target[index]],
            change="appeared" if not before_count else kind if after_count else "vanished",
            metric="share" if changes.is_share[index] else "probability",
            before_count=before_count,
            after_count=after_count,
            before_rate=rates[0],
            after_rate=rates[1],
            effect=float(effects[index]),
            q_value=float(changes.q_value[index]),
        )

    def decode_rows(indices: Ints) -> list[ChangeRow]:
        return list(map(decode_row, indices.tolist()))

    top_indices = select_top_rows(np.arange(len(changes)), sort_keys, query.limit, query.offset)
    return Listing(len(changes), top_indices, decode_rows, "; ".join(warnings) or None)
