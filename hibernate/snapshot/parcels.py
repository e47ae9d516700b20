"""Pickle a value by itself, as a parcel: a history entry, an artifact, a result or a signal."""

import contextlib
import io
import itertools
import pickle
from collections.abc import Container, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn, Self

from hibernate.redact.swapping import Swap
from hibernate.snapshot.chunks import MAX_CHUNK_BYTES, Content, Ref, read_all
from hibernate.snapshot.compression import Bytes
from hibernate.snapshot.module_index import index
from hibernate.snapshot.module_links import ModuleLinks
from hibernate.snapshot.pickling import (
    CannotSave,
    LinkingPickler,
    Links,
    Needs,
    Pickler,
    Shared,
    check_size,
    with_module_links,
)
from hibernate.snapshot.unpickling import Unpickler
from hibernate.snapshot.workspace_names import load_mentioned, loading_mentioned

MAX_VALUE_BYTES = 2 * 2**30
MAX_MESSAGE_BYTES = 256 * 2**20
INLINE_BYTES = 8192
_BLOCKS_AT_ONCE = 4
_BUILT_IN = frozenset((dict, list, tuple, set, frozenset, bytearray))
_NOTHING = ""  # The `needs` of built-in data, which stock pickle loads several times as fast.


class Parcel(NamedTuple):
    """One pickled value, with what a process needs to load it."""

    data: bytes  # The pickle, unless it is in `blocks`.
    needs: str
    size: int
    blocks: tuple[Ref, ...] = ()
    refs: tuple[Ref, ...] = ()  # The references that the value itself holds.

    @property
    def shared(self) -> tuple[str, ...]:
        """The names of the process's objects that the value refers to."""
        return () if self.needs == _NOTHING else Needs.from_text(self.needs).shared

    def pieces(self) -> Iterator[Bytes]:
        """Yield the pickle in pieces. This does blocking reads if the parcel has `blocks`."""
        yield self.data
        yield from (block.data for block in read_all(self.blocks, at_once=_BLOCKS_AT_ONCE))

    def unwrap(self, shared: Shared | None = None) -> Any:
        """Return a new copy of the value. This does blocking reads if the parcel has `blocks`."""
        load_mentioned(self.data)
        if self.needs == _NOTHING and not self.blocks:
            return pickle.loads(self.data)
        pieces = _Pieces(loading_mentioned(self.pieces())) if self.blocks else None
        file = io.BufferedReader(pieces) if pieces else io.BytesIO(self.data)
        if self.needs == _NOTHING:
            return pickle.load(file)
        return Unpickler(file, Needs.from_text(self.needs), shared or {}, self.refs).unpickle()

    def to_bytes(self) -> bytes:
        """Serialise a parcel from `wrap_whole`. Any other would lose its references."""
        return self.needs.encode() + b"\n" + self.data

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        needs, _, data = data.partition(b"\n")
        return cls(data, needs.decode(), len(data))


def wrap(
    value: object,
    shared: Shared | None = None,
    *,
    inline_bytes: int = INLINE_BYTES,
    swap: Swap | None = None,
    own: Container[int] = (),
) -> Parcel:
    """Pickle a value, or raise `CannotSave`. A pickle longer than `inline_bytes` goes in chunks of its own.

    With `shared`, the value is part of a running agent's state, so modules' objects in it are saved by their
    places, but for those whose ids are in `own`. Otherwise it is all a copy.
    """
    if not swap and (not shared or _BUILT_IN.isdisjoint(map(type, shared.values()))):
        with contextlib.suppress(_NotBuiltIn, RecursionError):
            (built_in := _BuiltInPickler(file := PickleFile(MAX_VALUE_BYTES), protocol=5)).dump(value)
            if shared is None or not built_in.has_met_modules_object():
                return file.to_parcel(_NOTHING, (), inline_bytes)

    def save(modules: ModuleLinks | None) -> Parcel:
        file, links = PickleFile(MAX_VALUE_BYTES), Links(shared or {}, modules)
        pickler = LinkingPickler(file, links, swap=swap)
        parcel = file.to_parcel(pickler.pickle(value).to_text(), tuple(links.refs), inline_bytes)
        pickler.try_new_types(lambda: parcel.unwrap(shared))
        return parcel

    return save(None) if shared is None else with_module_links(save, lambda: ModuleLinks(own=own))


