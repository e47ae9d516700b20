"""Objects to bytes and back: exactly, or with an error.

The bytes are a pickle, then a JSON trailer that says what loading needs, then the trailer's length.
"""

import asyncio
import io
import json
import pickle
import sys
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from hibernate.errors import CodeChanged, HibernateError, UnreadableState, UnsaveableState
from hibernate.snapshot.exceptions import reduce_exception
from hibernate.snapshot.modules import find_attribute, find_module, find_sentinel, is_top_level, stable_name
from hibernate.snapshot.reducers import REDUCERS, reduce_function

MAX_BYTES = 448 * 2**20  # Sealed, it must still fit in one Redis string.
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

Shared = Mapping[str, object]  # Objects that belong to the process, and are saved by these names.

# A copy of one of these would pickle well enough, and then guard or read nothing.
_LIVE = (
    io.IOBase,
    asyncio.Future,
    asyncio.Lock,
    asyncio.Event,
    asyncio.Condition,
    asyncio.Semaphore,
    asyncio.Queue,
)
_IMMUTABLE_TYPE = 1 << 8
_known_to_load: set[type] = set()


class CannotSave(UnsaveableState):
    """`culprit` is the type of the last object that the pickler looked at."""

    def __init__(self, why: str, culprit: type | None = None) -> None:
        super().__init__(why)
        self.culprit = culprit

    def __reduce__(self) -> tuple[Any, ...]:
        return UnsaveableState, self.args  # The culprit is, by definition, hard to save.


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.types: set[type] = set()
        self.last: type | None = None
        self.has_local_class = False
        self.shared_used: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        kind = self.last = type(value)
        self.types.add(kind)
        if reducer := REDUCERS.get(kind):
            return reducer(value)
        if issubclass(kind, type | FunctionType):
            if is_top_level(value):
                return NotImplemented  # By name, in __main__ too.
            if kind is FunctionType:
                return reduce_function(value) or super().reducer_override(value)
            reduction = super().reducer_override(value)
            if reduction is not NotImplemented and len(reduction) > 2:  # By value: it has attributes to set.
                if value.__flags__ & _IMMUTABLE_TYPE:
                    raise TypeError(f"the built-in class {value.__name__} cannot be found by its name")
                self.has_local_class = True
            return reduction
        if issubclass(kind, BaseException):
            return reduce_exception(value)
        if issubclass(kind, _LIVE) and kind not in (io.BytesIO, io.StringIO):
            raise TypeError(f"a {kind.__name__} belongs to this process")
        if _is_stateless(value) and (home := find_sentinel(value)):
            return getattr, home
        return NotImplemented


class _SharingPickler(Pickler):
    """Apart from `Pickler`, because a `persistent_id` is called for every object and so slows pickling."""

    def __init__(self, file: io.BytesIO, shared: Shared) -> None:
        self._names = {id(value): name for name, value in shared.items()}
        super().__init__(file)

    def persistent_id(self, value: object) -> str | None:
        if name := self._names.get(id(value)):
            self.shared_used.add(name)
        return name


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, script: str, shared: Shared) -> None:
        self._script = script
        self._shared = shared
        super().__init__(io.BytesIO(data))

    def find_class(self, module: str, name: str) -> Any:
        was_script = module == "__main__"
        return find_attribute(find_module(self._script if was_script else module, was_script), name)

    def persistent_load(self, name: str) -> object:
        return self._shared[name]


def dumps(value: object, shared: Shared | None = None) -> bytes:
    file = io.BytesIO()
    pickler = _SharingPickler(file, shared) if shared else Pickler(file)
    try:
        pickler.dump(value)
    except Exception as error:
        if isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError):
            raise CannotSave("it is nested too deeply") from None
        raise CannotSave(str(error), pickler.last) from None
    if file.tell() > MAX_BYTES:
        raise CannotSave(f"it takes {file.tell() / 2**20:.0f} MiB, and the limit is {MAX_BYTES >> 20} MiB")
    needs = {
        "python": PYTHON if CodeType in pickler.types else None,
        "script": stable_name("__main__"),
        "shared": sorted(pickler.shared_used),
    }
    trailer = json.dumps(needs).encode()
    file.write(trailer + len(trailer).to_bytes(4))
    data = file.getvalue()
    _try_loading_new_types(data, pickler, shared)
    return data


def loads(data: bytes, shared: Shared | None = None) -> Any:
    """`data` must have been authenticated: unpickling runs code."""
    needs = _trailer(data)
    if needs["python"] not in (None, PYTHON):
        raise CodeChanged(
            f"This state holds a lambda, nested function or local class compiled by {needs['python']}, "
            f"and this is {PYTHON}. Run it on the version that saved it."
        )
    try:
        return _Unpickler(data, needs["script"], shared or {}).load()
    except HibernateError:
        raise
    except Exception as error:
        raise CodeChanged(
            f"Saved state cannot be loaded by this process: {type(error).__name__}: {error}. "
            "Make every class and function that it uses importable, under the name that it had."
        ) from error


def shared_names(data: bytes) -> list[str]:
    """The shared objects that `loads` will ask for."""
    return list(_trailer(data)["shared"])


def _trailer(data: bytes) -> dict[str, Any]:
    trailer: dict[str, Any] = json.loads(data[-4 - int.from_bytes(data[-4:]) : -4])
    return trailer


def _try_loading_new_types(data: bytes, pickler: Pickler, shared: Shared | None) -> None:
    """Some types pickle and then fail to load. Find that out now, not when the agent wakes next week."""
    new = pickler.types - _known_to_load
    # Loading is not harmless if it resets a local class's methods, or a copy's __del__ frees something.
    harmful = pickler.has_local_class or any(_has_foreign_finaliser(kind) for kind in pickler.types)
    if new and not harmful:
        try:
            loads(data, shared)
        except UnreadableState as error:
            raise CannotSave(f"it pickles but does not load again: {error.__cause__ or error}") from None
        _known_to_load.update(new)


def _has_foreign_finaliser(kind: type) -> bool:
    return isinstance(getattr(kind, "__del__", None), FunctionType) and not kind.__module__.startswith(
        "hibernate."
    )


def _is_stateless(value: object) -> bool:
    """Such an object can only be told from a copy by its identity, so it may be a sentinel."""
    kind = type(value)
    return (
        kind.__reduce_ex__ is object.__reduce_ex__
        and kind.__reduce__ is object.__reduce__
        and kind.__new__ is object.__new__
        and object.__getstate__(value) is None
    )
