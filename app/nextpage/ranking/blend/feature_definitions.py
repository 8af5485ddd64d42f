"""Defines, by name, the features that are weighted sums over candidate sources.

`storage.format.features` declares their order. Each feature's value is log(1 + the sum).
"""

from collections.abc import Mapping

from nextpage.ranking.blend.candidate_sources import LAG_SOURCES, NEIGHBOUR_COUNT

type Coefficients = Mapping[str, float]
"""By source name."""

_ROW_SOURCES = (
    *("latest", "recent1", "recent2", "recent3", "recent4", "visited", "first"),
    *("after0", "before0", "after1", "before1"),
)
_DIRECTIONS = ("after", "before")

COUNT_DEFINITIONS: dict[str, Coefficients] = {
    **{f"{source}_count": {source: 2} for source in _ROW_SOURCES},
    **{
        f"{source}_count": {source: 6}
        for source in ("back0", "back1", "back2", "back3", "landing", "followed", "preceded")
    },
    "visit_count": dict.fromkeys(LAG_SOURCES, 6),
    "decayed_visit_count": {source: 8 * 0.5**bucket for bucket, source in enumerate(LAG_SOURCES)},
}
"""Sums of a candidate's decayed count in each source."""

SHARE_DEFINITIONS: dict[str, Coefficients] = {
    **{f"{source}_share": {source: 300} for source in _ROW_SOURCES},
    **{
        f"{direction}{min_lag}_to_{max_lag}_share": {
            f"{direction}{lag}": 300 * 0.75 ** (lag - min_lag) for lag in range(min_lag, max_lag + 1)
        }
        for min_lag, max_lag in ((2, 3), (4, 7))
        for direction in _DIRECTIONS
    },
    **{
        f"{direction}_neighbour_share": {
            f"{direction} neighbour{rank}": 300 for rank in range(NEIGHBOUR_COUNT)
        }
        for direction in _DIRECTIONS
    },
    **{
        name: {f"{direction}{lag}": 150 * decay**lag for lag in lags for direction in _DIRECTIONS}
        for name, lags, decay in (
            ("near0_share", range(1), 1.0),
            ("near0_to_7_share", range(8), 0.8),
            ("near1_to_7_share", range(1, 8), 0.6),
        )
    },
}
"""Sums of a candidate's share of each source's total, times the slot weight."""

TOTAL_DEFINITIONS: dict[str, Coefficients] = {
    **{f"{source}_total": {source: 1} for source in _ROW_SOURCES if source not in ("after1", "before1")},
    "path_length": dict.fromkeys(LAG_SOURCES, 6),
    "back1_total": {"back1": 6},
}
"""Sums of each source's total, which describe the path rather than a candidate."""
