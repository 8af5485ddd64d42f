"""Pure-Python reference implementations of sessionization and rule counting, and a builder of test page views."""

from collections import Counter

import numpy as np

from nextpage.arrays import SECOND
from nextpage.ingest.page_views import PageViews
from nextpage.mining.rules import extract_ordered_rules, extract_recent_rules
from nextpage.mining.transaction_tree import read_transactions


def build_page_views(events):
    """Build `PageViews` from tuples (seconds, visitor, page[, session label]). Visitors are small integers."""
    if not events:
        return PageViews.empty()
    times, visitors, pages, labels = zip(*((*event, 0)[:4] for event in events), strict=True)
    return PageViews.from_columns(
        np.zeros(len(events), np.uint8),
        np.rint(np.array(times) * SECOND).astype(np.int64),
        (np.array(visitors, np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15),
        np.array(pages, object),
        witness=(np.array(visitors) % 65535 + 1).astype(np.uint16),
        session=np.array(labels, np.uint32),
    )


def complete_paths(views):
    """Return the path that led to each click of a session of (page, referrer, is_new_tab), ending in that click."""
    paths = []
    for page, referrer, is_new_tab in views:
        referrer = None if referrer == page else referrer
        parents = [path for path in paths if path[-1] == referrer] or paths
        paths.append([*(parents[-1] if parents else [referrer] * bool(referrer and is_new_tab)), page])
    return paths


def sessionize(events, gap, max_views=1000):
    """Return the sessions of time-ordered `events` by start time, and the number of skipped events per reason."""
    sessions, open_sessions, skip_counts = [], {}, Counter()
    for time, visitor, page, label in ((*event, 0)[:4] for event in events):
        session = open_sessions.get(visitor)
        if not session or time - session["last"] > gap or (label and session["label"] not in (0, label)):
            session = open_sessions[visitor] = {"pages": [], "seen": set(), "label": 0}
            sessions.append(session["pages"])
        if len(session["pages"]) >= max_views:
            skip_counts["flood"] += 1
        elif (time, page) in session["seen"]:
            skip_counts["duplicate"] += 1
        elif session["pages"][-1:] == [page]:
            skip_counts["reload"] += 1
        else:
            session["pages"].append(page)
        session["seen"].add((time, page))
        session["last"], session["label"] = time, label or session["label"]
    return sessions, dict(skip_counts)


def count_recent_rules(sessions):
    return Counter(
        tuple(pages[end - length : end + 1])
        for pages in sessions
        for end in range(len(pages))
        for length in range(1, min(end, 3) + 1)
    )


def count_ordered_rules(sessions, record_size=17):
    counts = Counter()
    for pages in sessions:
        distinct_pages = list(dict.fromkeys(pages))
        for record in (
            distinct_pages[offset : offset + record_size]
            for offset in range(0, len(distinct_pages), record_size)
        ):
            for end in range(len(record)):
                counts.update((start, *record[start : end + 1]) for start in range(end))
    return counts


def extract_counts(snapshot):
    """Return the count of every recent rule, ordered rule and transaction in `snapshot`, keyed by page names."""
    names, keys, counts = snapshot.vocabulary.names, snapshot.vocabulary.keys, snapshot.counts

    def count_by_rule(rules, include_start):
        rows = zip(rules.start, rules.antecedent.tolist(names), rules.consequent.tolist(names), strict=True)
        rule_tuples = [
            (*[int(start)] * include_start, *antecedent, *consequent)
            for start, antecedent, consequent in rows
        ]
        return dict(zip(rule_tuples, rules.count.tolist(), strict=True))

    transactions, transaction_counts = read_transactions(counts.tables["sets"].to_single_run(), keys)
    return {
        "recent": count_by_rule(extract_recent_rules(counts, keys, 0, 0), False),
        "ordered": count_by_rule(extract_ordered_rules(counts, keys, 0, 0), True),
        "sets": dict(
            zip(map(frozenset, transactions.tolist(names)), transaction_counts.tolist(), strict=True)
        ),
    }


def compute_expected_counts(sessions, record_size=17):
    return {
        "recent": count_recent_rules(sessions),
        "ordered": count_ordered_rules(sessions, record_size),
        "sets": Counter(map(frozenset, sessions)),
    }
