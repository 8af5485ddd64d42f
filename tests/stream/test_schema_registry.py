"""Records from Confluent's serializers, decoded with the schemas of a local registry."""

import asyncio
import json
import random
import ssl
import time
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
import trustme
from confluent_kafka.schema_registry import SchemaReference, header_schema_id_serializer
from google.protobuf.json_format import ParseDict

from nextpage.config.registry_settings import RegistrySettings
from nextpage.errors import UnavailableError
from nextpage.ingest.parsers.avro import MAX_RECORD_DEPTH
from nextpage.outcome import Outcome
from nextpage.stream import schema_registry
from nextpage.stream.schema_registry import MAX_UNKNOWN_SCHEMAS, RegistryDecoder
from tests.support.polling import wait_until
from tests.support.registry import RegistryServer
from tests.support.serializers import (
    build_avro_record,
    build_protobuf_message,
    compile_protobuf_files,
    create_avro_serializer,
    create_json_serializer,
    create_protobuf_serializer,
)
from tests.support.workers import SHORT_WINDOW_ENV, Worker, consume_records, create_topic, produce_records

TIMESTAMP_MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
AVRO_VIEW = build_avro_record("View", visitor="string", page="string", time=TIMESTAMP_MILLIS)
VIEW = {"visitor": "v1", "page": "/a", "time": 1_798_000_000_123}
TIMESTAMP = ".google.protobuf.Timestamp"


@pytest.fixture(scope="module")
def registry_server():
    with RegistryServer() as server:
        server.client = server.create_client()
        yield server


@pytest.fixture
def registry(registry_server, monkeypatch):
    monkeypatch.setattr(schema_registry, "_REPLICATION_DELAY_S", 0)
    yield registry_server
    registry_server.forced_response, registry_server.supports_serialized_format = None, True


@pytest.fixture
def decoder(registry):
    return RegistryDecoder(RegistrySettings(**registry.settings))


def build_record(value, headers=()):
    return SimpleNamespace(value=value, headers=headers)


def decode_values(decoder, values, headers=()):
    records = [build_record(value, headers) for value in values]
    asyncio.run(decoder.load_schemas([records]))
    return list(decoder.decode_records(records))


def frame_payload(registry, schema, payload):
    schema_id = registry.register_schema("raw", {"schema": json.dumps(schema)})["id"]
    return b"\0" + schema_id.to_bytes(4) + payload


def test_avro_logical_types_unions_and_nested_records(registry, decoder):
    schema = build_avro_record(
        "View",
        user=["null", "long", "string"],
        context=["null", build_avro_record("Context", tags={"type": "array", "items": "string"})],
        previous={"type": "map", "values": "Context"},
        kind={"type": "enum", "name": "Kind", "symbols": ["PAGE_VIEW", "SCROLL"]},
        time={"type": "long", "logicalType": "timestamp-micros"},
        day={"type": "int", "logicalType": "date"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2},
        device={"type": "string", "logicalType": "uuid"},
        cookie={"type": "fixed", "name": "Cookie", "size": 2},
    )
    unchanged = {"user": 7, "context": {"tags": ["é"]}, "previous": {"a": {"tags": []}}, "kind": "SCROLL"}
    value = {
        **unchanged,
        "time": datetime(2027, 1, 2, 0, 0, 0, 5, UTC),
        "day": date(2027, 1, 2),
        "price": Decimal("1.50"),
        "device": uuid.UUID(int=1),
        "cookie": b"a\xff",
    }
    expected = {
        **unchanged,
        "time": 1_798_848_000_000_005,
        "day": "2027-01-02",
        "price": "1.50",
        "device": str(uuid.UUID(int=1)),
        "cookie": "a\\xff",
    }
    serialize, other_branches = (
        create_avro_serializer(registry.client, schema),
        {"user": "u", "context": None},
    )
    decoded = decode_values(decoder, [serialize(value), serialize(value | other_branches)])
    assert decoded == [expected, expected | other_branches]


def test_avro_references_in_a_diamond_under_a_top_level_union(registry, decoder):
    def register_reference(schema, *references):
        subject = f"types/{schema['name']}"
        registry.register_schema(subject, {"schema": json.dumps(schema), "references": list(references)})
        return {"name": schema["name"], "subject": subject, "version": 1}

    page = register_reference(build_avro_record("site.Page", url="string"))
    view = register_reference(build_avro_record("site.View", page="site.Page"), page)
    share = register_reference(build_avro_record("site.Share", target="Page"), page)
    references = [SchemaReference(**view), SchemaReference(**share)]
    serialize = create_avro_serializer(registry.client, ["site.View", "site.Share"], references)
    values = [{"page": {"url": "/a"}}, {"target": {"url": "/b"}}]
    assert decode_values(decoder, map(serialize, values)) == values


