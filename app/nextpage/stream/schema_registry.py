"""The client of a Confluent-compatible schema registry, and the decoding of the records that refer to it."""

import asyncio
import re
import ssl
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from cachetools import LRUCache

from nextpage.config.registry_settings import RegistrySettings
from nextpage.errors import UnavailableError
from nextpage.ingest.parsers.framed_records import (
    DecodedRecord,
    PayloadReader,
    RejectingReader,
    Schema,
    SchemaKey,
    build_reader,
    decode_framed_records,
    get_schema_id,
    get_schema_key,
    group_rows_by_schema,
)
from nextpage.stream.http_client import load_ca_file, request_json
from nextpage.stream.transport import Record

MAX_REFERENCES = 200
MAX_UNKNOWN_SCHEMAS = 100
"""After this many unknown IDs in one batch, the rest are not looked up: the records are not really framed."""
_MAX_CACHED_SCHEMAS = 1000
_REPLICATION_DELAY_S = 1.0
"""A registry's replica may lag behind a producer, so an unknown ID is looked up again after this delay."""
_NOT_FOUND_CODES = (40401, 40402, 40403)
"""Of a subject, a version and a schema. A 404 without one of them comes from a proxy or a wrong URL."""
_SCHEMA_ID_HEADER = "__value_schema_id"


class SchemaNotFoundError(LookupError):
    """The registry answered that it has no such schema."""


class RegistryClient:
    """Makes blocking requests. Any answer but a schema or `SchemaNotFoundError` raises `UnavailableError`."""

    def __init__(self, url: str, settings: RegistrySettings) -> None:
        parts = urlsplit(url)
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self._credentials = None
        if settings.schema_registry_username and settings.schema_registry_password:
            self._credentials = (
                settings.schema_registry_username,
                settings.schema_registry_password.get_secret_value(),
            )
        elif parts.username:
            self._credentials = unquote(parts.username), unquote(parts.password or "")
        self._ssl_context = load_ca_file(
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            settings.schema_registry_ca,
            "NEXTPAGE_SCHEMA_REGISTRY_CA",
        )

    def fetch_schema(self, key: SchemaKey) -> Schema:
        schema_id = get_schema_id(key)
        path = f"schemas/{'ids' if isinstance(schema_id, int) else 'guids'}/{schema_id}?"
        fields = self._fetch_fields(path)
        schema_type = fields.get("schemaType") or "AVRO"
        if schema_type == "JSON":  # JSON is readable without its schema.
            return Schema(schema_type, "")
        query = (
            "format=serialized" if schema_type == "PROTOBUF" else ""
        )  # Some registries refuse it for Avro.
        if query:
            fields = self._fetch_fields(path + query)
        referenced_texts: dict[str, str] = {}
        self._fetch_references(fields, query, referenced_texts, set())
        if query and not re.fullmatch(r"[\w+/=\s]*", "".join([fields["schema"], *referenced_texts.values()])):
            raise self._build_error("does not return Protobuf schemas with format=serialized: upgrade it")
        return Schema(schema_type, fields["schema"], referenced_texts)

    def _fetch_references(
        self, fields: dict[str, Any], query: str, texts: dict[str, str], visited_names: set[str]
    ) -> None:
        """Add the schemas that `fields` refers to, and that those refer to, to `texts` in dependency order."""
        for reference in fields.get("references") or ():
            if reference["name"] in visited_names:
                continue
            visited_names.add(reference["name"])
            if len(visited_names) > MAX_REFERENCES:
                raise SchemaNotFoundError(f"the schema has over {MAX_REFERENCES} references")
            path = f"subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
            referenced_fields = self._fetch_fields(f"{path}?deleted=true&{query}")
            self._fetch_references(referenced_fields, query, texts, visited_names)
            texts[reference["name"]] = referenced_fields["schema"]

    def _fetch_fields(self, path: str) -> dict[str, Any]:
        try:
            url = f"{self._url}/{path.rstrip('?&')}"
            status_code, fields = request_json(url, self._credentials, self._ssl_context)
        except ConnectionError as error:
            setting_name = (
                "NEXTPAGE_SCHEMA_REGISTRY_CA" if "certificate" in str(error) else "NEXTPAGE_SCHEMA_REGISTRY"
            )
            raise self._build_error(f"{error}: check {setting_name}") from None
        if status_code == 200 and isinstance(fields.get("schema"), str):
            return fields
        if status_code == 404 and fields.get("error_code") in _NOT_FOUND_CODES:
            raise SchemaNotFoundError(f"NEXTPAGE_SCHEMA_REGISTRY has no {path.partition('?')[0]}")
        if status_code in (401, 403):
            raise self._build_error(
                f"refused the credentials (HTTP {status_code}): "
                "check NEXTPAGE_SCHEMA_REGISTRY_USERNAME and NEXTPAGE_SCHEMA_REGISTRY_PASSWORD"
            )
        raise self._build_error(
            f"returned HTTP {status_code} without a schema: check NEXTPAGE_SCHEMA_REGISTRY"
        )

    def _build_error(self, problem: str) -> UnavailableError:
        return UnavailableError(f"Intake is paused, because the schema registry at {self._url} {problem}")


