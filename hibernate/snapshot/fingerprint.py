"""A digest of a value that is the same in every process.

A pickle will not do: it differs with the order of sets, and with which equal strings are one object.
"""

import functools
import hashlib
import io
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType
from typing import Any

from hibernate.snapshot.lazy import Entries, Frozen
from hibernate.snapshot.modules import stable_name
from hibernate.snapshot.pickling import Pickler, Shared


def fingerprint(value: object, shared: Shared) -> str:
    return _Walk(shared).digest(value).hex()


def _hash(kind: str, parts: Iterable[bytes]) -> bytes:
    digest = hashlib.blake2b(kind.encode() + b"\0", digest_size=16)
    for part in parts:
        digest.update(part)
    return digest.digest()


class _Walk:
    def __init__(self, shared: Shared) -> None:
        # Each value is kept beside its digest, so that its id is not given to another object.
        self._seen = {id(value): (value, _hash(name, [])) for name, value in shared.items()}

    @functools.cached_property
    def _pickler(self) -> Pickler:
        return Pickler(io.BytesIO())

    def digest(self, value: Any) -> bytes:
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, _hash("cycle", []))
            self._seen[id(value)] = (value, _hash(type(value).__qualname__, self._parts(value)))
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
        if kind in (Entries, Frozen):
            return [value.digest]
        if kind in (list, tuple):
            return [self.digest(item) for item in value]
        if kind is dict:
            return sorted(self.digest(key) + self.digest(item) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(self.digest(item) for item in value)
        if issubclass(kind, type | FunctionType | BuiltinFunctionType):
            return [f"{stable_name(value.__module__ or '')}:{value.__qualname__}".encode()]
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
        return [make, arguments, state, list(items or ()), dict(pairs or ())]
