"""Reach a namespace from wherever a call is made: an agent, a tool, a test, or plain code with no Redis."""

import asyncio
import contextlib
import functools
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterable
from typing import ParamSpec, TypeVar

from hibernate.api.tools import running_call
from hibernate.errors import HibernateError
from hibernate.keys.installation import INSTALLATION
from hibernate.keys.keyring import Keys, unlock
from hibernate.redact.vault import Known
from hibernate.runtime.state.context import current_copy, now
from hibernate.settings import load_settings
from hibernate.storage.backend import backend_override, refuse_second_store
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.namespace import Current, Namespace, namespace_ref
from hibernate.storage.notes.pages import Entry
from hibernate.storage.notes.sweep import sweep
from hibernate.storage.notes.sweep_markers import is_due
from hibernate.storage.notes.transaction import Transaction
from hibernate.storage.notes.writes import Caller
from hibernate.store.objects.folder import FolderStore
from hibernate.store.objects.interface import Store
from hibernate.store.objects.url import open_store
from hibernate.timing import to_milliseconds

P = ParamSpec("P")
T = TypeVar("T")

_write_locks: weakref.WeakValueDictionary[tuple[object, str], asyncio.Lock] = weakref.WeakValueDictionary()


class Access:
    """The store, keys and clock through which one call of `Notes` reaches its namespace."""

    namespace: Namespace

    def __init__(self) -> None:
        self._copy = current_copy.get(None)

    @classmethod
    async def to(cls, namespace: str) -> "Access":
        """Open a namespace with the running agent's backend, or a test's, or else by the settings."""
        access = cls()
        if backend := access._copy.host.backend if access._copy else backend_override():
            store, keys = backend.store, backend.keys
        else:
            store, keys = await asyncio.to_thread(_open_by_settings)
        access.namespace = Namespace(store, keys, namespace_ref(keys, namespace))
        return access

    async def io(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a blocking function in a thread. On a worker, this waits out an outage."""
        return await (self._copy.host.io if self._copy else asyncio.to_thread)(function, *args, **kwargs)

    def now_ms(self) -> int:
        """Return the time in milliseconds since the epoch. Any thread may call this."""
        return self._copy.host.clock.now_ms() if self._copy else to_milliseconds(now(), "The time")

    async def read(self, read: Callable[[Current], T]) -> T:
        """Return what `read` finds in the namespace as it is now."""

        def read_and_sweep() -> T:
            found = self.namespace.reading(read)
            self._sweep_if_due()
            return found

        return await self.io(read_and_sweep)

    async def change(self, edit: Callable[[Edit], T]) -> T:
        """Apply `edit` to the namespace as one transaction, and return its result."""
        change = Transaction(self.namespace, edit)

        def apply_and_sweep() -> T:
            result = change.apply()
            self._sweep_if_due()
            return result

        async with self._write_lock():
            return await self.io(apply_and_sweep)

    def caller(self, tool: str) -> Caller | None:
        """Return the key and agent of this call, or None if the call is not a boundary.

        Inside a user's tool the running call is that tool's, so its key must not be used.
        """
        current, calls = running_call.get(None), self._copy.manifest.calls.values() if self._copy else ()
        if self._copy and current and any((call.tool, call.key) == (tool, current.key) for call in calls):
            return Caller(current.key, self._copy.stored.ref)
        return None

    def known_in(self, value: object) -> Known:
        """Return the personal values in `value` that the agent already knows of. This blocks."""
        return self._copy.recorder.known_in(value) if self._copy else ()

    def tell_agent(self, entries: Iterable[Entry]) -> None:
        """Give the agent the personal values in notes that it has read.

        Its record then hides what the notes' records hide, and `erase --subject` finds its copy.
        """
        if self._copy:
            self._copy.recorder.told.extend({known for entry in entries for known in entry.known})

    @contextlib.asynccontextmanager
    async def _write_lock(self) -> AsyncIterator[None]:
        """Let one writer on this loop go at a time, as several would only race, each holding a thread."""
        lock = _write_locks.setdefault((asyncio.get_running_loop(), self.namespace.ref), asyncio.Lock())
        async with lock:
            yield

    def _sweep_if_due(self) -> None:
        """Delete expired notes if that is due, so that they expire where no scheduler runs.

        If this fails, the reminder stays for a scheduler to find.
        """
        if is_due(reminder := self.namespace.last_reminder, now_ms := self.now_ms()):
            with contextlib.suppress(HibernateError):
                sweep(self.namespace, reminder, now_ms)


def _open_by_settings() -> tuple[Store, Keys]:
    """Return the store and keys that the environment names, which are cached for each process."""
    settings = frozenset(pair for pair in os.environ.items() if pair[0].startswith(("HIBERNATE_", "AWS_")))
    store, keys = _open(os.getpid(), os.getcwd(), settings)
    # People delete a folder to begin afresh, and checking it costs no request.
    if isinstance(store, FolderStore):
        found = store.get(INSTALLATION)
        if not (found and found.etag == keys.installation.etag):
            _open.cache_clear()
            return _open(os.getpid(), os.getcwd(), settings)
    return store, keys


@functools.lru_cache(4)
def _open(*what_it_depends_on: object) -> tuple[Store, Keys]:
    settings = load_settings()
    store = open_store(settings.store_url)
    keys = unlock(settings, store, read_only=False)
    assert keys is not None
    refuse_second_store(settings, store, keys)
    return store, keys
