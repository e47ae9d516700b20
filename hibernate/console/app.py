"""Put the pages and the API together, and serve them."""

import signal
import socket
import sys
from collections.abc import Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from hibernate import log
from hibernate.console.addresses import Address
from hibernate.console.api import agents, fleet, schema
from hibernate.console.authentication import Authentication
from hibernate.console.guard import Guard
from hibernate.console.pages import actions, agent, erasure, listing, login, overview, schedules
from hibernate.console.pages.rendering import problem_page
from hibernate.console.problems import Problem
from hibernate.console.routing import Console
from hibernate.errors import BadArgument
from hibernate.storage.backend import Backend
from hibernate.store.redis.connection import shorten_timeouts

ROUTERS = [
    one.router
    for one in (agents, fleet, schema, login, overview, listing, agent, actions, schedules, erasure)
]
_STOP_SECONDS = 10
_REDIS_SECONDS = 2  # A page may ask three times, each with a retry, before it says that Redis is down.


def create_app(console: Console) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.console = console
    for router in ROUTERS:
        app.include_router(router)
    app.add_exception_handler(HTTPException, _without_route)
    app.add_exception_handler(Exception, _without_route)
    return app


def _without_route(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        problem = Problem(error.status_code, "Nothing here takes this method and path.", error.headers)
    else:
        problem = Problem(500, "The console has failed. Its log says where.")
    return problem.as_json() if request.scope["path"].startswith("/api/") else problem_page(request, problem)


def serve(backend: Backend, address: Address, login_seconds: float, announce: Callable[[str], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. On a terminal, `announce` is given the link that logs in once."""
    shorten_timeouts(backend.redis, _REDIS_SECONDS)
    console = Console(backend, address, Authentication(backend, login_seconds))

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            # Uvicorn's own would raise the signal again once it has stopped, and so skip our clean-up.
            self.force_exit, self.should_exit = self.should_exit and sig == signal.SIGINT, True
            console.is_stopping = True

    config = uvicorn.Config(
        Guard(create_app(console), address),
        access_log=False,
        log_config=None,
        lifespan="off",
        ws="none",
        server_header=False,
        proxy_headers=bool(address.public_url),
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    with _listen(address) as listener:
        log.info("console_ready", "Console ready at %(url)s", url=address.url)
        if sys.stdout.isatty():  # Anywhere else, the link would end up in a log.
            announce(f"{address.url}/login/once?code={console.authentication.new_link_code()}")
        Server(config).run([listener])


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family, backlog=2048)
    except OSError as error:
        raise BadArgument(f"Cannot listen on {address.host}:{address.port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit that.
    return listener
