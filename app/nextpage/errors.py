"""Errors that a user can fix, and the formatting of their messages."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_OPTION_NAME = re.compile(r"(?<![^\s(`])(?:--|NEXTPAGE_)(\w[\w-]*)")
_REPEATED_NAME = re.compile(r"\b(\w+_\w+(?: or \w+_\w+)?)(?: or \1\b| \(\1\))")
"""What remains of a flag that is followed by its variable."""


class NextpageError(ValueError):
    """Invalid input or configuration. The message is one line that names the cause and the fix."""


class UnavailableError(NextpageError):
    """Kafka or Redis is temporarily unavailable. A retry may succeed."""


class MissingBlobError(UnavailableError):
    """Redis has no blob called `name`, or its content has another hash."""

    def __init__(self, name: str) -> None:
        super().__init__("the checkpoint in Redis has changed")
        self.name = name


def format_validation_error(error: ValidationError, format_name: Callable[[str], str] = str) -> str:
    """Format pydantic's first error as one line. The input value is omitted, because it may be a secret."""
    first_error = error.errors(include_url=False, include_input=False)[0]
    message = first_error["msg"].removeprefix("Value error, ")
    return f"{format_name(str(first_error['loc'][0]))}: {message}" if first_error["loc"] else message


def to_python_names(message: str) -> str:
    """Replace CLI flags and environment variables in `message` with the equivalent keyword arguments."""
    message = _OPTION_NAME.sub(lambda match: match[1].lower().replace("-", "_"), message)
    return _REPEATED_NAME.sub(r"\1", message)


@contextmanager
def translate_option_names() -> Iterator[None]:
    """Apply `to_python_names` to the message of any `NextpageError` that the block raises."""
    try:
        yield
    except NextpageError as error:
        error.args = (to_python_names(str(error)),)
        raise
