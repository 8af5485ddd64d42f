"""Stored strings that are not columns or fields: hash inputs, table names and keys."""

from typing import Final

# Hashed into the root context of each kind of rule.
RECENT_ROOT: Final = "recent"
LANDINGS_ROOT: Final = "landings"
RETURNS_ROOT: Final = "returns"
ORDERED_ROOT: Final = "ordered {position}"
TRANSACTIONS_ROOT: Final = "sets"
EXIT_ROOTS: Final = ("views", "continued")

# The count tables.
TRANSITION_TABLE: Final = "moves"
SHORT_TERM_TABLE: Final = "fresh"
TREND_TABLE: Final = "trend"
LATEST_VIEWS_TABLE: Final = "latest"
ORDERED_TABLE: Final = "ordered"
TRANSACTION_TABLE: Final = "sets"
EXIT_TABLE: Final = "exits"

# The key of a record on `NS.meta` is one of these, a colon and a name.
SALT_KEY: Final = "salt"
HIDE_KEY: Final = "hide"
FOLLOWED_LOG_KEY: Final = "followed"
FOLLOWED_UNTIL_FIELD: Final = "until"

# Hashed with the salt of `NS.meta`, to derive a key for each purpose.
VISITOR_SALT_LABEL: Final = b"visitors"
ADDRESS_KEY_LABEL: Final = b"addresses"
ORIGIN_LABEL: Final = b"origin"

# The entry of an archive that holds the manifest. Every other entry is a blob.
MANIFEST_ENTRY: Final = "manifest.json"
