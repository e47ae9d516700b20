"""What every request passes through first: the checks of `Host` and size, the headers, and the access log."""

import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hibernate import log
from hibernate.console.addresses import Address
from hibernate.console.problems import Problem

MOST_BODY_BYTES = 2**20

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With no-referrer, a browser sends our own forms with no Origin.
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def _too_large() -> Problem:
    return Problem(413, f"A request's body may have {MOST_BODY_BYTES:,} bytes at most.")


class Guard:
    """The outermost ASGI layer."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._address = app, address
        self._headers = _HEADERS | (
            {"Strict-Transport-Security": "max-age=31536000"} if address.is_https else {}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status, size = time.monotonic(), 0, 0
        # Routes match the path as it was sent, so that an encoded "/" stays inside its id.
        scope["path"] = scope["raw_path"].decode("latin-1")

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MOST_BODY_BYTES:
                raise _too_large()
            return message

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], MutableHeaders(scope=message)
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(Headers(scope=scope))
        try:
            await (refusal.as_json() if refusal else self._app)(
                scope, receive_within_limit, send_with_headers
            )
        except Exception as error:  # The server would log its message, which may be personal.
            log.error("request_failed", "A request failed with %(error)s.\n%(where)s", error=error)
        finally:
            log.info(
                "request",
                "%(method)s %(route)s %(status)d %(ms)d ms",
                method=scope["method"] if scope["method"] in _METHODS else "-",
                route=scope.get("route_name", "-"),  # Its pattern, and never the path itself.
                status=status,
                ms=1000 * (time.monotonic() - began),
            )

    def _refusal(self, headers: Headers) -> Problem | None:
        if not self._address.has_host(headers.get("host", "")):
            return Problem(
                400, "This Host is not the console's. Start it with --public-url to allow another."
            )
        length = headers.get("content-length", "")
        return _too_large() if length.isdigit() and int(length) > MOST_BODY_BYTES else None