class RegistryDecoder:
    """Decodes the framed records of a batch, once `load_schemas` has succeeded for that batch."""

    def __init__(self, settings: RegistrySettings) -> None:
        url = settings.schema_registry
        self._client = RegistryClient(url.get_secret_value(), settings) if url else None
        self._batch_readers: dict[SchemaKey, PayloadReader] = {}
        self._cached_readers: LRUCache[SchemaKey, PayloadReader] = LRUCache(_MAX_CACHED_SCHEMAS)
        self._unknown_keys: LRUCache[SchemaKey, bool] = LRUCache(_MAX_CACHED_SCHEMAS)

    async def load_schemas(self, record_lists: Iterable[Sequence[Record]]) -> None:
        """Fetch the schemas that are not cached. Raises `UnavailableError` if the registry does not answer."""
        if self._client:
            self._batch_readers = await asyncio.to_thread(
                self._load_readers, self._client, list(record_lists)
            )

    def _load_readers(
        self, client: RegistryClient, record_lists: list[Sequence[Record]]
    ) -> dict[SchemaKey, PayloadReader]:
        record_counts = Counter[SchemaKey]()
        for records in record_lists:
            for key, rows in group_rows_by_schema(self._get_framed_values(records)).items():
                record_counts[key] += len(rows)
        readers: dict[SchemaKey, PayloadReader] = {}
        unknown_count, has_waited = 0, False
        for key, _ in record_counts.most_common():
            while (
                key not in self._cached_readers and key not in readers and unknown_count < MAX_UNKNOWN_SCHEMAS
            ):
                try:
                    self._cached_readers[key] = build_reader(client.fetch_schema(key))
                except SchemaNotFoundError as error:
                    if has_waited or key in self._unknown_keys:
                        # Not cached, because a producer may register this ID before the next batch.
                        readers[key], self._unknown_keys[key] = RejectingReader(str(error)), True
                        unknown_count += 1
                    else:
                        time.sleep(_REPLICATION_DELAY_S)
                        has_waited = True
            if key in self._cached_readers:
                readers[key] = self._cached_readers[key]
        return readers

    def _get_framed_values(self, records: Sequence[Record]) -> list[bytes | None]:
        """Return the values of `records`. A schema ID that is in a header is moved to the start of the value."""
        if self._client and any(map(attrgetter("headers"), records)):
            return list(map(_get_framed_value, records))
        return list(map(attrgetter("value"), records))

    def decode_records(self, records: Sequence[Record]) -> Sequence[DecodedRecord]:
        """Return the input of `RecordDecoder` for `records`. Values that are not framed are unchanged."""
        return decode_framed_records(self._get_framed_values(records), self._batch_readers)

    def explain_rejection(self, record: Record) -> str | None:
        """Return why `record` could not be decoded, or None if it is not framed or could be decoded."""
        value = _get_framed_value(record)
        if value is None or not (key := get_schema_key(value)):
            return None
        prefix = f"the record has schema ID {get_schema_id(key)}, but"
        if not self._client:
            return f"{prefix} no registry is configured: set NEXTPAGE_SCHEMA_REGISTRY"
        if key not in self._batch_readers:
            return (
                f"{prefix} its batch has over {MAX_UNKNOWN_SCHEMAS} IDs unknown to NEXTPAGE_SCHEMA_REGISTRY"
            )
        try:
            self._batch_readers[key].read_payloads([value[len(key) :]])
        except ValueError as error:
            return f"{prefix} {error}"
        return None


def _get_framed_value(record: Record) -> bytes | None:
    header = dict(record.headers).get(_SCHEMA_ID_HEADER)
    return header + record.value if header and record.value is not None else record.value
