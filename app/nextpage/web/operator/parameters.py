"""Parses the query string of a request to the operator port."""

from typing import Any

from aiohttp import web
from pydantic import BaseModel, ValidationError

from nextpage.errors import NextpageError, format_validation_error


def extract_parameters(request: web.Request) -> dict[str, Any]:
    """Return the query parameters without the empty ones, which HTML forms send for blank fields."""
    return {name.replace("-", "_"): value for name, value in request.query.items() if value}


def parse_query[Q: BaseModel](model: type[Q], request: web.Request) -> Q:
    try:
        return model.model_validate(extract_parameters(request))
    except ValidationError as error:
        raise NextpageError(format_validation_error(error)) from None
