"""Keep a list in Redis of the workers and schedulers that are running."""

import contextlib
import os
import secrets
import socket
from collections.abc import Sequence

from hibernate.errors import RedisUnavailable, UnreadableState
from hibernate.model.documents import Document
from hibernate.storage.backend import Backend

_PLACE = "roster"  # What the entries are bound to when sealed, so every version must use the same.


class Process(Document):
    """What a worker or a scheduler reports about itself."""

    host: str
    pid: int
    queues: list[str]  # Empty for a scheduler.
    concurrency: int
    on_attention: str | None
    store_problem: str | None = None  # Why it cannot use the store.


class Heartbeat:
    """This process's entry in the list."""

    def __init__(
        self, backend: Backend, queues: Sequence[str], concurrency: int, on_attention: str | None
    ) -> None:
        self._backend, self._name = backend, secrets.token_hex(8)
        self._process = Process(
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(queues),
            concurrency=concurrency,
            on_attention=on_attention,
        )

    def renew(self) -> None:
        """Keep this process listed for the length of one lease."""
        backend, cache = self._backend, self._backend.cache
        self._process.store_problem = backend.store_problem
        sealed = backend.keys.store.seal(self._process.to_bytes(), _PLACE)
        with contextlib.suppress(RedisUnavailable):
            for_ms = round(backend.settings.lease_seconds * 1000)
            cache.gauges.write_heartbeat(self._name, sealed, now_ms=cache.now_ms(), for_ms=for_ms)

    def end(self) -> None:
        with contextlib.suppress(RedisUnavailable):
            self._backend.cache.gauges.delete_heartbeat(self._name)


def read_heartbeats(backend: Backend) -> list[Process]:
    """Return the running workers and schedulers, by host and process id."""
    found = []
    for sealed in backend.cache.gauges.present():
        with contextlib.suppress(UnreadableState):
            found.append(Process.from_bytes(backend.keys.store.open(sealed, _PLACE)))
    return sorted(found, key=lambda process: (process.host, process.pid))
