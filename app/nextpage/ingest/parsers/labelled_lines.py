"""Splits the access log lines that name each of their fields: logfmt and LTSV."""

import re
from functools import lru_cache

from nextpage.config.traffic_options import TrafficOptions
from nextpage.ingest.parsers.field_mapping import FieldMapping, resolve_field_mapping

_MAX_FIELD_COUNT = 100
_match_first_label = re.compile(r"[a-zA-Z_][\w.-]{0,99}+([:=])").match
_find_ltsv_fields = re.compile(r"(?:^|\t)([\w.-]++):([^\t]*+)").findall
_find_logfmt_fields = re.compile(r'(?:^| )([\w.-]++)=(?:"([^"]*+)"|(\S*+))').findall
_search_timestamp = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]++)?").search


def split_labelled_line(line: str, prefix: str) -> dict[str, str]:
    """Return the values of `line` by label, or {} if it is not an HTTP request in logfmt or LTSV.

    `prefix` is what a log collector wrote before `line`. Its timestamp applies if `line` has none.
    """
    if not (match := _match_first_label(line)):
        return {}
    if match[1] == ":":
        fields = dict(_find_ltsv_fields(line))
        if "time" in fields:
            fields["time"] = fields["time"].strip("[]")  # Apache's `%t`.
        if "host" in fields and "req" in fields:  # ltsv.org's labels for `%h` and `%r`.
            fields |= {"remote_addr": fields.pop("host"), "request": fields.pop("req")}
    else:
        fields = {label: quoted or bare for label, quoted, bare in _find_logfmt_fields(line)}
    if timestamp := _search_timestamp(prefix):
        fields.setdefault("when", timestamp[0])  # The last of `TIME_KEYS`.
    if len(fields) > _MAX_FIELD_COUNT:
        return {}
    mapping = resolve_label_mapping(tuple(fields))
    return fields if mapping.has_visitor and mapping.paths.keys() >= {"page", "status"} else {}


@lru_cache(256)
def resolve_label_mapping(labels: tuple[str, ...]) -> FieldMapping:
    return resolve_field_mapping(labels, TrafficOptions())
