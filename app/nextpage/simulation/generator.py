"""Generates any number of page views on a synthetic news site, reproducibly from a seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isqrt

import numpy as np

from nextpage.arrays import SECOND, Columns, Floats, Ints

_SECTIONS = ("news", "sport", "business", "tech", "culture", "travel", "science", "health", "food", "weather")
_YEAR_2025, _YEAR_2026 = 1_735_689_600 * SECOND, 1_767_225_600 * SECOND
_SESSION_BATCH_SIZE = 10_000
_MEAN_SESSION_LENGTH, _MAX_SESSION_LENGTH = 5.6, 60

# The types of transition, and their cumulative probabilities for a session's first and later page views.
_RELOAD, _BACK, _SECOND_ORDER_LINK, _FIRST_ORDER_LINK, _SAME_SECTION, _ANY_SECTION, _HOME, _SEARCH = range(8)
_LANDING_CDF = np.cumsum([0, 0, 0, 0.25, 0, 0.2, 0.4, 0.15])
_TRANSITION_CDF = np.cumsum([0.03, 0.09, 0.22, 0.43, 0.08, 0.04, 0.04, 0.07])


@dataclass(frozen=True, eq=False)
class SimulatedViews(Columns):
    """Page views in time order."""

    visitor: Ints
    page: Ints
    """Page IDs, which `SimulatedSite.get_path` maps to paths."""
    time: Ints
    """Microseconds since the epoch, truncated to milliseconds."""


class SimulatedSite:
    """A home page (ID 0), section index pages, and stories. The link graph depends only on `page_count`."""

    def __init__(self, page_count: int) -> None:
        self.page_count = page_count
        self.section_count = max(isqrt(page_count) // 3, 1)
        self._story_count = page_count - 1 - self.section_count
        self._search_count = 0

    def get_path(self, page_id: int) -> str:
        """Return the URL path of `page_id`.

        >>> [SimulatedSite(100).get_path(page_id) for page_id in (0, 2, 5)]
        ['/', '/sport', '/sport/story-1']
        """
        if page_id == 0:
            return "/"
        story_rank, section = divmod(page_id - 1, self.section_count)
        name_cycle, name_index = divmod(section, len(_SECTIONS))
        name = _SECTIONS[name_index]
        section_path = f"/{name}-{name_cycle + 1}" if name_cycle else f"/{name}"
        return f"{section_path}/story-{story_rank}" if story_rank else section_path

    def sample_next_pages(
        self, previous_page: Ints, page: Ints, transition_cdf: Floats, rng: np.random.Generator
    ) -> Ints:
        """Sample each visitor's next page from a second-order Markov chain."""
        transition_type = transition_cdf.searchsorted(rng.random(len(page)) * transition_cdf[-1], "right")
        random_section = _sample_zipf(rng.random(len(page)), self.section_count)
        section = np.where(page == 0, random_section, (page - 1) % self.section_count)
        # A first-order link is one of a few fixed links of `page`. A second-order link also depends on
        # `previous_page`.
        link_id = np.where(
            transition_type == _SECOND_ORDER_LINK, previous_page + 100, rng.geometric(0.45, len(page))
        )
        section_story_count = (self._story_count - section - 1) // self.section_count + 1
        story_rank = 1 + _sample_zipf(_hash_to_uniform(page, link_id), section_story_count)
        story = 1 + section + self.section_count * story_rank
        search_mask = transition_type == _SEARCH
        search_result = np.zeros_like(page)
        search_result[search_mask] = self._generate_search_results(int(search_mask.sum()))
        home = np.zeros_like(page)
        targets = [page, previous_page, story, story, 1 + section, 1 + random_section, home, search_result]
        next_page: Ints = np.choose(transition_type, targets)
        return next_page

    def _generate_search_results(self, count: int) -> Ints:
        """Return the next `count` IDs of a cyclic permutation of all pages, so searches cover the long tail."""
        self._search_count += count
        search_indices = np.arange(self._search_count - count, self._search_count)
        return search_indices % self.page_count * 2_147_483_647 % self.page_count


