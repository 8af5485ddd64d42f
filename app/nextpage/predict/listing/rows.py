"""The rows of a listing. They are plain dicts at run time, so a DataFrame accepts a list of them."""

from collections.abc import Iterable, Mapping
from typing import Literal, NotRequired, TypedDict

type Row = Mapping[str, object]
type Table = tuple[list[str], Iterable[list[object]]]
"""The column headers, and the cells of each row."""


ChangeKind = Literal["appeared", "vanished", "rose", "fell"]


class RuleRow(TypedDict):
    """An association rule. Only ordered rules have `start` and `weights`."""

    antecedent: list[str]
    consequent: list[str]
    count: int
    support: float
    confidence: float
    lift: float
    start: NotRequired[int]
    """The zero-based position of the antecedent's first page in the record."""
    weights: NotRequired[list[int]]
    """The order weight of each antecedent page, then of the consequent."""


class ItemsetRow(TypedDict):
    """A frequent itemset, with its pages sorted by name."""

    pages: list[str]
    count: int
    support: float
    interest: float


class PageRow(TypedDict):
    """A page's views, and those that began or ended a session. `count` equals `views`."""

    page: str
    count: int
    views: int
    entries: int
    exits: int
    exit_rate: float


class PathRow(TypedDict):
    """A route that ends at the goal, and its share of all arrivals. A short one began its session."""

    path: list[str]
    count: int
    share: float


class ChangeRow(TypedDict):
    """A transition that changed. Its rates are out of the clicks from `source`, or of all with the metric `share`."""

    source: str
    target: str
    change: ChangeKind
    metric: Literal["probability", "share"]
    before_count: int
    after_count: int
    before_rate: float
    after_rate: float
    effect: float
    """Cohen's h of the rates."""
    q_value: float
    """The lowest false discovery rate at which the row is listed."""


def build_table(rows: Iterable[Row], columns: list[str], page_separator: str) -> Table:
    """Select `columns` from `rows`, and join each list of pages into one cell with `page_separator`."""
    return columns, (
        [page_separator.join(cell) if isinstance(cell, list) else cell for cell in map(row.get, columns)]
        for row in rows
    )
