"""Samples the clicks of a learning step, to train the network on them when the step ends."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextpage.arrays import Columns, Hashes, Ints, concat_ranges
from nextpage.mining.contexts import SEQUENCE_MULTIPLIER
from nextpage.ranking.blend.candidate_sources import MAX_PATH_LENGTH
from nextpage.sessions.paths import PageSequence, Paths
from nextpage.storage.format import columns as stored_columns
from nextpage.storage.format.state import ReservoirState


def mix_hash(values: Hashes) -> Hashes:
    """Map `values` to deterministic pseudorandom numbers, by two rounds of xorshift and multiply."""
    for _ in range(2):
        values = (values ^ values >> np.uint64(31)) * np.uint64(SEQUENCE_MULTIPLIER)
    return values


@dataclass(frozen=True, eq=False)
class SampleHeaders(Columns):
    """One row per sampled click."""

    stored_names = stored_columns.SAMPLE_HEADERS

    sample_hash: Hashes
    """A hash of the click's time, page and path. It excludes the visitor."""
    target: Ints
    """The page id that was clicked."""
    path_length: Ints


@dataclass(frozen=True, eq=False)
class ClickReservoir:
    """A bottom-k sample of clicks, each with its path. Keeping the lowest hashes is independent of batching."""

    headers: SampleHeaders
    path_pages: PageSequence

    @classmethod
    def empty(cls) -> Self:
        return cls(
            SampleHeaders(*(np.empty(0, dtype) for dtype in ("u8", "i4", "u1"))),
            PageSequence(np.empty(0, np.int32)),
        )

    def __len__(self) -> int:
        return len(self.headers)

    @property
    def paths(self) -> Paths:
        return Paths(self.path_pages.page, self.headers.path_length.astype(np.int64))

    def add_clicks(
        self, sessions: Paths, click_indices: Ints, times: Ints, page_keys: Hashes, capacity: int
    ) -> Self:
        """Return the `capacity` lowest hashes among the current samples and `sessions.pages[click_indices]`.

        `times` is parallel to `click_indices`. A session's first click has no path, and is skipped.
        """
        transition_indices = np.flatnonzero(sessions.position.take(click_indices))
        click_indices, times = click_indices.take(transition_indices), times.take(transition_indices)
        lengths = np.minimum(sessions.position.take(click_indices), MAX_PATH_LENGTH)
        prefix_sums = np.zeros(len(sessions.pages) + 1, np.uint64)
        position_factors = (2 * sessions.position + 1).view(np.uint64)
        np.cumsum(page_keys.take(sessions.pages) * position_factors, out=prefix_sums[1:])
        path_hashes = prefix_sums.take(click_indices + 1) - prefix_sums.take(click_indices - lengths)
        hashes = mix_hash(path_hashes + times.view(np.uint64))
        bottom_indices = _select_bottom_k(np.concatenate([self.headers.sample_hash, hashes]), capacity)
        added_indices = bottom_indices[bottom_indices >= len(self)] - len(self)
        if not len(added_indices):
            return self
        retained = self.take(bottom_indices[bottom_indices < len(self)])
        click_indices, lengths = click_indices.take(added_indices), lengths.take(added_indices)
        headers = SampleHeaders(
            hashes.take(added_indices), sessions.pages.take(click_indices), lengths.astype(np.uint8)
        )
        path_pages = PageSequence(sessions.pages.take(concat_ranges(click_indices - lengths, lengths)))
        return type(self)(
            SampleHeaders.concat([retained.headers, headers]),
            PageSequence.concat([retained.path_pages, path_pages]),
        )

    def take_lowest_hashes(self, limit: int) -> Self:
        """Return up to `limit` samples in ascending order of hash, which is a deterministic shuffle."""
        return self.take(np.argsort(self.headers.sample_hash)[:limit])

    def take(self, indices: Ints) -> Self:
        return type(self)(self.headers.take(indices), PageSequence(self.paths.take(indices).pages))

    def dump_state(self) -> ReservoirState:
        return ReservoirState(self.headers, self.path_pages)

    @classmethod
    def from_state(cls, state: ReservoirState) -> Self:
        return cls(state.headers.load_rows(SampleHeaders), state.page_sequence.load_rows(PageSequence))


def _select_bottom_k(hashes: Hashes, k: int) -> Ints:
    """Return the indices of the `k` lowest `hashes`, unordered."""
    return np.argpartition(hashes, k)[:k] if len(hashes) > k else np.arange(len(hashes))
