"""One immutable version of a model."""

from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np

from nextpage.arrays import NEVER, Floats
from nextpage.catalog.catalog import Catalog
from nextpage.config.options import Options
from nextpage.mining.count_tables import CountTables
from nextpage.mining.days.day_clicks import DayClicks
from nextpage.mining.exits import compute_exit_probabilities
from nextpage.mining.rules import Rules, extract_ordered_rules
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.session_store import SessionStore
from nextpage.storage.format.names import EXIT_TABLE
from nextpage.storage.format.state import ModelState


class ModelSnapshot:
    """A read-only view of `state`, whose frames load on first use. `options` come from `resolve_options`."""

    def __init__(self, state: ModelState, options: Options) -> None:
        self.state = state
        self.options = options
        self.counts = CountTables.from_state(state.counts, options)

    @cached_property
    def vocabulary(self) -> PageVocabulary:
        return PageVocabulary.from_state(self.state.vocabulary)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.from_state(self.state.catalog)

    @cached_property
    def open_sessions(self) -> SessionStore:
        return SessionStore.from_state(
            self.state.sessionizer.open_sessions, self.counts.age, self.counts.view_count
        )

    @cached_property
    def pending_day_clicks(self) -> list[DayClicks]:
        """The closed sessions that are in no day segment. The next commit may delete their frames."""
        return (
            [frame.load_rows(DayClicks) for frame in self.state.days.pending_clicks]
            if self.state.days
            else []
        )

    @cached_property
    def exit_probabilities(self) -> Floats:
        """[page ids + 1] The probability that a session ends on the page. `UNKNOWN_PAGE` has the site's rate."""
        counts = self.counts.with_exit_table(self.vocabulary.keys)
        return compute_exit_probabilities(
            counts.tables[EXIT_TABLE], counts.get_click_weight(EXIT_TABLE), len(self.vocabulary)
        )

    @cached_property
    def as_of(self) -> str | None:
        """The time of the newest click learned, in ISO 8601."""
        watermark = self.state.sessionizer.watermark
        if watermark == NEVER:
            return None
        time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=watermark)
        return time.isoformat().replace("+00:00", "Z")

    @cached_property
    def page_count(self) -> int:
        return int(self.vocabulary.live_mask.sum())

    @property
    def has_evictions(self) -> bool:
        """Whether a budget has caused any page or count to be evicted."""
        return bool(self.state.progress.dropped_rule_count or self.state.progress.dropped_page_count)

    @cached_property
    def ordered_rules(self) -> Rules:
        """The ordered rules that reach the thresholds of `options`."""
        thresholds = self.options.get_thresholds("ordered", self.page_count)
        return extract_ordered_rules(self.counts, self.vocabulary.keys, *thresholds)

    def get_session_path(self, visitor_hash: int) -> list[int]:
        """Return the page ids of a visitor's newest open session."""
        sessions = self.open_sessions.get_visitor_sessions(np.array([visitor_hash], np.uint64))
        return sessions.paths.tolist()[sessions.headers.last_time.argmax()] if len(sessions) else []
