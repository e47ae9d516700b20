"""What the API's routes share: a bearer token, a body of strict JSON, and percent-encoded segments."""

from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict

from hibernate.console.access import Caller
from hibernate.console.problems import MEDIA_TYPE, Json, Problem
from hibernate.console.routing import GuardedRoute, Visiting, bearer_of
from hibernate.console.service.agent import Agent, find
from hibernate.console.service.json_body import parse_body

PREFIX = "/api/v1"


class _ParsedRequest(Request):
    """A request whose body has been read and parsed."""

    data: bytes
    value: Any

    async def body(self) -> bytes:
        return self.data

    async def json(self) -> Any:
        return self.value


class ApiRoute(GuardedRoute):
    async def identify(self, request: Request) -> Caller:
        if caller := await bearer_of(request):
            return caller
        raise Problem(
            401, "Send a token, as `Authorization: Bearer TOKEN`. `hibernate token create` makes one."
        )

    async def with_body(self, request: Request) -> Request:
        media_type = request.headers.get("content-type", "application/json").partition(";")[0].strip().lower()
        if (data := await request.body()) and media_type != "application/json":
            raise Problem(415, "The API takes only JSON. Send `Content-Type: application/json`.")
        headers = [pair for pair in request.scope["headers"] if pair[0] != b"content-type"]
        request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
        parsed = _ParsedRequest(request.scope, request.receive)
        parsed.data, parsed.value = data, parse_body(data, "The body") if data else None
        return parsed

    def refuse(self, request: Request, problem: Problem) -> Response:
        return problem.as_json()


def new_router() -> APIRouter:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    problem = {"description": "An RFC 9457 problem.", "content": content}
    return APIRouter(
        prefix=PREFIX,
        route_class=ApiRoute,
        default_response_class=Json,
        responses={"4XX": problem, "5XX": problem},
        generate_unique_id_function=lambda route: route.name,
    )


class Answer(BaseModel):
    """The base of the answers' schemas. They name the main fields, and an answer may have more."""

    model_config = ConfigDict(extra="allow")


def _decoded(segment: str) -> str:
    return unquote_to_bytes(segment.encode("latin-1")).decode(errors="surrogatepass")


Segment = Annotated[str, AfterValidator(_decoded), Path(description="Percent-encoded, as UTF-8.")]
Reveal = Annotated[bool, Query(description="Give real values. It needs the role admin, and is audited.")]
DedupeKey = Annotated[
    str | None,
    Header(alias="Idempotency-Key", min_length=1, max_length=1000, description="A repeat does nothing more."),
]
Limit = Annotated[int, Query(ge=1, le=1000)]


def _agent(visit: Visiting, id: Segment) -> Agent:
    return find(visit, id)


Found = Annotated[Agent, Depends(_agent)]
