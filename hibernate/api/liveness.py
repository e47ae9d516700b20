"""Tell whether a resource's value says of itself that it can no longer be used."""

import asyncio
import functools
import subprocess
import sys
from collections.abc import Callable
from operator import attrgetter, methodcaller
from typing import Any

_PING_SECONDS = 1
_CONNECTION_CLOSED = -32000  # MCP's code.


def _has_closed_database(connection: Any) -> bool:
    try:
        return bool(connection.total_changes < 0)
    except connection.ProgrammingError:
        return True


# By package and class. On any other class, these names may mean something else.
_CLOSED: dict[tuple[str, str], Callable[[Any], object]] = {
    ("_io", "_IOBase"): attrgetter("closed"),
    ("aiohttp", "ClientSession"): attrgetter("closed"),
    ("asyncpg", "Connection"): methodcaller("is_closed"),
    ("httpx", "BaseClient"): attrgetter("is_closed"),
    ("psycopg", "BaseConnection"): attrgetter("closed"),
    ("psycopg2", "connection"): attrgetter("closed"),
    ("sqlite3", "Connection"): _has_closed_database,
}


def is_closed(value: object) -> bool:
    """Tell whether a process has exited, or a file, connection or client is closed. This does no I/O."""
    if isinstance(value, subprocess.Popen):
        return value.poll() is not None
    if isinstance(value, asyncio.subprocess.Process):
        return value.returncode is not None
    kind: Any = type(value)
    return bool((ask := _test_for(kind)) and ask(value))


@functools.cache
def _test_for(kind: type) -> Callable[[Any], object] | None:
    return next(
        filter(None, (_CLOSED.get((one.__module__.partition(".")[0], one.__name__)) for one in kind.__mro__)),
        None,
    )


def is_session(value: object) -> bool:
    """Tell whether the value is an MCP session, which shows only when it is used that its server has gone."""
    kind = getattr(sys.modules.get("mcp"), "ClientSession", None)
    return kind is not None and isinstance(value, kind)


async def has_lost_its_server(value: Any) -> bool:
    """Tell whether an MCP session's connection has closed. A slow server is alive."""
    anyio = sys.modules["anyio"]
    try:
        async with asyncio.timeout(_PING_SECONDS):
            await value.send_ping()
    except Exception as error:
        code = getattr(getattr(error, "error", error), "code", None)
        return code == _CONNECTION_CLOSED or isinstance(
            error, anyio.ClosedResourceError | anyio.BrokenResourceError
        )
    return False
