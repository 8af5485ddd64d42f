"""The flow through a page over several steps, as the links of a Sankey diagram."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np
from pydantic import Field

from nextpage.arrays import Ints
from nextpage.mining.contexts import extend_context, traverse_levels
from nextpage.mining.transitions import RECENT_ROOT, SEQUENCE_DEPTH
from nextpage.predict.flows import FlowAnalyzer, PageFlow, TrendSpan
from nextpage.predict.listing.paths import iterate_sequences
from nextpage.predict.listing.queries import BaseQuery, PeriodQuery
from nextpage.predict.predictor import Predictor
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.names import TRANSITION_TABLE


class _LimitQuery(BaseQuery):
    limit: int = Field(10, ge=1, le=1000, description="Maximum number of rows in each list.")


class FlowsQuery(_LimitQuery, PeriodQuery):
    page: str
    steps: int = Field(
        1, ge=1, le=SEQUENCE_DEPTH, description="The number of clicks before and after the page."
    )

    def describe_unknown_page(self) -> str:
        scope = "period" if self.since or self.until else "model"
        return f"the {scope} has no page {self.page[:200]!r}, or it is hidden"


class TrendsQuery(_LimitQuery):
    span: TrendSpan = Field(
        "minutes", description="Compare the last minutes with the last days, or the last days with all time."
    )


class FlowLink(TypedDict):
    """The clicks from `source` to `target` that are `step` clicks after the page, or before it if negative.

    Step -1 leads to the page, and step 1 away from it. Null is any page that is hidden or beyond the limit.
    """

    step: int
    source: str | None
    target: str | None
    count: int


class StepFlow(PageFlow):
    links: list[FlowLink]


def compute_flow(predictor: Predictor, analyzer: FlowAnalyzer, query: FlowsQuery) -> StepFlow | None:
    """Return None if the page is unknown or hidden. `predictor` must already be that of `query.period`."""
    snapshot, page_id = predictor.snapshot, predictor.get_page_id(query.page)
    if page_id is None or not (flow := analyzer.get_page_flow(page_id, query.limit)):
        return None
    names = np.append(snapshot.vocabulary.names, np.array([None]))
    links: list[FlowLink] = []
    for sign, levels in (-1, _iterate_before), (1, _iterate_after):
        near_ids: Ints = np.arange(len(names) - 1)
        for distance, (near_pages, far_pages, counts) in enumerate(levels(snapshot, page_id, query.steps), 1):
            far_ids = _select_top_pages(predictor, far_pages, counts, query.limit)
            pairs = np.stack([near_ids.take(near_pages), far_ids.take(far_pages)][::sign], axis=1)
            pairs, indices = np.unique(pairs, axis=0, return_inverse=True)
            totals = np.bincount(indices.ravel(), counts, len(pairs)).astype(np.int64).tolist()
            links += [
                FlowLink(step=sign * distance, source=source, target=target, count=count)
                for (source, target), count in zip(names[pairs].tolist(), totals, strict=True)
                if count
            ]
            near_ids = far_ids
    links.sort(key=lambda link: (link["step"], -link["count"], link["source"] or "", link["target"] or ""))
    return {**flow, "links": links}


def _select_top_pages(predictor: Predictor, pages: Ints, counts: Ints, limit: int) -> Ints:
    """Map each page id to itself if it is among the `limit` most frequent visible `pages`, else to `UNKNOWN_PAGE`."""
    totals = np.bincount(pages, counts, len(predictor.snapshot.vocabulary))
    if predictor.hidden_mask is not None:
        totals[predictor.hidden_mask] = 0
    top_pages, page_ids = np.argsort(-totals, kind="stable")[:limit], np.full(len(totals), UNKNOWN_PAGE)
    page_ids[top_pages] = np.where(totals.take(top_pages) > 0, top_pages, UNKNOWN_PAGE)
    return page_ids


def _iterate_before(snapshot: ModelSnapshot, page_id: int, steps: int) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield, for each distance from the page, the nearer page, the farther page and the count of each sequence."""
    for pages, counts in iterate_sequences(snapshot, steps, np.arange(len(snapshot.vocabulary)) == page_id):
        if pages.shape[1] > 1:
            yield pages[:, 1], pages[:, 0], counts


def _iterate_after(snapshot: ModelSnapshot, page_id: int, steps: int) -> Iterator[tuple[Ints, Ints, Ints]]:
    run, keys = snapshot.counts.tables[TRANSITION_TABLE].to_single_run(), snapshot.vocabulary.keys
    parent_pages: Ints = np.array([page_id])
    for level in traverse_levels(run, extend_context(RECENT_ROOT, keys[[page_id]]), keys, max_depth=steps):
        pages = run.page.take(level.entry_indices)
        yield parent_pages.take(level.parent_indices), pages, run.count.take(level.entry_indices)
        parent_pages = pages
