"""Merges new views into their visitors' sessions, each at its position in time.

The sessions are recomputed from their stored and new views together, and compared with what they were.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nextpage.arrays import (
    SECOND,
    Bools,
    Ints,
    forward_fill,
    mark_first_occurrences,
    mark_run_starts,
    stable_argsort,
)
from nextpage.ingest.page_views import TIE_BREAK_FLAG
from nextpage.sessions.session_batch import SessionBatch, SessionHeaders, ViewKind

MAX_SESSION_CLICKS = 1000
"""The maximum length of a session. Further clicks are skipped as `flood`."""
MAX_RETAINED_RELOADS = 16
"""A reload is stored while it is among this many last views, since a late view may make it a click."""
MAX_SEQUENCE_DELAY_US = 60 * SECOND
"""Sequence numbers override the order of times only across pauses up to this."""


@dataclass(frozen=True, eq=False)
class Extension:
    """The sessions of a batch's visitors, before and after it."""

    sessions: SessionBatch
    """Sorted by visitor and time."""
    batch_indices: Ints
    """[views of `sessions`] Each view's index in the batch, or a negative number if it was already stored."""
    added_indices: Ints
    """Indices into `sessions.paths.pages` of the clicks to count: new ones, and those that follow a new one."""
    previous_sessions: SessionBatch
    retracted_indices: Ints
    """Indices into `previous_sessions.paths.pages` of the counted clicks whose preceding path has changed."""
    relabelled_mask: Bools
    """[sessions] True where a change of session label ended the session."""
    drop_counts: Counter[str]
    """The change in each count of skipped views. It is negative if a late view turns a reload into a click."""


def extend_sessions(previous: SessionBatch, batch: SessionBatch, gap_us: int) -> Extension:
    """Merge `batch`, which has one header for each new view, into the `previous` sessions of its visitors."""
    # [rows] The stored and the new views, sorted by visitor and time.
    stored_count, source = len(previous.views), SessionBatch.concat([previous, batch])
    header_indices = np.arange(len(source)).repeat(source.headers.view_count)
    visitors = source.headers.visitor.take(header_indices)
    order = stable_argsort(visitors)
    visitor_start_mask = mark_run_starts(visitors.take(order))
    _sort_groups(order, visitor_start_mask, source.views.time, source.views.sequence)
    times, stored_mask = source.views.time.take(order), order < stored_count

    start_mask, relabel_mask, labels = _find_session_boundaries(
        source.headers, header_indices.take(order), stored_mask, visitor_start_mask, times, gap_us
    )
    first_rows = np.flatnonzero(start_mask)  # [sessions]
    last_rows = np.append(first_rows[1:], len(order))[: len(first_rows)] - 1
    session_indices = start_mask.cumsum() - 1
    row_headers, last_headers = header_indices.take(order), header_indices.take(order.take(last_rows))
    headers = SessionHeaders(
        visitor=source.headers.visitor.take(last_headers),
        last_time=times.take(last_rows),
        watermark=np.maximum.reduceat(source.headers.watermark.take(row_headers), first_rows),
        arrival_time=np.maximum.reduceat(source.headers.arrival_time.take(row_headers), first_rows),
        session_label=labels.take(last_rows),
        partition=source.headers.partition.take(last_headers),
        view_count=(last_rows - first_rows + 1).astype(np.int16),
    )

    # A duplicate has the same page, time and sequence number as an earlier view of its session.
    tie_start_mask = start_mask | mark_run_starts(times) | mark_run_starts(source.views.sequence.take(order))
    duplicate_mask = np.zeros(len(order), bool)  # Indexed as `source.views`, since `order` changes next.
    duplicate_mask[order] = ~stored_mask & _mark_duplicates(tie_start_mask, source.views.page.take(order))
    _sort_by_sequence(order, start_mask, times, source.views.sequence, duplicate_mask)
    duplicate_mask = duplicate_mask.take(order)
    kinds, positions = _classify_views(
        source.views.page.take(order), duplicate_mask, start_mask, session_indices
    )
    old_kinds = source.views.kind.take(order)
    changed_mask = _mark_changed(
        previous, order, header_indices, old_kinds, kinds, positions, first_rows.take(session_indices)
    )
    kind_changes = np.bincount(kinds, minlength=len(ViewKind)) - np.bincount(
        old_kinds, minlength=len(ViewKind)
    )
    drop_counts = Counter(
        {
            f"skipped.{kind.name.lower()}": int(kind_changes[kind])
            for kind in (ViewKind.DUPLICATE, ViewKind.RELOAD, ViewKind.FLOOD)
            if kind_changes[kind]
        }
    )
    retracted_rows = np.sort(order[changed_mask & (old_kinds == ViewKind.CLICK)])
    click_mask = kinds == ViewKind.CLICK
    added_indices = np.flatnonzero(changed_mask[click_mask])

    if not click_mask.all():
        distinct_counts = (~duplicate_mask).cumsum()
        lags = distinct_counts.take(last_rows).take(session_indices) - distinct_counts
        last_tie_mask = (kinds == ViewKind.RELOAD) & (times == headers.last_time.take(session_indices))
        rows = np.flatnonzero(click_mask | ~duplicate_mask & ((lags < MAX_RETAINED_RELOADS) | last_tie_mask))
        order, kinds = order.take(rows), kinds.take(rows)
        headers = replace(headers, view_count=np.bincount(session_indices.take(rows)).astype(np.int16))
    return Extension(
        SessionBatch(headers, replace(source.views.take(order), kind=kinds)),
        order - stored_count,
        added_indices,
        previous,
        previous.click_indices.searchsorted(retracted_rows) if len(retracted_rows) else retracted_rows,
        np.roll(relabel_mask.take(first_rows), -1),
        drop_counts,
    )


