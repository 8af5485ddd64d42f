"""The error that every file reader raises."""

from nextpage.errors import NextpageError


class UnreadableFileError(NextpageError):
    """An entire file is unreadable. The handler adds the file name to the message."""
