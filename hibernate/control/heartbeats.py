"""Keep a list in Redis of the workers and schedulers that are running."""

import contextlib
import os
import secrets
import socket
from collections.abc import Sequence

from pydantic import Field

from hibernate.api.limits import defined_limits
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
    in_memory: int = 0
    running: int = 0
    store_lag_seconds: float = 0
    limits: dict[str, str] = Field(default_factory=dict)  # Those that its code defines, in words, by name.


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
        process, load = self._process, backend.load()
        process.store_problem, process.limits = backend.store_problem, defined_limits()
        process.in_memory, process.running = load.in_memory, load.running
        process.store_lag_seconds = round(load.store_lag_seconds, 3)
        sealed = backend.keys.store.seal(process.to_bytes(), _PLACE)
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
