"""Confluent's own serializers, as functions from a value to a record's bytes."""

import json

from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.type import money_pb2

_CONFIG = {"subject.name.strategy.type": "TOPIC"}
_Field = descriptor_pb2.FieldDescriptorProto


def build_avro_record(name, /, **field_types):
    fields = [{"name": field_name, "type": field_type} for field_name, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def _bind_context(serializer):
    return lambda value, headers=None: serializer(
        value, SerializationContext("views", MessageField.VALUE, headers)
    )


def create_avro_serializer(client, schema, references=(), **config):
    schema = Schema(json.dumps(schema), "AVRO", list(references))
    return _bind_context(AvroSerializer(client, schema, conf=_CONFIG | config))


def create_json_serializer(client):
    return _bind_context(
        JSONSerializer(json.dumps({"title": "View", "type": "object"}), client, conf=_CONFIG)
    )


def create_protobuf_serializer(client, message_class, **config):
    return _bind_context(ProtobufSerializer(message_class, client, _CONFIG | config))


def build_protobuf_message(name, /, *nested_messages, **field_types):
    """Return a `DescriptorProto`. A field's type is a scalar's name or a full name, in a list if repeated."""
    message = descriptor_pb2.DescriptorProto(name=name, nested_type=nested_messages)
    for number, (field_name, field_type) in enumerate(field_types.items(), 1):
        field = message.field.add(name=field_name, number=number, label=_Field.LABEL_OPTIONAL)
        if isinstance(field_type, list):
            field.label, field_type = _Field.LABEL_REPEATED, field_type[0]
        if field_type.startswith("."):
            field.type_name = field_type
        else:
            field.type = _Field.Type.Value(f"TYPE_{field_type.upper()}")
    return message


def compile_protobuf_files(messages_by_package):
    """Return message classes by full name. Each package is a file that imports the earlier ones."""
    pool = descriptor_pool.DescriptorPool()
    modules = (timestamp_pb2, wrappers_pb2, struct_pb2, money_pb2)
    imports = [pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb).name for module in modules]
    for package, messages in messages_by_package.items():
        file = descriptor_pb2.FileDescriptorProto(
            name=f"site/{package}.proto",
            package=package,
            syntax="proto3",
            dependency=imports,
            message_type=messages,
        )
        imports.append(pool.AddSerializedFile(file.SerializeToString()).name)
    return lambda full_name: message_factory.GetMessageClass(pool.FindMessageTypeByName(full_name))
