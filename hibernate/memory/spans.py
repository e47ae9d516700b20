"""Read as much of a history as a number of tokens holds, and little more."""

from typing import Any, NamedTuple, Protocol

from hibernate.memory.tokens import Count, tokens_of
from hibernate.memory.turns import Turn, group, surely_whole

_FIRST_PAGE, _MAX_GROWTH = 8, 32
_NEARBY = 8  # How many entries may come between a pinned call and its result.


class EntrySource(Protocol):
    """The methods of a `History` that load its entries."""

    async def load(self, start: int, stop: int) -> list[Any]: ...

    async def _load_first(self, stop: int) -> list[Any]: ...


class Span(NamedTuple):
    """A range of a history, with its entries as a model is to see them, and their tokens."""

    start: int
    stop: int
    entries: list[Any]
    tokens: int


class Reader:
    """Reads whole turns from the first `length` entries. Each entry is loaded and counted at most once."""

    def __init__(self, history: EntrySource, length: int, count: Count) -> None:
        self._history, self.length, self._count = history, length, count
        self._loaded: dict[int, Any] = {}
        self._counted: dict[int, tuple[object, int]] = {}  # With the entry, so that its id is not reused.

    def tokens(self, entries: list[Any]) -> int:
        for entry in entries:
            if id(entry) not in self._counted:
                self._counted[id(entry)] = entry, tokens_of(entry, self._count)
        return sum(self._counted[id(entry)][1] for entry in entries)

    async def pinned(self, number: int) -> Span:
        """Return the first `number` entries, with the rest of the turns that they begin."""
        stop = seen = min(number, self.length)
        while True:
            turns = []
            if seen:
                self._loaded = dict(enumerate(await self._history._load_first(seen))) | self._loaded
            for turn in await self._turns(0, seen):
                if turn.start < stop:
                    turns.append(turn)
                    stop = max(stop, turn.stop)
            if seen >= min(stop + _NEARBY, self.length) or not any(turn.may_go_on for turn in turns):
                return self._span(turns, 0, stop)
            seen = min(stop + _NEARBY, self.length)

    async def newest(self, floor: int, budget: int) -> Span:
        """Return the newest turns from `floor` on that fit the budget, or the last turn if none fits."""
        size = _FIRST_PAGE
        while True:
            start = max(floor, self.length - size)
            turns = await self._turns(start, self.length)
            whole = turns if start == floor else surely_whole(turns)
            kept, tokens = self._fitting(whole[::-1], budget)
            if kept < len(whole) or start == floor:
                break
            size = _grown(size, tokens, budget)
        while turns:
            cut = len(turns) - max(kept, 1)
            first = turns[cut].start
            if all(turn.stop <= first for turn in turns[:cut]):
                return self._span(turns[cut:], first, self.length)
            # A late result has lost its call, and takes another form.
            turns = await self._turns(first, self.length)
            kept, _ = self._fitting(turns[::-1], budget)
        return Span(self.length, self.length, [], 0)

    async def oldest(self, start: int, stop: int, budget: int) -> Span:
        """Return the turns from `start` on that fit the budget, or the first. A turn must begin at `stop`."""
        size = _FIRST_PAGE
        while True:
            end = min(stop, start + size)
            turns = await self._turns(start, end)
            kept, tokens = self._fitting(turns, budget)
            if max(kept, 1) < len(turns):
                return self._span(turns[: max(kept, 1)], start, turns[max(kept, 1)].start)
            if end == stop:
                return self._span(turns, start, stop)
            size = _grown(size, tokens, budget)

    async def _turns(self, start: int, stop: int) -> list[Turn]:
        if missing := [index for index in range(start, stop) if index not in self._loaded]:
            entries = await self._history.load(missing[0], missing[-1] + 1)
            self._loaded = dict(enumerate(entries, missing[0])) | self._loaded
        return group(map(self._loaded.__getitem__, range(start, stop)), start)

    def _fitting(self, turns: list[Turn], budget: int) -> tuple[int, int]:
        """Return how many of the first turns fit the budget, and their tokens."""
        total = 0
        for number, turn in enumerate(turns):
            if total + (tokens := self.tokens(turn.entries)) > budget:
                return number, total
            total += tokens
        return len(turns), total

    def _span(self, turns: list[Turn], start: int, stop: int) -> Span:
        entries = [entry for turn in turns for entry in turn.entries]
        return Span(start, stop, entries, self.tokens(entries))


def _grown(size: int, tokens: int, budget: int) -> int:
    """Return how many entries to load next.

    It is a tenth more than the entries so far suggest, since another request would cost more than that.
    """
    estimate = size * budget * 11 // (10 * tokens) if tokens else 2 * size
    return min(max(estimate, size * 5 // 4) + _FIRST_PAGE, size * _MAX_GROWTH)
