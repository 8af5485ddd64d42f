"""Lists rules, itemsets, pages, paths and changes as rows, in an order that does not depend on page ids."""

from nextpage.predict.listing.changes import select_changes
from nextpage.predict.listing.itemsets import list_itemsets, select_itemsets, select_session_itemsets
from nextpage.predict.listing.listing import Listing
from nextpage.predict.listing.pages import select_pages
from nextpage.predict.listing.paths import select_paths
from nextpage.predict.listing.queries import (
    CompareQuery,
    ItemsetQuery,
    ListingQuery,
    PageQuery,
    PathQuery,
    RuleQuery,
)
from nextpage.predict.listing.rows import ChangeRow, ItemsetRow, PageRow, PathRow, RuleRow
from nextpage.predict.listing.rules import list_rules, select_rules, select_top_rules

__all__ = [
    "ChangeRow",
    "CompareQuery",
    "ItemsetQuery",
    "ItemsetRow",
    "Listing",
    "ListingQuery",
    "PageQuery",
    "PageRow",
    "PathQuery",
    "PathRow",
    "RuleQuery",
    "RuleRow",
    "list_itemsets",
    "list_rules",
    "select_changes",
    "select_itemsets",
    "select_pages",
    "select_paths",
    "select_rules",
    "select_session_itemsets",
    "select_top_rules",
]
