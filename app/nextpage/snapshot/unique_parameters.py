"""Finds query parameters that make every view a new page."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from nextpage.snapshot.model_snapshot import ModelSnapshot
from nextpage.urls.redaction import compile_parameter_names, redact_url
from nextpage.urls.tracking import is_identifying_name

_MAX_SAMPLED_PAGES, _MAX_SAMPLED_QUERIES = 20_000, 2000
_MIN_VALUES = 20
_MIN_SINGLE_VISITOR_SHARE = 0.95
"""The share of a parameter's views whose value no other visitor has used."""
_MAX_REPORTED = 10
_SHARED = -1
_is_reportable_name = re.compile(r"[\w.\[\]-]{1,64}", re.ASCII).fullmatch
"""A name is chosen by a visitor, and an operator will paste it into a shell."""
_CONTENT_NAMES = frozenset({"id", "q", "s", "query", "search"})


@dataclass
class _ParameterUsage:
    paths: set[str] = field(default_factory=set)
    views_by_value: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    witness_by_value: dict[str, int] = field(default_factory=dict)
    """The only visitor that has used the value, or `_SHARED`."""

    def add_page(self, path: str, value: str, view_count: int, witness: int) -> None:
        self.paths.add(path)
        self.views_by_value[value] += view_count
        if self.witness_by_value.setdefault(value, witness) != witness:
            self.witness_by_value[value] = _SHARED

    def is_unique(self) -> bool:
        views = self.views_by_value
        single_visitor_views = sum(
            views[value] for value, witness in self.witness_by_value.items() if witness != _SHARED
        )
        return len(views) >= _MIN_VALUES and (
            single_visitor_views >= _MIN_SINGLE_VISITOR_SHARE * sum(views.values())
        )


def find_unique_parameters(snapshot: ModelSnapshot) -> list[str]:
    """Return the parameters that are not dropped yet, although visitors hardly ever share a value.

    It reads an evenly spaced sample of the pages. A name such as `order_id` must occur on several paths.
    """
    vocabulary, usages = snapshot.vocabulary, defaultdict[str, _ParameterUsage](_ParameterUsage)
    page_ids = np.flatnonzero(vocabulary.live_mask)
    page_ids = page_ids[:: len(page_ids) // _MAX_SAMPLED_PAGES + 1]
    page_ids = page_ids[np.array(["?" in name for name in vocabulary.url_variants.name[page_ids]], bool)]
    page_ids = page_ids[:: len(page_ids) // _MAX_SAMPLED_QUERIES + 1]
    witnesses = vocabulary.stats.witnesses[page_ids].astype(np.int64)
    for url, view_count, witness in zip(
        vocabulary.url_variants.name[page_ids].tolist(),
        vocabulary.stats.views[page_ids].tolist(),
        np.where(witnesses[:, 1] > 0, _SHARED, witnesses[:, 0]).tolist(),
        strict=True,
    ):
        path, _, query = url.partition("?")
        for parameter in query.partition("#")[0].split("&"):
            name, _, value = parameter.partition("=")
            usages[name].add_page(path, value, view_count, witness)
    ignored_names = compile_parameter_names(snapshot.options.ignore_parameters)
    names = [
        name
        for name, usage in usages.items()
        if usage.is_unique()
        and _is_reportable_name(name)
        and name.lower() not in _CONTENT_NAMES
        and (len(usage.paths) > 1 or not is_identifying_name(name))
        # The model keeps the pages that it learned before their parameter was dropped.
        and redact_url(f"/?{name}={next(reversed(usage.views_by_value))}", ignored_names) != "/"
    ]
    return sorted(sorted(names, key=lambda name: -len(usages[name].views_by_value))[:_MAX_REPORTED])


def format_parameter_warning(names: list[str], ignored_names: tuple[str, ...]) -> str:
    return (
        f"visitors share no value of the query parameter {' or '.join(names)}, so each view is a new page; "
        f"unless it selects the content, set NEXTPAGE_IGNORE_PARAMETERS={','.join([*ignored_names, *names])}"
    )
