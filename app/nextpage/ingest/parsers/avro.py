"""Decodes Avro records with their writer's schema, into values of JSON's types."""

import secrets
from collections.abc import Sequence
from io import BytesIO
from typing import Any, cast

import fastavro
import orjson
from fastavro.read import LOGICAL_READERS

MAX_RECORD_DEPTH = 32
"""The maximum nesting of Avro records. fastavro recurses on the C stack, which a deep value would overflow."""
_MAX_DECIMAL_BYTES = 32
_SEPARATOR_FIELD = "<separator>"
_TEXT_LOGICAL_TYPE = "nextpage-text"
_FORMATTED_TYPES = {"int-date", "int-time-millis", "long-time-micros", "bytes-decimal", "fixed-decimal"}
"""Logical types that are read as text. The rest keep their primitive value, so a timestamp is a Unix time."""


def _convert_to_text(value: Any, schema: Any, _reader_schema: Any) -> str | None:
    original_type = schema["originalType"]
    if isinstance(value, bytes) and original_type not in _FORMATTED_TYPES:
        return value.hex() if original_type == "fixed-uuid" else value.decode(errors="backslashreplace")
    if isinstance(value, bytes) and len(value) > _MAX_DECIMAL_BYTES:
        return None
    return str(LOGICAL_READERS[original_type](value, schema, None))


LOGICAL_READERS.update(
    {f"{type_name}-{_TEXT_LOGICAL_TYPE}": _convert_to_text for type_name in ("int", "long", "bytes", "fixed")}
)


class AvroReader:
    """Reads the records of one schema. `referenced_schemas` are in dependency order."""

    def __init__(self, schema: str, referenced_schemas: Sequence[str]) -> None:
        named_schemas: dict[str, Any] = {}
        for text in (*referenced_schemas, schema):
            parsed_schema = fastavro.parse_schema(orjson.loads(text), named_schemas)
        value_schema = _SchemaRewriter(named_schemas).rewrite_schema(parsed_schema, 0)
        # fastavro's cost per call is that of a small record, so a batch is read as one array. A random
        # separator follows each value, which shows that the value ended where its record did.
        self._separator = secrets.token_bytes(8)
        separator_schema = {"type": "fixed", "name": "Separator", "size": len(self._separator)}
        self._is_record = isinstance(value_schema, dict) and value_schema["type"] == "record"
        item_schema = value_schema if self._is_record else _build_record_schema("Item", value=value_schema)
        item_schema["fields"].append({"name": _SEPARATOR_FIELD, "type": separator_schema})
        self._batch_schema = fastavro.parse_schema(
            _build_record_schema("Batch", items={"type": "array", "items": item_schema})
        )

    def read_payloads(self, payloads: Sequence[bytes]) -> list[Any]:
        """Return one value per payload. Raises `ValueError` if any payload does not match the schema."""
        stream = BytesIO()
        fastavro.schemaless_writer(stream, "long", len(payloads))
        stream.write(self._separator.join([*payloads, b"\0"]))
        stream.seek(0)
        try:
            items: list[Any] = cast("Any", fastavro.schemaless_reader(stream, self._batch_schema))["items"]
        except EOFError, LookupError, ArithmeticError, ValueError:
            items = []
        if [item.pop(_SEPARATOR_FIELD) for item in items] != [self._separator] * len(payloads):
            raise ValueError(f"it does not match its Avro schema, or nests over {MAX_RECORD_DEPTH} records")
        return items if self._is_record else [item["value"] for item in items]


def _build_record_schema(record_name: str, /, **field_types: Any) -> dict[str, Any]:
    fields = [{"name": name, "type": field_type} for name, field_type in field_types.items()]
    return {"type": "record", "name": record_name, "fields": fields}


class _SchemaRewriter:
    """Builds a self-contained schema of the same encoding, whose cost to read is bounded by a record's size."""

    def __init__(self, named_schemas: dict[str, Any]) -> None:
        self._named_schemas = named_schemas
        self._new_names: dict[tuple[str, int], str] = {}
        self._zero_size_names = {"null"}

    def rewrite_schema(self, schema: Any, depth: int) -> Any:
        """Return the new form of `schema`, which is inside `depth` records."""
        if isinstance(schema, list):
            return [self.rewrite_schema(branch, depth) for branch in schema]
        if isinstance(schema, str):
            schema = self._named_schemas.get(schema, {"type": schema})
        match schema["type"]:
            case "record" | "error" | "enum" | "fixed":
                return self._rewrite_named_schema(schema, depth)
            case "array":
                item_schema = self.rewrite_schema(schema["items"], depth)
                if self._has_zero_size(item_schema):  # Ten bytes could then encode 2^63 items.
                    raise ValueError("it has an array whose items take no bytes")
                return {"type": "array", "items": item_schema}
            case "map":
                return {"type": "map", "values": self.rewrite_schema(schema["values"], depth)}
        return _rewrite_scalar_schema(schema)

    def _rewrite_named_schema(self, schema: dict[str, Any], depth: int) -> Any:
        """Define a type once for each depth, which unrolls a recursive type."""
        if known_name := self._new_names.get((schema["name"], depth)):
            return known_name
        name = self._new_names[schema["name"], depth] = f"Type{len(self._new_names)}"
        if schema["type"] == "fixed":
            if not schema["size"]:
                self._zero_size_names.add(name)
            return _rewrite_scalar_schema({**schema, "name": name, "namespace": ""})
        if schema["type"] == "enum" or depth == MAX_RECORD_DEPTH:  # An enum without symbols fails to read.
            return {"type": "enum", "name": name, "symbols": schema.get("symbols", [])}
        types = {field["name"]: self.rewrite_schema(field["type"], depth + 1) for field in schema["fields"]}
        if all(map(self._has_zero_size, types.values())):
            self._zero_size_names.add(name)
        return _build_record_schema(name, **types)

    def _has_zero_size(self, schema: Any) -> bool:
        name = schema.get("name") if isinstance(schema, dict) else schema
        return isinstance(name, str) and name in self._zero_size_names


def _rewrite_scalar_schema(schema: dict[str, Any]) -> Any:
    original_type = f"{schema['type']}-{schema.get('logicalType')}"
    if original_type in _FORMATTED_TYPES or schema["type"] in ("bytes", "fixed"):
        return {**schema, "logicalType": _TEXT_LOGICAL_TYPE, "originalType": original_type}
    return schema["type"]
