"""Make a digest of a value that is the same in every process.

A pickle will not do: it differs with the order of sets, and with which equal strings are one object. Digests
are stored, so what this module gives for a value must never change.
"""

import contextlib
import functools
import hashlib
import io
import pickle
import sys
from collections.abc import Callable, Iterable
from enum import Enum
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

from pydantic import BaseModel

from hibernate.redact.swapping import Swap
from hibernate.snapshot.lazy import Lazy
from hibernate.snapshot.pickling import (
    CannotSave,
    File,
    Links,
    Shared,
    StablePickler,
    check_size,
    is_moved_definition,
)
from hibernate.snapshot.stored_names import stored_name

F = TypeVar("F", bound=File)

_LARGEST_WALKED_BYTES = 2**20

# Given an enum's member and its digest, which goes by its value, it gives the digest to use.
MemberDigest = Callable[[Enum, bytes], bytes]


def full_name(definition: Any) -> str:
    """Return the stored name of a class or a function, as `module:name`."""
    return ":".join(stored_name(definition))


def fingerprint(
    value: object,
    shared: Shared,
    swap: Swap | None = None,
    name_of: Callable[[Any], str] = full_name,
    of_member: MemberDigest | None = None,
) -> str:
    """Return the value's digest, in hexadecimal.

    Objects in `shared` count only by their names and, with `swap`, a dropped value only by its kind.
    """
    return _Walk(shared, swap, name_of, of_member).digest(value).hex()


def digest_unshared(value: object, limit: int) -> bytes | None:
    """Return the digest of a pickle in which each object is written out wherever it occurs.

    Return None if the value has a cycle, or shares so much that the pickle would pass `limit` by far.
    """
    try:
        file = _write(value, _RepeatingPickler, lambda: _HashingFile(limit + _LARGEST_WALKED_BYTES))
    except CannotSave:
        return None
    if file.may_have_sets and file.size <= _LARGEST_WALKED_BYTES:
        with contextlib.suppress(RecursionError):
            return _Walk({}).digest(value)
    return file.hash.digest()[:16]


def write_shared(value: object, make_file: Callable[[], F]) -> F:
    """Write the value's stable pickle, with each object once, to a new file, and return that file."""
    return _write(value, _SharingPickler, make_file)


def _write(value: object, kind: "type[_DigestPickler]", make_file: Callable[[], F]) -> F:
    """Write the value to a new file, and again under stored names if it holds a definition that moved."""
    (pickler := kind(file := make_file())).pickle(value)
    if pickler.has_met_moved:
        try:
            _StoredNamesPickler(file := make_file(), kind(make_file())).dump(value)
        except RecursionError:
            raise CannotSave("it is nested too deeply") from None
    return file


class _DigestPickler(StablePickler):
    """A stable pickler that notes whether it has met a definition that has moved."""

    has_met_moved = False

    def reducer_override(self, value: Any) -> Any:
        self.has_met_moved |= is_moved_definition(value)
        return super().reducer_override(value)


class _StoredNamesPickler(pickle._Pickler):
    """Writes what `model` would if nothing had moved. The pickler in C can only write present names."""

    def __init__(self, file: Any, model: _DigestPickler) -> None:
        super().__init__(file, protocol=5)
        self._model, self.fast, self.dispatch_table = model, model.fast, model.dispatch_table

    def persistent_id(self, value: Any) -> Any:
        return self._model.persistent_id(value) if type(self._model) is _SharingPickler else None

    def reducer_override(self, value: Any) -> Any:
        is_built_in = type(value) in self.dispatch and type(value) not in (type, FunctionType)
        return NotImplemented if is_built_in else self._model.reducer_override(value)

    def save_global(self: Any, value: Any, name: str | None = None) -> None:
        if not is_moved_definition(value):
            super().save_global(value, name)  # type: ignore[misc]
            return
        for part in stored_name(value):
            self.save(sys.intern(part))
        self.write(pickle.STACK_GLOBAL)
        self.memoize(value)

    dispatch = {**pickle._Pickler.dispatch, FunctionType: save_global}  # noqa: RUF012


