"""Loads the sessions of a period, and counts them as the learner would."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from nextpage.arrays import Bools, Ints
from nextpage.mining.count_table import SortedRun
from nextpage.mining.days.day_clicks import DayClicks
from nextpage.mining.ordered import count_ordered_sequences
from nextpage.mining.transaction_tree import count_transactions
from nextpage.mining.transitions import RankedClicks, count_sequences
from nextpage.sessions.navigation import Branches
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.records import Records
from nextpage.sessions.vocabulary_builder import PageStats, UrlVariants
from nextpage.storage.format.day_state import DaySegmentState, DayStoreState
from nextpage.storage.format.packed_frames import unpack_frame

_CHUNK_CLICKS = 1 << 18
_FORGOTTEN_PAGES = UrlVariants(np.array([""], object), *(np.zeros(1, dtype) for dtype in ("i4", "u8", "u8")))
"""One page with no name stands for all forgotten pages. Its key is 0, so it gets the id 0."""


def select_segments(state: DayStoreState, days: range) -> list[DaySegmentState]:
    return [item for item in state.segments if item.last_day >= days.start and item.first_day < days.stop]


@dataclass(frozen=True, eq=False)
class PeriodClicks:
    """The whole sessions that have a click in `days`. Their other clicks are only the context of those."""

    clicks: DayClicks
    vocabulary: PageVocabulary
    days: range

    @classmethod
    def load_days(
        cls, state: DayStoreState, unsealed: DayClicks, vocabulary: PageVocabulary, days: range
    ) -> Self:
        """`unsealed` has the sessions that are in no segment, with page ids of `vocabulary`. The newest name wins."""
        parts = [unsealed.select_sessions(days).detach_pages(vocabulary)]
        parts += [
            (
                unpack_frame(item.clicks, DayClicks).select_sessions(days),
                unpack_frame(item.pages, UrlVariants),
            )
            for item in reversed(select_segments(state, days))
        ]
        pages = UrlVariants.concat([_FORGOTTEN_PAGES, *(part_pages for _, part_pages in parts)])
        _, first_rows, page_ids = np.unique(pages.host ^ pages.path, return_index=True, return_inverse=True)
        id_ranges = pairwise(np.cumsum([1, *(len(part_pages) for _, part_pages in parts)]))
        clicks = DayClicks.concat(
            [
                part_clicks.map_pages(page_ids[start:end], forgotten_id=0)
                for (part_clicks, _), (start, end) in zip(parts, id_ranges, strict=True)
            ]
        )
        pages = replace(pages.take(first_rows), page=np.arange(len(first_rows), dtype=np.int32))
        stats = PageStats(
            np.bincount(clicks.page, minlength=len(pages)), np.zeros((len(pages), 0), np.uint16)
        )
        own_vocabulary = PageVocabulary(vocabulary.default_host, pages, stats, vocabulary.primary_host)
        return cls(clicks.apply_retractions(own_vocabulary.keys), own_vocabulary, days)

    def iterate_chunks(self) -> Iterator[Self]:
        """Split the sessions into chunks, which bounds the memory of counting. There is at least one."""
        starts = self.clicks.paths.starts
        boundaries = np.unique(
            starts[starts.searchsorted(np.arange(0, starts.max(initial=0), _CHUNK_CLICKS))]
        )
        for start, end in pairwise([0, *boundaries[1:].tolist(), len(self.clicks)]):
            yield replace(self, clicks=self.clicks.take(slice(start, end)))

    def find_branches(self) -> Branches:
        """Return the clicks in `days`, each after the page that its link was on."""
        clicks = self.clicks
        indices = np.flatnonzero(clicks.mark_days(self.days))
        return Branches.from_sessions(clicks.paths, indices, clicks.referrer_page, clicks.flags > 0)

    def count_pages(self) -> Ints:
        """Return [3, page ids] The views, the entries and the exits of each page."""
        branches, page_count = self.find_branches(), len(self.vocabulary)
        pages = branches.paths.pages.take(branches.click_indices)
        entry_pages = pages[branches.paths.position.take(branches.click_indices) == 0]
        exit_pages = self.clicks.page[self._mark_last_clicks()]
        return np.stack([np.bincount(ids, minlength=page_count) for ids in (pages, entry_pages, exit_pages)])

    def count_sequences(self) -> SortedRun:
        """Return the sequences under `RECENT_ROOT`. One that only leads to a click in `days` has the count 0."""
        branches = self.find_branches()
        paths = branches.paths
        ranks, weights = np.zeros(len(paths.pages), np.uint8), np.zeros(len(paths.pages), np.int64)
        weights[branches.click_indices] = 1
        page_keys = self.vocabulary.keys.take(paths.pages)
        run = count_sequences(RankedClicks(paths, np.arange(len(weights)), page_keys, ranks, ranks), weights)
        return replace(run, count=run.score)

    def count_ordered_sequences(self, record_length: int) -> tuple[SortedRun, int]:
        """Return the run and the number of records. A score counts only the sequences that end in `days`."""
        paths, mask = self.clicks.paths, self.clicks.mark_days(self.days)
        last_indices = np.maximum.reduceat(np.arange(len(mask)) * mask, paths.starts)
        prefix_mask = np.arange(len(mask)) <= last_indices.repeat(paths.lengths)
        records = Records.from_sessions(paths.filter_pages(prefix_mask), record_length)
        return count_ordered_sequences(records, mask[prefix_mask].astype(np.int64), self.vocabulary.keys)

    def count_transactions(self) -> SortedRun:
        """Return the transactions of the sessions whose last click is in `days`."""
        paths = self.clicks.paths
        sessions = paths.take(paths.path_index[self._mark_last_clicks()])
        return count_transactions(sessions, np.ones(len(sessions), np.int64), self.vocabulary.keys)

    def _mark_last_clicks(self) -> Bools:
        mask: Bools = (np.roll(self.clicks.flags, -1) > 0) & self.clicks.mark_days(self.days)
        return mask