def test_protobuf_indexes_references_and_well_known_types(registry, decoder):
    entry = build_protobuf_message("LabelsEntry", key="string", value="int32")
    entry.options.map_entry = True
    view = build_protobuf_message(
        "View",
        entry,
        user_id="int64",
        kind=".views.Outer.View.Kind",
        page=".common.Page",
        history=[".common.Page"],
        time=TIMESTAMP,
        position=".google.protobuf.Int32Value",
        properties=".google.protobuf.Struct",
        labels=[".views.Outer.View.LabelsEntry"],
        price=".google.type.Money",
    )
    view.enum_type.add(name="Kind").value.add(name="PAGE_VIEW", number=0)
    get_class = compile_protobuf_files(
        {
            "common": [build_protobuf_message("Page", url="string")],
            "views": [
                build_protobuf_message("First", a="string"),
                build_protobuf_message("Outer", view, b="bytes"),
            ],
        }
    )
    unchanged = {
        "user_id": 7,
        "kind": "PAGE_VIEW",
        "page": {"url": "/a"},
        "history": [{"url": "/b"}, {"url": "/c"}],
        "position": 0,
        "properties": {"$current_url": "/a", "nested": {"list": [0, "", None, False]}},
        "labels": {"x": 1},
    }
    messages = [
        get_class("views.First")(a="first"),
        get_class("views.Outer")(b=b"outer"),
        ParseDict(
            {**unchanged, "time": "2027-01-02T00:00:00.000005Z", "price": {"units": 1}},
            get_class("views.Outer.View")(),
        ),
        get_class("views.Outer.View")(),
    ]
    values = [create_protobuf_serializer(registry.client, type(message))(message) for message in messages]
    assert decode_values(decoder, values) == [
        {"a": "first"},
        {"b": "outer"},
        {**unchanged, "time": 1_798_848_000_000_005, "price": {}},
        dict.fromkeys([*unchanged, "time", "price"]) | {"kind": "PAGE_VIEW", "history": [], "labels": {}},
    ]
    for payload in b"", b"\x01", b"\x02\x7e", b"\xff" * 1000, b"\0\xff":
        assert decode_values(decoder, [values[0][:5] + payload]) == [Outcome.BAD_ENCODING]

    registry.supports_serialized_format = False
    with pytest.raises(UnavailableError, match="format=serialized"):
        decode_values(RegistryDecoder(RegistrySettings(**registry.settings)), values)


def test_json_schema_and_string_payloads_are_left_to_the_record_parser(registry, decoder):
    values = [
        create_json_serializer(registry.client)(VIEW),
        create_avro_serializer(registry.client, {"type": "string"})("line"),
    ]
    json_payload, *others = decode_values(decoder, [*values, b"{}", b"", None])
    assert json.loads(json_payload) == VIEW
    assert others == [b"line", b"{}", b"", None]


def test_schema_guid_in_a_header(registry, decoder):
    config, headers = {"schema.id.serializer": header_schema_id_serializer}, []
    value = create_avro_serializer(registry.client, AVRO_VIEW, **config)(VIEW, headers)
    assert decode_values(decoder, [value, None], headers) == [VIEW, None]
    explanation = RegistryDecoder(RegistrySettings()).explain_rejection(build_record(value, headers))
    assert "set NEXTPAGE_SCHEMA_REGISTRY" in explanation


def test_corrupt_records_do_not_affect_their_batch(registry, decoder):
    message_class = compile_protobuf_files(
        {"fuzz": [build_protobuf_message("View", page="string", time=TIMESTAMP)]}
    )("fuzz.View")
    originals = [
        create_avro_serializer(registry.client, AVRO_VIEW)(VIEW),
        create_protobuf_serializer(registry.client, message_class)(
            message_class(page="/a", time={"seconds": 9})
        ),
    ]
    rng, outcomes = random.Random(17), set()
    decode_values(decoder, originals)
    for _ in range(400):
        values = [rng.choice(originals) for _ in range(6)]
        for row in rng.sample(range(6), 2):
            start = rng.randint(5, len(values[row]))
            values[row] = (
                values[row][:start]
                + rng.randbytes(rng.randrange(3))
                + values[row][start + rng.randrange(9) :]
            )
        records = list(map(build_record, values))
        expected = [decoder.decode_records([record])[0] for record in records]
        assert decoder.decode_records(records) == expected
        outcomes.update(map(type, expected))
    assert outcomes == {dict, Outcome}
    # Concatenated, these two would read as two valid records.
    avro_value = originals[0]
    shifted_values = [avro_value[:-1], avro_value[:5] + avro_value[-1:] + avro_value[5:]]
    assert decode_values(decoder, shifted_values) == [Outcome.BAD_ENCODING] * 2


