"""Local HTTP servers in the place of a schema registry and an OAuth token endpoint."""

import json
import threading
import uuid
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient


class JsonServer(ThreadingHTTPServer):
    """Serves `handle_json` in a thread, within a `with` block. Requires `credentials`, as `user:password`."""

    def __init__(self, credentials, ssl_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if ssl_context else ''}://127.0.0.1:{self.server_port}"
        self.authorization = f"Basic {b64encode(credentials.encode()).decode()}"
        self.forced_response = None
        """A status code and a body to return for every request."""
        self.request_paths = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
        self.server.request_paths.append(self.path)
        if self.server.forced_response:
            status_code, fields = self.server.forced_response
        elif self.headers["Authorization"] != self.server.authorization:
            status_code, fields = 401, {"error": "invalid_client"}
        else:
            segments = [unquote(segment) for segment in url.path.split("/")[1:]]
            status_code, fields = self.server.handle_json(segments, parse_qs(url.query), body)
        content = json.dumps(fields).encode()
        self.send_response(status_code)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class RegistryServer(JsonServer):
    """The part of Confluent's REST API that its serializers and nextpage call."""

    USERNAME, PASSWORD = "reader", "registry/hunter2+"

    def __init__(self, ssl_context=None):
        super().__init__(f"{self.USERNAME}:{self.PASSWORD}", ssl_context)
        self.schemas = []
        self.supports_serialized_format = True
        self.settings = {
            "schema_registry": self.url,
            "schema_registry_username": self.USERNAME,
            "schema_registry_password": self.PASSWORD,
        }

    def create_client(self):
        return SchemaRegistryClient(
            {"url": self.url, "basic.auth.user.info": f"{self.USERNAME}:{self.PASSWORD}"}
        )

    def register_schema(self, subject, fields):
        versions = [schema for schema in self.schemas if schema["subject"] == subject]
        for schema in versions:
            if schema["schema"] == fields["schema"]:
                return schema
        identifiers = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4()), "version": len(versions) + 1}
        self.schemas.append({**fields, **identifiers, "subject": subject})
        return self.schemas[-1]

    def handle_json(self, segments, query, body):
        match segments:
            case ["subjects", subject, *_] if body:
                return 200, self.register_schema(subject, json.loads(body))
            case ["subjects", subject, "versions", version]:
                matches = [
                    row for row in self.schemas if (row["subject"], row["version"]) == (subject, int(version))
                ]
            case ["schemas", "ids" | "guids", schema_id]:
                matches = [row for row in self.schemas if schema_id in (str(row["id"]), row["guid"])]
            case _:
                return 404, {"error_code": 404}
        if not matches:
            return 404, {"error_code": 40403}
        schema = matches[0]
        if schema.get("schemaType") != "PROTOBUF":
            return (501, {}) if "format" in query else (200, schema)
        if self.supports_serialized_format and query.get("format") == ["serialized"]:
            return 200, schema
        return 200, {**schema, "schema": 'syntax = "proto3";'}
