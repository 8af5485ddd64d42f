"""Logging, the event loop and graceful shutdown, for the long-running commands."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import orjson
import uvloop

from nextpage.config.settings import Settings


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["error"] = self.formatException(record.exc_info)
        return orjson.dumps(
            {name: text.encode(errors="replace").decode() for name, text in fields.items()}
        ).decode()


def run_event_loop(
    settings: Settings, main: Callable[[asyncio.Event], Awaitable[None]], catch_signals: bool = True
) -> None:
    """Run `main(stop)`. SIGTERM and SIGINT set `stop`, or terminate the process if `catch_signals` is false."""
    handler = logging.StreamHandler()
    use_text_format = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        if use_text_format
        else JsonLinesFormatter()
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("nextpage").setLevel(logging.INFO)

    gc.freeze()
    # Queries share the GIL with the learner thread, and wait up to this many seconds to acquire it.
    sys.setswitchinterval(0.0005)

    async def run_until_signal() -> None:
        stop = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            if catch_signals:
                asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
            else:
                signal.signal(signal_number, signal.SIG_DFL)
        await main(stop)

    uvloop.run(run_until_signal())
