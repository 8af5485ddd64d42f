"""What `hide`, `unhide` and `forget` share."""

from pathlib import Path
from typing import Annotated

import typer

from nextpage.choices import Action

Pattern = Annotated[
    str, typer.Argument(metavar="PATTERN", help="A page, or many with *, such as '/orders/*'.")
]
StateFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Act on the model of `serve --state FILE`, not on Kafka and Redis."),
]


def validate_pattern(pattern: str) -> str:
    """Return `pattern` without surrounding whitespace. Raises `NextpageError` if it is invalid."""
    from nextpage.errors import NextpageError
    from nextpage.limits import MAX_URL_CHARS

    pattern = pattern.strip()
    if not pattern or not pattern.isprintable() or len(pattern) > MAX_URL_CHARS:
        raise NextpageError(
            f"give a page or a pattern, such as '/orders/*', of at most {MAX_URL_CHARS} characters"
        )
    return pattern


def edit(action: Action, pattern: str, state: Path | None) -> int:
    """Apply `action`, and return the number of pages that `pattern` matches."""
    pattern = validate_pattern(pattern)
    if state:
        from nextpage.standalone.edit_queue import edit_state

        return edit_state(state, action, pattern)
    import asyncio

    from nextpage.config.settings import load_settings
    from nextpage.stream.edits import edit_namespace

    return asyncio.run(edit_namespace(load_settings(), action, pattern))


def format_page_count(page_count: int) -> str:
    return f"{page_count:,} page{'s' * (page_count != 1)}"
