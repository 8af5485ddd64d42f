"""The query methods that `Model` and `Client` share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from nextpage.arrays import to_python_scalar
from nextpage.errors import NextpageError, to_python_names, translate_option_names
from nextpage.predict.flow_steps import FlowLink, FlowsQuery, TrendsQuery, compute_flow
from nextpage.predict.flows import FlowAnalyzer, TrendRow
from nextpage.predict.listing import (
    ChangeRow,
    CompareQuery,
    ItemsetQuery,
    ItemsetRow,
    Listing,
    ListingQuery,
    PageQuery,
    PageRow,
    PathQuery,
    PathRow,
    RuleQuery,
    RuleRow,
    select_changes,
    select_itemsets,
    select_pages,
    select_paths,
    select_top_rules,
)
from nextpage.predict.listing.queries import BaseQuery
from nextpage.predict.periods import select_period
from nextpage.predict.predictor import Predictor
from nextpage.predict.query import Answer, Query, QueryPath
from nextpage.snapshot.period_coverage import KeptDays, describe_kept_days

type Page = str | int
type Day = str | date
_PATHS_ADAPTER = TypeAdapter(list[QueryPath], config=ConfigDict(coerce_numbers_to_str=True, defer_build=True))


class QueryMixin(ABC):
    """Each method raises `NextpageError` for an invalid argument."""

    @abstractmethod
    def _get_predictor(self) -> Predictor:
        """Return the predictor for the latest snapshot."""

    def predict(
        self,
        path: Iterable[Page] | Page = (),
        k: int = 10,
        *,
        strategy: str | None = None,
        unseen: bool = False,
        only: Sequence[str] | str = (),
        exclude: Sequence[str] | str = (),
        visitor: str | int | None = None,
        where: Mapping[str, Any] | None = None,
        max_age: float | timedelta | None = None,
        candidates: Iterable[Page] | None = None,
    ) -> Answer:
        """Predict the `k` most probable pages after `path` (oldest first) or after the open session of `visitor`."""
        query = _build_prediction_query(
            path,
            k,
            strategy=strategy,
            unseen=unseen,
            only=only or None,
            exclude=exclude or None,
            visitor=visitor,
            where=where,
            max_age=max_age,
            candidates=candidates,
        )
        return self._get_predictor().answer_query(query)

    def predict_many(
        self, paths: Iterable[Iterable[Page] | Page], k: int = 10, **options: Any
    ) -> Sequence[Answer]:
        """Return what `predict` returns for each of `paths`, from one version of the model, at a lower cost."""
        if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
            raise NextpageError(f"paths: expected a list of paths, got {repr(paths)[:40]}")
        query = _build_prediction_query((), k, **options)
        return self._get_predictor().answer_many(_parse_paths(list(paths)), query)

    def rules(self, kind: str = "ordered", **filters: Any) -> list[RuleRow]:
        """List the rules of one `kind` (`ordered`, `boolean` or `recent`) as dicts that a DataFrame accepts.

        `filters` are `page`, `search`, `min_support`, `min_confidence`, `max_size`, `sort`, `limit`, `since`
        and `until`.
        """
        return self._list_rows(select_top_rules, RuleQuery, kind=kind, **filters)

    def itemsets(
        self,
        min_support: float = 0.01,
        max_size: int | None = None,
        algorithm: str = "eclat",
        *,
        sort: str = "count",
        limit: int = 0,
        since: Day | None = None,
        until: Day | None = None,
    ) -> list[ItemsetRow]:
        """List the itemsets that occur in at least `min_support` of all sessions, as dicts for a DataFrame."""
        fields = {"min_support": min_support, "max_size": max_size, "algorithm": algorithm, "sort": sort}
        return self._list_rows(select_itemsets, ItemsetQuery, **fields, limit=limit, since=since, until=until)

    def pages(
        self,
        search: str | None = None,
        *,
        sort: str = "views",
        limit: int = 0,
        since: Day | None = None,
        until: Day | None = None,
    ) -> list[PageRow]:
        """List the views, entries, exits and exit rate of each page. `until` is exclusive."""
        return self._list_rows(
            select_pages, PageQuery, search=search, sort=sort, limit=limit, since=since, until=until
        )

    def paths(
        self, to: Page, length: int = 3, *, limit: int = 0, since: Day | None = None, until: Day | None = None
    ) -> list[PathRow]:
        """List the most common routes of up to `length` pages to the pages that match the pattern `to`."""
        return self._list_rows(
            select_paths, PathQuery, to=to, length=length, limit=limit, since=since, until=until
        )

    def compare(
        self,
        before: Day | tuple[Day | None, Day | None],
        after: Day | tuple[Day | None, Day | None],
        *,
        false_discovery_rate: float = 0.05,
        limit: int = 0,
    ) -> list[ChangeRow]:
        """List the transitions that changed significantly. A period is a date, `"SINCE/UNTIL"` or such a pair."""
        fields = {"before": before, "after": after, "false_discovery_rate": false_discovery_rate}
        return self._list_rows(select_changes, CompareQuery, **fields, limit=limit)

    def flows(
        self,
        page: Page,
        steps: int = 1,
        *,
        limit: int = 10,
        since: Day | None = None,
        until: Day | None = None,
    ) -> list[FlowLink]:
        """List the clicks up to `steps` before and after `page`, for the `limit` most frequent pages of each step."""
        query = _parse_query(FlowsQuery, page=page, steps=steps, limit=limit, since=since, until=until)
        predictor = self._get_predictor()
        with translate_option_names():
            predictor, warning = select_period(predictor, query.period)
            flow = compute_flow(predictor, FlowAnalyzer(predictor.snapshot, predictor.hidden_mask), query)
        if flow is None:
            raise NextpageError(query.describe_unknown_page())
        if warning:
            warnings.warn(to_python_names(warning), stacklevel=2)
        return flow["links"]

    def trends(self, span: str = "minutes", *, limit: int = 10) -> list[TrendRow]:
        """List up to `limit` rising and `limit` fading transitions, over the last `minutes` or `days`."""
        query, predictor = _parse_query(TrendsQuery, span=span, limit=limit), self._get_predictor()
        trends = FlowAnalyzer(predictor.snapshot, predictor.hidden_mask).compute_trends(
            query.span, query.limit
        )
        rising: list[TrendRow] = [{"direction": "rising", **trend} for trend in trends["rising"]]
        return rising + [{"direction": "fading", **trend} for trend in trends["fading"]]

    def days(self) -> KeptDays:
        """Return the first and the last date that can be analyzed, and their time zone."""
        return describe_kept_days(self._get_predictor().snapshot)

    def _list_rows[Q: ListingQuery, R](
        self, select: Callable[[Predictor, Q], Listing[R]], query_class: type[Q], /, **fields: Any
    ) -> list[R]:
        query, predictor = (
            _parse_query(query_class, **fields | {"limit": fields.get("limit") or 0}),
            self._get_predictor(),
        )
        with translate_option_names():
            listing = select(predictor, query)
        if listing.warning:
            warnings.warn(to_python_names(listing.warning), stacklevel=3)
        return listing.to_list()


def _parse_query[Q: BaseQuery](query_class: type[Q], /, **fields: Any) -> Q:
    return query_class.parse({name: to_python_scalar(value) for name, value in fields.items()})


def _parse_paths(paths: list[Any]) -> list[QueryPath]:
    """Validate each of `paths` as `predict` does. Lists of strings and integers need only one call."""
    if {*map(type, paths)} <= {list, tuple}:
        with suppress(ValidationError):
            return _PATHS_ADAPTER.validate_python(paths)
    return [_build_prediction_query(path, 1).path for path in paths]


def _build_prediction_query(path: Iterable[Page] | Page, k: int, **options: Any) -> Query:
    """Validate the arguments of `predict`. An option that is None has its default."""
    fields = {name: to_python_scalar(value) for name, value in options.items() if value is not None}
    if type(path) is not list or not {*map(type, path)} <= {str, int}:
        pages = path if isinstance(path, Iterable) and not isinstance(path, str | bytes) else [path]
        path = list(map(to_python_scalar, pages))
    return Query.parse({**fields, "path": path, "k": to_python_scalar(k)})
