"""Error messages for rejected records. They never include a record's content."""

import orjson

from nextpage.ingest.dates import AMBIGUOUS_TIME
from nextpage.limits import MAX_JSON_DEPTH, MAX_PAGE_CHARS, MAX_RECORD_BYTES, MAX_URL_CHARS
from nextpage.outcome import Outcome

AMBIGUOUS_DATE_MESSAGE = (
    "the order of day and month is ambiguous; set --date-order (NEXTPAGE_DATE_ORDER) to dmy or mdy"
)
_REJECTION_MESSAGES = {
    Outcome.BAD_ENCODING: (
        "an Avro, Protobuf or JSON Schema record could not be decoded; check NEXTPAGE_SCHEMA_REGISTRY"
    ),
    Outcome.ROUNDED_ID: (
        "a spreadsheet has rounded an ID to scientific notation, such as 1.23E+15, so distinct IDs are equal; "
        "use the original export, or import the column as text"
    ),
    Outcome.BAD_JSON: "not a JSON object or an access-log line; for a custom log format, set --access-log-format",
    Outcome.BAD_LINE: "not a complete access-log line or row; for a custom log format, set --access-log-format",
    Outcome.BAD_PAGE: "the page is missing, or is not UTF-8 text or an integer; check --page-field",
    Outcome.BAD_TIME: "the time is not a date or a Unix timestamp from 1970 onward; check --time-field",
    Outcome.BAD_VISITOR: "the visitor is not UTF-8 text or an integer; check --visitor-field",
    Outcome.TOO_LARGE: (
        f"the record exceeds {MAX_RECORD_BYTES:,} bytes, or its URL exceeds {MAX_URL_CHARS:,} characters "
        f"({MAX_PAGE_CHARS:,} after tracking parameters are dropped)"
    ),
}


def format_rejection_reason(outcome: int, time: int, record: object = None) -> str:
    """Return a one-line message, given the `outcome` and `time` of the record's row in `PageViews`."""
    if outcome == Outcome.BAD_TIME and time == AMBIGUOUS_TIME:
        return AMBIGUOUS_DATE_MESSAGE
    if outcome == Outcome.BAD_JSON and isinstance(record, bytes) and record.startswith(b"{"):
        try:
            orjson.loads(record)
        except orjson.JSONDecodeError as error:
            if "depth" in error.msg:
                return f"JSON nesting exceeds the limit of {MAX_JSON_DEPTH:,} levels"
            return f"not valid JSON: {error.msg} at character {error.pos + 1}"
    return _REJECTION_MESSAGES.get(Outcome(outcome), Outcome(outcome).name.lower())
