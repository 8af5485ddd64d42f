"""Reduces a browser's report to counters: totals, and histograms of durations.

Counters are stored by cell. A cell is an arm and one of `CLUSTER_COUNT` random clusters of sessions, from whose
differences the confidence intervals are estimated. A change to a name or a bin needs a new `FORMAT_VERSION`.
"""

import math
from collections import Counter
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import BaseModel, Field
from xxhash import xxh3_64_intdigest

type Arm = Literal["prefetch", "holdout"]
type Timing = Literal["lcp", "ttfb"]
PrefetchStatus = Literal[
    "prefetched",
    "no_link",
    "not_allowed",
    "no_budget",
    "holdout",
    "save_data",
    "unsupported",
    "uncacheable",
    "insecure",
    "unavailable",
]

FORMAT_VERSION = 1
ARMS: tuple[Arm, ...] = get_args(Arm.__value__)
TIMINGS: tuple[Timing, ...] = get_args(Timing.__value__)
CLUSTER_COUNT = 32
CELLS = [f"{arm}:{cluster}" for arm in ARMS for cluster in range(CLUSTER_COUNT)]
MAX_DURATION_MS = 60_000
MAX_LOADS_PER_REPORT = 50

_BIN_RATIO = 1.1
_BIN_OFFSET_MS = 10
"""Bins are logarithmic in `duration + _BIN_OFFSET_MS`, so that the first starts at 0."""


def find_bin(duration_ms: float) -> int:
    return int(math.log1p(min(duration_ms, MAX_DURATION_MS) / _BIN_OFFSET_MS) / math.log(_BIN_RATIO))


BIN_EDGES_MS = _BIN_OFFSET_MS * (_BIN_RATIO ** np.arange(find_bin(MAX_DURATION_MS) + 2) - 1)

_Duration = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Measurement(BaseModel):
    """What the script has measured since its last report. The values are untrusted."""

    click: bool = False
    """The page was opened from another page of the site."""
    served: bool = False
    """A prefetch served the navigation."""
    loads: int = Field(0, ge=0)
    """The number of prefetches issued."""
    status: PrefetchStatus | None = None
    ttfb: _Duration | None = None
    lcp: _Duration | None = None

    def add_to_counters(self, counters: Counter[str]) -> None:
        counters["clicks"] += self.click
        counters["served"] += self.served
        counters["served_clicks"] += self.served and self.click
        counters["loads"] += min(self.loads, MAX_LOADS_PER_REPORT)
        if self.status:
            counters[f"status:{self.status}"] += 1
        for timing in TIMINGS:
            if (duration_ms := getattr(self, timing)) is not None:
                counters[f"{timing}:{find_bin(duration_ms)}"] += 1


def assign_arm(visitor: str, holdout: float) -> Arm:
    """Return the same arm for `visitor` on every worker. The share `holdout` of all IDs is held out."""
    return "holdout" if xxh3_64_intdigest(visitor.encode()) < holdout * 2**64 else "prefetch"


def assign_cell(visitor: str, holdout: float) -> str:
    # The arm depends on the hash's high bits and the cluster on its low bits, so they are independent.
    return f"{assign_arm(visitor, holdout)}:{xxh3_64_intdigest(visitor.encode()) % CLUSTER_COUNT}"
