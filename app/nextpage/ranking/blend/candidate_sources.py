"""The sources of candidate pages: rows of the count tables, and the pages of the path itself.

Each source has a slot, which is its index in the per-source arrays. Slots are ordered as `TABLE_SOURCES`,
`SECOND_HOP_SOURCES`, `HISTORY_SOURCES`, `URL_SOURCES`. A context is the hash that identifies a table row.
A page's lag is its distance from the end of the path, so the current page has lag 0.
"""

from typing import NamedTuple

import numpy as np

from nextpage.arrays import Hashes, Ints
from nextpage.jit import kernel
from nextpage.jit.primitives import contains_page
from nextpage.mining.contexts import CONTEXT_MASK, SEQUENCE_MULTIPLIER
from nextpage.mining.transitions import (
    AFTER_ROOT,
    BEFORE_ROOT,
    COOCCURRENCE_WINDOW,
    RECENT_DEPTH,
    RECENT_ROOT,
    SEQUENCE_DEPTH,
    VISITED_SET_FLAG,
    VISITED_SET_MASK,
)

MAX_PATH_LENGTH = 64
"""Older pages of a path are ignored."""
FIRST_PAGE_TERM, _VISITED_SET_TERM = COOCCURRENCE_WINDOW, COOCCURRENCE_WINDOW + 1
"""A term is an input of a context: the page at a lag below `COOCCURRENCE_WINDOW`, or one of these two."""
_TERM_COUNT = _VISITED_SET_TERM + 1


class CandidateSource(NamedTuple):
    """A table row that is selected by the path."""

    name: str
    rule_kind: str
    """The `kind` that a prediction reports for a rule from this source."""
    root: int
    terms: tuple[int, ...]
    """The terms that extend `root` to the row's context, in order. Their pages are the rule's antecedent."""
    weight: float
    """The weight of the row's shares in the retrieval score."""


def _build_sources_for_lag(lag: int) -> list[CandidateSource]:
    """Return the sources whose oldest page has `lag`, and which so need a path of more than `lag` pages."""
    kind, terms = "recent" if lag < RECENT_DEPTH else "sequence", tuple(range(lag, -1, -1))
    suffix_source = CandidateSource(f"recent{lag + 1}", kind, RECENT_ROOT, terms, 1 + lag / 10)
    return [suffix_source] * (lag < SEQUENCE_DEPTH) + [
        CandidateSource(f"after{lag}", "after", AFTER_ROOT, (lag,), 0.93 / (1 + lag)),
        CandidateSource(f"before{lag}", "before", BEFORE_ROOT, (lag,), 0.71 / (1 + lag)),
    ]


TABLE_SOURCES = [
    CandidateSource("fresh", "fresh", RECENT_ROOT, (0,), 0.17),
    CandidateSource("latest", "fresh", RECENT_ROOT, (0,), 0.37),
    CandidateSource("visited", "visited", 0, (_VISITED_SET_TERM, 0), 0.83),
    CandidateSource("first", "after", AFTER_ROOT, (FIRST_PAGE_TERM,), 0.23),
    *(source for lag in range(COOCCURRENCE_WINDOW) for source in _build_sources_for_lag(lag)),
]
"""The first two read `SHORT_TERM_TABLE` and `LATEST_VIEWS_TABLE`. The others read `TRANSITION_TABLE`."""

NEIGHBOUR_COUNT = 4
SECOND_HOP_SOURCES = [
    f"{direction} neighbour{rank}" for rank in range(NEIGHBOUR_COUNT) for direction in ("after", "before")
]
"""The `after` and `before` rows of the neighbours: the unvisited candidates with the top retrieval scores."""

_LAG_BUCKET_STARTS = (0, 1, 2, 3, 4, 6, 9, 15, 28)
LAG_SOURCES = [f"back{lag}" for lag in _LAG_BUCKET_STARTS]
HISTORY_SOURCES = [*LAG_SOURCES, "landing", "followed", "preceded"]
"""Each page of the path is a candidate in the source of its lag bucket. It gets another entry if it is the
landing page, and for each time that it directly followed or preceded an earlier visit of the current page.
"""

URL_SOURCES = {"section": 0.7, "outer section": 0.5, "series": 0.2}
"""The sources in `url_index`, each with its weight in the retrieval score."""