def _sort_groups(order: Ints, start_mask: Bools, *sort_keys: Ints) -> None:
    """Stably sort each group of `order` in place by `sort_keys`, which are indexed by the values of `order`.

    Most groups are sorted already, and cost only a comparison.
    """
    inversion_mask, tie_mask = np.zeros(len(order), bool), ~start_mask
    for sort_key in sort_keys:
        values = sort_key.take(order)
        inversion_mask[1:] |= tie_mask[1:] & (values[1:] < values[:-1])
        tie_mask[1:] &= values[1:] == values[:-1]
    if inversion_mask.any():
        groups = start_mask.cumsum()
        rows = np.flatnonzero(np.bincount(groups, inversion_mask).take(groups))
        sort_columns = [sort_key.take(order.take(rows)) for sort_key in reversed(sort_keys)]
        order[rows] = order.take(rows.take(np.lexsort([*sort_columns, groups.take(rows)])))


def _sort_by_sequence(
    order: Ints, start_mask: Bools, times: Ints, sequences: NDArray[np.uint32], duplicate_mask: Bools
) -> None:
    """Reorder `order` by `sequences` in the sessions whose views all have distinct sequence numbers.

    A repeated number shows that the counter restarts, so that only times can be trusted.
    """
    if not sequences.any():
        return
    session_indices, row_sequences = start_mask.cumsum() - 1, sequences.take(order)
    unusable_mask = (row_sequences == 0) | (row_sequences >= TIE_BREAK_FLAG)
    unusable_mask |= ~mark_first_occurrences(session_indices, row_sequences * ~unusable_mask)
    unusable_mask &= ~duplicate_mask.take(order)
    group_start_mask = start_mask | (np.bincount(session_indices, unusable_mask) > 0).take(session_indices)
    group_start_mask[1:] |= np.diff(times) > MAX_SEQUENCE_DELAY_US
    _sort_groups(order, group_start_mask, sequences)


def _find_session_boundaries(
    headers: SessionHeaders,
    header_indices: Ints,
    stored_mask: Bools,
    visitor_start_mask: Bools,
    times: Ints,
    gap_us: int,
) -> tuple[Bools, Bools, NDArray[np.uint32]]:
    """Return a mask of session starts, a mask of those caused only by a label change, and each row's label.

    A view without a label inherits that of the previous view. A stored session is never split.
    """
    continuation_mask = stored_mask.copy()
    continuation_mask[stored_mask] = ~mark_run_starts(header_indices[stored_mask])
    interior_mask = forward_fill(continuation_mask[::-1], stored_mask[::-1])[::-1]
    start_mask = visitor_start_mask.copy()
    start_mask[1:] |= ~interior_mask[1:] & (np.diff(times) > gap_us)
    labels = headers.session_label.take(header_indices) * ~interior_mask
    if not labels.any():
        return start_mask, np.zeros(len(times), bool), labels
    labels = forward_fill(labels, start_mask | (labels != 0))
    previous_labels = np.roll(labels, 1)
    relabel_mask = ~start_mask & (labels != previous_labels) & (previous_labels != 0)
    return start_mask | relabel_mask, relabel_mask, labels


def _mark_duplicates(tie_start_mask: Bools, pages: Ints) -> Bools:
    """Return a mask of the rows whose page occurs earlier in the same group of ties."""
    tied_mask = ~tie_start_mask
    tied_mask[:-1] |= tied_mask[1:]
    duplicate_mask = np.zeros(len(pages), bool)
    duplicate_mask[tied_mask] = ~mark_first_occurrences(tie_start_mask[tied_mask].cumsum(), pages[tied_mask])
    return duplicate_mask


def _classify_views(
    pages: Ints, duplicate_mask: Bools, start_mask: Bools, session_indices: Ints
) -> tuple[NDArray[np.uint8], Ints]:
    """Return each row's `ViewKind`, and the number of clicks that precede it in its session."""
    reload_mask = ~start_mask & (pages == np.roll(forward_fill(pages, ~duplicate_mask), 1))
    click_mask = ~duplicate_mask & ~reload_mask
    preceding_counts = click_mask.cumsum() - click_mask
    positions = preceding_counts - preceding_counts[start_mask].take(session_indices)
    kinds = reload_mask * np.uint8(ViewKind.RELOAD)
    kinds[duplicate_mask] = ViewKind.DUPLICATE
    kinds[positions >= MAX_SESSION_CLICKS] = ViewKind.FLOOD
    return kinds, positions


def _mark_changed(
    previous: SessionBatch,
    order: Ints,
    header_indices: Ints,
    old_kinds: NDArray[np.uint8],
    kinds: NDArray[np.uint8],
    positions: Ints,
    first_rows: Ints,
) -> Bools:
    """Return a mask of the rows at or after the first change to their session's clicks.

    `first_rows` has, for each row, the first row of its session.
    """
    old_click_mask = old_kinds == ViewKind.CLICK
    changed_mask = old_click_mask != (kinds == ViewKind.CLICK)
    old_positions = np.empty(len(previous.views), np.int64)
    old_positions[previous.click_indices] = previous.paths.position
    rows = np.flatnonzero(old_click_mask)
    source_rows = order.take(rows)
    changed_mask[rows] |= (old_positions.take(source_rows) != positions.take(rows)) | (
        header_indices.take(source_rows) != header_indices.take(order.take(first_rows.take(rows)))
    )
    change_counts = changed_mask.cumsum()
    suffix_mask: Bools = change_counts > (change_counts - changed_mask).take(first_rows)
    return suffix_mask
