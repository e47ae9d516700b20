"""Read an agent's signals and orders from the store."""

import asyncio
import bisect
import weakref
from collections.abc import Callable

from hibernate import observing
from hibernate.errors import NewerFormat
from hibernate.model import transitions
from hibernate.model.manifest import ENDED
from hibernate.model.messages import Message
from hibernate.model.orders import as_audit_event, obey
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.parcels import Parcel
from hibernate.storage.long_signals import LONG_SIGNAL_BYTES
from hibernate.storage.stored_inbox import InboxItem
from hibernate.store.redis.leasing import LeaseUpdate


class Inbox:
    """A loaded agent's inbox. It reads only as far as it must, so a long backlog stays in the store."""

    def __init__(self, lease: Lease, copy: WorkingCopy) -> None:
        self.host, self.copy, self._lease = copy.host, copy, lease
        self._latest: InboxItem | None = None
        self.lock = asyncio.Lock()  # Held from finding a signal to taking it.
        self.news = asyncio.Event()
        self._told: dict[str, weakref.WeakSet[asyncio.Event]] = {}  # By child, or under "".
        # By call: the attempt that an answer still counts for, while the next one's intent is being saved.
        self.still_answerable: dict[str, int] = {}
        # While the agent runs: stops it, without cutting off its effects, at a message that cannot be read.
        self.on_newer_format: Callable[[NewerFormat], None] | None = None
        self._is_blocked = False

    def announce(self) -> None:
        """Wake whatever waits for a message."""
        self.news.set()
        self.news = asyncio.Event()

    def news_for(self, child: str | None, *, signals: bool) -> asyncio.Event:
        """Return an event that is set when a wait for these has reason to look again.

        One that waits for no signal is told only of orders that were read, and of a child's only if it waits
        for that child. So a thousand waits do not all look at each child's end.
        """
        if signals:
            return self.news
        event = asyncio.Event()
        self._told.setdefault(child or "", weakref.WeakSet()).add(event)
        return event

    def _tell_waits(self, order: Message) -> None:
        for child in [order.name] if order.kind == "child" and order.name else list(self._told):
            for event in self._told.pop(child, ()):
                event.set()

    def read_ahead(self) -> None:
        """Fetch the next message. This blocks. Most wakes are for one message, which then needs no thread."""
        manifest, lease = self.copy.manifest, self._lease
        # That message may be why the last worker handed it back.
        last = lease.inbox if manifest.listens or lease.grant.handbacks else lease.urgent
        if last > manifest.inbox_seen and manifest.state not in ENDED:
            self._fetch(manifest.inbox_seen + 1)

    async def look_in_store(self) -> None:
        """Count the messages in the store, since a sender may have reached it and not yet Redis."""
        known = max(self._lease.inbox, self.copy.manifest.inbox_seen)
        count = await self.host.io(self.copy.stored.inbox.count, known)
        if count > known:
            self._lease.update(LeaseUpdate(inbox=count, urgent=count))

    @property
    def has_orders(self) -> bool:
        return self._lease.urgent > self.copy.manifest.inbox_seen and not self._is_blocked

    async def read_orders(self) -> None:
        """Read the inbox up to its last order, and obey the orders."""
        if self.has_orders:
            async with self.lock:
                while self.has_orders:
                    await self._read_next()

    async def find(self, names: tuple[str, ...]) -> InboxItem | None:
        """Return the earliest unread signal with one of these names.

        If there is none, the whole inbox is read.
        """
        manifest = self.copy.manifest
        while not (firsts := [manifest.unread[name][0] for name in names if name in manifest.unread]):
            if manifest.inbox_seen >= self._lease.inbox or self._is_blocked:
                return None
            await self._read_next()
        return await self._read(min(firsts))

    def take(self, item: InboxItem) -> None:
        """Mark a signal as received."""
        manifest, is_long = self.copy.manifest, len(item.value) > LONG_SIGNAL_BYTES
        manifest.remove_unread(item.number)
        self.copy.note("signal", name=item.message.name, long=item.number if is_long else None)
        if is_long:
            manifest.last_long_signal = manifest.trail.length

    def give_back(self, name: str, number: int) -> None:
        """Make a signal unread again, since the task that it was taken for was cancelled first."""
        bisect.insort(self.copy.manifest.unread.setdefault(name, []), number)
        self.copy.note("signal_returned", name=name)
        self.announce()

    def _fetch(self, number: int) -> InboxItem:
        item = self._latest = self.copy.stored.inbox.read(number)
        return item

    async def _read(self, number: int) -> InboxItem:
        item = self._latest
        if item is None or item.number != number:
            item = await self.host.io(self._fetch, number)
        self.copy.recorder.told.extend(item.message.known)
        return item

    async def _read_next(self) -> None:
        manifest = self.copy.manifest
        number = manifest.inbox_seen + 1
        try:
            item = await self._read(number)
        except NewerFormat as error:
            if self.on_newer_format is None:
                raise
            self._is_blocked = True
            self.on_newer_format(error)
            return
        manifest.inbox_seen, message = number, item.message
        manifest.trace = observing.link(message.kind, message.trace) or manifest.trace
        transitions.read_message(manifest)
        if message.kind == "signal":
            manifest.unread.setdefault(message.name, []).append(number)
        else:
            obey(manifest, message)
            self._tell_waits(message)
        if audit_event := as_audit_event(message):
            self.copy.note(audit_event.event, at_ms=audit_event.at_ms, **audit_event.details)
        for call in manifest.all_calls() if message.kind == "resolve" else ():
            # An answer that was sent twice must not also answer for the next attempt.
            attempt = call.attempt if call.unknown else self.still_answerable.get(call.id)
            if (call.id, attempt) == (message.name, message.attempt) and not call.resolution:
                call.resolution = self.copy.add("resolution", Parcel.from_bytes(item.value))
