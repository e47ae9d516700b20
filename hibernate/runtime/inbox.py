"""Read an agent's signals, and what operators decided, from the store."""

import asyncio

from hibernate.runtime.host import Host
from hibernate.runtime.leases import Lease
from hibernate.runtime.storage.stored_agent import Letter
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.snapshot.parcels import Parcel


class Inbox:
    """Reads only as far as it must, so a long backlog stays in the store and out of the manifest."""

    def __init__(self, host: Host, lease: Lease, copy: WorkingCopy) -> None:
        self._host, self._lease, self._copy = host, lease, copy
        self._latest: Letter | None = None
        self.lock = asyncio.Lock()  # Held from finding a signal to taking it.
        self.news = asyncio.Event()

    def announce(self) -> None:
        self.news.set()
        self.news = asyncio.Event()

    async def look_in_store(self) -> None:
        """A sender may have reached the store and not yet Redis."""
        known = max(self._lease.inbox, self._copy.manifest.inbox_seen)
        self._lease.update(await self._host.io(self._copy.stored.count_messages, known))

    async def find(self, names: tuple[str, ...]) -> tuple[str, bytes] | None:
        """The earliest unread signal with one of these names. With none, the whole inbox has been read."""
        manifest = self._copy.manifest
        while not (firsts := [(manifest.unread[name][0], name) for name in names if name in manifest.unread]):
            if manifest.inbox_seen >= self._lease.inbox:
                return None
            await self._read_next()
        number, name = min(firsts)
        return name, (await self._read(number)).value

    async def read_all(self) -> None:
        async with self.lock:
            await self.find(())

    def take(self, name: str) -> None:
        unread = self._copy.manifest.unread
        del unread[name][0]
        if not unread[name]:
            del unread[name]

    async def _read(self, number: int) -> Letter:
        if self._latest is None or self._latest.number != number:
            self._latest = await self._host.io(self._copy.stored.read_message, number)
            self._copy.cleaner.note_read(self._latest)
        return self._latest

    async def _read_next(self) -> None:
        manifest = self._copy.manifest
        number = manifest.inbox_seen + 1
        letter = await self._read(number)
        manifest.inbox_seen, manifest.state, message = number, "running", letter.message
        if message.kind == "signal":
            manifest.unread.setdefault(message.name, []).append(number)
        for call in manifest.calls.values() if message.kind == "resolve" else ():
            # An answer that was sent twice must not also answer for the next attempt.
            if (
                (call.id, call.attempt) == (message.name, message.attempt)
                and call.unknown
                and not call.resolution
            ):
                call.resolution = self._copy.add("resolution", Parcel.from_bytes(letter.value))
