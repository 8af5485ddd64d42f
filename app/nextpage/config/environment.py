"""Checks the names of the `NEXTPAGE_` variables."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches

from nextpage.errors import NextpageError

_PREFIX = "nextpage_"
_NON_SETTINGS = frozenset({"data"})
"""`NEXTPAGE_DATA` is read by the tests and the benchmarks."""
# For a Service named `nextpage` or `nextpage-*`, Kubernetes sets these and `…_PORT=tcp://ADDRESS:PORT` in each pod.
_is_service_link_name = re.compile(
    r"(\w+_)?(service_(host|port(_\w+)?)|port_\d+_(tcp|udp|sctp)(_(proto|port|addr))?)"
).fullmatch
_SERVICE_LINK_SCHEMES = ("tcp://", "udp://", "sctp://")


def select_setting_variables(
    variables: Mapping[str, str | None], setting_names: Collection[str], location: str
) -> dict[str, str | None]:
    """Return the `variables`, whose names are in lower case, that set one of `setting_names`.

    Raises `NextpageError` for any other `NEXTPAGE_` variable, unless Kubernetes injects it.
    """
    selected = {}
    for variable, value in variables.items():
        name = variable.removeprefix(_PREFIX)
        if name == variable or name in _NON_SETTINGS:
            continue
        if variable.endswith("_port") and (value or "").startswith(_SERVICE_LINK_SCHEMES):
            continue
        if name in setting_names:
            selected[variable] = value
        elif not _is_service_link_name(name):
            nearest_name = get_close_matches(name, setting_names, n=1, cutoff=0)[0]
            raise NextpageError(
                f"{variable.upper()} in {location} is not a setting; the nearest is NEXTPAGE_{nearest_name.upper()}"
            )
    return selected
