"""Chunks, their names, and lazy references to them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import groupby
from typing import Any, NamedTuple, Protocol, Self

from hibernate.snapshot.compression import Bytes

MAX_CHUNK_BYTES = 2 * 2**20  # Longer data is cut up, so that it can be sealed and sent piece by piece.
_NUMBER_DIGITS = 10

# What is made outside an agent, such as a module's constant, may be wanted by any number of agents.
made_by_agent: ContextVar[bool] = ContextVar("hibernate_made_by_agent", default=False)


def chunk_name(number: int, lease: str, kind: str) -> str:
    """Names sort by age. With the lease in them, they stay unique when losing Redis winds the count back."""
    return f"{number:0{_NUMBER_DIGITS}x}{lease[:12]}.{kind}"


def number_of(name: str) -> int:
    return int(name[:_NUMBER_DIGITS], 16)


def kind_of(name: str) -> str:
    return name.rpartition(".")[2]


class Chunk(NamedTuple):
    data: Bytes
    children: tuple[str, ...] = ()  # The chunks that it needs. None has a higher number than its own.

    def to_bytes(self) -> bytes:
        return b"\n".join((" ".join(self.children).encode(), self.data))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        end = data.index(b"\n")
        return cls(memoryview(data)[end + 1 :], tuple(data[:end].decode().split()))


class Source(Protocol):
    """One agent's chunks."""

    def read(self, names: Sequence[str]) -> list[Chunk]:
        """Blocks. Raises `CorruptState` unless every one is there and authentic."""

    def ref(self, name: str) -> "Ref": ...


class Sink(Protocol):
    def add(self, kind: str, make: Callable[[], Bytes], size: int, children: Iterable[str] = ()) -> str:
        """Name a chunk of about `size` bytes. `make` is called later, perhaps in another thread."""


class Keeper(Sink, Protocol):
    def keep(self, ref: "Ref") -> str:
        """The name of this agent's copy, which is made if there is none."""


class Content(NamedTuple):
    data: Bytes
    children: "tuple[Ref, ...]" = ()


class Place(NamedTuple):
    source: Source
    name: str


class Ref:
    """Immutable content: in memory until an agent has saved it, and from then on read when it is wanted."""

    __slots__ = ("__weakref__", "_stays_in_memory", "kind", "where")

    def __init__(self, kind: str, where: Content | Place) -> None:
        self.kind, self.where = kind, where
        self._stays_in_memory = not made_by_agent.get()

    def saved_at(self, place: Place) -> None:
        if isinstance(self.where, Content) and not self._stays_in_memory:
            self.where = place

    def read(self) -> Content:
        return next(read_all([self], at_once=1))

    def __reduce__(self) -> tuple[Any, ...]:
        """For what leaves the agent, such as a signal: a whole copy."""
        data, children = self.read()
        return Ref, (self.kind, Content(bytes(data), children))

    def __deepcopy__(self, memo: object) -> Self:
        return self


def read_all(refs: Sequence[Ref], *, at_once: int) -> Iterator[Content]:
    """Blocks. Reading several at once lets neighbours in a pack share a request."""
    for start in range(0, len(refs), at_once):
        batch = [ref.where for ref in refs[start : start + at_once]]
        for source, run in groupby(batch, lambda where: where.source if isinstance(where, Place) else None):
            if source is None:
                yield from (where for where in run if isinstance(where, Content))
            else:
                for data, children in source.read([where.name for where in run if isinstance(where, Place)]):
                    yield Content(data, tuple(map(source.ref, children)))
