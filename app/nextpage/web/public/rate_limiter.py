"""Limits the request rate of each client."""

from cachetools import LRUCache

BURST_SECONDS = 5
"""A full bucket holds the tokens of this many seconds."""


class RateLimiter:
    """A token bucket per client, stored as the time at which the bucket will be full again.

    It tracks at most `capacity` clients, and evicts the least recently seen. A rejected request counts as
    seen, so a client that keeps sending is not evicted.
    """

    def __init__(self, requests_per_second: float, capacity: int = 100_000) -> None:
        self._token_interval_s = 1 / requests_per_second
        self._burst_s = max(BURST_SECONDS, self._token_interval_s)
        self._full_times: LRUCache[str, float] = LRUCache(capacity)

    def __len__(self) -> int:
        return len(self._full_times)

    def try_acquire(self, client: str, now: float) -> bool:
        """Take a token from `client`'s bucket, or return False if it is empty. `now` is in seconds."""
        full_time = max(self._full_times.get(client, now), now)
        is_allowed = full_time + self._token_interval_s <= now + self._burst_s
        self._full_times[client] = full_time + self._token_interval_s * is_allowed
        return is_allowed
