"""Diagnostics for an input of which most records were skipped or rejected."""

from collections.abc import Mapping

_SUGGESTED_FIXES = {
    "ajax": "they are background requests of pages, which is usual for an access log",
    "api": "they are API requests; a single-page app's navigations need the browser script or a tracker",
    "beacon": "they are analytics beacons and health checks, which is usual for an access log",
    "embed": "they were loaded into a frame; learn from the log of the site that embeds them",
    "feed": "they are RSS or Atom feeds, which is usual for a blog's access log",
    "http_client": "their user agents are those of HTTP libraries; send the visitor's own, or none",
    "asset": "this is usual for an access log, which lists every image and script, and needs no fix",
    "bot": "their user agents are those of crawlers or scripts; send the visitor's own, or none",
    "duplicate": "events were sent twice, or their timestamps are too coarse; check --time-field",
    "error": "their status is not 200 or 304; check that this is the log of the site, not of a redirect",
    "flood": "many users share one visitor ID; check --visitor-field, or NEXTPAGE_TRUSTED_PROXIES for a log",
    "ignored": "check NEXTPAGE_IGNORE; pages with a secret in their path are never stored",
    "late": "send events in time order and keyed by visitor, or raise NEXTPAGE_LATENESS",
    "no_visitor": "set the visitor field with --visitor-field or NEXTPAGE_VISITOR_FIELD",
    "other_event": "they are not page views; check that the source has page events",
    "other_site": "add their host to NEXTPAGE_SITE",
    "reload": "expected if pages are categories or groups; if not, check --page-field (NEXTPAGE_PAGE_FIELD)",
    "speculative": "they are prefetches; learn from the browser script or a tracker instead",
    "bad_encoding": "Avro, Protobuf or JSON Schema records could not be decoded; check NEXTPAGE_SCHEMA_REGISTRY",
    "rounded_id": "a spreadsheet has rounded the IDs, as in 1.23E+15; use the original export",
    "bad_json": "each record must be one JSON object in UTF-8, or an access-log line; "
    "for a custom log format, set --access-log-format (NEXTPAGE_ACCESS_LOG_FORMAT)",
    "bad_line": "records must be JSON objects, Snowplow TSV, access-log lines, or rows under a header; "
    "for a custom log format, set --access-log-format (NEXTPAGE_ACCESS_LOG_FORMAT)",
    "bad_page": "set the page field with --page-field or NEXTPAGE_PAGE_FIELD",
    "bad_time": "use ISO 8601 or epoch times, or set --time-field or --date-order (NEXTPAGE_TIME_FIELD, "
    "NEXTPAGE_DATE_ORDER)",
    "bad_visitor": "the visitor must be a string or an integer; set its field with --visitor-field or "
    "NEXTPAGE_VISITOR_FIELD",
    "too_large": "the limits are 1 MB per record and 16,384 characters per URL, or 2,048 after "
    "tracking parameters are dropped",
}


def diagnose_drops(drop_counts: Mapping[str, int], read_count: int) -> str | None:
    """Return a one-line diagnostic with the likely fix, or None if at most half of `read_count` was dropped.

    >>> diagnose_drops({"skipped.other_site": 9}, 10)
    '9 of 10 records were skipped or rejected, 9 as other_site: add their host to NEXTPAGE_SITE'
    """
    dropped_count = sum(drop_counts.values())
    if dropped_count * 2 <= read_count or not dropped_count:
        return None
    # Assets dominate an access log. Disregard them if most of the other records were dropped too.
    asset_count = drop_counts.get("skipped.asset", 0)
    ignore_assets = (dropped_count - asset_count) * 2 > read_count - asset_count
    top_label = max(
        drop_counts, key=lambda label: 0 if ignore_assets and label == "skipped.asset" else drop_counts[label]
    )
    reason = top_label.rpartition(".")[2]
    fix = _SUGGESTED_FIXES.get(reason, "see `nextpage sessions FILE`")
    return (
        f"{dropped_count:,} of {read_count:,} records were skipped or rejected, "
        f"{drop_counts[top_label]:,} as {reason}: {fix}"
    )
