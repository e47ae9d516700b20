"""Read and write the messages in one agent's inbox in the store."""

import itertools
from dataclasses import dataclass
from typing import Protocol

from hibernate.errors import CorruptState
from hibernate.model.messages import Message
from hibernate.snapshot.compression import Bytes
from hibernate.store.objects.interface import Store


@dataclass(frozen=True)
class InboxItem:
    """A message in an agent's inbox, with its pickled value."""

    number: int
    message: Message
    value: bytes
    etag: str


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
        self._agent = agent

    def post(self, message: Message, value: bytes, *, after: int) -> int:
        """Add a message to the inbox under the first free number, and return that number.

        Numbers have no gaps, so readers never have to list the inbox.
        """
        number = after + 1
        while not self._write_message(number, message, value, replacing=None):
            # A try whose reply was lost may have landed, and been taken and cut to a stub since.
            if self.read(number).message.id == message.id:
                break
            number = max(number, self.count(number)) + 1
        return number

    def post_once(self, message: Message, value: bytes, *, after: int) -> int:
        """Add a message unless the inbox has one with its id, and return the number that it has.

        All senders of one id agree on where to begin and read every number that they pass, so a later
        sender meets the earlier one's message.
        """
        name = f"sent/{message.id}"
        if not self._agent.store.put(
            f"{self._agent.folder}/{name}", self._agent.seal(name, b"%d" % after), replacing=None
        ):
            after = self._first_sent_after(message.id) or 0
        for number in itertools.count(after + 1):
            is_free = self._write_message(number, message, value, replacing=None)
            if is_free or self.read(number).message.id == message.id:
                break
        return number

    def find_posted(self, id: str) -> int | None:
        """Return the number of the message that `post_once` added with this id, if there is one."""
        after = self._first_sent_after(id)
        if after is None:
            return None
        for number in itertools.count(after + 1):
            if (item := self._find_message(number)) is None or item.message.id == id:
                break
        return number if item else None

    def _first_sent_after(self, id: str) -> int | None:
        stored = self._agent.store.get(f"{self._agent.folder}/sent/{id}")
        return int(self._agent.open(f"sent/{id}", stored.data)) if stored else None

    def cut_to_stub(self, number: int, message: Message, etag: str) -> None:
        """Drop a message's value.

        Its number stays taken, so that no slow sender puts a signal where it will never be read.
        """
        self._write_message(number, message, b"", replacing=etag)

    def _write_message(self, number: int, message: Message, value: bytes, *, replacing: str | None) -> bool:
        sealed = self._agent.seal(f"inbox/{number}", message.to_bytes() + b"\n" + value)
        return bool(self._agent.store.put(self._message_key(number), sealed, replacing=replacing))

    def read(self, number: int) -> InboxItem:
        item = self._find_message(number)
        if item is None:
            raise self._agent.gone(f"inbox/{number:012}")
        return item

    def peek(self, number: int, most_bytes: int) -> bytes | None:
        """Return a message's value, or None if the sealed message is longer than `most_bytes`."""
        sealed = self._agent.store.get_range(self._message_key(number), 0, most_bytes + 1)
        if sealed is None:
            raise self._agent.gone(f"inbox/{number:012}")
        return (
            self._agent.open(f"inbox/{number}", sealed).partition(b"\n")[2]
            if len(sealed) <= most_bytes
            else None
        )

    def _find_message(self, number: int) -> InboxItem | None:
        stored = self._agent.store.get(self._message_key(number))
        if stored is None:
            return None
        header, _, value = self._agent.open(f"inbox/{number}", stored.data).partition(b"\n")
        return InboxItem(number, Message.from_bytes(header), value, stored.etag)

    def count(self, at_least: int) -> int:
        """Return how many messages the inbox has, given that it has `at_least` so many."""
        if self._agent.store.get_range(self._message_key(at_least + 1), 0, 1) is None:
            return at_least
        return self.last(after=at_least)

    def last(self, *, after: int) -> int:
        names = self._agent.store.children(f"{self._agent.folder}/inbox", after=f"{after:012}")
        return max((int(name) for name in names if name.isdigit()), default=after)

    def _message_key(self, number: int) -> str:
        return f"{self._agent.folder}/inbox/{number:012}"
