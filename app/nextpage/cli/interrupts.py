"""Graceful shutdown for a command whose reads block the event loop."""

import signal
from collections.abc import Iterator


class _ReadInterruptedError(BaseException):
    pass


class InterruptibleReader:
    """SIGINT or SIGTERM aborts a read at once, but lets other work finish. A second signal ends the process."""

    def __init__(self) -> None:
        self.signal_number = 0
        """The signal that was received, or 0."""
        self._is_reading = False

    def install_handlers(self) -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._handle_signal)

    def read_next[T](self, items: Iterator[T]) -> T | None:
        """Return the next of `items`, or None at their end or after a signal."""
        try:
            self._is_reading = True
            try:
                return None if self.signal_number else next(items, None)
            finally:
                self._is_reading = False
        except _ReadInterruptedError:
            return None

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        self.signal_number = signal_number
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        if self._is_reading:
            raise _ReadInterruptedError
