"""Proposes values for NEXTPAGE_PREFETCH from the learned traffic.

No word list recognizes every action URL, so a proposal needs positive evidence of content: sessions start
on its pages, as they do from a search engine or a bookmark, or its pages are named by slugs.
"""

import asyncio
import logging
import re
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple, TypedDict

import numpy as np

from nextpage.arrays import Ints
from nextpage.errors import UnavailableError
from nextpage.mining.contexts import extend_context
from nextpage.mining.transitions import RECENT_ROOT
from nextpage.predict.predictor import Predictor
from nextpage.serving.service import Service
from nextpage.sessions.page_mask_cache import PageMaskCache
from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.storage.format.names import TRANSITION_TABLE
from nextpage.urls.actions import is_action_url
from nextpage.urls.patterns import PagePatterns
from nextpage.web.public.prefetch_policy import PrefetchPolicy

log = logging.getLogger(__name__)

MAX_PROPOSALS = 8

_MAX_SAMPLED_PAGES = 2000
_MAX_PREFIX_DEPTH = 3
_MIN_ENTRY_COUNT = 5
_MIN_ENTRY_SHARE = 0.05
"""Above the share of clicks that start a session only because the previous one timed out."""
_SLUG = re.compile(r"[^\W\d_]{3,}[-_]\w[^/]*/?$")
_PLAIN_PATH = re.compile(r"[\w/.%~-]+")
"""A path that needs no escaping in a pattern list, or between single quotes in a shell."""
_LOG_POLL_INTERVAL_S = 1
_MAX_CPU_SHARE = 0.01


class PatternProposal(TypedDict):
    pattern: str
    views: int
    """The views of the sampled pages that match `pattern`."""
    examples: list[str]


class _PageTraffic(NamedTuple):
    path: str
    view_count: int
    entry_count: int


class PatternProposer:
    def __init__(self, service: Service, policy: PrefetchPolicy) -> None:
        self._service, self._policy = service, policy
        self._action_mask_cache = PageMaskCache(is_action_url)
        self._lock = asyncio.Lock()
        self._proposals: list[PatternProposal] = []
        self._expires_at = 0.0

    async def get_proposals(self) -> list[PatternProposal]:
        """Return the proposals, the most viewed first, or none if a page is already allowed."""
        if not self._policy.is_allowlist_empty:
            return []
        async with self._lock:
            if time.monotonic() >= self._expires_at:
                await asyncio.to_thread(self._refresh_proposals, self._service.predictor)
        return self._proposals

    async def get_diagnostic(self) -> str | None:
        if not self._policy.is_allowlist_empty:
            return None
        message = "Nothing is prefetched until NEXTPAGE_PREFETCH lists the pages that are safe to load."
        if patterns := ",".join(proposal["pattern"] for proposal in await self.get_proposals()):
            message += (
                " The traffic suggests this value. Check that no link under these patterns performs an "
                f"action, then set NEXTPAGE_PREFETCH='{patterns}'"
            )
        return message

    async def log_proposals(self) -> None:
        """Log the diagnostic once, and again when there first are proposals."""
        logged_message = None
        while self._policy.is_allowlist_empty:
            with suppress(UnavailableError):
                if (message := await self.get_diagnostic()) != logged_message:
                    log.warning("%s", logged_message := message)
                if self._proposals:
                    return
            await asyncio.sleep(_LOG_POLL_INTERVAL_S)

    def _refresh_proposals(self, predictor: Predictor) -> None:
        cpu_start_s = time.thread_time()
        self._proposals = self._compute_proposals(predictor)
        self._expires_at = time.monotonic() + (time.thread_time() - cpu_start_s) / _MAX_CPU_SHARE

    def _compute_proposals(self, predictor: Predictor) -> list[PatternProposal]:
        pages_by_pattern = defaultdict[str, list[_PageTraffic]](list)
        for page in self._sample_pages(predictor):
            for pattern in _list_covering_patterns(page.path):
                pages_by_pattern[pattern].append(page)
        vocabulary = predictor.snapshot.vocabulary
        action_urls = vocabulary.names[self._action_mask_cache.get_mask(vocabulary.names)].tolist()
        proposals: list[PatternProposal] = []
        # A pattern has at least the views of one that it contains, so the widest safe pattern comes first.
        for pattern, pages in sorted(
            pages_by_pattern.items(), key=lambda item: (-_count_views(item[1]), item[0].count("/"))
        ):
            if len(proposals) == MAX_PROPOSALS:
                break
            if (
                _is_content(pattern, pages)
                and not PagePatterns([proposal["pattern"] for proposal in proposals]).matches_page(pattern)
                and not any(map(PagePatterns([pattern]).matches_page, action_urls))
            ):
                examples = [page.path for page in pages[:3]]
                proposals.append(
                    PatternProposal(pattern=pattern, views=_count_views(pages), examples=examples)
                )
        return proposals

    def _sample_pages(self, predictor: Predictor) -> list[_PageTraffic]:
        """Return the most viewed pages that answers may contain and that no exclusion applies to."""
        snapshot = predictor.snapshot
        view_counts = np.zeros(len(snapshot.vocabulary), np.int64)
        popularity = snapshot.counts.get_popularity()
        view_counts[popularity.page] = popularity.counts
        if predictor.visible_mask is not None:
            view_counts *= predictor.visible_mask
        entry_counts = view_counts - _count_incoming_transitions(snapshot)
        page_ids = np.argsort(-view_counts, kind="stable")[:_MAX_SAMPLED_PAGES]
        return [
            _PageTraffic(path, int(view_counts[page_id]), int(entry_counts[page_id]))
            for page_id in page_ids[view_counts[page_ids] > 0]
            if (path := self._policy.find_target(snapshot.vocabulary.names[page_id]))
            and _PLAIN_PATH.fullmatch(path)
        ]


def _count_incoming_transitions(snapshot: ModelSnapshot) -> Ints:
    vocabulary = snapshot.vocabulary
    contexts = extend_context(RECENT_ROOT, vocabulary.keys[np.flatnonzero(vocabulary.live_mask)])
    rows = snapshot.counts.tables[TRANSITION_TABLE].get_rows(contexts)
    return np.bincount(rows.page, rows.counts, len(vocabulary)).astype(np.int64)


def _list_covering_patterns(path: str) -> list[str]:
    """Return a wildcard pattern for each parent directory of `path`, or `path` if it is at the top level."""
    directories = path.strip("/").split("/")[:-1][:_MAX_PREFIX_DEPTH]
    return [f"/{'/'.join(directories[: index + 1])}/*" for index in range(len(directories))] or [path]


def _count_views(pages: list[_PageTraffic]) -> int:
    return sum(page.view_count for page in pages)


def _is_content(pattern: str, pages: list[_PageTraffic]) -> bool:
    entry_count = sum(page.entry_count for page in pages)
    if entry_count >= max(_MIN_ENTRY_COUNT, _MIN_ENTRY_SHARE * _count_views(pages)):
        return True
    slug_count = sum(bool(_SLUG.search(page.path)) for page in pages)
    return pattern.endswith("*") and slug_count >= max(3, 0.8 * len(pages))
