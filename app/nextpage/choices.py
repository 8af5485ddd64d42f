"""The allowed values of options, in a module of their own so that `nextpage --help` imports no implementation."""

from typing import Literal

Action = Literal["hide", "unhide", "forget"]
Algorithm = Literal["eclat", "top-down", "apriori"]
DateOrder = Literal["dmy", "mdy"]
ItemsetSort = Literal["count", "support", "interest"]
ModelName = Literal["simple", "wrm", "rm"]
PageSort = Literal["views", "entries", "exits", "exit_rate"]
Pruning = Literal["safe", "longer", "shorter"]
Role = Literal["intake", "learn", "predict"]
RuleKind = Literal["ordered", "boolean", "recent"]
RuleSort = Literal["count", "support", "confidence", "lift"]
StrategyName = Literal["blend", "sar", "hybrid"]
