"""Selects the predicted pages that a browser may prefetch, and when."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from nextpage.predict.query import Prediction
from nextpage.web.measurement.counters import PrefetchStatus
from nextpage.web.public.prefetch_policy import PrefetchPolicy
from nextpage.web.public.waste_budget import POINTER_SHARE, WasteBudget

EXCLUDED_LINKS = (
    "[rel~=nofollow], [download], [data-method], [data-turbo-method], [data-confirm], "
    ".no-prefetch, .no-prefetch *"
)


class PrefetchPlan(msgspec.Struct):
    """The body of `/prefetch-plan`. Each list has the paths that a trigger loads, the most probable first."""

    immediate: list[str] = []
    hover: list[str] = []
    press: list[str] = []
    pointer_budget: float = 0
    """The unused loads for each view that hover and press may cause."""
    exclude: str = EXCLUDED_LINKS
    """A CSS selector of the links that opt out."""
    status: PrefetchStatus | None = None
    """Why the plan is empty, if a setting is the cause."""


class PrefetchPlanner:
    def __init__(self, policy: PrefetchPolicy, unused_loads_per_view: float) -> None:
        self._policy = policy
        self._budget = WasteBudget(unused_loads_per_view)
        self._pointer_budget = unused_loads_per_view * POINTER_SHARE
        self._find_target_cached = lru_cache(1 << 14)(self._find_target)

    def build_plan(
        self, predictions: Iterable[Prediction], exit_probability: float, origin: str
    ) -> PrefetchPlan:
        """Return the plan for a document at `origin`."""
        if self._policy.is_allowlist_empty:
            return PrefetchPlan(status="not_allowed")
        if not self._pointer_budget:
            return PrefetchPlan(status="no_budget")
        host, targets, probabilities = self._policy.get_host(origin), [], []
        for prediction in sorted(predictions, key=lambda prediction: -prediction.probability):
            if target := self._find_target_cached(prediction.page, host, prediction.attributes is not None):
                targets.append(target)
                probabilities.append(prediction.probability * (1 - exit_probability))
        immediate_end, hover_end = self._budget.split_tiers(probabilities)
        return PrefetchPlan(
            targets[:immediate_end],
            targets[immediate_end:hover_end],
            targets[hover_end:],
            self._pointer_budget,
        )

    def _find_target(self, page: str, host: str, is_in_catalog: bool) -> str | None:
        is_eligible = self._policy.get_host(page) == host and self._policy.is_allowed(page, is_in_catalog)
        return self._policy.find_target(page) if is_eligible else None
