"""The `hybrid` strategy, which Kim's paper proposes as future work."""

from nextpage.ranking.sar.strategy import Sar


class Hybrid(Sar):
    """Uses ordered rules, and falls back to boolean rules for a path that no ordered rule matches."""

    rule_kinds = ("ordered", "boolean")