class _SharingPickler(_DigestPickler):
    """Writes an object once, and a history or an artifact as its references."""

    def __init__(self, file: File) -> None:
        self._links = Links({})
        super().__init__(file)

    def persistent_id(self, value: object) -> object:
        return self._links.id_of(value)


class _RepeatingPickler(_DigestPickler):
    """Writes an object out each time that it occurs."""

    def __init__(self, file: "_HashingFile") -> None:
        super().__init__(file)
        self.fast = True

    def reducer_override(self, value: Any) -> Any:
        if issubclass(type(value), Lazy):
            return bytes, (value._content.digest,)
        return super().reducer_override(value)


class _HashingFile:
    """A file that hashes what is written to it, and notes whether that may hold a set."""

    def __init__(self, limit: int) -> None:
        self.hash, self.size, self.may_have_sets, self._limit = hashlib.sha256(), 0, False, limit

    def write(self, data: Any) -> None:
        data = bytes(data) if type(data) is memoryview else data  # As the pickler in C gives a frame.
        view = pickle.PickleBuffer(data).raw()
        self.size += len(view)
        check_size(self.size, self._limit)
        self.hash.update(view)
        if type(data) is bytes and self.size <= _LARGEST_WALKED_BYTES:
            self.may_have_sets |= pickle.EMPTY_SET in data or pickle.FROZENSET in data


def _hash(kind: str, parts: Iterable[bytes]) -> bytes:
    digest = hashlib.blake2b(kind.encode() + b"\0", digest_size=16)
    for part in parts:
        digest.update(part)
    return digest.digest()


class _Walk:
    """Digests a value part by part, so that the order of sets and dicts does not count."""

    def __init__(
        self,
        shared: Shared,
        swap: Swap | None = None,
        name_of: Callable[[Any], str] = full_name,
        of_member: MemberDigest | None = None,
    ) -> None:
        self._swap, self._name_of, self._of_member = swap, name_of, of_member
        self._kinds: dict[type, str] = {}
        # Each value is kept beside its digest, so that its id is not given to another object.
        self._seen = {id(value): (value, _hash(name.rstrip(), [])) for name, value in shared.items()}

    @functools.cached_property
    def _pickler(self) -> StablePickler:
        return StablePickler(io.BytesIO())

    def digest(self, value: Any) -> bytes:
        value = self._swap.comparable(value) if self._swap else value
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, _hash("cycle", []))
            if (kind := type(value)) not in self._kinds:
                self._kinds[kind] = self._name_of(kind).partition(":")[2]
            digest = _hash(self._kinds[kind], self._parts(value))
            if self._of_member and issubclass(kind, Enum):
                digest = self._of_member(value, digest)
            self._seen[id(value)] = (value, digest)
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> list[bytes]:
        kind = type(value)
        if kind is str:
            return [value.encode("utf-8", "surrogatepass")]
        if kind in (bytes, bytearray):
            return [value]
        if kind in (int, bool):
            return [hex(value).encode()]
        if kind in (float, complex, type(None)):
            return [repr(value).encode()]
        if issubclass(kind, Lazy):
            return [value._content.digest]
        if kind in (list, tuple):
            return [self.digest(item) for item in value]
        if kind is dict:
            return sorted(self.digest(key) + self.digest(item) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(self.digest(item) for item in value)
        if issubclass(kind, type | FunctionType | BuiltinFunctionType):
            return [self._name_of(value).encode()]
        return [self.digest(part) for part in self._reduced(value)]

    def _reduced(self, value: Any) -> list[Any]:
        if isinstance(value, BaseException):  # Its traceback differs once it has been saved.
            return [value.args]
        try:
            reduction = self._pickler.reducer_override(value)
            reduction = value.__reduce_ex__(4) if reduction is NotImplemented else reduction
        except Exception:
            return []  # A lock or a client is told apart by its type and by the order of the calls.
        if isinstance(reduction, str):
            return [reduction]
        make, arguments, state, items, pairs = (tuple(reduction) + (None,) * 3)[:5]
        if isinstance(value, BaseModel) and isinstance(state, dict):
            # Once a framework has saved and loaded a model, all of its fields count as set.
            state = {name: part for name, part in state.items() if name != "__pydantic_fields_set__"}
        return [make, arguments, state, list(items or ()), dict(pairs or ())]
