"""Read what a pickle holds without importing or running any of the code that it names."""

import codecs
import io
import pickle
import re
from collections.abc import Callable, Collection, Iterable, Iterator, ValuesView
from typing import Any, NamedTuple
from uuid import UUID

from hibernate.redact.plain import StandIns

PICKLE_HEADER = pickle.PROTO + b"\x05"
_UUID_BITS = range(65, 129)
_CONTROL = re.compile("[\0-\x08\x0e-\x1a\x1c-\x1f]")


class Inert:
    """A stand-in for any class, function or instance, which keeps all that it is given."""

    def __init__(self, made: "list[Inert]", parts: Iterable[object] = ()) -> None:
        self._made, self.parts = made, list(parts)
        made.append(self)

    def __call__(self, *args: object, **kwargs: object) -> "Inert":
        return Inert(self._made, [args, kwargs])

    def __setstate__(self, state: object) -> None:
        self.parts.append(state)

    def __setitem__(self, key: object, value: object) -> None:
        self.parts.append({key: value})

    def extend(self, items: Iterable[object]) -> None:
        self.parts.append(list(items))

    append = add = __setstate__


class Loaded(NamedTuple):
    """The contents of a pickle, with `Inert` objects in place of instances."""

    value: object
    made: list[Inert]  # Every object, since one that only sets another's state is not reached from `value`.
    rest: bytes  # What follows the pickle.


class Mixed(NamedTuple):
    """A value that mixes hibernate's own fields with the user's, so its names say nothing of the values."""

    value: object


OPENED: StandIns = {
    Inert: lambda inert, path: inert.parts,
    Loaded: lambda loaded, path: loaded.value,
    Mixed: lambda mixed, path: None,
}


class _Unpickler(pickle._Unpickler):
    """Loads every class as `Inert`. It extends the unpickler in Python, as the C one needs real classes."""

    dispatch = pickle._Unpickler.dispatch.copy()
    stack: list[Any]

    def __init__(self, file: io.BytesIO, find: Callable[[Any], object]) -> None:
        super().__init__(file)
        self.made: list[Inert] = []
        self._find = find

    def find_class(self, module: str, name: str) -> Inert:
        return Inert(self.made)

    def persistent_load(self, id: Any) -> object:
        found = id if type(id) is list else self._find(id)  # A list is a link, with the value as it was.
        return found if isinstance(found, str) else Inert(self.made, [found])

    def get_extension(self, code: int) -> None:
        self.stack.append(self.find_class("", ""))

    def _new(self) -> None:
        self.stack[-2:] = [Inert(self.made, self.stack[-1:])]

    def _new_with_keywords(self) -> None:
        self.stack[-3:] = [Inert(self.made, self.stack[-2:])]

    dispatch[pickle.NEWOBJ[0]], dispatch[pickle.NEWOBJ_EX[0]] = _new, _new_with_keywords  # type: ignore[assignment]


def load_inert(data: bytes, find: Callable[[Any], object] = lambda id: None) -> object:
    """Return the values in a pickle, or else the bytes. `find` gives what a persistent id stands for."""
    unpickler = _Unpickler(file := io.BytesIO(data), find)
    try:
        return Loaded(unpickler.load(), unpickler.made, file.read())
    except Exception:
        return Binary(data)


class Binary(NamedTuple):
    """Bytes that are neither a whole text nor a pickle."""

    data: bytes


class Piece(NamedTuple):
    """One value, without the pickles and texts that are in it as bytes. Those are pieces of their own."""

    value: object
    text: str  # Its strings and numbers, with a NUL between them.
    binary: str  # Its other bytes, as far as they can be read as text.
    collections: list[list[str]]  # The texts of each list, set and longer tuple, and each dict's keys.


def pieces_of(value: object) -> Iterator[Piece]:
    """Yield a piece for the value, and one for each pickle or text that it holds as bytes."""
    values = [value]
    while values:
        yield _take_apart(values.pop(), values)


def _take_apart(value: object, inner: list[object]) -> Piece:
    """Return the value's piece, and add the pickles and texts that it holds as bytes to `inner`."""
    everything, binary, collections, seen = list[str](), list[str](), list[list[str]](), set[int]()
    pending: list[Collection[Any]] = [[value]]
    while pending:
        items, texts = pending.pop(), []
        for item in items:
            kind = type(item)
            if kind is str:
                texts.append(item)
            elif kind is int or kind is float:
                texts += as_texts(item)
            elif id(item) not in seen:
                seen.add(id(item))
                if kind is dict:
                    pending += item.keys(), item.values()
                elif kind in (list, tuple, set, frozenset, Loaded, Mixed):
                    pending.append(item)
                elif kind is Inert:
                    pending.append(item.parts)
                elif kind is Binary:
                    binary.append(item.data.decode(errors="replace"))
                elif kind in (bytes, bytearray, memoryview) and item:
                    if isinstance(opened := _open(bytes(item)), Binary):
                        binary.append(opened.data.decode(errors="replace"))
                    else:
                        inner.append(opened)
        everything += texts
        is_record = isinstance(items, ValuesView) or (type(items) is tuple and len(items) <= 2)
        if len(texts) > 1 and not is_record:
            collections.append(texts)
    return Piece(value, "\0".join(everything), "\0".join(binary), collections)


def as_texts(number: int | float) -> list[str]:
    """Return the ways in which a person might have written this number."""
    if isinstance(number, float):
        return [str(number).removesuffix(".0")]
    bits = number.bit_length()
    is_uuid = bits in _UUID_BITS and number > 0  # A UUID is pickled as such an integer.
    return [str(number), *([str(UUID(int=number))] if is_uuid else [])] if bits <= _UUID_BITS[-1] else []


def _open(data: bytes) -> object:
    """Return the bytes as a loaded pickle, as a text, or else as `Binary`."""
    if data.startswith(PICKLE_HEADER):
        return load_inert(data)
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8")
    except UnicodeDecodeError:
        return Binary(data)
    return Binary(data) if _CONTROL.search(text) else text
