"""The OpenAPI document of the operator port.

Parameters are generated from the pydantic models that validate them, and responses from the types that the
handlers return.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from pydantic import BaseModel

from nextpage.predict.flow_steps import FlowsQuery, StepFlow, TrendsQuery
from nextpage.predict.flows import Trends
from nextpage.predict.listing import (
    ChangeRow,
    CompareQuery,
    ItemsetQuery,
    ItemsetRow,
    ListingQuery,
    PageQuery,
    PageRow,
    PathQuery,
    PathRow,
    RuleQuery,
    RuleRow,
)
from nextpage.predict.query import Answer, Query
from nextpage.snapshot.period_coverage import KeptDays
from nextpage.snapshot.status import Status
from nextpage.web.common.responses import ErrorBody
from nextpage.web.measurement.report import PrefetchReport
from nextpage.web.operator.auth import PROBE_PATHS
from nextpage.web.operator.catalog_routes import CatalogWriteReport
from nextpage.web.operator.health_routes import Liveness, Readiness
from nextpage.web.operator.near_matches import NearMatchQuery
from nextpage.web.operator.rule_routes import TOTAL_COUNT_HEADER, FormatQuery

type Schema = dict[str, Any]

_REF_TEMPLATE = "#/components/schemas/{name}"
_CATALOG_PATH = "/v1/catalog"
_CATALOG_RECORD_SCHEMA = {
    "type": "object",
    "required": ["page"],
    "properties": {
        "page": {"type": "string"},
        "title": {"type": "string"},
        "published": {"type": ["string", "number"], "description": "An ISO 8601 or Unix time."},
        "attributes": {"type": "object"},
        "removed": {"type": "boolean"},
    },
}
_PARAMETER_NAMES = {"path": "page", "candidates": "candidate"}
"""The list fields of a query, whose items are sent as a repeated parameter with a singular name."""
_WHERE_SCHEMA = {"type": "array", "items": {"type": "string"}, "description": "Conditions, as `name:value`."}
_TOTAL_COUNT_DESCRIPTION = {
    "description": "The number of matching rows, before offset and limit.",
    "schema": {"type": "integer"},
}


@dataclass(frozen=True)
class _Operation:
    path: str
    operation_id: str
    summary: str
    response_type: Any
    """The type of the JSON response, or None if the response is always text."""
    parameter_models: Sequence[type[BaseModel]] = ()
    text_media_type: str | None = None
    body_model: type[BaseModel] | None = None
    method: str = "get"


_OPERATIONS = (
    _Operation("/v1/predict", "predictByUrl", "Predict the next pages.", Answer, [Query]),
    _Operation(
        "/v1/predict",
        "predict",
        "Predict the next pages, for one query. An array of queries gets an array of answers and errors.",
        Answer | list[dict[str, Any]],
        body_model=Query,
        method="post",
    ),
    _Operation(
        _CATALOG_PATH,
        "putCatalog",
        "Add or replace catalog entries. Requires NEXTPAGE_TOKEN.",
        CatalogWriteReport,
        method="put",
    ),
    _Operation("/v1/status", "status", "Get the status of the model and its input.", Status),
    _Operation("/v1/rules", "rules", "List rules.", list[RuleRow], [RuleQuery, FormatQuery], "text/csv"),
    _Operation("/v1/pages", "pages", "List views, entries and exits by page.", list[PageRow], [PageQuery]),
    _Operation("/v1/paths", "paths", "List the most common routes to a goal.", list[PathRow], [PathQuery]),
    _Operation("/v1/itemsets", "itemsets", "List frequent itemsets.", list[ItemsetRow], [ItemsetQuery]),
    _Operation("/v1/compare", "compare", "List changed transitions.", list[ChangeRow], [CompareQuery]),
    _Operation("/v1/days", "days", "Get the range of the stored days.", KeptDays),
    _Operation("/v1/flows", "flows", "List the pages before and after a page.", StepFlow, [FlowsQuery]),
    _Operation("/v1/trends", "trends", "List rising and fading transitions.", Trends, [TrendsQuery]),
    _Operation("/v1/near-matches", "nearMatches", "List similar page names.", list[str], [NearMatchQuery]),
    _Operation("/v1/prefetch", "prefetch", "Get the measured effect of prefetching.", PrefetchReport),
    _Operation("/metrics", "metrics", "Get Prometheus metrics.", None, text_media_type="text/plain"),
    _Operation("/healthz", "health", "Check whether the process must be restarted.", Liveness),
    _Operation("/readyz", "readiness", "Check whether the service is ready.", Readiness),
)


@cache
def build_openapi_document(has_token: bool) -> Schema:
    types = [ErrorBody, *(operation.response_type for operation in _OPERATIONS)]
    (error_schema, *response_schemas), components = msgspec.json.schema_components(
        types, ref_template=_REF_TEMPLATE
    )
    paths: dict[str, Schema] = {}
    for operation, response_schema in zip(_OPERATIONS, response_schemas, strict=True):
        description = _describe_operation(operation, response_schema, error_schema)
        if model := operation.body_model:
            components[model.__name__] = model.model_json_schema()
            reference = {"$ref": _REF_TEMPLATE.format(name=model.__name__)}
            body_schema = {"oneOf": [reference, {"type": "array", "items": reference}]}
            description["requestBody"] = {"required": True, "content": _describe_json_content(body_schema)}
        if operation.path == _CATALOG_PATH:
            description |= {"requestBody": _describe_catalog_body(), "security": [{"token": []}]}
        paths.setdefault(operation.path, {})[operation.method] = description
    return {
        "openapi": "3.1.0",
        "info": {"title": "nextpage", "version": version("nextpage")},
        "paths": paths,
        "security": [{"token": []}] if has_token else [],
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_operation(operation: _Operation, response_schema: Schema, error_schema: Schema) -> Schema:
    content = _describe_json_content(response_schema) if operation.response_type else {}
    if operation.text_media_type:
        content[operation.text_media_type] = {"schema": {"type": "string"}}
    responses: Schema = {"200": {"description": "Success.", "content": content}}
    if any(issubclass(model, ListingQuery) for model in operation.parameter_models):
        responses["200"]["headers"] = {TOTAL_COUNT_HEADER: _TOTAL_COUNT_DESCRIPTION}
    description = {
        "operationId": operation.operation_id,
        "summary": operation.summary,
        "parameters": [item for model in operation.parameter_models for item in _describe_parameters(model)],
        "responses": responses,
    }
    if operation.path in PROBE_PATHS:
        responses["503"] = {"description": "The check failed.", "content": content}
        return description | {"security": []}
    responses["default"] = {
        "description": "4xx for an invalid or unauthorized request, and 503 while the model is unavailable.",
        "content": _describe_json_content(error_schema),
    }
    return description


def _describe_parameters(model: type[BaseModel]) -> list[Schema]:
    """Describe each field as a query parameter."""
    schema = model.model_json_schema()
    return [
        {
            "name": _PARAMETER_NAMES.get(name, name),
            "in": "query",
            "required": name in schema.get("required", ()),
            "schema": _WHERE_SCHEMA if name == "where" else field_schema,
        }
        for name, field_schema in schema["properties"].items()
    ]


def _describe_catalog_body() -> Schema:
    records = {"oneOf": [_CATALOG_RECORD_SCHEMA, {"type": "array", "items": _CATALOG_RECORD_SCHEMA}]}
    text_types = {
        key: {"schema": {"type": "string"}} for key in ("application/x-ndjson", "text/csv", "application/xml")
    }
    return {"required": True, "content": _describe_json_content(records) | text_types}


def _describe_json_content(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
