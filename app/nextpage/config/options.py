"""All options of a model."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, ValidationError

from nextpage.arrays import to_python_scalar
from nextpage.choices import Pruning, StrategyName
from nextpage.config.mining_options import MiningOptions
from nextpage.config.traffic_options import CommaSeparated
from nextpage.errors import NextpageError, format_validation_error


class Options(MiningOptions):
    """All that shapes a model and its answers, with or without servers."""

    strategy: StrategyName = Field("blend", description="The strategy for a query that names none.")
    min_support: float | None = Field(
        None, ge=0, le=1, description="Of an ordered rule. By default 0.017 ÷ pages, at most 0.001."
    )
    min_confidence: float = Field(0.01, ge=0, le=1, description="Of an ordered rule.")
    boolean_support: float | None = Field(
        None, ge=0, le=1, description="Of a boolean rule. By default 0.17 ÷ pages, at most 0.01."
    )
    boolean_confidence: float = Field(0.1, ge=0, le=1, description="Of a boolean rule.")
    kappa: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Kim's κ: a rule matches above this cosine. 0.9, or 0.7 past 1,000 pages.",
    )
    prune: Pruning = Field(
        "safe", description="Of two nested rules, which Kim's pruning rules 2 and 5 drop. `safe` keeps both."
    )
    min_visitors: int = Field(
        5, ge=1, le=100, description="Distinct visitors before a URL appears in an answer."
    )
    only: CommaSeparated = Field((), description="Patterns that limit the precomputed predictions.")
    prefetch: CommaSeparated = Field((), description="Patterns of the pages that may be prefetched.")
    no_prefetch: CommaSeparated = Field((), description="More patterns of pages never to prefetch.")
    prefetch_queries: bool = Field(False, description="Whether a URL with a query may be prefetched.")

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        """Validate the options of a Python call, ignoring those that are None. Raises `NextpageError`."""
        if unknown := fields.keys() - cls.model_fields.keys():
            raise NextpageError(f"there is no option {min(unknown)}; there are {', '.join(cls.model_fields)}")
        try:
            return cls(
                **{name: to_python_scalar(value) for name, value in fields.items() if value is not None}
            )
        except ValidationError as error:
            raise NextpageError(format_validation_error(error)) from None

    def get_offline_min_visitors(self) -> int:
        """Return `min_visitors` for a `Model` or an evaluation, where it defaults to 1 unless `site` is set."""
        return self.min_visitors if self.site or "min_visitors" in self.model_fields_set else 1

    def get_thresholds(self, kind: str, page_count: int) -> tuple[float, float]:
        """Return a rule's minimum support and confidence. The paper's supports, for 17 pages, scale inversely."""
        if kind == "recent":
            return 0, 0
        paper_support, support, confidence = {
            "ordered": (0.001, self.min_support, self.min_confidence),
            "boolean": (0.01, self.boolean_support, self.boolean_confidence),
        }[kind]
        return paper_support * (17 / max(17, page_count)) if support is None else support, confidence

    def get_min_cosine(self, page_count: int) -> float:
        """Return κ. On a large site most paths are new, so the default accepts a looser match."""
        return (0.9 if page_count <= 1000 else 0.7) if self.kappa is None else self.kappa
