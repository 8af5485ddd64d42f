"""Sessions without their visitors and times: only the page, the referrer and the day of each click."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import Bools, Columns, Hashes, Ints, enumerate_within_runs, mark_run_starts
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import UNKNOWN_PAGE, Paths
from nextpage.sessions.session_batch import SessionBatch
from nextpage.sessions.vocabulary_builder import UrlVariants
from nextpage.storage.format.day_state import DAY_CLICKS

FORGOTTEN_PAGE = UNKNOWN_PAGE - 1
"""The id that replaces that of a page which `forget` has deleted."""
_START_FLAG = 1
_RETRACTION_FLAG = 2
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class DayClicks(Columns):
    """The clicks of whole sessions. A retraction is a copy of a session that cancels it."""

    stored_names = DAY_CLICKS

    page: Ints
    referrer_page: Ints
    """`UNKNOWN_PAGE` if the click followed the previous one. For a first click, the page that opened its tab."""
    day: Ints
    flags: NDArray[np.uint8]
    """Not 0 at the first click of each session."""

    @classmethod
    def from_sessions(cls, sessions: SessionBatch, is_retraction: bool = False) -> Self:
        paths, views, indices = sessions.paths, sessions.views, sessions.click_indices
        starts, flags = paths.starts[paths.lengths > 0], np.zeros(len(indices), np.uint8)
        flags[starts] = _START_FLAG | _RETRACTION_FLAG * is_retraction
        referrers = views.referrer_page.take(indices)
        if referrers.max(initial=UNKNOWN_PAGE) != UNKNOWN_PAGE:
            redundant_mask = referrers == np.roll(paths.pages, 1)
            redundant_mask[starts] = ~views.is_new_tab.take(indices.take(starts))
            referrers[redundant_mask] = UNKNOWN_PAGE
        return cls(paths.pages.astype(np.int32), referrers, views.day.take(indices), flags)

    @cached_property
    def paths(self) -> Paths:
        return Paths(self.page, np.diff(np.flatnonzero(self.flags), append=len(self)))

    def mark_days(self, days: range) -> Bools:
        return (self.day >= days.start) & (self.day < days.stop)

    def select_sessions(self, days: range) -> Self:
        """Return the sessions that have a click in `days`."""
        if (mask := self.mark_days(days)).all():
            return self
        return self.take(np.logical_or.reduceat(mask, self.paths.starts).repeat(self.paths.lengths))

    def map_pages(self, page_ids: Ints, forgotten_id: int = FORGOTTEN_PAGE) -> Self:
        """Replace each page id by its entry in `page_ids`, and `FORGOTTEN_PAGE` by `forgotten_id`."""
        page_ids = np.append(page_ids, np.array([forgotten_id, UNKNOWN_PAGE])).astype(np.int32)
        return replace(self, page=page_ids.take(self.page), referrer_page=page_ids.take(self.referrer_page))

    def detach_pages(self, vocabulary: PageVocabulary) -> tuple[Self, UrlVariants]:
        """Return the clicks with page ids of their own, and the page of each id."""
        used_mask = np.zeros(len(vocabulary) + 2, bool)
        used_mask[self.page] = used_mask[self.referrer_page] = True
        page_ids = np.flatnonzero(used_mask[:-2])
        pages = vocabulary.url_variants.take(vocabulary.primary_variant_indices.take(page_ids))
        pages = replace(pages, page=np.arange(len(pages), dtype=np.int32))
        return self.map_pages(used_mask[:-2].cumsum() - 1), pages

    def apply_retractions(self, keys: Hashes) -> Self:
        """Remove each retraction, and one equal session for it. `keys` is `PageVocabulary.keys`."""
        if not (self.flags & _RETRACTION_FLAG).any():
            return self
        paths, click_hashes = self.paths, np.zeros(len(self), np.uint64)
        for column in keys.take(self.page), keys.take(self.referrer_page), self.day, paths.position:
            click_hashes = (click_hashes + column.astype(np.uint64)) * _HASH_MULTIPLIER
            click_hashes ^= click_hashes >> 29
        hashes = np.add.reduceat(click_hashes, paths.starts)
        retraction_mask = self.flags.take(paths.starts) & _RETRACTION_FLAG > 0
        # Among equal sessions the retractions come first, so twice their number are removed.
        order = np.lexsort([~retraction_mask, hashes])
        start_mask = mark_run_starts(hashes.take(order))
        groups, retain_mask = start_mask.cumsum() - 1, np.empty(len(paths), bool)
        retraction_counts = np.bincount(groups, retraction_mask.take(order))
        retain_mask[order] = enumerate_within_runs(start_mask) >= 2 * retraction_counts.take(groups)
        return self.take(retain_mask.repeat(paths.lengths))
