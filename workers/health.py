"""Serve a worker's /livez, /readyz and /metrics, from a thread. None of them has personal data."""

import contextlib
import multiprocessing
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from hibernate.errors import BadArgument, HibernateError, RedisUnavailable
from hibernate.keys.installation import INSTALLATION
from hibernate.storage.backend import Backend, Load

_TEXT = "text/plain; charset=utf-8"


class Beat(NamedTuple):
    """What a worker process last said of itself."""

    at_seconds: float  # On the steady clock, which a machine's processes share. It is 0 before the first.
    is_serving: bool
    load: Load


class Pulse:
    """Memory in which one worker process says how it is, for the process that serves the health checks."""

    def __init__(self) -> None:
        self._values = multiprocessing.get_context("spawn").RawArray("d", 2 + len(Load._fields))

    def beat(self, load: Load, *, is_serving: bool) -> None:
        self._values[:] = [time.monotonic(), is_serving, *load]

    def clear(self) -> None:
        self._values[:] = [0] * len(self._values)

    def read(self) -> Beat:
        at_seconds, is_serving, *load = self._values[:]
        return Beat(at_seconds, bool(is_serving), Load(*load))


class Health:
    """The answers to the health checks. `backend` is set once the worker has opened its servers."""

    def __init__(self, processes: int) -> None:
        self.pulses = [Pulse() for _ in range(processes)]
        self.backend: Backend | None = None

    def why_dead(self) -> str | None:
        """Return why the worker should be restarted. An outage is no reason, since a restart mends none."""
        if self.backend:
            since = time.monotonic() - self.backend.settings.snapshot_seconds
            if any(0 < beat.at_seconds < since for beat in self.beats()):
                return "An event loop has been blocked for longer than HIBERNATE_SNAPSHOT_SECONDS."
        return None

    def why_not_ready(self) -> str | None:
        if not (self.backend and any(beat.is_serving for beat in self.beats())):
            return "The worker is starting or stopping."
        try:
            self.backend.cache.now_ms()
            has_store = self.backend.store.get_range(INSTALLATION, 0, 1) is not None
        except HibernateError as error:
            return f"{'Redis' if isinstance(error, RedisUnavailable) else 'The store'} cannot be used."
        return self.why_dead() if has_store else "The store no longer has this installation."

    def beats(self) -> Sequence[Beat]:
        return [pulse.read() for pulse in self.pulses]


@contextlib.contextmanager
def serving_health(health: Health, host: str, port: int) -> Iterator[None]:
    """Answer health checks on this address for the length of the block."""
    from hibernate.workers.metrics import CONTENT_TYPE, exposition  # Only this option needs the library.

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                loads = [beat.load for beat in health.beats() if beat.at_seconds]
                self._answer(200, exposition(health.backend, loads), CONTENT_TYPE)
            elif check := {"/livez": health.why_dead, "/readyz": health.why_not_ready}.get(path):
                problem = check()
                self._answer(503 if problem else 200, f"{problem or 'ok'}\n".encode(), _TEXT)
            else:
                self._answer(404, b"The paths are /livez, /readyz and /metrics.\n", _TEXT)

        def _answer(self, status: int, body: bytes, content_type: str) -> None:
            with contextlib.suppress(OSError):  # The probe has given up.
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Log nothing, since probes come every few seconds."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise BadArgument(f"Cannot serve health checks on {host}:{port}: {error.strerror}.") from None
    with server:
        threading.Thread(target=server.serve_forever, name="hibernate-health", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