@pytest.mark.parametrize(
    ("schema", "payload", "message"),
    [
        (build_avro_record("Node", next=["null", "Node"]), b"\2" * 900_000 + b"\0", "nests over 32"),
        (build_avro_record("Node", next="Node"), b"", "nests over 32"),
        ({"type": "array", "items": build_avro_record("Empty", a="null")}, b"\xfe" * 8 + b"\1", "no bytes"),
        ({"type": "array", "items": "long"}, b"\xfe" * 8 + b"\1", "does not match"),
        ("string", b"\xfe" * 8 + b"\1", "does not match"),
        (build_avro_record("View", page="Undefined"), b"", "not supported"),
    ],
    ids=["deep", "infinite", "empty_items", "huge_array", "huge_string", "invalid_schema"],
)
def test_avro_past_a_limit_is_rejected(registry, decoder, schema, payload, message):
    value = frame_payload(registry, schema, payload)
    assert decode_values(decoder, [value]) == [Outcome.BAD_ENCODING]
    assert message in decoder.explain_rejection(build_record(value))


def test_recursive_avro_is_read_up_to_the_depth_limit(registry, decoder):
    schema = build_avro_record("Tree", left=["null", "Tree"], right=["null", "Tree"])
    value = None
    for _ in range(MAX_RECORD_DEPTH):
        value = {"left": value, "right": None}
    payload = b"\2" * (MAX_RECORD_DEPTH - 1) + b"\0" * (MAX_RECORD_DEPTH + 1)
    assert decode_values(decoder, [frame_payload(registry, schema, payload)]) == [value]


def test_unknown_schema_is_rejected_until_it_is_registered(registry, decoder):
    value = b"\0" + (len(registry.schemas) + 1).to_bytes(4) + b"\4/a"
    assert decode_values(decoder, [value]) == [Outcome.BAD_ENCODING]
    assert "NEXTPAGE_SCHEMA_REGISTRY has no schemas/ids/" in decoder.explain_rejection(build_record(value))
    frame_payload(registry, build_avro_record("Late", page="string"), b"")
    assert decode_values(decoder, [value]) == [{"page": "/a"}]


def test_lagging_replica_rejects_nothing(registry, decoder, monkeypatch):
    value = create_avro_serializer(registry.client, AVRO_VIEW)(VIEW)
    registry.forced_response = 404, {"error_code": 40403}
    monkeypatch.setattr(
        schema_registry, "time", SimpleNamespace(sleep=lambda _: setattr(registry, "forced_response", None))
    )
    assert decode_values(decoder, [value]) == [VIEW]


def test_lookups_are_cached_and_bounded(registry, decoder):
    value = create_avro_serializer(registry.client, AVRO_VIEW)(VIEW)
    foreign_values = [(10**6 + index).to_bytes(5) for index in range(3 * MAX_UNKNOWN_SCHEMAS)]
    registry.request_paths.clear()
    assert decode_values(decoder, [*foreign_values, value, value])[-3:] == [Outcome.BAD_ENCODING, VIEW, VIEW]
    assert len(registry.request_paths) == MAX_UNKNOWN_SCHEMAS + 2
    registry.forced_response = 503, {}
    assert decode_values(decoder, [value]) == [VIEW]


@pytest.mark.parametrize("status_code", [200, 401, 403, 404, 429, 500])
def test_error_response_is_an_outage(registry, status_code):
    url = registry.url.replace("//", "//reader:registry%2Fhunter2+@")
    decoder = RegistryDecoder(RegistrySettings(schema_registry=url))
    value = create_avro_serializer(registry.client, AVRO_VIEW)(VIEW)
    registry.forced_response = status_code, "an HTML page"
    with pytest.raises(UnavailableError, match=f"HTTP {status_code}.*NEXTPAGE_SCHEMA_REGISTRY") as error:
        decode_values(decoder, [value])
    assert "hunter2" not in str(error.value)
    registry.forced_response = None
    assert decode_values(decoder, [value]) == [VIEW]


