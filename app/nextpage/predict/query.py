"""The query and answer types, which are the same on every transport."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import msgspec
import orjson
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StringConstraints,
    ValidationError,
    field_validator,
)

from nextpage.arrays import to_python_scalar
from nextpage.catalog.terms import format_value
from nextpage.choices import StrategyName
from nextpage.errors import NextpageError, format_validation_error

MAX_QUERY_BYTES = 1 << 20
MAX_PATH_LENGTH = 1000
MAX_K = 1000
MAX_PATTERNS = 100
MAX_CANDIDATES = 10_000
MAX_WHERE_VALUES = 1000
MAX_ID_LENGTH = 256
MAX_TEXT_LENGTH = 8192

QueryId = (
    Annotated[str, StringConstraints(max_length=MAX_ID_LENGTH)]
    | Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]
)
PredictionSource = Literal["rule", "url", "popularity", "catalog"]
_Text = Annotated[str, StringConstraints(max_length=MAX_TEXT_LENGTH)]
QueryPath = Annotated[tuple[_Text, ...], Field(max_length=MAX_PATH_LENGTH)]
_Scalar = str | bool | int | float
_Patterns = Annotated[tuple[_Text, ...], Field(max_length=MAX_PATTERNS)] | _Text


class Query(BaseModel):
    """A request for next-page predictions. Pages and visitors may be strings or integers."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    id: QueryId | None = Field(None, description="Echoed in the answer.")
    path: QueryPath = Field((), description="Pages, oldest first.")
    visitor: _Text | None = Field(None, description="A visitor whose open session is prepended to `path`.")
    k: int = Field(10, ge=1, le=MAX_K, description="Maximum number of predictions.")
    strategy: StrategyName | None = None
    unseen: bool = Field(False, description="Exclude the pages already visited.")
    only: _Patterns = Field((), description="Patterns. Each predicted page must match at least one.")
    exclude: _Patterns = Field((), description="Patterns that no predicted page may match.")
    where: dict[_Text, tuple[_Text, ...]] | None = Field(
        None, description="Catalog attributes. Every name must match, with any of its values."
    )
    max_age: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="Maximum seconds since a page's `published`."
    )
    candidates: tuple[_Text, ...] | None = Field(
        None, max_length=MAX_CANDIDATES, description="Rank only these pages."
    )
    in_catalog: bool = Field(False, description="Predict only pages that are in the catalog.")

    @field_validator(
        "where", mode="before", json_schema_input_type=dict[str, _Scalar | list[_Scalar]] | list[str] | None
    )
    @classmethod
    def _normalize_where(cls, where: object) -> object:
        """Accept a mapping to a value or to several, or strings of the form `name:value`."""
        if where is None:
            return None
        values_by_name: dict[object, list[str]] = {}
        if isinstance(where, dict | Mapping):
            values_by_name = {name: _format_values(value) for name, value in where.items()}
        else:
            for condition in where if isinstance(where, list | tuple) else [where]:
                if not isinstance(condition, str) or ":" not in condition:
                    raise ValueError(f"expected an object or name:value, got {repr(condition)[:40]}")
                name, _, value = condition.partition(":")
                values_by_name.setdefault(name, []).append(value)
        if sum(max(1, len(values)) for values in values_by_name.values()) > MAX_WHERE_VALUES:
            raise ValueError(f"has more than the limit of {MAX_WHERE_VALUES} values")
        return values_by_name or None

    @field_validator("max_age", mode="before")
    @classmethod
    def _convert_max_age(cls, max_age: object) -> object:
        if isinstance(max_age, bool):
            raise ValueError("expected a number of seconds")
        return max_age.total_seconds() if isinstance(max_age, timedelta) else max_age

    @field_validator("candidates", mode="before")
    @classmethod
    def _convert_candidates(cls, pages: object) -> object:
        if pages is None or isinstance(pages, str):
            return pages and [pages]
        is_collection = isinstance(pages, Iterable) and not isinstance(pages, Mapping | bytes)
        return list(map(to_python_scalar, pages)) if isinstance(pages, Iterable) and is_collection else pages

    @property
    def has_catalog_filter(self) -> bool:
        return self.in_catalog or bool(self.where) or self.max_age is not None or self.candidates is not None

    @classmethod
    def parse(cls, source: bytes | dict[str, Any]) -> Self:
        """Validate `source`, which is JSON or a dict of fields. Raises `NextpageError` if it is invalid."""
        try:
            if isinstance(source, dict):
                return cls.model_validate(source)
            if len(source) > MAX_QUERY_BYTES:
                raise NextpageError(f"the query is larger than the limit of {MAX_QUERY_BYTES} bytes")
            return cls.model_validate_json(source)
        except ValidationError as error:
            raise NextpageError(format_validation_error(error, lambda field: field[:MAX_ID_LENGTH])) from None


def _format_values(value: object) -> list[str]:
    if type(value) is str:
        return [value]
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    values = list(map(to_python_scalar, value if isinstance(value, Iterable) and is_collection else [value]))
    if not all(isinstance(item, _Scalar) for item in values):
        raise ValueError(f"expected a string, a number, a boolean or a list of them, got {repr(value)[:40]}")
    return list(map(format_value, values))


# msgspec structs are created and encoded several times faster than dataclasses.
# `gc=False` is safe because they are never part of a reference cycle.
class RuleExplanation(msgspec.Struct, gc=False):
    """The rule that contributed most to a prediction."""

    antecedent: list[str]
    count: int
    confidence: float
    kind: str


class Prediction(msgspec.Struct, gc=False, omit_defaults=True):
    page: str
    probability: float
    source: PredictionSource
    rule: RuleExplanation | None
    title: str | None = None
    attributes: dict[str, Any] | None = None
    """None for a page that is not in the catalog. A field that is None is omitted from the JSON."""


class Answer(msgspec.Struct, gc=False):
    id: str | int | None
    strategy: str
    as_of: str | None
    """The event time of the newest learned click."""
    predictions: list[Prediction]
    exit_probability: float = 0.0
    """The probability that the session ends on the current page. Each `probability` assumes that it does not."""
    unknown_pages: list[str] = []
    """The pages of the query's `path` that the model does not have, as the query gave them."""

    def to_json(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        return msgspec.json.decode(text, type=cls)


def build_error_response(query: bytes, error: Exception) -> tuple[str | int | None, bytes]:
    """Return the id of the failed `query`, or None if it has no usable id, and the JSON error response."""
    try:
        query_id = orjson.loads(query)["id"]
    except ValueError, LookupError, TypeError:
        query_id = None
    if not isinstance(query_id, str | int) or len(str(query_id)) > 4 * MAX_ID_LENGTH:
        query_id = None
    return query_id, orjson.dumps({"id": query_id, "error": str(error)})
