"""Unpivots Matomo's CSV export, which has a row for each visit and a group of columns for each of its actions."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from nextpage.ingest.parsers.event_schemas import MATOMO_VISITS
from nextpage.ingest.parsers.extraction import ColumnGetter
from nextpage.ingest.parsers.field_mapping import FieldMapping

_ACTION_INDEX_PATTERN = re.compile(r"(?<=actionDetails[ _])0")


def unpivot_actions(
    mapping: FieldMapping, column_names: Sequence[str], get_column: ColumnGetter
) -> tuple[list[int], ColumnGetter] | None:
    """Return each action's row index, and a getter of one value per action. None for any other table.

    The getter takes the column names of the first action, which `mapping` has. Every row yields that action.
    """
    if mapping.schema is not MATOMO_VISITS or "page" not in mapping.paths:
        return None
    known_names, get_cached_column = set(column_names), cache(get_column)

    def rename_column(name: str, action: int) -> str:
        return _ACTION_INDEX_PATTERN.sub(str(action), name)

    page_name = mapping.paths["page"][0][0]
    cells = [(row, 0) for row in range(len(get_cached_column(page_name)))]
    for action in range(1, len(column_names)):
        name = rename_column(page_name, action)
        if name != page_name and name in known_names:
            cells += [(row, action) for row, page in enumerate(get_cached_column(name)) if page]
    cells.sort()

    def get_action_column(name: str) -> list[Any]:
        names = {action: rename_column(name, action) for action in {action for _, action in cells}}
        return [
            get_cached_column(names[action])[row] if names[action] in known_names else ""
            for row, action in cells
        ]

    return [row for row, _ in cells], get_action_column
