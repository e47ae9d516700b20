"""Read an agent's signals and orders, from the store or from what Redis has carried."""

import asyncio
import bisect
import itertools
import math
import weakref
from collections.abc import Callable, Iterable

from hibernate import observing
from hibernate.errors import NewerFormat
from hibernate.model import transitions
from hibernate.model.manifest import ENDED, ShownSignal
from hibernate.model.messages import Message
from hibernate.model.number_ranges import numbers_in, to_ranges
from hibernate.model.orders import as_audit_event, obey
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.parcels import Parcel
from hibernate.storage.inbox_reader import MOST_AT_ONCE, InboxReader
from hibernate.storage.long_signals import LONG_SIGNAL_BYTES
from hibernate.storage.stored_inbox import InboxItem
from hibernate.store.redis.leasing import LeaseUpdate

_MOST_SHOWN, _LONGEST_SHOWN_BYTES = 10, 65536
_MOST_SOUGHT = 32


class Inbox:
    """A loaded agent's inbox. It reads only as far as it must, so a long backlog stays in the store."""

    def __init__(self, lease: Lease, copy: WorkingCopy) -> None:
        self.host, self.copy, self._lease = copy.host, copy, lease
        self._reader = InboxReader(copy.stored.inbox)  # It is used only under the lock, or before the wake.
        self._latest: InboxItem | None = None
        self._requested = 0  # How many messages this wake has asked the store for, one after another.
        self.lock = asyncio.Lock()  # Held from finding a signal to taking it.
        self.news = asyncio.Event()
        self._told: dict[str, weakref.WeakSet[asyncio.Event]] = {}  # By child, or under "".
        # By call: the attempt that an answer still counts for, while the next one's intent is being saved.
        self.still_answerable: dict[str, int] = {}
        # While the agent runs: stops it, without cutting off its effects, at a message that cannot be read.
        self.on_newer_format: Callable[[NewerFormat], None] | None = None
        self._is_blocked = False

    @property
    def kept_bytes(self) -> int:
        """The size of the messages that are in memory."""
        return self._reader.kept_bytes + (len(self._latest.value) if self._latest else 0)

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
            number = manifest.inbox_seen + 1
            self._latest = self._at_hand(number) or self._reader.read(number)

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
        """Obey the orders that have come."""
        if self.has_orders:
            async with self.lock:
                await self._read_orders()

    async def _read_orders(self) -> None:
        manifest = self.copy.manifest
        while self.has_orders:
            numbers = range(manifest.inbox_seen + 1, self._lease.urgent + 1)
            wanted: list[int] = list(numbers)
            if len(numbers) > _MOST_SHOWN:  # Fewer are all read, so that the record can show them.
                self._collect_mail()
                wanted = list(await self.host.io(self._reader.find_orders, numbers))
            for index, number in enumerate(wanted):
                self._pass_over_signals(number - 1)
                await self._read_next(wanted[index : index + MOST_AT_ONCE])
                if self._is_blocked:
                    return
            self._pass_over_signals(numbers[-1])

    def _pass_over_signals(self, last: int) -> None:
        if last > self.copy.manifest.inbox_seen:
            self.copy.manifest.pass_over_signals(last)
            transitions.read_message(self.copy.manifest)

    async def find(self, names: tuple[str, ...], is_cancelled: Callable[[], bool]) -> InboxItem | None:
        """Return the earliest unread signal with one of these names. Call this under the lock.

        If there is none, the whole inbox is read, unless the wait is cancelled meanwhile.
        """
        manifest = self.copy.manifest
        while not self._is_blocked:
            firsts = [manifest.unread[name][0] for name in names if name in manifest.unread]
            if manifest.unopened and manifest.unopened[0][0] < min(firsts, default=math.inf):
                await self._open_next(names)
            elif firsts:
                later = (manifest.unread.get(name, [])[:MOST_AT_ONCE] for name in names)
                return await self._read(sorted(set(itertools.chain(*later))))
            elif manifest.inbox_seen < self._lease.inbox:
                await self._read_next(range(manifest.inbox_seen + 1, self._lease.inbox + 1), names)
            else:
                self._note_sought(names)
                break
            if self.has_orders:  # They must not wait for the rest of a long backlog.
                await self._read_orders()
                if is_cancelled():
                    break
        return None

    def _note_sought(self, names: tuple[str, ...]) -> None:
        """Remember these names if other signals are unread, so that a full inbox still takes them."""
        manifest = self.copy.manifest
        earlier = [name for name in manifest.sought if name not in names]
        manifest.sought = [*names, *earlier[:_MOST_SOUGHT]] if manifest.unread else []

    def show(self, item: InboxItem) -> None:
        """Keep a copy of an unread signal for the record, if that has room. Then no flush has to read it."""
        manifest, shown = self.copy.manifest, self.copy.manifest.shown_signals
        if len(shown) < _MOST_SHOWN and all(signal.number != item.number for signal in shown):
            is_short = 0 < len(item.value) <= _LONGEST_SHOWN_BYTES
            chunk = self.copy.add("signal", Parcel.from_bytes(item.value)) if is_short else None
            manifest.shown_signals = sorted([*shown, ShownSignal(item.number, item.message.name, chunk)])

    def take(self, item: InboxItem) -> None:
        """Mark a signal as received."""
        manifest, is_long = self.copy.manifest, len(item.value) > LONG_SIGNAL_BYTES
        manifest.remove_unread(item.number)
        self._reader.forget(item.number)
        self._latest = None
        self.copy.note(
            "signal", name=item.message.name, by=item.message.by, long=item.number if is_long else None
        )
        if is_long:
            manifest.last_long_signal = manifest.trail.length

    def give_back(self, name: str, number: int) -> None:
        """Make a signal unread again, since the task that it was taken for was cancelled first."""
        bisect.insort(self.copy.manifest.unread.setdefault(name, []), number)
        self.copy.note("signal_returned", name=name)
        self.announce()

    def _collect_mail(self) -> None:
        while self._lease.mail:
            self._reader.keep(*self._lease.mail.popleft())

    def _at_hand(self, number: int) -> InboxItem | None:
        self._collect_mail()
        is_latest = self._latest and self._latest.number == number
        return self._latest if is_latest else self._reader.at_hand(number)

    def _fetch(self, numbers: list[int]) -> InboxItem:
        if len(numbers) > 1:
            self._reader.fetch(numbers)
        return self._reader.read(numbers[0])

    async def _read(self, upcoming: Iterable[int]) -> InboxItem:
        """Return the first of these messages. The others are likely to be needed next."""
        # It fetches as many ahead as it has used, so a wake for one message wastes no request.
        numbers = list(itertools.islice(upcoming, min(self._requested + 1, MOST_AT_ONCE)))
        if (item := self._at_hand(numbers[0])) is None:
            self._requested += len(numbers)
            item = await self.host.io(self._fetch, numbers)
        self._latest = item
        self.copy.recorder.told.extend(item.message.known)
        return item

    async def _read_unless_newer(self, upcoming: Iterable[int]) -> InboxItem | None:
        """Read a message for the first time. Return None, and stop the agent, if its format is newer."""
        try:
            item = await self._read(upcoming)
        except NewerFormat as error:
            if self.on_newer_format is None:
                raise
            self._is_blocked = True
            self.on_newer_format(error)
            return None
        manifest = self.copy.manifest
        manifest.trace = observing.link(item.message.kind, item.message.trace) or manifest.trace
        transitions.read_message(manifest)
        return item

    async def _open_next(self, wanted: tuple[str, ...]) -> None:
        """Read the first of the signals that were passed over."""
        manifest = self.copy.manifest
        if item := await self._read_unless_newer(numbers_in(manifest.unopened)):
            (first, last), *rest = manifest.unopened
            manifest.unopened = [(first + 1, last), *rest] if first < last else rest
            self._add_unread(item, wanted)

    def _add_unread(self, item: InboxItem, wanted: tuple[str, ...]) -> None:
        bisect.insort(self.copy.manifest.unread.setdefault(item.message.name, []), item.number)
        if item.message.name not in wanted:
            self.show(item)

    async def _read_next(self, upcoming: Iterable[int], wanted: tuple[str, ...] = ()) -> None:
        """Read the message after the last one seen, which is the first of `upcoming`."""
        if item := await self._read_unless_newer(upcoming):
            self.copy.manifest.inbox_seen = item.number
            if item.message.kind == "signal":
                self._add_unread(item, wanted)
            else:
                self._reader.forget(item.number)
                self._obey(item)

    def _obey(self, item: InboxItem) -> None:
        manifest, message = self.copy.manifest, item.message
        if message.kind == "drop":  # The trail must not list one that the agent has received meanwhile.
            message.numbers = to_ranges(manifest.unread_numbers().intersection(numbers_in(message.numbers)))
        obey(manifest, message)
        self._tell_waits(message)
        if audit_event := as_audit_event(message):
            self.copy.note(audit_event.event, at_ms=audit_event.at_ms, **audit_event.details)
        for call in manifest.all_calls() if message.kind == "resolve" else ():
            # An answer that was sent twice must not also answer for the next attempt.
            attempt = call.attempt if call.unknown else self.still_answerable.get(call.id)
            if (call.id, attempt) == (message.name, message.attempt) and not call.resolution:
                call.resolution = self.copy.add("resolution", Parcel.from_bytes(item.value))
