"""The classification of a record: a page view, or the reason it was skipped or rejected."""

from enum import IntEnum


class Outcome(IntEnum):
    """A record's classification. The lower-case member names are stored and displayed; the values are not."""

    VIEW = 0
    # Skipped: well-formed, but not a page view by a human visitor.
    ASSET = 1
    BOT = 2
    ERROR = 3
    IGNORED = 4
    NO_VISITOR = 5
    OTHER_EVENT = 6
    OTHER_SITE = 7
    SPECULATIVE = 8
    AJAX = 9
    API = 10
    BEACON = 11
    EMBED = 12
    FEED = 13
    HTTP_CLIENT = 14
    # Not counted: a 404 or 410 response that `replay` has counted as `ERROR`.
    FAILURE_NOTICE = 15
    # Rejected: malformed.
    BAD_JSON = 128
    BAD_LINE = 129
    BAD_PAGE = 130
    BAD_TIME = 131
    BAD_VISITOR = 132
    TOO_LARGE = 133
    BAD_ENCODING = 134
    ROUNDED_ID = 135

    @property
    def is_rejected(self) -> bool:
        return self >= Outcome.BAD_JSON

    @property
    def label(self) -> str:
        return f"{'rejected' if self.is_rejected else 'skipped'}.{self.name.lower()}"
