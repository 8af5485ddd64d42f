"""The readiness and liveness of a worker or of `serve`."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nextpage.errors import NextpageError, UnavailableError

log = logging.getLogger(__name__)

_RETRY_DELAY_S = 0.5
_STALL_TIMEOUT_S = 300


class Health:
    """Collects the result of each component's latest attempt. Logs an error once, and the recovery from it."""

    def __init__(self) -> None:
        self._errors: dict[str, str] = {}
        self._starting_components: set[str] = set()
        self._idle_components: set[str] = set()
        self._last_report_at: dict[str, float] = {}
        self._is_available = self._has_started = False
        self.is_stopping = False
        self.fatal_error: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        """Resolves to the first error that a retry cannot fix."""

    def register_components(self, *components: str) -> None:
        """Report each of `components` as starting until its first success."""
        self._starting_components.update(components)

    def mark_available(self) -> None:
        """Record that the process can answer from memory, so that no outage makes it unready."""
        self._is_available = True

    def report_result(self, component: str, error: Exception | None) -> None:
        self._last_report_at[component] = time.monotonic()
        if self.is_stopping:
            return
        if error is None:
            was_ready = not (self._starting_components or self._errors)
            self._starting_components.discard(component)
            self._errors.pop(component, None)
            if not (was_ready or self._starting_components or self._errors):
                log.info("Ready")
        elif isinstance(error, UnavailableError):
            if str(error) not in self._errors.values():
                log.warning("%s. Retrying", error)
            self._errors[component] = str(error)
        elif isinstance(error, NextpageError):
            self.set_fatal_error(error)
        else:
            message = f"{component} failed with {type(error).__name__}"
            if self._errors.get(component) != message:
                log.error("%s. Retrying", message, exc_info=error)
            self._errors[component] = message
        self._has_started |= self._is_available and bool(self._errors or not self._starting_components)

    def set_fatal_error(self, error: BaseException) -> None:
        if not self.fatal_error.done():
            self.fatal_error.set_result(error)

    @asynccontextmanager
    async def track_attempt(self, component: str) -> AsyncIterator[None]:
        """Report the block's result for `component`. An exception is suppressed, after a retry delay."""
        self._idle_components.discard(component)
        try:
            yield
        except Exception as error:
            self.report_result(component, error)
            await asyncio.sleep(_RETRY_DELAY_S)
        else:
            self.report_result(component, None)
        if component in self._idle_components:  # No further attempt would replace this one's result.
            self.mark_idle(component)

    def mark_idle(self, component: str) -> None:
        """Report a success, and exempt `component` from stall detection until its next report."""
        self.report_result(component, None)
        del self._last_report_at[component]
        self._idle_components.add(component)

    def get_readiness_errors(self) -> list[str]:
        """Return why the process should get no requests.

        An available process is ready as soon as all components have started, or one has reported an outage.
        """
        return [] if self._has_started and not self.is_stopping else self.get_errors()

    def get_component_states(self) -> dict[str, bool]:
        """Return, for each component, whether it has started and its latest attempt succeeded."""
        failing_components = {*self._errors, *self._starting_components}
        return dict.fromkeys(self._last_report_at, True) | dict.fromkeys(failing_components, False)

    def get_errors(self) -> list[str]:
        """Return one line for each outage, or else for each component that is still starting."""
        if self.is_stopping:
            return ["the worker is stopping"]
        return sorted(set(self._errors.values())) or [
            f"{component} is starting" for component in sorted(self._starting_components)
        ]

    def is_stalled(self) -> bool:
        """Return whether there is a fatal error, or no outage and a component silent for `_STALL_TIMEOUT_S`."""
        oldest_report_at = min(self._last_report_at.values(), default=time.monotonic())
        return self.fatal_error.done() or (
            not self._errors and time.monotonic() - oldest_report_at > _STALL_TIMEOUT_S
        )
