"""Send an agent's events to Redis in the background. An event is lost rather than waited for."""

import asyncio
import contextlib
import json
import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from hibernate import log
from hibernate.errors import RedisUnavailable, UnreadableState
from hibernate.snapshot.dump import dump_message
from hibernate.snapshot.parcels import Parcel
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent

_MAX_EVENT_BYTES = 2**20
_MOST_UNSENT_BYTES = 32 * 2**20
_SHORTEST_KEEP_MS = 60_000


class Event(NamedTuple):
    """An event that an agent emitted."""

    name: str
    value: Any
    cursor: str  # For `events(after=)`.


def dump_event(name: str, value: object, source: int = 0) -> bytes:
    """Serialise an event. `source` tells apart the tasks that emit at the same time."""
    data = dump_message(name, value, f"The value of the event {name!r}", _MAX_EVENT_BYTES)
    return b"%s\t%x\n%s" % (json.dumps(name).encode(), source, data)


def split_event(stored: StoredAgent, sealed: bytes) -> tuple[str, str, Parcel]:
    """Return an event's name, its source and its value. Format 1 has no source."""
    header, _, data = stored.open("event", sealed).partition(b"\n")
    name, _, source = header.decode().partition("\t")
    return json.loads(name), source, Parcel.from_bytes(data)


def open_event(stored: StoredAgent, cursor: str, sealed: bytes) -> Event | None:
    """Return an event, or log and return None if it cannot be read, so that it does not hide later ones."""
    try:
        name, _, value = split_event(stored, sealed)
        return Event(name, value.unwrap(), cursor)
    except UnreadableState as error:
        log.warning(
            "event_unreadable",
            "Event %(cursor)s of agent %(ref)s is left out. %(problem)s",
            cursor=cursor,
            ref=stored.ref,
            error=error,
        )
        return None


class Emitter:
    """Sends the events of one process's agents to Redis, in batches, from a thread."""

    def __init__(self, backend: Backend) -> None:
        self._streams = backend.cache.events
        self._keep_ms = max(backend.settings.cache_ms, _SHORTEST_KEEP_MS)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="hibernate-events")
        self._lock = threading.Lock()
        self._unsent: dict[str, list[bytes]] = defaultdict(list)
        self._unsent_bytes = 0
        self._sending: Future[None] | None = None

    def add(self, stored: StoredAgent, event: bytes) -> None:
        """Queue an event, or drop it if too much is waiting. Any thread may call this."""
        sealed = stored.seal("event", event)
        with self._lock, contextlib.suppress(RuntimeError):  # A tool's thread may outlive the worker.
            if self._unsent_bytes < _MOST_UNSENT_BYTES:
                if not self._unsent:
                    self._sending = self._thread.submit(self._send)
                self._unsent[stored.ref].append(sealed)
                self._unsent_bytes += len(sealed)

    async def catch_up(self) -> None:
        """Wait until the queued events are sent, so that a watcher who sees the agent stop has them all."""
        if self._sending and not self._sending.done():
            await asyncio.shield(asyncio.wrap_future(self._sending))

    def close(self) -> None:
        self._thread.shutdown()

    def _send(self) -> None:
        with self._lock:
            batch, self._unsent, self._unsent_bytes = self._unsent, defaultdict(list), 0
        with contextlib.suppress(RedisUnavailable):
            for ref, events in batch.items():
                self._streams.append(ref, events, keep_ms=self._keep_ms)
