"""Corrects event times by the difference between when a tracker sent an event and when it was received."""

from collections.abc import Mapping, Sequence
from itertools import compress
from operator import ne
from typing import Any

import numpy as np

from nextpage.ingest.times import parse_times

_MIN_MICROSECOND_EPOCH = 10**14
"""`parse_times` reads a number from here on as microseconds."""


def correct_clock_skew(columns: Mapping[str, Sequence[Any]]) -> Sequence[Any]:
    """Return the `time` column, in which each time that is by the client's clock is by the collector's.

    That is `client_time + received_time - sent_time`, or `received_time - age_ms`. A `time` that differs from
    `client_time` has been corrected by the collector already.
    """
    times, received_times = columns["time"], columns["received_time"]
    corrected_times = list(times)
    if "sent_time" in columns and "client_time" in columns:
        sent_times, client_times = columns["sent_time"], columns["client_time"]
        rows = [
            row
            for row in compress(range(len(times)), map(ne, sent_times, received_times, strict=True))
            if sent_times[row] and received_times[row] and times[row] == client_times[row]
        ]
        if rows:
            client, sent, received = (
                parse_times([column[row] for row in rows]) for column in (times, sent_times, received_times)
            )
            results = np.where((client >= 0) & (sent >= 0) & (received >= 0), client + received - sent, -1)
            _assign_valid_times(corrected_times, rows, results.tolist())
    ages_ms = columns.get("age_ms", ())
    if rows := [row for row, age_ms in enumerate(ages_ms) if type(age_ms) is int and received_times[row]]:
        received_us = parse_times([received_times[row] for row in rows]).tolist()
        results_us = [time - abs(ages_ms[row]) * 1000 for row, time in zip(rows, received_us, strict=True)]
        _assign_valid_times(corrected_times, rows, results_us)
    return corrected_times


def _assign_valid_times(times: list[Any], rows: list[int], microseconds: list[int]) -> None:
    for row, time in zip(rows, microseconds, strict=True):
        if time >= _MIN_MICROSECOND_EPOCH:
            times[row] = time