class _NotBuiltIn(Exception):
    """The value holds something other than built-in data."""


class _BuiltInPickler(pickle.Pickler):
    """Pickles plain JSON-like data, which most values are, without running any Python code."""

    def reducer_override(self, value: object) -> NoReturn:
        raise _NotBuiltIn

    def has_met_modules_object(self) -> bool:
        index.refresh()
        memo: Any = self.memo
        return not index.objects.keys().isdisjoint(memo.copy())  # Its keys are ids.


def wrap_whole(value: object, limit: int = MAX_MESSAGE_BYTES, swap: Swap | None = None) -> Parcel:
    """Pickle a message to an agent. It can refer to no chunk, so histories and artifacts are copied in."""
    if not swap:
        with contextlib.suppress(_NotBuiltIn, RecursionError):
            _BuiltInPickler(file := PickleFile(limit), protocol=5).dump(value)
            return Parcel(b"".join(file.blocks), _NOTHING, file.size)
    file = PickleFile(limit)
    pickler = LinkingPickler(file, Links({}), lambda value: None, swap) if swap else Pickler(file)
    needs = pickler.pickle(value).to_text()
    parcel = Parcel(b"".join(file.blocks), needs, file.size)
    pickler.try_new_types(parcel.unwrap)
    return parcel


def pickled_size(value: object, shared: Shared) -> int:
    """Return the size of as much of the value as can be pickled. Nothing is kept, so there is no limit."""
    sizes = list[int]()
    file = SimpleNamespace(write=lambda data: sizes.append(memoryview(data).nbytes))
    with contextlib.suppress(CannotSave):
        LinkingPickler(file, Links(shared, ModuleLinks())).pickle(value)
    return sum(sizes)


def bundle(kind: str, parcels: Iterable[Parcel], note: object = None, named: Iterable[Ref] = ()) -> Ref:
    """Put parcels into one chunk, with a `note` of built-in types that needs the chunks `named`."""
    rows, children = [], list[Ref]()
    for data, needs, size, blocks, refs in parcels:
        rows.append((data, needs, size, len(blocks), len(refs)))
        children += blocks + refs
    return Ref(kind, Content(pickle.dumps((rows, note), protocol=5), (*children, *named)))


def unbundle(content: Content) -> tuple[list[Parcel], Any]:
    """Return the parcels and the note of a chunk that `bundle` made."""
    rows, note = pickle.loads(content.data)
    if not content.children:
        return [Parcel(*row[:3]) for row in rows], note
    children = iter(content.children)

    def take(count: int) -> tuple[Ref, ...]:
        return tuple(itertools.islice(children, count))

    parcels = [
        Parcel(data, needs, size, take(blocks), take(refs)) for data, needs, size, blocks, refs in rows
    ]
    return parcels, note


def open_single(ref: Ref) -> Parcel:
    """Read a bundle of one parcel, blocking, and return that parcel."""
    (parcel,), _ = unbundle(ref.read())
    return parcel


class PickleFile:
    """A file that cuts a pickle into blocks, and refuses too much data before copying it."""

    def __init__(self, limit: int) -> None:
        self.blocks: list[Bytes] = []
        self.size, self._limit = 0, limit

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += len(view)
        check_size(self.size, self._limit)
        for start in range(0, len(view), MAX_CHUNK_BYTES):
            piece, last = view[start : start + MAX_CHUNK_BYTES], self.blocks[-1] if self.blocks else None
            if isinstance(last, bytearray) and len(last) + len(piece) <= MAX_CHUNK_BYTES:
                last += piece
            elif type(data) is bytes and len(piece) == MAX_CHUNK_BYTES:
                self.blocks.append(piece)  # It cannot change, so it needs no copy.
            else:
                self.blocks.append(bytearray(piece))

    def to_parcel(self, needs: str, refs: tuple[Ref, ...], inline_bytes: int) -> Parcel:
        if self.size <= inline_bytes:
            return Parcel(b"".join(self.blocks), needs, self.size, (), refs)
        return Parcel(
            b"", needs, self.size, tuple(Ref("block", Content(block)) for block in self.blocks), refs
        )


class _Pieces(io.RawIOBase):
    """A file that reads from an iterator of byte strings."""

    def __init__(self, pieces: Iterator[Bytes]) -> None:
        self._pieces, self._rest = filter(len, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
