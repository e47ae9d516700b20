"""Read many of an inbox's messages in few round trips, and find its orders without reading its signals."""

import contextlib
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from hibernate.errors import CorruptState, UnreadableState
from hibernate.model.messages import Message
from hibernate.storage.parallel import at_once
from hibernate.storage.stored_inbox import InboxItem, StoredInbox

MOST_AT_ONCE = 32
_LONGEST_KEPT_BYTES = 65536
_MOST_KEPT_BYTES = 4 * 2**20


class InboxReader:
    """Reads one inbox, and keeps short messages until it is told to forget them. One thread may use it."""

    def __init__(self, inbox: StoredInbox) -> None:
        self._inbox = inbox
        self._kept: dict[int, bytes] = {}  # Sealed, and oldest first. One that is too long is empty.
        self.kept_bytes = 0

    def keep(self, number: int, sealed: bytes) -> None:
        """Keep a message's sealed bytes, which need not be trusted."""
        self.forget(number)
        self._kept[number] = sealed
        self.kept_bytes += len(sealed)
        while self.kept_bytes > _MOST_KEPT_BYTES:
            self.forget(next(iter(self._kept)))

    def forget(self, number: int) -> None:
        self.kept_bytes -= len(self._kept.pop(number, b""))

    def at_hand(self, number: int) -> InboxItem | None:
        """Return a message if that takes no request."""
        if sealed := self._kept.get(number):
            with contextlib.suppress(CorruptState):  # Then the store's copy decides.
                return self._inbox.open(number, sealed)
        return None

    def read(self, number: int) -> InboxItem:
        """Return a message. This blocks."""
        return self.at_hand(number) or self._inbox.read(number)

    def fetch(self, numbers: Iterable[int]) -> None:
        """Get the short ones among these messages, all at once. This blocks."""

        def get(number: int) -> bytes | None:
            return self._inbox.read_sealed(number, _LONGEST_KEPT_BYTES)

        wanted = [number for number in numbers if number not in self._kept]
        for number, sealed in zip(wanted, at_once(get, wanted, only_if_slow=True), strict=True):
            self.keep(number, sealed or b"")

    def read_each(self, numbers: Iterable[int]) -> Iterator[tuple[int, InboxItem | None]]:
        """Yield each number with its message, or with None if that is unreadable. This blocks."""
        numbers = iter(numbers)
        while some := list(itertools.islice(numbers, MOST_AT_ONCE)):
            self.fetch(some)
            for number in some:
                try:
                    yield number, self.read(number)
                except UnreadableState:
                    yield number, None

    def find_orders(
        self, numbers: Sequence[int], *, most_read: float = math.inf
    ) -> dict[int, Message | None]:
        """Return the orders among these messages, in order, and None for each message that is unreadable.

        It reads from the newest back, since each message says which of those before it are signals. It gives
        up on the older ones once it has read `most_read`. This blocks.
        """
        unknown, found = set(numbers), dict[int, Message | None]()
        count = 0
        while unknown and count < most_read:
            some = heapq.nlargest(int(min(count + 1, MOST_AT_ONCE, most_read - count)), unknown)
            count += len(some)
            unknown.difference_update(some)
            for number, item in self.read_each(some):
                if item is None or item.message.kind != "signal":
                    found[number] = item.message if item else None
                if item and (signals := item.message.signals_before):
                    unknown.difference_update(signals.numbers(since=numbers[0]))
        return dict(sorted(found.items()))
