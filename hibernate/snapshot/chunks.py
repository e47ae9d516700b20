"""Define chunks, which are the units of an agent's stored data, and lazy references to them."""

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
    """Return the name of a new chunk. Names sort by age.

    The lease keeps them unique when the loss of Redis makes the count start again from an earlier number.
    """
    return f"{number:0{_NUMBER_DIGITS}x}{lease[:12]}.{kind}"


def number_of(name: str) -> int:
    return int(name[:_NUMBER_DIGITS], 16)


def kind_of(name: str) -> str:
    return name.rpartition(".")[2]


class Chunk(NamedTuple):
    """A chunk's data, and the names of the chunks that it needs."""

    data: Bytes
    children: tuple[str, ...] = ()  # No child has a higher number than this chunk.

    def to_bytes(self) -> bytes:
        return b"\n".join((" ".join(self.children).encode(), self.data))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        end = data.index(b"\n")
        return cls(memoryview(data)[end + 1 :], tuple(data[:end].decode().split()))


class Source(Protocol):
    """Where one agent's chunks are read from."""

    def read(self, names: Sequence[str]) -> list[Chunk]:
        """Read the chunks, blocking. Raise `CorruptState` unless every one is there and authentic."""

    def ref(self, name: str) -> "Ref": ...


class Sink(Protocol):
    """Where one agent's new chunks are written to."""

    def add(self, kind: str, make: Callable[[], Bytes], size: int, children: Iterable[str] = ()) -> str:
        """Add a chunk of about `size` bytes, and return its name.

        `make` is called later, perhaps in another thread.
        """


class Keeper(Sink, Protocol):
    """A sink that also takes in the content of references."""

    def keep(self, ref: "Ref") -> str:
        """Return the name of this agent's copy of the content, and make one if there is none."""


class Content(NamedTuple):
    """A chunk's data in memory, with references to its children."""

    data: Bytes
    children: "tuple[Ref, ...]" = ()


class Place(NamedTuple):
    """Where saved content can be read."""

    source: Source
    name: str


class Ref:
    """A reference to immutable content. That is in memory until an agent saves it, then read on demand."""

    __slots__ = ("__weakref__", "_stays_in_memory", "kind", "where")

    def __init__(self, kind: str, where: Content | Place) -> None:
        self.kind, self.where = kind, where
        self._stays_in_memory = not made_by_agent.get()

    def saved_at(self, place: Place) -> None:
        """Note where the content was saved, and drop it from memory unless other agents may want it."""
        if isinstance(self.where, Content) and not self._stays_in_memory:
            self.where = place

    def read(self) -> Content:
        return next(read_all([self], at_once=1))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy the whole content, for a value that leaves the agent, such as a signal."""
        data, children = self.read()
        return Ref, (self.kind, Content(bytes(data), children))

    def __deepcopy__(self, memo: object) -> Self:
        return self


def read_all(refs: Sequence[Ref], *, at_once: int) -> Iterator[Content]:
    """Yield each reference's content, blocking. Within a batch, neighbours in a pack share a request."""
    for start in range(0, len(refs), at_once):
        batch = [ref.where for ref in refs[start : start + at_once]]
        for source, run in groupby(batch, lambda where: where.source if isinstance(where, Place) else None):
            if source is None:
                yield from (where for where in run if isinstance(where, Content))
            else:
                for data, children in source.read([where.name for where in run if isinstance(where, Place)]):
                    yield Content(data, tuple(map(source.ref, children)))
