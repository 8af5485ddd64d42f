"""Appends closed sessions to compressed segments, and deletes the segments that expire."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from msgspec import structs

from nextpage.arrays import NEVER, Bools, Ints, Texts
from nextpage.config.mining_options import MiningOptions
from nextpage.errors import MissingBlobError
from nextpage.mining.days.calendar import compute_days
from nextpage.mining.days.day_clicks import FORGOTTEN_PAGE, DayClicks
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.session_batch import SessionBatch
from nextpage.sessions.vocabulary_builder import UrlVariants
from nextpage.storage.format.day_state import DaySegmentState, DayStoreState
from nextpage.storage.format.frames import FetchBlobs
from nextpage.storage.format.packed_frames import pack_frame, rebind_frame, unpack_frame
from nextpage.storage.format.state import ModelState

SEGMENT_CLICKS = 1 << 18
"""The number of pending clicks at which a segment is sealed before the end of its day."""
_MIN_TIER_CLICKS = 1 << 13
_MIN_SEGMENT_BYTES = 1 << 16
"""A segment takes at least this much of the budget, which bounds the size of the manifest."""


def get_day_state(model: ModelState, options: MiningOptions) -> DayStoreState:
    """Return the state of the day store of `model`. If it has none, its days start after its newest click."""
    if model.days:
        return model.days
    watermark = model.sessionizer.watermark
    day = 0 if watermark == NEVER else int(compute_days(np.array([watermark]), options.timezone)[0])
    return DayStoreState(options.timezone, options.keep_days, first_day=day, last_day=day, upgrade_day=day)


def get_kept_days(state: DayStoreState) -> range:
    return range(
        max(state.first_day, state.dropped_day + 1, state.last_day - state.keep_days + 1), state.last_day + 1
    )


class DayStore:
    """Holds only closed sessions, so a late view changes nothing here unless it reopens one.

    Learning never reads a sealed segment. `state` is immutable, and is replaced by each change.
    """

    def __init__(self, options: MiningOptions, state: DayStoreState | None = None) -> None:
        self._max_bytes = options.max_day_bytes
        self.state = state or DayStoreState(options.timezone, options.keep_days)
        if self.state.timezone != options.timezone:
            self._update_state(timezone_change_day=self.state.last_day)
        self._update_state(
            timezone=options.timezone,
            keep_days=options.keep_days,
            pending_clicks=tuple(self._load_tiers()),
        )

    def assign_days(self, times: Ints) -> Ints:
        """Return the day of each of the sorted `times`, which must not be empty, and extend the range of days."""
        days, state = compute_days(times, self.state.timezone), self.state
        first_day, last_day = int(days[0]), max(state.last_day, int(days[-1]))
        self._update_state(first_day=min(state.first_day or first_day, first_day), last_day=last_day)
        if (expired_day := last_day - state.keep_days) >= self.state.first_day:
            self._update_state(dropped_day=max(state.dropped_day, expired_day))
        return days

    def add_sessions(self, sessions: SessionBatch, is_retraction: bool = False) -> None:
        if not len(sessions) or not self.state.keep_days:
            return
        tiers = self._load_tiers()
        parts = [DayClicks.from_sessions(sessions, is_retraction)]
        while tiers and len(tiers[-1]) < max(2 * sum(map(len, parts)), _MIN_TIER_CLICKS):
            parts.insert(0, tiers.pop())
        self._update_state(pending_clicks=(*tiers, DayClicks.concat(parts)))

    def finalize_step(self, get_vocabulary: Callable[[], PageVocabulary]) -> None:
        """Seal a segment if it is full or a new day has begun."""
        state = self.state
        if state.last_day > state.sealed_day or sum(map(len, state.pending_clicks)) >= SEGMENT_CLICKS:
            self.seal_segment(get_vocabulary())

    def seal_segment(self, vocabulary: PageVocabulary) -> None:
        """Move the pending clicks to a segment, and apply the budgets. Call this before evicting a page."""
        segments = list(self.state.segments)
        if parts := self._load_tiers():
            clicks = DayClicks.concat(parts).select_sessions(get_kept_days(self.state))
            if len(clicks):
                segments.append(_pack_segment(*clicks.detach_pages(vocabulary)))
        byte_count, dropped_day = 0, self.state.dropped_day
        for segment in sorted(segments, key=lambda segment: -segment.last_day):
            if (byte_count := byte_count + max(segment.byte_count, _MIN_SEGMENT_BYTES)) > self._max_bytes:
                dropped_day = max(dropped_day, segment.last_day)
        self._update_state(
            segments=tuple(segments),
            pending_clicks=(),
            sealed_day=self.state.last_day,
            dropped_day=dropped_day,
        )
        self._delete_expired_segments()

    def forget_pages(self, vocabulary: PageVocabulary, match_names: Callable[[Texts], Bools]) -> None:
        """Erase the name and the hashes of each page that `match_names` marks, even if it has been evicted."""

        def erase_pages(segment: DaySegmentState) -> DaySegmentState:
            pages = unpack_frame(segment.pages, UrlVariants)
            if not (mask := match_names(pages.name)).any():
                return segment
            names = np.where(mask, "", pages.name)
            pages = replace(pages, name=names, host=pages.host * ~mask, path=pages.path * ~mask)
            return structs.replace(segment, pages=pack_frame(pages)[0])

        page_ids = np.where(match_names(vocabulary.names), FORGOTTEN_PAGE, np.arange(len(vocabulary)))
        self._update_state(pending_clicks=tuple(tier.map_pages(page_ids) for tier in self._load_tiers()))
        self._map_segments(erase_pages)

    def drop_missing_segments(self) -> None:
        """Fetch every segment, and stop keeping the days up to the last one whose blobs the store has lost."""

        def check_segment(segment: DaySegmentState) -> DaySegmentState:
            unpack_frame(segment.pages, UrlVariants)
            unpack_frame(segment.clicks, DayClicks)
            return segment

        self._map_segments(check_segment)

    def release_blobs(self, fetch_blobs: FetchBlobs) -> None:
        """Free the memory of the segments after a commit, whose store `fetch_blobs` reads."""
        self._map_segments(
            lambda segment: structs.replace(
                segment,
                clicks=rebind_frame(segment.clicks, fetch_blobs),
                pages=rebind_frame(segment.pages, fetch_blobs),
            )
        )

    def _load_tiers(self) -> list[DayClicks]:
        return [frame.load_rows(DayClicks) for frame in self.state.pending_clicks]

    def _map_segments(self, convert: Callable[[DaySegmentState], DaySegmentState]) -> None:
        segments, dropped_day = [], self.state.dropped_day
        for segment in self.state.segments:
            try:
                segments.append(convert(segment))
            except MissingBlobError:
                dropped_day = max(dropped_day, segment.last_day)
        has_lost_segments = len(segments) < len(self.state.segments)
        self._update_state(segments=tuple(segments), dropped_day=dropped_day)
        if has_lost_segments:
            self._delete_expired_segments()

    def _delete_expired_segments(self) -> None:
        first_day = get_kept_days(self.state).start
        self._update_state(
            segments=tuple(segment for segment in self.state.segments if segment.last_day >= first_day)
        )

    def _update_state(self, **changes: object) -> None:
        self.state = structs.replace(self.state, **changes)


def _pack_segment(clicks: DayClicks, pages: UrlVariants) -> DaySegmentState:
    (click_frame, click_bytes), (page_frame, page_bytes) = pack_frame(clicks), pack_frame(pages)
    return DaySegmentState(
        click_frame, page_frame, int(clicks.day.min()), int(clicks.day.max()), click_bytes + page_bytes
    )
