"""Read and write the messages in one agent's inbox in the store."""

import contextlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from hibernate.errors import CorruptState, UnreadableState
from hibernate.model.messages import Message
from hibernate.snapshot.compression import Bytes
from hibernate.storage.parallel import at_once
from hibernate.store.objects.interface import Store

_MOST_SEARCHED_AT_ONCE = 64

# It is called with a number that another sender has taken, and returns the inbox's last number.
AfterLoss = Callable[[int], int]


@dataclass(frozen=True)
class InboxItem:
    """A message in an agent's inbox, with its pickled value."""

    number: int
    message: Message
    value: bytes
    etag: str = ""  # Only `StoredInbox.read` gives it.


class Posted(NamedTuple):
    """A message that is in the inbox."""

    number: int
    message: Message
    sealed: bytes = b""  # Empty if an earlier try wrote it.


class SentMarker(NamedTuple):
    """Says where the message with one dedupe key is, if it has been written."""

    number: int
    is_exact: bool = True  # In format 1, the message may also have any later number.

    def to_bytes(self) -> bytes:
        return b"at %d" % self.number if self.is_exact else b"%d" % (self.number - 1)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(int(data[3:])) if data.startswith(b"at ") else cls(int(data) + 1, is_exact=False)


class Owner(Protocol):
    """What an inbox needs of its agent."""

    store: Store
    folder: str

    def seal(self, name: str, data: Bytes) -> bytes: ...
    def open(self, name: str, sealed: Bytes) -> bytes: ...
    def gone(self, name: str) -> CorruptState: ...


