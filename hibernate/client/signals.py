"""List and drop the signals that an agent has not received."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from hibernate.client.redacting import redacting, revealed, show_named
from hibernate.control.send import post, subjects_in
from hibernate.control.unread import after_orders, latest_manifest
from hibernate.errors import AgentNotFound
from hibernate.model.manifest import Manifest
from hibernate.model.messages import Message
from hibernate.model.number_ranges import numbers_in, to_ranges
from hibernate.redact.trees import Marker
from hibernate.snapshot.parcels import Parcel
from hibernate.storage.backend import Backend
from hibernate.storage.inbox_reader import InboxReader
from hibernate.storage.records.audit import add_action
from hibernate.storage.stored_agent import StoredAgent
from hibernate.storage.stored_inbox import InboxItem

_LONGEST_SHOWN_BYTES = 65536


@dataclass(frozen=True)
class UnreadSignal:
    """A signal that no `receive` has taken."""

    number: int  # Its place in the agent's inbox, by which it can be dropped.
    name: str
    value: Any = field(hash=False)  # As JSON.


class UnreadSignals:
    """One agent's unread signals, as they are once it has obeyed the orders sent so far."""

    def __init__(self, backend: Backend, stored: StoredAgent) -> None:
        self._backend, self._stored, self._reader = backend, stored, InboxReader(stored.inbox)
        if (manifest := latest_manifest(backend.cache, stored)) is None:
            raise AgentNotFound
        self._manifest: Manifest = after_orders(
            self._reader, manifest, stored.inbox.count(manifest.inbox_seen)
        )

    def show(
        self, name: str | None, limit: int | None, *, reveal: bool, by: str | None
    ) -> list[UnreadSignal]:
        """Return the oldest of them, or of those with this name. Revealing adds to the agent's audit."""
        numbers = self._manifest.unread_numbers() if name is None else self._with_name(name, limit)
        rows, known = list[tuple[int, str, object]](), list[tuple[str, str]]()
        for number, item in self._reader.read_each(sorted(numbers)[:limit]):
            rows.append((number, item.message.name if item else "<unreadable>", _value_of(item)))
            known += item.message.known if item else ()
        if reveal:
            add_action(self._stored, "reveal signals", by)
            return [UnreadSignal(number, name, revealed(value)) for number, name, value in rows]
        # A value that one signal shows to be personal is hidden in all of them.
        show = redacting(self._stored, known)
        for _, own, value in rows:
            show_named(show, own, value)
        return [
            UnreadSignal(number, show(name), show_named(show, name, value)) for number, name, value in rows
        ]

    def drop(self, name: str | None, numbers: Collection[int] | None, order: Message) -> int:
        """Send the order to drop them, or those with this name or these numbers. Return how many they are."""
        chosen = self._manifest.unread_numbers() if name is None else self._with_name(name, None)
        if numbers is not None:
            chosen.intersection_update(numbers)
        if chosen:
            order.numbers = to_ranges(chosen)
            post(self._backend, self._stored, order, subjects=subjects_in(order.reason))
        return len(chosen)

    def _with_name(self, name: str, limit: int | None) -> set[int]:
        """Return the numbers of the signals with this name, or at least of the oldest `limit`."""
        opened = self._reader.read_each(numbers_in(self._manifest.unopened))
        found: Iterator[int] = (number for number, item in opened if item and item.message.name == name)
        return {*self._manifest.unread.get(name, ()), *itertools.islice(found, limit)}


def _value_of(item: InboxItem | None) -> object:
    if item and len(item.value) > _LONGEST_SHOWN_BYTES:
        return Marker(f"<a signal of {len(item.value):,} bytes>")
    try:
        return Parcel.from_bytes(item.value).unwrap() if item else None
    except Exception:  # Such a signal may be the very one that an operator is looking for.
        return Marker("<a value that cannot be loaded here>")
