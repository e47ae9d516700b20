"""An append-only sequence whose old entries take no memory and are not saved again."""

import threading
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, NoReturn, TypeVar

from hibernate.errors import BadArgument
from hibernate.memory.summaries import Summary
from hibernate.memory.window import window_of
from hibernate.runtime.state.context import load_off_loop, stopping_if_unreadable
from hibernate.snapshot.dump import dump_content
from hibernate.snapshot.entry_tree import read_entries, with_entry
from hibernate.snapshot.lazy import SEGMENT_BYTES, Entries, Lazy
from hibernate.snapshot.parcels import Parcel

T = TypeVar("T")

_appending = threading.Lock()  # Tools run in threads.


class History(Lazy, Generic[T]):
    """An append-only sequence. Entries are copied in and out, so changing one later does not change it."""

    _content: Entries
    _summary: Summary | None = None
    # The pinned entries are cached here, as the oldest take the most reads to load.
    _first: tuple[Parcel, ...] = ()

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._content = Entries()
        self.extend(items)

    def append(self, entry: T) -> None:
        self.extend((entry,))

    def extend(self, entries: Iterable[T]) -> None:
        """Append all of the entries or, if one cannot be saved, none."""
        copies = [dump_content(entry, "The history entry", SEGMENT_BYTES) for entry in entries]
        with _appending:
            content = self._content
            for parcel, digest in copies:
                content = with_entry(content, parcel, digest)
            self._content = content

    def __len__(self) -> int:
        return self._content.length

    async def load(self, start: int | None = None, stop: int | None = None) -> list[T]:
        """Return what `entries[start:stop]` would be, reading only those. This is not a boundary."""
        content = self._content
        try:
            first, end, _ = slice(start, stop).indices(content.length)
        except TypeError:
            raise BadArgument(f"load() takes whole numbers or None, not {start!r} and {stop!r}.") from None

        def unwrap() -> list[T]:
            return [parcel.unwrap() for parcel in read_entries(content, first, end)] if first < end else []

        if first < content.first_newest:
            return await load_off_loop(unwrap)
        async with stopping_if_unreadable():
            return unwrap()

    def window(
        self,
        max_tokens: int,
        *,
        count: Callable[[Any], float],
        summarize: Callable[[list[Any]], Any] | None = None,
        pinned: int = 0,
    ) -> Coroutine[Any, Any, list[T]]:
        """Return the first `pinned` entries, a summary of what is left out, and the newest entries.

        The result fits in `max_tokens`, and `count` gives one entry's tokens. `summarize`, a def, an async
        def or a tool, gets a list of entries that begins with the summary so far, if there is one, and gives
        text or an entry. Each call of it is a boundary, and its answer is saved with the history. A tool call
        always comes with its results.
        """
        return window_of(self, max_tokens, count, summarize, pinned)

    async def _load_first(self, stop: int) -> list[T]:
        """Return the first `stop` entries, and cache them if they are small enough."""
        content, parcels = self._content, self._first[:stop]
        if not content.parts:
            return await self.load(0, stop)
        if len(parcels) < stop:
            parcels = await load_off_loop(lambda: tuple(read_entries(content, 0, stop)))
            if sum(len(parcel.data) for parcel in parcels) <= SEGMENT_BYTES:
                self._first = parcels
        return await load_off_loop(lambda: [parcel.unwrap() for parcel in parcels])

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(
            "A History's entries may not be in memory. Get them with `await history.load(start, stop)`."
        )

    def __repr__(self) -> str:
        return f"<History of {len(self):,} entries>"
