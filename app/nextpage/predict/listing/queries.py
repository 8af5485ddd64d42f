"""The validated parameters of a listing. Their docstrings and descriptions appear in OpenAPI."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from nextpage.choices import Algorithm, ItemsetSort, PageSort, RuleKind, RuleSort
from nextpage.errors import NextpageError, format_validation_error
from nextpage.mining.days.calendar import Period
from nextpage.mining.transitions import SEQUENCE_DEPTH
from nextpage.predict.listing.rows import ChangeRow, Row, Table, build_table
from nextpage.predict.query import MAX_TEXT_LENGTH


class BaseQuery(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def parse(cls, fields: dict[str, Any], format_name: Callable[[str], str] = str) -> Self:
        """Validate the `fields` that are not None.

        Raises `NextpageError`, whose message names the invalid field as `format_name` formats it.
        """
        try:
            return cls.model_validate({name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            raise NextpageError(format_validation_error(error, format_name)) from None


class PeriodQuery(BaseQuery):
    since: date | None = Field(None, description="The first day. Without since and until, all time.")
    until: date | None = Field(None, description="The day after the last one.")

    @field_validator("since", "until", mode="before")
    @classmethod
    def _parse_date(cls, value: object) -> object:
        return None if value is None else _parse_date(value)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        _check_period(self.period)
        return self

    @property
    def period(self) -> Period:
        return Period(self.since, self.until)


class ListingQuery(BaseQuery):
    limit: int = Field(50, ge=0, description="Maximum number of rows. 0 means no limit.")
    offset: int = Field(0, ge=0, description="Number of rows to skip.")

    @abstractmethod
    def to_table(self, rows: Iterable[Row]) -> Table:
        """Return `rows` as the cells of a table or a CSV file."""


class _PatternQuery(ListingQuery, PeriodQuery):
    max_size: int | None = Field(None, ge=1, description="Maximum number of pages in a row.")


class RuleQuery(_PatternQuery):
    """Selects rules. `min_support` and `min_confidence` default to the thresholds that the model serves."""

    kind: RuleKind = "ordered"
    page: str | None = Field(
        None,
        max_length=MAX_TEXT_LENGTH,
        description="The last page of the antecedent or, for a boolean rule, any page of the antecedent.",
    )
    search: str | None = Field(
        None, max_length=MAX_TEXT_LENGTH, description="A case-insensitive substring of any page name."
    )
    min_support: float | None = Field(None, ge=0, le=1)
    min_confidence: float | None = Field(None, ge=0, le=1)
    sort: RuleSort = Field("count", description="The metric to sort by, in descending order.")

    def to_table(self, rows: Iterable[Row]) -> Table:
        columns = ["antecedent", "consequent", "count", "support", "confidence", "lift"]
        if self.kind == "ordered":
            columns.append("start")
        return build_table(rows, columns, ", " if self.kind == "boolean" else " → ")


class ItemsetQuery(_PatternQuery):
    """Selects frequent itemsets."""

    min_support: float = Field(
        0.01, ge=0, le=1, description="A fraction of all sessions, including single-page sessions."
    )
    algorithm: Algorithm = "eclat"
    sort: ItemsetSort = Field("count", description="The metric to sort by, in descending order.")

    def to_table(self, rows: Iterable[Row]) -> Table:
        return build_table(rows, ["pages", "count", "support", "interest"], ", ")


class PageQuery(ListingQuery, PeriodQuery):
    """Selects pages."""

    limit: int = Field(10, ge=0, description="Maximum number of rows. 0 means no limit.")
    search: str | None = Field(
        None, max_length=MAX_TEXT_LENGTH, description="A case-insensitive substring of the page."
    )
    sort: PageSort = Field("views", description="The metric to sort by, in descending order.")

    def to_table(self, rows: Iterable[Row]) -> Table:
        return build_table(rows, ["page", "views", "entries", "exits", "exit_rate"], "")


class PathQuery(ListingQuery, PeriodQuery):
    """Selects the routes to a goal."""

    to: str = Field(min_length=1, max_length=MAX_TEXT_LENGTH, description="A pattern of the goal's pages.")
    length: int = Field(3, ge=1, le=SEQUENCE_DEPTH, description="Maximum number of pages before the goal.")

    def to_table(self, rows: Iterable[Row]) -> Table:
        return build_table(rows, ["path", "count", "share"], " → ")


class CompareQuery(ListingQuery):
    """Selects the transitions that changed between two periods."""

    before: str = Field(description="A date, or SINCE/UNTIL, where UNTIL is exclusive.")
    after: str = Field(description="As before. The periods must not overlap.")
    false_discovery_rate: float = Field(
        0.05, gt=0, le=1, description="The greatest expected fraction of rows that are due to chance."
    )

    @field_validator("before", "after", mode="before")
    @classmethod
    def _format_period(cls, value: object) -> str:
        """Also accept a date, or a pair of dates."""
        ends = (
            value.split("/")
            if isinstance(value, str)
            else value
            if isinstance(value, tuple | list)
            else [value]
        )
        if len(ends) not in (1, 2):
            raise ValueError("expected a date such as 2027-01-05, or SINCE/UNTIL")
        text = "/".join(str(_parse_date(end)) if end or len(ends) == 1 else "" for end in ends)
        _check_period(_parse_period(text))
        return text

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        first, second = (period.days for period in self.periods)
        if max(first.start, second.start) < min(first.stop, second.stop):
            raise ValueError(f"the periods {self.before} and {self.after} overlap")
        return self

    @property
    def periods(self) -> tuple[Period, Period]:
        return _parse_period(self.before), _parse_period(self.after)

    def to_table(self, rows: Iterable[Row]) -> Table:
        return build_table(rows, list(ChangeRow.__annotations__), "")


def _parse_date(value: object) -> date:
    """A time is accepted only if it is midnight, since the days are not stored in finer units."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(value))
        if moment.time() == time():
            return moment.date()
    raise ValueError("expected a date such as 2027-01-05, with no time of day")


def _parse_period(text: str) -> Period:
    ends = [date.fromisoformat(end) if end else None for end in text.split("/")]
    return Period.from_date(ends[0]) if len(ends) == 1 and ends[0] else Period(*ends)


def _check_period(period: Period) -> None:
    if period.since and period.until and period.since >= period.until:
        raise ValueError(
            f"the period from {period.since} until {period.until} is empty, as its end is exclusive"
        )
