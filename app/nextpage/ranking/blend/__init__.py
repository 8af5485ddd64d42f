"""The default strategy: matching rules retrieve candidate pages, and a small neural network ranks them.

A query runs through these modules, all as JIT kernels: `candidate_sources` (which table rows to read),
`table_reader` (reading them), `candidate_set` (retrieval), `features`, `network`, `short_paths`, `bursts` and
`reasons`. `trainer` fits the network's weights online through the same steps.
"""

from nextpage.ranking.blend.strategy import Blend

__all__ = ["Blend"]
