"""Typed decoders that deserialize only the mapped fields of a tracker's event, which is faster than a parse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from nextpage.ingest.parsers.event_schemas import POSTHOG, SEGMENT, SNOWPLOW, EventSchema
from nextpage.ingest.parsers.field_mapping import FieldMapping, split_candidates

DECODE_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)

type _KeyTree = dict[str, _KeyTree]


@dataclass(frozen=True, eq=False)
class TrackerDecoder:
    signature: bytes
    """A substring that occurs in this tracker's events and rarely in others."""
    decode_event: Callable[[bytes], Any]
    """Returns a struct, or raises one of `DECODE_ERRORS` if the record is not a typical event of the tracker."""
    mapping: FieldMapping
    """Has each dotted path as one key, for `get_column`."""

    def get_column(self, events: Sequence[Any], dotted_path: str) -> list[Any]:
        return list(map(_build_getter(dotted_path), events))


@cache
def get_tracker_decoders() -> list[TrackerDecoder]:
    """Return the decoders, of which at most one accepts any record."""
    return [
        _build_decoder(SEGMENT, required_keys=("anonymousId", "type"), excluded_keys=()),
        _build_decoder(SNOWPLOW, required_keys=("domain_userid", "event"), excluded_keys=("type",)),
        _build_decoder(
            POSTHOG,
            required_keys=("distinct_id", "event", "properties"),
            excluded_keys=("type", "domain_userid"),
        ),
    ]


def _build_decoder(
    schema: EventSchema, required_keys: tuple[str, ...], excluded_keys: tuple[str, ...]
) -> TrackerDecoder:
    paths = {field: split_candidates(candidates) for field, candidates in schema.candidate_paths.items()}
    tree: _KeyTree = {}
    for dotted_path in (path for candidates in paths.values() for path in candidates):
        node = tree
        for key in dotted_path.split("."):
            node = node.setdefault(key, {})
    struct = _define_struct(tree, required_keys, ("visitor", *excluded_keys))
    mapping = FieldMapping({field: [(path,) for path in paths[field]] for field in paths}, schema)
    return TrackerDecoder(f'"{required_keys[0]}"'.encode(), msgspec.json.Decoder(struct).decode, mapping)


def _define_struct(
    tree: _KeyTree, required_keys: Sequence[str] = (), excluded_keys: Sequence[str] = ()
) -> Any:
    fields: list[tuple[str, Any, Any]] = [(key, None, None) for key in excluded_keys]
    for key, children in tree.items():
        value_type = _define_struct(children) if children else str if key in required_keys else Any
        default = msgspec.NODEFAULT if key in required_keys else value_type() if children else None
        fields.append((_get_attribute_name(key), value_type, msgspec.field(default=default, name=key)))
    return msgspec.defstruct("TrackerEvent", fields, kw_only=True, frozen=True, gc=False)


@cache
def _build_getter(dotted_path: str) -> Callable[[Any], Any]:
    return attrgetter(_get_attribute_name(dotted_path))


def _get_attribute_name(key: str) -> str:
    return key.replace("$", "dollar_")
