"""Derives the next version of a catalog from records, tombstones and patterns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from nextpage.arrays import Hashes
from nextpage.catalog.catalog import Catalog
from nextpage.catalog.record import CatalogChange, CatalogRecord, WriteResult
from nextpage.catalog.segment import Segment
from nextpage.errors import NextpageError
from nextpage.outcome import Outcome
from nextpage.storage.format.catalog_state import CatalogState, SegmentState
from nextpage.urls.canonical import canonicalize_url, hash_page_key
from nextpage.urls.page_normalizer import PageNormalizer, UrlOptions

MAX_CATALOG_PAGES = 2_000_000
_SEGMENT_RATIO = 4
"""Each segment is at least this many times as large as the next, so a small change rewrites few rows."""
_REJECTION_REASONS = {
    Outcome.OTHER_SITE: "is not on a host of NEXTPAGE_SITE",
    Outcome.ASSET: "is an asset",
    Outcome.IGNORED: "matches NEXTPAGE_IGNORE or contains sensitive data",
    Outcome.TOO_LARGE: "is too long",
}


class ChangePlan(NamedTuple):
    """The effect of a sequence of changes on one version of a catalog."""

    host: str
    record_by_key: dict[int, CatalogRecord | None]
    """The new entry of each key that changes, with its page normalized. None deletes the entry."""
    result: WriteResult


class CatalogEditor:
    """Identifies pages as ingestion does with `options`. No method changes a state."""

    def __init__(self, options: UrlOptions) -> None:
        self._normalizer = PageNormalizer(options)

    def write_changes(
        self,
        state: CatalogState,
        changes: Sequence[CatalogChange],
        primary_host: str = "",
        merge: bool = False,
    ) -> tuple[CatalogState, WriteResult]:
        plan = self.plan_changes(state, changes, primary_host, merge)
        return apply_plan(state, plan), plan.result

    def plan_changes(
        self,
        state: CatalogState,
        changes: Sequence[CatalogChange],
        primary_host: str = "",
        merge: bool = False,
    ) -> ChangePlan:
        """Validate `changes`, and drop those without effect. With `merge`, see `CatalogRecord.merge_into`.

        A page without a host is on the site's first host, or else on the model's `primary_host`, or else on the
        first host that any record names.
        """
        pages, errors = {}, []
        for index, change in enumerate(changes):
            try:
                pages[index] = self.normalize_page(change.page)
            except NextpageError as error:
                errors.append((index, str(error)))
        host = self._normalizer.default_host or state.host or primary_host
        host = host or next(filter(None, (canonicalize_url(page)[0] for page in pages.values())), "")
        catalog = Catalog.from_state(_rekey_entries(state, host))
        keys = [hash_page_key(page, host) for page in pages.values()]
        stored_records = catalog.find_records(np.array(keys, np.uint64))

        record_by_key: dict[int, CatalogRecord | None] = {}
        page_count = len(catalog)
        for (index, page), key, stored in zip(pages.items(), keys, stored_records, strict=True):
            change, previous, record = changes[index], record_by_key.get(key, stored), None
            if isinstance(change, CatalogRecord):
                try:
                    if not (previous or change.is_removed) and page_count >= MAX_CATALOG_PAGES:
                        raise NextpageError(f"the catalog is full: the limit is {MAX_CATALOG_PAGES:,} pages")
                    record = _complete_record(change, page, previous if merge else None)
                except NextpageError as error:
                    errors.append((index, str(error)))
                    continue
            page_count += (record is not None) - (previous is not None)
            if record == stored:
                record_by_key.pop(key, None)
            else:
                record_by_key[key] = record
        unchanged_count = len(changes) - len(record_by_key) - len(errors)
        return ChangePlan(
            host, record_by_key, WriteResult(len(record_by_key), unchanged_count, sorted(errors))
        )

    def normalize_page(self, raw_page: str) -> str:
        """Return the URL variant to store. Raises `NextpageError` if ingestion would not keep the page."""
        page = self._normalizer.normalize_page(raw_page)
        if isinstance(page, Outcome):
            raise NextpageError(f"page: {raw_page[:80]!r} {_REJECTION_REASONS.get(page, 'is not a page')}")
        if self._normalizer.is_group_name(page) and page != raw_page:
            raise NextpageError(f"page: {raw_page[:80]!r} is in the group {page!r}; use the group's name")
        return page


def _complete_record(record: CatalogRecord, page: str, base: CatalogRecord | None) -> CatalogRecord:
    """Return `record` as it is stored: with the normalized `page`, and merged into `base`."""
    record = (record if record.page == page else replace(record, page=page)).merge_into(base)
    if record.modified_at is None:
        return record
    published_at = max(0, record.modified_at) if record.published_at is None else record.published_at
    return replace(record, published_at=published_at, modified_at=None)


def apply_plan(state: CatalogState, plan: ChangePlan) -> CatalogState:
    if not plan.record_by_key:
        return state
    deleted_keys = np.array([key for key, record in plan.record_by_key.items() if not record], np.uint64)
    segments = _delete_keys(Catalog.from_state(_rekey_entries(state, plan.host)), deleted_keys)
    if records := {key: record for key, record in plan.record_by_key.items() if record}:
        merged = [Segment.from_records(records, plan.host)]
        while segments and len(segments[-1].entries) < _SEGMENT_RATIO * sum(len(s.entries) for s in merged):
            merged.insert(0, segments.pop())
        segments.append(Segment.merge_segments(merged) if len(merged) > 1 else merged[0])
    return _with_segments(state, segments, plan.host)


def load_state(state: CatalogState) -> CatalogState:
    """Return `state` with its entries in memory, so that it outlives the store's blobs."""
    return _with_segments(state, Catalog.from_state(state).segments, state.host)


def delete_matching_entries(state: CatalogState, pattern: str) -> tuple[CatalogState, int]:
    """Return the state without the entries that match `pattern`, and their number."""
    catalog = Catalog.from_state(state)
    keys = catalog.keys[catalog.match_patterns((pattern,), np.arange(len(catalog)))]
    return _with_segments(state, _delete_keys(catalog, keys), state.host) if len(keys) else state, len(keys)


def _delete_keys(catalog: Catalog, keys: Hashes) -> list[Segment]:
    """Rewrite each segment that has one of `keys`, so that no superseded copy of a deleted entry remains."""
    segments = []
    for segment in catalog.segments:
        rows = segment.find_rows(keys)
        if len(rows := rows[rows >= 0]):
            segment = segment.take_rows(np.delete(np.arange(len(segment.entries)), rows))
        segments += [segment] * bool(len(segment.entries))
    return segments


def _rekey_entries(state: CatalogState, host: str) -> CatalogState:
    """Return `state` for another default host. Without one, no entry names a host, so no key changes."""
    if state.host in ("", host) or not state.segments:
        return state
    records = {hash_page_key(each.page, host): each for each in Catalog.from_state(state).iter_records()}
    return _with_segments(state, [Segment.from_records(records, host)], host)


def _with_segments(state: CatalogState, segments: Sequence[Segment], host: str) -> CatalogState:
    segment_states = tuple(SegmentState(*segment) for segment in segments)
    return replace(state, segments=segment_states, host=host if segments else "")
