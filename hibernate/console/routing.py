"""The base of every route: it finds the caller and checks the role before any of the body is read."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from hibernate.console.access import Caller, Roles
from hibernate.console.addresses import Address
from hibernate.console.authentication import Authentication
from hibernate.console.problems import Problem, invalid, problem_of
from hibernate.console.service.visit import Visit
from hibernate.errors import HibernateError
from hibernate.storage.backend import Backend

Handler = Callable[[Request], Awaitable[Response]]

_ROLES = "x-roles"


@dataclass
class Console:
    """What all the requests of one process share."""

    backend: Backend
    address: Address
    authentication: Authentication
    is_stopping: bool = False


def console_of(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def allow(roles: Roles | None) -> dict[str, Any]:
    """Return a route's `openapi_extra`, which says who may use it. With None, it needs no token."""
    return {_ROLES: roles and list(roles), "security": [{"token": []}] if roles else []}


async def bearer_of(request: Request) -> Caller | None:
    """Return the caller that the `Authorization` header names, or None if there is no such header."""
    if (header := request.headers.get("authorization")) is None:
        return None
    scheme, _, token = header.partition(" ")
    if scheme.lower() != "bearer":  # A proxy may have a login of its own.
        return None
    return await console_of(request).authentication.caller_with(token.strip(), address_of(request))


async def _visit(request: Request) -> Visit:
    visit: Visit = request.state.visit
    return visit


Visiting = Annotated[Visit, Depends(_visit)]


class GuardedRoute(APIRoute):
    """A route that refuses whoever `allow` has not named. One that names nobody cannot be added."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, roles = super().get_route_handler(), (self.openapi_extra or {})[_ROLES]

        async def guarded(request: Request) -> Response:
            request.scope["route_name"], visit = self.path, None
            try:
                if roles:
                    caller = await self.identify(request)
                    visit = request.state.visit = Visit(console_of(request).backend, caller)
                    caller.require(tuple(roles))
                return await handle(await self.with_body(request))
            except Problem as refusal:
                problem = refusal
            except ClientDisconnect:
                problem = Problem(400, "The request was cut off.")
            except (RequestValidationError, ValidationError) as error:
                problem = invalid(error.errors())
            except HibernateError as error:
                problem = await run_in_threadpool(problem_of, error, visit.about if visit else None)
            return self.refuse(request, problem)

        return guarded

    async def identify(self, request: Request) -> Caller:
        """Return the caller, or raise a 401."""
        raise NotImplementedError

    async def with_body(self, request: Request) -> Request:
        """Read and check the body, and return the request that the route is to get."""
        raise NotImplementedError

    def refuse(self, request: Request, problem: Problem) -> Response:
        raise NotImplementedError
