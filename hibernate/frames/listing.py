"""The stored list of what a function may do, and of which parts lie on each side of an await."""

import functools
import itertools
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from hibernate.frames.actions import Action, Kind
from hibernate.frames.labels import in_pieces

_MAX_NESTED_HELPERS = 40
# A longer listing is left whole, so that a snapshot saves it once, in a chunk of its own.
_MAX_BYTES_IN_PIECES = 510

Numbers = tuple[int, ...]  # Indexes into `Listing.actions`.


class Listing(NamedTuple):
    """The actions of a function and of the helpers that it calls.

    It is the same at each of the function's awaits, so that a step does not have to write it again.
    """

    actions: tuple[Action, ...]
    bodies: tuple[Numbers, ...]  # The function's own is the first.
    sources: frozenset[str]  # A digest of each function that was read.

    def expand(self, numbers: Numbers, *, with_guesses: bool) -> Counter[Action]:
        """Count how often each action is among these, including the actions of the helpers that they call."""
        counted: dict[int, Counter[int]] = {}

        def count(numbers: Numbers, depth: int) -> Counter[int]:
            counts = Counter(numbers)
            for action in map(self.actions.__getitem__, numbers):
                for body in (action.body, action.guesses if with_guesses else None):
                    if body is not None:
                        if body not in counted:
                            counted[body] = Counter()  # A recursive call counts as empty.
                            if depth < _MAX_NESTED_HELPERS:
                                counted[body] = count(self.bodies[body], depth + 1)
                        counts.update(counted[body])
            return counts

        return Counter({self.actions[number]: times for number, times in count(numbers, 0).items()})

    def in_helpers(self) -> set[Action]:
        """Return the actions of all bodies but the function's own."""
        return {self.actions[number] for body in self.bodies[1:] for number in body}

    def pack(self) -> tuple[bytes, ...]:
        rows = [
            (one.kind, one.name, one.subject, one.digest, one.words, one.home, one.body, one.guesses)
            for one in self.actions
        ]
        # Columns compress better than rows.
        parts = list(zip(*rows, strict=True)), list(map(_to_ranges, self.bodies)), sorted(self.sources)
        data = zlib.compress(json.dumps(parts, separators=(",", ":")).encode())
        return in_pieces(data) if len(data) <= _MAX_BYTES_IN_PIECES else (data,)

    @classmethod
    @functools.lru_cache(256)
    def unpack(cls, pieces: tuple[bytes, ...]) -> Self:
        columns, bodies, sources = json.loads(zlib.decompress(b"".join(pieces)))
        actions = (Action(Kind(kind), *rest) for kind, *rest in zip(*columns, strict=True))
        return cls(tuple(actions), tuple(map(_from_ranges, bodies)), frozenset(sources))


class Position(NamedTuple):
    """The place of an await in its function's listing."""

    before: Numbers
    during: Numbers  # The effects inside the tool that it awaits.
    after: Numbers

    def to_ranges(self) -> list[list[int]]:
        return list(map(_to_ranges, self))

    @classmethod
    def from_ranges(cls, parts: Iterable[Sequence[int]]) -> Self:
        return cls(*map(_from_ranges, parts))


def _to_ranges(numbers: Iterable[int]) -> list[int]:
    """Return the start and the length of each run of consecutive numbers, in one flat list."""
    ranges: list[int] = []
    for number in numbers:
        if ranges and number == ranges[-2] + ranges[-1]:
            ranges[-1] += 1
        else:
            ranges += number, 1
    return ranges


def _from_ranges(ranges: Sequence[int]) -> Numbers:
    runs = (range(start, start + length) for start, length in zip(ranges[::2], ranges[1::2], strict=True))
    return tuple(itertools.chain.from_iterable(runs))
