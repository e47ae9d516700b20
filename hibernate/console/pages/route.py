"""What the pages' routes share: a login's cookie, and forms that no other site can send."""

import secrets
from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from hibernate.console.access import Caller
from hibernate.console.pages.rendering import problem_page
from hibernate.console.problems import Problem
from hibernate.console.routing import GuardedRoute, Visiting, bearer_of, console_of
from hibernate.console.service.agent import Agent, find_by_ref
from hibernate.console.service.json_body import parse_body
from hibernate.text import to_tags

_MOST_FIELDS = 2000


class Form:
    """The fields of a form that was sent."""

    def __init__(self, data: bytes) -> None:
        try:
            self._fields = parse_qs(data.decode(), errors="strict", max_num_fields=_MOST_FIELDS)
        except ValueError:
            raise Problem(400, "The form is not UTF-8, or has too many fields.") from None

    def all(self, name: str) -> list[str]:
        return self._fields.get(name, [])

    def exact(self, name: str) -> str | None:
        return next(iter(self.all(name)), None)

    def text(self, name: str) -> str | None:
        """Return a field without the spaces around it, or None if it is blank."""
        return (self.exact(name) or "").strip() or None

    def flag(self, name: str) -> bool:
        return name in self._fields

    def json(self, name: str, default: Any = None) -> Any:
        text = self.text(name)
        return default if text is None else parse_body(text, f"The field `{name}`")

    def tags(self, name: str = "tags") -> dict[str, str]:
        """Return the tags in a field that has one KEY=VALUE a line."""
        return to_tags([line.strip() for line in (self.text(name) or "").splitlines() if line.strip()])

    def texts(self, *names: str) -> dict[str, Any]:
        """Return those of these fields that are not blank, by name."""
        return {name: text for name in names if (text := self.text(name))}


def cookie_name(request: Request) -> str:
    """Return the cookie's name. It has the port, since a host's cookies go to all of its ports."""
    address = console_of(request).address
    return "__Host-hibernate" if address.is_https else f"hibernate-{address.port}"


class PageRoute(GuardedRoute):
    async def identify(self, request: Request) -> Caller:
        if caller := await bearer_of(request):
            return caller
        authentication = console_of(request).authentication
        login = authentication.from_cookie(request.cookies.get(cookie_name(request), ""))
        if not (login and (caller := await run_in_threadpool(authentication.caller_of, login))):
            raise Problem(401, "Your login has ended. Log in again." if login else "")
        request.state.login, request.state.form_token = login, authentication.form_token(login)
        return caller

    async def with_body(self, request: Request) -> Request:
        if request.method == "POST":
            _refuse_other_sites(request)
            form = request.state.form = Form(await request.body())
            expected = getattr(request.state, "form_token", None)
            if expected and not secrets.compare_digest(expected.encode(), (form.text("csrf") or "").encode()):
                raise Problem(403, "This form is from another login. Load the page again.")
        return request

    def refuse(self, request: Request, problem: Problem) -> Response:
        return problem_page(request, problem)


def _refuse_other_sites(request: Request) -> None:
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site", "same-origin")
    is_ours = origin is None or console_of(request).address.has_origin(origin, request.headers["host"])
    if not is_ours or site not in ("same-origin", "none"):
        raise Problem(403, "This form came from another site. Behind a proxy, check --public-url.")


def new_router() -> APIRouter:
    return APIRouter(route_class=PageRoute, include_in_schema=False)


def go_to(path: str, done: str | None = None) -> Response:
    """Send the browser to a page. `done` is the name of the notice that it is to show."""
    return RedirectResponse(path + (f"?done={done}" if done else ""), 303)


async def _form(request: Request) -> Form:
    form: Form = request.state.form
    return form


def _agent(visit: Visiting, ref: str) -> Agent:
    return find_by_ref(visit, ref)


Sent = Annotated[Form, Depends(_form)]
Found = Annotated[Agent, Depends(_agent)]
