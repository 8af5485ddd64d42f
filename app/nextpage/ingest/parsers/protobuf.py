"""Decodes Protobuf records with their writer's schema, into dicts of JSON's types."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress, groupby, islice, repeat
from operator import attrgetter, methodcaller
from typing import Any

from google.protobuf import (
    any_pb2,
    api_pb2,
    descriptor_pb2,
    duration_pb2,
    empty_pb2,
    field_mask_pb2,
    source_context_pb2,
    struct_pb2,
    timestamp_pb2,
    type_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

_WELL_KNOWN_FILES = [
    module.DESCRIPTOR
    for module in (
        *(any_pb2, source_context_pb2, type_pb2, api_pb2, descriptor_pb2, duration_pb2),
        *(empty_pb2, field_mask_pb2, struct_pb2, timestamp_pb2, wrappers_pb2),
    )
]
"""In dependency order."""
_REGISTRY_PACKAGES = ("google.type.", "confluent.")
"""A registry has these built in, and lists no reference to their files."""
_MAX_INDEX_BYTES = 128


class ProtobufReader:
    """Reads the records of one schema. Each schema is a serialized `FileDescriptorProto`.

    `referenced_schemas` are keyed by import path, in dependency order.
    """

    def __init__(self, schema: bytes, referenced_schemas: Mapping[str, bytes]) -> None:
        self._pool = DescriptorPool()
        schemas = {file.name: file.serialized_pb for file in _WELL_KNOWN_FILES}
        schemas |= {name: content for name, content in referenced_schemas.items() if name not in schemas}
        for name, content in (*schemas.items(), ("<root>", schema)):
            self._file = FileDescriptorProto.FromString(content)
            self._file.name = name
            if not name.startswith("google/protobuf/"):
                _remove_unavailable_imports(self._file, set(schemas))
            self._pool.Add(self._file)

    def read_payloads(self, payloads: Sequence[bytes]) -> list[Any]:
        """Return one value per payload. Raises `ValueError` if any payload does not match the schema."""
        values = []
        for indexes, group in groupby(payloads, _get_index_prefix):
            descriptor = self._find_message_type(indexes)
            parse_message, start = GetMessageClass(descriptor).FromString, len(indexes)
            try:
                messages = [parse_message(payload[start:]) for payload in group]
            except DecodeError:
                raise ValueError(
                    "it does not match its Protobuf schema, or nests over 100 messages"
                ) from None
            values += _convert_messages(messages, descriptor)
        return values

    def _find_message_type(self, index_prefix: bytes) -> Any:
        names, candidates = [self._file.package], self._file.message_type
        for index in _parse_indexes(index_prefix)[0]:
            if index >= len(candidates):
                raise ValueError("its Protobuf schema has no message at its message indexes")
            names.append(candidates[index].name)
            candidates = candidates[index].nested_type
        return self._pool.FindMessageTypeByName(".".join(filter(None, names)))


def _get_index_prefix(payload: bytes) -> bytes:
    if payload[:1] == b"\0":
        return b"\0"
    if payload[:1] == b"\2" and payload[1:2] and payload[1] < 128:  # One top-level message.
        return payload[:2]
    return payload[: _parse_indexes(payload[:_MAX_INDEX_BYTES])[1]]


@lru_cache(256)
def _parse_indexes(payload: bytes) -> tuple[Sequence[int], int]:
    """Return the message indexes that start `payload`, and their size in bytes.

    They are zigzag varints, preceded by their count. A count of 0 stands for the first message.
    """
    numbers, value, shift = [], 0, 0
    for size, byte in enumerate(payload, 1):
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            if value & 1:
                break
            numbers.append(value >> 1)
            if len(numbers) > numbers[0]:
                return numbers[1:] or [0], size
            value = shift = 0
    raise ValueError("its Protobuf message indexes are invalid")


def _remove_unavailable_imports(file: FileDescriptorProto, available_names: set[str]) -> None:
    """Keep the available imports. Fields of `_REGISTRY_PACKAGES` become opaque, as no page view needs them."""
    public_names = {file.dependency[index] for index in file.public_dependency}
    names = [name for name in file.dependency if name in available_names]
    file.dependency[:] = list(dict.fromkeys([*names, empty_pb2.DESCRIPTOR.name]))
    file.public_dependency[:] = [index for index, name in enumerate(names) if name in public_names]
    messages: list[DescriptorProto] = list(file.message_type)
    for message in messages:
        messages += message.nested_type
        for field in message.field:
            if field.type_name.lstrip(".").startswith(_REGISTRY_PACKAGES):
                field.type, field.type_name = FieldDescriptorProto.TYPE_MESSAGE, ".google.protobuf.Empty"


def _convert_messages(messages: Sequence[Any], descriptor: Any) -> list[Any]:
    """Convert one field at a time, which is several times faster than `json_format.MessageToDict`."""
    if not messages:
        return []
    if descriptor.full_name == "google.protobuf.Timestamp":
        return [message.seconds * 1_000_000 + message.nanos // 1000 or None for message in messages]
    if not descriptor.fields:
        return [{} for _ in messages]
    columns = [_convert_field(messages, field) for field in descriptor.fields]
    if descriptor.file.name in (wrappers_pb2.DESCRIPTOR.name, struct_pb2.DESCRIPTOR.name):
        # Such a message stands for the value of its one field that is set.
        return [
            next((value for value in row if value is not None), None) for row in zip(*columns, strict=True)
        ]
    names = [field.name for field in descriptor.fields]
    return list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))


def _convert_field(messages: Sequence[Any], field: Any) -> list[Any]:
    get_value = attrgetter(field.name)
    if field.is_repeated:
        return _convert_containers(list(map(get_value, messages)), field)
    if field.has_presence:
        is_set = list(map(methodcaller("HasField", field.name), messages))
        set_values = _convert_values(list(map(get_value, compress(messages, is_set))), field)
        if len(set_values) == len(messages):
            return set_values
        values = iter(set_values)
        return [next(values) if flag else None for flag in is_set]
    column = _convert_values(list(map(get_value, messages)), field)
    if field.containing_type.file.name == wrappers_pb2.DESCRIPTOR.name or all(column):
        return column
    return [value or None for value in column]  # Unset, or a user ID of 0 would merge all anonymous visitors.


def _convert_containers(containers: list[Any], field: Any) -> list[Any]:
    entry_type = field.message_type
    if not (entry_type and entry_type.GetOptions().map_entry):
        values = iter(_convert_values(list(chain.from_iterable(containers)), field))
        return [list(islice(values, len(container))) for container in containers]
    raw_values = [container[key] for container in containers for key in container]
    values = iter(_convert_values(raw_values, entry_type.fields_by_name["value"]))
    return [{str(key): next(values) for key in container} for container in containers]


def _convert_values(values: list[Any], field: Any) -> list[Any]:
    if field.message_type:
        return _convert_messages(values, field.message_type)
    if field.enum_type:
        if field.enum_type.full_name == "google.protobuf.NullValue":
            return [None] * len(values)
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return [names.get(number, number) for number in values]
    if field.type == field.TYPE_BYTES:
        return [value.decode(errors="backslashreplace") for value in values]
    return values
