"""Batch learning as in Kim's paper: one local model for each chunk of sessions."""

import numpy as np

from nextpage.arrays import Array, Floats, Hashes, Ints
from nextpage.choices import ModelName
from nextpage.config.options import Options
from nextpage.mining.local_models import BooleanModels, LocalModels, OrderedModels
from nextpage.mining.pruning import prune_redundant_rules
from nextpage.mining.rules import Rules
from nextpage.sessions.paths import Paths
from nextpage.sessions.records import Records

PAPER_CHUNK_SIZE = 50_000


class ChunkModels:
    """Splits sessions into chunks of `chunk_size`, and mines the rules of one of Kim's models on demand.

    In every method, `keys` is `PageVocabulary.keys`. `page_count` is the number of pages on the site, which
    determines the default thresholds.

    >>> models = ChunkModels(Options(), chunk_size=2, model="simple")
    >>> models.add_sessions(Paths.from_lists([[0, 1], [0, 1], [0, 2], [0, 2]]))
    >>> models.mine_rules("ordered", np.array([11, 22, 33], np.uint64), page_count=3).consequent.tolist()
    [[2]]
    """

    def __init__(self, options: Options, chunk_size: int, model: ModelName = "rm") -> None:
        self.options, self.chunk_size, self.model = options, chunk_size, model
        self.chunks: list[Paths] = []
        self._local_models: dict[str, LocalModels] = {}
        self._page_counts: Ints = np.zeros((2, 0), np.int64)
        """[2, page ids] The number of records that contain each page, and its number of clicks."""

    def add_sessions(self, sessions: Paths) -> None:
        """Append complete `sessions`. The last chunk is filled before a new one starts."""
        records = Records.from_sessions(sessions, self.options.record_length).paths
        page_counts = self._pad_page_counts(sessions.pages.max(initial=-1) + 1)
        for row, pages in zip(
            page_counts, (records.take(records.lengths > 1).pages, sessions.pages), strict=True
        ):
            row += np.bincount(pages, minlength=len(row))
        self._page_counts = page_counts
        if self.chunks and len(self.chunks[-1]) < self.chunk_size:
            sessions = Paths.concat([self.chunks.pop(), sessions])
        for start in range(0, len(sessions), self.chunk_size):
            self.chunks.append(sessions.take(slice(start, start + self.chunk_size)))

    def mine_rules(
        self,
        kind: str,
        keys: Hashes,
        page_count: int,
        min_support: float | None = None,
        min_confidence: float | None = None,
    ) -> Rules:
        """Return the rules of `kind`, `ordered` or `boolean`. A threshold of None is taken from the options."""
        default_support, default_confidence = self.options.get_thresholds(kind, page_count)
        support = default_support if min_support is None else min_support
        confidence = default_confidence if min_confidence is None else min_confidence
        models = self._local_models.get(kind)
        if models is None or (models.min_support, models.min_confidence) != (support, confidence):
            models_class = OrderedModels if kind == "ordered" else BooleanModels
            models = self._local_models[kind] = models_class(self.options.record_length, support, confidence)
        return prune_redundant_rules(
            models.mine_rules(self.model, self.chunks, keys), keys, self.options.prune
        )

    def get_popularity(self, keys: Hashes) -> Floats:
        """Return each page's popularity over all chunks."""
        return compute_popularity(*self._pad_page_counts(len(keys)))

    def _pad_page_counts(self, page_count: int) -> Ints:
        return np.pad(self._page_counts, ((0, 0), (0, max(0, page_count - self._page_counts.shape[1]))))


def compute_popularity(record_counts: Array, click_counts: Array) -> Floats:
    """Return Kim's popularity: the number of records that contain each page.

    `click_counts` break ties, and so also rank the pages that are in no record.
    """
    popularity: Floats = record_counts + click_counts / (click_counts.sum() + 1)
    return popularity