class StoredInbox:
    """One agent's inbox in the store. The methods block."""

    def __init__(self, agent: Owner) -> None:
        self._agent, self._store = agent, agent.store

    def post(self, message: Message, value: bytes, *, after: int, after_loss: AfterLoss) -> Posted:
        """Add a message to the inbox under the first free number.

        Numbers have no gaps, so readers never have to list the inbox.
        """
        while not (posted := self._write_or_meet(after + 1, message, value)):
            after = after_loss(after + 1)
        return posted

    def post_once(self, message: Message, value: bytes, *, after: int, after_loss: AfterLoss) -> Posted:
        """Add a message unless the inbox has one with its id, and return whichever is there.

        All senders of one id write only at the number in its marker. They move the marker only once another
        message has that number, so no two of them can both succeed.
        """
        marker = SentMarker(after + 1)
        etag = self._write_marker(message.id, marker, replacing=None)
        while True:
            if etag is None:  # Another sender has this id too.
                if (found := self._read_marker(message.id)) is None:
                    raise self._agent.gone(f"sent/{message.id}")
                marker, etag = found
                # A repeat need not send its value again.
                there = self._header(marker.number) if marker.is_exact else None
                if there and there.id == message.id:
                    return Posted(marker.number, there)
            if not marker.is_exact:
                return self._post_from(marker.number, message, value, after_loss)
            if posted := self._write_or_meet(marker.number, message, value):
                return posted
            marker = SentMarker(after_loss(marker.number) + 1)
            etag = self._write_marker(message.id, marker, replacing=etag)

    def _post_from(self, number: int, message: Message, value: bytes, after_loss: AfterLoss) -> Posted:
        """Post a message whose marker is in format 1. Its senders read every number that they pass."""
        while True:
            number, earlier = self._search(number, message.id)
            if posted := earlier or self._write_or_meet(number, message, value):
                return posted
            after_loss(number)

    def find_posted(self, id: str) -> Posted | None:
        """Return the message that `post_once` added with this id, if there is one."""
        if (found := self._read_marker(id)) is None:
            return None
        marker, _ = found
        if not marker.is_exact:
            return self._search(marker.number, id)[1]
        message = self._header(marker.number)
        return Posted(marker.number, message) if message and message.id == id else None

    def _search(self, first: int, id: str) -> tuple[int, Posted | None]:
        """Return the first number from `first` on that is free or has this id, with the message there."""
        numbers = range(first, first + 1)
        while True:
            for number, message in zip(numbers, at_once(self._header, numbers), strict=True):
                if message is None or message.id == id:
                    return number, Posted(number, message) if message else None
            numbers = range(numbers.stop, numbers.stop + min(2 * len(numbers), _MOST_SEARCHED_AT_ONCE))

    def add_marker(self, id: str) -> None:
        """Record that a dedupe key has been used for something other than a message."""
        self._write_marker(id, SentMarker(0), replacing=None)

    def has_marker(self, id: str) -> bool:
        return self._read_marker(id) is not None

    def _write_marker(self, id: str, marker: SentMarker, *, replacing: str | None) -> str | None:
        sealed = self._agent.seal(f"sent/{id}", marker.to_bytes())
        return self._store.put(f"{self._agent.folder}/sent/{id}", sealed, replacing=replacing)

    def _read_marker(self, id: str) -> tuple[SentMarker, str] | None:
        stored = self._store.get(f"{self._agent.folder}/sent/{id}")
        return stored and (SentMarker.from_bytes(self._agent.open(f"sent/{id}", stored.data)), stored.etag)

    def _write_or_meet(self, number: int, message: Message, value: bytes) -> Posted | None:
        """Write a message at this number. Return None if a message with another id has the number."""
        if sealed := self._write_message(number, message, value, replacing=None):
            return Posted(number, message, sealed)
        # Even with no dedupe key, a try whose reply was lost may have landed, and been cut to a stub since.
        there = self.read(number).message
        return Posted(number, there) if there.id == message.id else None

    def cut_to_stub(self, number: int, message: Message, etag: str) -> None:
        """Drop a message's value.

        Its number stays taken, so that no slow sender puts a signal where it will never be read.
        """
        self._write_message(number, message, b"", replacing=etag)

    def free_dedupe_key(self, number: int) -> None:
        """Give a message another id, so that the next one with its dedupe key is not taken for a repeat."""
        with contextlib.suppress(UnreadableState):
            item = self.read(number)
            if self.has_marker(item.message.id):
                item.message.id = secrets.token_hex(8)
                self._write_message(number, item.message, item.value, replacing=item.etag)

    def _write_message(self, number: int, message: Message, value: bytes, *, replacing: str | None) -> bytes:
        """Write a message, and return its sealed bytes, or none if the condition failed."""
        sealed = self._agent.seal(f"inbox/{number}", message.to_bytes() + b"\n" + value)
        return sealed if self._store.put(self._message_key(number), sealed, replacing=replacing) else b""

    def read(self, number: int) -> InboxItem:
        stored = self._store.get(self._message_key(number))
        if stored is None:
            raise self._agent.gone(f"inbox/{number:012}")
        return self.open(number, stored.data, stored.etag)

    def read_sealed(self, number: int, most_bytes: int) -> bytes | None:
        """Return a message's sealed bytes, or None if it is missing or has more than `most_bytes`."""
        sealed = self._store.get_range(self._message_key(number), 0, most_bytes + 1)
        return sealed if sealed and len(sealed) <= most_bytes else None

    def open(self, number: int, sealed: bytes, etag: str = "") -> InboxItem:
        header, _, value = self._agent.open(f"inbox/{number}", sealed).partition(b"\n")
        return InboxItem(number, Message.from_bytes(header), value, etag)

    def _header(self, number: int) -> Message | None:
        stored = self._store.get(self._message_key(number))
        return stored and self.open(number, stored.data).message

    def count(self, at_least: int) -> int:
        """Return how many messages the inbox has, given that it has `at_least` so many."""
        if self._store.get_range(self._message_key(at_least + 1), 0, 1) is None:
            return at_least
        return self.last(after=at_least)

    def last(self, *, after: int) -> int:
        names = self._store.children(f"{self._agent.folder}/inbox", after=f"{after:012}")
        return max((int(name) for name in names if name.isdigit()), default=after)

    def _message_key(self, number: int) -> str:
        return f"{self._agent.folder}/inbox/{number:012}"
