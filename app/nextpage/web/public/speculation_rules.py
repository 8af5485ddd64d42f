"""Converts a prefetch plan to Speculation Rules, which match only links in the current document."""

import re
from typing import Any

from nextpage.web.public.prefetch_planner import PrefetchPlan

_URL_PATTERN_METACHARACTERS = re.compile(r"[\\:*?+(){}]")


def build_speculation_rules(plan: PrefetchPlan, origin: str) -> dict[str, Any]:
    """Build the rules for a document at `origin`: one per page, so an invalid rule affects no other."""
    rules = []
    for eagerness, targets in (("immediate", plan.immediate), ("moderate", plan.hover)):
        for target in targets:
            path, _, query = target.partition("?")
            pattern = {
                "pathname": _escape_url_pattern(path),
                "search": _escape_url_pattern(query),
                "baseURL": origin,
            }
            conditions = [{"href_matches": [pattern]}, {"not": {"selector_matches": plan.exclude}}]
            rules.append({"source": "document", "eagerness": eagerness, "where": {"and": conditions}})
    return {"prefetch": rules}


def _escape_url_pattern(text: str) -> str:
    return _URL_PATTERN_METACHARACTERS.sub(r"\\\g<0>", text)
