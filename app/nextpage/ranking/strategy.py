"""The interface that every ranking strategy implements."""

from typing import Protocol

from nextpage.arrays import Bools
from nextpage.ranking.ranked_pages import RankedPages
from nextpage.sessions.paths import Paths


class Strategy(Protocol):
    """A ranker that is built from one `ModelSnapshot` and is thread-safe afterwards."""

    def rank_pages(
        self, paths: Paths, k: int, allowed: Bools | None = None, unseen: bool = False
    ) -> RankedPages:
        """Return the top `k` next pages for each path. A path's result is independent of the rest of the batch.

        A path may be empty and may contain `UNKNOWN_PAGE`. `allowed` is a mask by page id, applied before the
        top-`k` selection. The current page is always excluded, and with `unseen` so is every page of the path.
        The probabilities for one path sum to at most 1.
        """
        ...