def simulate_traffic(
    event_count: int, seed: int = 0, page_count: int = 200, start_time: int | None = None, rate: float = 20
) -> Iterator[SimulatedViews]:
    """Yield exactly `event_count` page views on `SimulatedSite(page_count)`, at about `rate` per second.

    `start_time` is in microseconds. It defaults to 2025-01-01, or earlier if the traffic would otherwise not
    end within that year.
    """
    site, rng = SimulatedSite(page_count), np.random.default_rng(seed)
    mean_arrival_interval = _MEAN_SESSION_LENGTH / rate * SECOND
    if start_time is None:
        start_time = max(min(_YEAR_2025, _YEAR_2026 - int(event_count / rate * 2 * SECOND)), 0)
    pending = SimulatedViews(*np.zeros((3, 0), np.int64))
    session_count, remaining_count = 0, event_count
    while remaining_count > 0:
        exit_probabilities = rng.choice([0.45, 0.125], _SESSION_BATCH_SIZE, p=[0.42, 0.58])
        lengths = np.minimum(rng.geometric(exit_probabilities), _MAX_SESSION_LENGTH)
        lengths = np.diff(np.minimum(lengths.cumsum(), remaining_count), prepend=0)
        lengths = lengths[lengths > 0]
        arrival_intervals = rng.exponential(mean_arrival_interval, len(lengths))
        session_starts = start_time + arrival_intervals.cumsum().astype(np.int64)
        visitor = np.arange(session_count, session_count + len(lengths))
        previous_day_visitor = visitor - int(86400 * SECOND / mean_arrival_interval) - 1
        returning_mask = (rng.random(len(lengths)) < 0.25) & (previous_day_visitor >= 0)
        visitor = np.where(returning_mask, previous_day_visitor, visitor)
        remaining_count -= int(lengths.sum())
        session_count += len(lengths)
        start_time = int(session_starts[-1])

        new_views = _simulate_sessions(site, visitor, session_starts, lengths, rng)
        pending = SimulatedViews.concat([pending, *new_views])
        pending = pending.take(np.argsort(pending.time, kind="stable"))
        ready_count = (
            pending.time.searchsorted(start_time // 1000 * 1000) if remaining_count else len(pending)
        )
        if ready_count:
            yield pending.take(slice(ready_count))
        pending = pending.take(slice(ready_count, None))


def _simulate_sessions(
    site: SimulatedSite, visitor: Ints, time: Ints, lengths: Ints, rng: np.random.Generator
) -> Iterator[SimulatedViews]:
    """Yield the first page view of every session, then every second page view, and so on."""
    page: Ints = np.zeros(len(visitor), np.int64)
    previous_page = page
    for click_index in range(int(lengths.max())):
        active_mask = lengths > click_index
        visitor, time, lengths, previous_page, page = (
            column[active_mask] for column in (visitor, time, lengths, previous_page, page)
        )
        transition_cdf = _TRANSITION_CDF if click_index else _LANDING_CDF
        previous_page, page = page, site.sample_next_pages(previous_page, page, transition_cdf, rng)
        yield SimulatedViews(visitor, page, time // 1000 * 1000)
        time = time + (rng.lognormal(2.8, 0.9, len(time)).clip(1, 900) * SECOND).astype(np.int64)


def _sample_zipf(uniform: Floats, count: Ints | int) -> Ints:
    """Map uniform samples to ranks in [0, `count`), with probability roughly proportional to 1 / (rank + 1)."""
    return np.minimum(((count + 1.0) ** uniform).astype(np.int64), count) - 1


def _hash_to_uniform(first: Ints, second: Ints) -> Floats:
    """Hash each pair of integers to a deterministic pseudorandom number in [0, 1)."""
    hashes = (first << 32 | second).astype(np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(multiplier)
    return (hashes >> np.uint64(11)) / 2.0**53
