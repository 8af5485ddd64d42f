"""Counts of input records by outcome."""

from collections.abc import Mapping
from typing import TypedDict


class EventCounts(TypedDict):
    """`read` = `learned` + `pending` + all `skipped` + all `rejected`."""

    read: int
    learned: int
    pending: int
    skipped: dict[str, int]
    rejected: dict[str, int]


def build_event_counts(read: int, learned: int, pending: int, drop_counts: Mapping[str, int]) -> EventCounts:
    """Group `drop_counts`, whose keys are labels such as `skipped.bot`, by prefix. Zero counts are omitted."""

    def select_reasons(prefix: str) -> dict[str, int]:
        labels = sorted(label for label, count in drop_counts.items() if count and label.startswith(prefix))
        return {label.removeprefix(prefix): drop_counts[label] for label in labels}

    return EventCounts(
        read=read,
        learned=learned,
        pending=pending,
        skipped=select_reasons("skipped."),
        rejected=select_reasons("rejected."),
    )
