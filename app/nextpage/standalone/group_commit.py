"""Shares one write and one fsync among concurrent requests."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class GroupCommitter:
    """Events that arrive during one call of the blocking `commit_events` form the next group."""

    def __init__(self, commit_events: Callable[[list[bytes]], None]) -> None:
        self._commit_events = commit_events
        # The default executor is shared with analytics queries, which may occupy it for seconds.
        self._executor = ThreadPoolExecutor(1, "event-log")
        self._pending: list[tuple[bytes, asyncio.Future[None]]] = []
        self._task: asyncio.Task[None] | None = None

    async def commit_event(self, event: bytes) -> None:
        """Return once the group that contains `event` is committed, or raise the commit's error."""
        future = asyncio.get_running_loop().create_future()
        self._pending.append((event, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._commit_pending_groups())
        await future

    async def _commit_pending_groups(self) -> None:
        while self._pending:
            group, self._pending = self._pending, []
            commit = asyncio.wrap_future(
                self._executor.submit(self._commit_events, [event for event, _ in group])
            )
            await asyncio.wait([commit])
            for _, future in group:
                if future.cancelled():
                    continue
                if error := commit.exception():
                    future.set_exception(error)
                else:
                    future.set_result(None)