def test_registry_with_a_private_ca(tmp_path):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    with RegistryServer(context) as registry:
        values = [frame_payload(registry, "string", b"\2a")]
        with pytest.raises(UnavailableError, match=r"not trusted.*NEXTPAGE_SCHEMA_REGISTRY_CA"):
            decode_values(RegistryDecoder(RegistrySettings(**registry.settings)), values)
        settings = RegistrySettings(**registry.settings, schema_registry_ca=tmp_path / "ca.pem")
        assert decode_values(RegistryDecoder(settings), values) == [b"a"]
    with pytest.raises(UnavailableError, match="cannot be reached"):
        decode_values(RegistryDecoder(settings), values)


def test_framed_record_without_a_registry_names_the_setting():
    decoder, value = RegistryDecoder(RegistrySettings()), b'\0\0\0\0\7{"visitor": "v", "page": "/a"}'
    assert decode_values(decoder, [b"{}", value]) == [b"{}", Outcome.BAD_ENCODING]
    assert decoder.explain_rejection(build_record(value)) == (
        "the record has schema ID 7, but no registry is configured: set NEXTPAGE_SCHEMA_REGISTRY"
    )
    assert decoder.explain_rejection(build_record(b"{")) is None


def build_view_serializers(client, has_new_schema):
    """Return a function for each format, from a visitor, a page and a Unix time in ms to a record."""
    new_fields = {"campaign": "string"} if has_new_schema else {}
    new_values = dict.fromkeys(new_fields, "winter")
    avro_schema = build_avro_record(
        "View", **new_fields, userId=["null", "string"], url="string", ts=TIMESTAMP_MILLIS
    )
    message = build_protobuf_message(
        "View", visitor_id="string", page_url="string", event_time=TIMESTAMP, **new_fields
    )
    message_class = compile_protobuf_files({"site": [build_protobuf_message("Other"), message]})("site.View")
    serialize_avro, serialize_json = (
        create_avro_serializer(client, avro_schema),
        create_json_serializer(client),
    )
    serialize_protobuf = create_protobuf_serializer(client, message_class)
    return {
        "avro": lambda visitor, page, ms: serialize_avro(
            {"userId": visitor, "url": page, "ts": ms, **new_values}
        ),
        "json": lambda visitor, page, ms: serialize_json({"visitor": visitor, "page": page, "time": ms}),
        "protobuf": lambda visitor, page, ms: serialize_protobuf(
            message_class(
                visitor_id=visitor,
                page_url=page,
                event_time=datetime.fromtimestamp(ms / 1000, UTC),
                **new_values,
            )
        ),
    }


def test_worker_learns_across_a_schema_change_and_an_outage(env, namespace, registry):
    def serialize_views(has_new_schema, pages):
        """Return the records of each format, with the pages in reverse, so that only their times order them."""
        return {
            name: [
                serialize(f"{name}-{visitor}", f"/{name}/{page}", start_ms + 10 * page)
                for visitor in range(10)
                for page in reversed(pages)
            ]
            for name, serialize in build_view_serializers(registry.client, has_new_schema).items()
        }

    def produce_views(values_by_format):
        for name, values in values_by_format.items():
            produce_records(env, values, f"{namespace}-{name}")

    start_ms = int(time.time() - 60) * 1000
    old_values, new_values = serialize_views(False, [0, 1]), serialize_views(True, [2, 3])
    topics = [f"{namespace}-{name}" for name in old_values]
    for topic in topics:
        create_topic(env, topic, 1)
    env |= {f"NEXTPAGE_{name.upper()}": value for name, value in registry.settings.items()}
    produce_views(old_values)
    with Worker({**env, **SHORT_WINDOW_ENV, "NEXTPAGE_TOPIC": ",".join(topics)}) as worker:
        worker.wait_until_ready().wait_until_caught_up(60)
        registry.forced_response = 503, {}
        produce_views(new_values)
        wait_until(lambda: "Intake is paused, because the schema registry" in worker.log)
        assert worker.get_status()["events"]["read"] == 60
        registry.forced_response = None
        worker.wait_until_caught_up(120)
        assert not consume_records(env, "rejected")
        for name in old_values:
            for page in range(3):
                prediction = worker.predict(path=[f"/{name}/{page}"], k=1)["predictions"][0]
                assert prediction["page"] == f"/{name}/{page + 1}"

        produce_records(env, [old_values["avro"][0][:-1]])
        (record,) = wait_until(lambda: consume_records(env, "rejected"))
        assert json.loads(record.value())["reason"] == "bad_encoding"
        assert "does not match its Avro schema" in json.loads(record.value())["detail"]
        assert "hunter2" not in worker.log + json.dumps(worker.get_status())
