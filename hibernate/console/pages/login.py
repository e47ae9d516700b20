"""Log in and out, and serve the files that every page needs."""

import re
from importlib.resources import files

from fastapi import Request, Response

from hibernate.console.access import VIEWERS
from hibernate.console.authentication import Login
from hibernate.console.pages.rendering import page
from hibernate.console.pages.route import Sent, cookie_name, go_to, new_router
from hibernate.console.problems import Problem
from hibernate.console.routing import address_of, allow, console_of

router = new_router()

_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_OWN_PAGE = re.compile(r"/(?!/)[\w/?&=%.~+-]*", re.ASCII)


@router.get("/static/{name}", openapi_extra=allow(None))
def static(name: str) -> Response:
    if name not in _STATIC:
        raise Problem(404, "There is no such file.")
    content = files("hibernate.console.pages").joinpath("static", name).read_bytes()
    return Response(content, media_type=_STATIC[name], headers={"Cache-Control": "max-age=300"})


@router.get("/login", openapi_extra=allow(None))
def login_page(request: Request) -> Response:
    return page(request, "login", back="/", live=False)


@router.post("/login", openapi_extra=allow(None))
async def log_in(request: Request, form: Sent) -> Response:
    authentication, back = console_of(request).authentication, form.text("back") or "/"
    caller = await authentication.caller_with(form.text("token") or "", address_of(request))
    caller.require(VIEWERS, "The console")
    home = "/inbox" if caller.role == "approve" else "/"
    path = back if back != "/" and _OWN_PAGE.fullmatch(back) else home
    return _with_cookie(request, authentication.log_in(caller.token_hash), path)


@router.get("/login/once", openapi_extra=allow(None))
async def log_in_with_link(request: Request, code: str = "") -> Response:
    authentication = console_of(request).authentication
    if login := authentication.log_in_with_link(code):
        return _with_cookie(request, login, "/")
    await authentication.slow_down(address_of(request))
    raise Problem(401, "This link has been used, or is from an earlier start. Log in with a token.")


@router.post("/logout", openapi_extra=allow(VIEWERS))
def log_out(request: Request) -> Response:
    console, response = console_of(request), go_to("/login")
    if login := getattr(request.state, "login", None):
        console.authentication.log_out(login)
    response.delete_cookie(cookie_name(request), secure=console.address.is_https, httponly=True)
    return response


def _with_cookie(request: Request, login: Login, path: str) -> Response:
    console, response = console_of(request), go_to(path)
    cookie, seconds = console.authentication.to_cookie(login), round(login.seconds_left)
    # Lax, so that a link in a chat opens the inbox. No GET changes anything.
    response.set_cookie(cookie_name(request), cookie, seconds, secure=console.address.is_https, httponly=True)
    return response
