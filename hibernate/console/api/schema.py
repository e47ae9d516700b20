"""Serve the API's OpenAPI document."""

import functools
from importlib import metadata
from typing import Any

from fastapi import Response
from fastapi.openapi.utils import get_openapi

from hibernate.console.api import agents, fleet
from hibernate.console.api.route import new_router
from hibernate.console.problems import Json
from hibernate.console.routing import allow

router = new_router()

_PROBLEM = {
    "type": "object",
    "required": ["type", "title", "status", "detail"],
    "properties": {
        **{name: {"type": "string"} for name in ("type", "title", "detail")},
        "status": {"type": "integer"},
        "error": {"type": "string", "description": "The name of hibernate's exception, if there was one."},
    },
}


@router.get("/openapi.json", openapi_extra=allow(None))
def openapi() -> Response:
    return Json(_document())


@functools.cache
def _document() -> dict[str, Any]:
    document = get_openapi(
        title="hibernate",
        version=metadata.version("hibernate-agents"),
        description="Start, signal, read and repair agents. `x-roles` says which roles may use a route.",
        routes=[*agents.router.routes, *fleet.router.routes],
    )
    document["components"]["schemas"]["Problem"] = _PROBLEM
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document