_SOURCE_NAMES = [
    *(source.name for source in TABLE_SOURCES),
    *SECOND_HOP_SOURCES,
    *HISTORY_SOURCES,
    *URL_SOURCES,
]
SLOT_BY_NAME = {name: slot for slot, name in enumerate(_SOURCE_NAMES)}
SLOT_COUNT = len(SLOT_BY_NAME)
FIRST_SECOND_HOP_SLOT = len(TABLE_SOURCES)
FIRST_HISTORY_SLOT = FIRST_SECOND_HOP_SLOT + len(SECOND_HOP_SOURCES)
SHORT_TERM_SLOT, LONG_TERM_SLOT = SLOT_BY_NAME["fresh"], SLOT_BY_NAME["recent1"]
"""The transitions from the current page: in the last minutes, and over the model's half-life."""
LANDING_SLOT, FOLLOWED_SLOT, PRECEDED_SLOT = (
    SLOT_BY_NAME[name] for name in ("landing", "followed", "preceded")
)
SECTION_SLOT, SERIES_SLOT = SLOT_BY_NAME["section"], SLOT_BY_NAME["series"]
SLOT_BY_LAG = (
    FIRST_HISTORY_SLOT - 1 + np.searchsorted(_LAG_BUCKET_STARTS, np.arange(MAX_PATH_LENGTH), "right")
)

_SOURCE_COUNT_BY_PATH_LENGTH = np.array(
    [
        SLOT_BY_NAME[f"before{min(max(length, 1), COOCCURRENCE_WINDOW) - 1}"] + 1
        for length in range(MAX_PATH_LENGTH + 1)
    ]
)


def _compute_term_factors(terms: tuple[int, ...]) -> list[int]:
    """Return the coefficient of every term in a context. `extend_context` is linear in the terms' hashes."""
    exponents = {term: exponent for exponent, term in enumerate(reversed(terms))}
    return [
        pow(SEQUENCE_MULTIPLIER, exponents[term], CONTEXT_MASK + 1) if term in exponents else 0
        for term in range(_TERM_COUNT)
    ]


# By slot: context = (root + term factors @ term hashes) & mask | flag.
_TERM_FACTORS = np.array([_compute_term_factors(source.terms) for source in TABLE_SOURCES], np.uint64)
_SCALED_ROOTS = np.array(
    [source.root * SEQUENCE_MULTIPLIER ** len(source.terms) & CONTEXT_MASK for source in TABLE_SOURCES],
    np.uint64,
)
_MASKS = np.array(
    [VISITED_SET_MASK if source.rule_kind == "visited" else CONTEXT_MASK for source in TABLE_SOURCES],
    np.uint64,
)
_FLAGS = np.array([VISITED_SET_FLAG * (source.rule_kind == "visited") for source in TABLE_SOURCES], np.uint64)
_SECOND_HOP_ROOTS = _SCALED_ROOTS[[SLOT_BY_NAME["after0"], SLOT_BY_NAME["before0"]]]
_CONTEXT_MASK = np.uint64(CONTEXT_MASK)


@kernel
def find_distinct_pages(path: Ints) -> Ints:
    """Return the pages of `path` in order of first visit."""
    pages, count = np.empty(len(path), np.int32), 0
    for page in path:
        if not contains_page(pages[:count], page):
            pages[count] = page
            count += 1
    return pages[:count]


@kernel
def compute_contexts(path: Ints, page_keys: Hashes) -> Hashes:
    """Return the contexts of the `TABLE_SOURCES` that `path`, of 1 to `MAX_PATH_LENGTH` pages, is long enough for."""
    term_hashes = np.zeros(_TERM_COUNT, np.uint64)
    for lag in range(min(len(path), COOCCURRENCE_WINDOW)):
        term_hashes[lag] = page_keys[path[len(path) - 1 - lag]]
    term_hashes[FIRST_PAGE_TERM] = page_keys[path[0]]
    for page in find_distinct_pages(path):
        term_hashes[_VISITED_SET_TERM] += page_keys[page]
    contexts = np.empty(_SOURCE_COUNT_BY_PATH_LENGTH[len(path)], np.uint64)
    for slot in range(len(contexts)):
        context = _SCALED_ROOTS[slot]
        for term in range(len(term_hashes)):
            context += _TERM_FACTORS[slot, term] * term_hashes[term]
        contexts[slot] = context & _MASKS[slot] | _FLAGS[slot]
    return contexts


@kernel
def compute_second_hop_contexts(neighbours: Ints, page_keys: Hashes) -> Hashes:
    """Return the contexts of the `SECOND_HOP_SOURCES`, two for each of `neighbours`."""
    contexts = np.empty(2 * len(neighbours), np.uint64)
    for index in range(len(contexts)):
        contexts[index] = (_SECOND_HOP_ROOTS[index % 2] + page_keys[neighbours[index // 2]]) & _CONTEXT_MASK
    return contexts
