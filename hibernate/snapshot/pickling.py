"""Objects to bytes and back: exactly, or with an error.

The bytes are a pickle, then a JSON trailer that says what loading needs, then the trailer's length.
"""

import asyncio
import contextlib
import io
import json
import operator
import os
import pickle
import sys
import warnings
import weakref
from collections.abc import Mapping
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from hibernate.errors import CodeChanged, HibernateError, UnreadableState, UnsaveableState
from hibernate.snapshot.exceptions import reduce_exception
from hibernate.snapshot.modules import find_attribute, find_module, is_top_level, is_users_file, stable_name
from hibernate.snapshot.reducers import REDUCERS, reduce_function
from hibernate.snapshot.sentinels import find_home, may_be_sentinel

MAX_BYTES = 448 * 2**20  # Sealed, it must still fit in one Redis string.
PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

Shared = Mapping[str, object]  # Objects that belong to the process, and are saved by these names.

# A copy of one of these would pickle well enough, and then guard, read or undo nothing.
_LIVE = (
    io.IOBase,
    asyncio.Future,
    asyncio.Lock,
    asyncio.Event,
    asyncio.Condition,
    asyncio.Semaphore,
    asyncio.Queue,
    contextlib.chdir,
    warnings.catch_warnings,
    weakref.finalize,
    memoryview,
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
        if kind is FunctionType:
            # NotImplemented has pickle save it by name, in __main__ too.
            return (
                NotImplemented
                if is_top_level(value)
                else reduce_function(value) or super().reducer_override(value)
            )
        if issubclass(kind, type):
            return self._reduce_class(value)
        if issubclass(kind, BaseException):
            return reduce_exception(value)
        if issubclass(kind, _LIVE) and kind not in (io.BytesIO, io.StringIO):
            raise TypeError(f"a {kind.__name__} belongs to this process")
        if value is os.environ:
            return find_attribute, (os, "environ")
        if may_be_sentinel(value) and (home := find_home(value)):
            return find_attribute, home
        return NotImplemented

    def _reduce_class(self, kind: Any) -> Any:
        generic = vars(kind).get("__pydantic_generic_metadata__")
        if generic and generic["origin"]:
            return operator.getitem, (generic["origin"], generic["args"])
        if is_top_level(kind):
            return NotImplemented
        reduction = super().reducer_override(kind)
        if reduction is NotImplemented or len(reduction) == 2:
            return reduction
        if home := find_home(kind):  # Made by a factory, and kept under another name.
            return find_attribute, home
        if kind.__flags__ & _IMMUTABLE_TYPE:
            raise TypeError(f"the built-in class {kind.__name__} cannot be found by its name")
        self.has_local_class = True
        attributes, _ = reduction[2]
        attributes["__qualname__"] = kind.__qualname__
        return reduction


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
        module = self._script if was_script else module
        try:
            return find_attribute(find_module(module, was_script), name)
        except AttributeError:
            raise AttributeError(
                f"`{name}` of {'the script' if was_script else 'module'} {module} is not here"
            ) from None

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
        _known_to_load.update(kind for kind in new if not _hashes_its_state(kind))


def _has_foreign_finaliser(kind: type) -> bool:
    return isinstance(getattr(kind, "__del__", None), FunctionType) and not kind.__module__.startswith(
        "hibernate."
    )


def _hashes_its_state(kind: type) -> bool:
    """In a cycle, such an object may be hashed before its fields are loaded."""
    code = getattr(kind.__hash__, "__code__", None)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", None)
    return bool(code and (is_users_file(code.co_filename) or is_frozen is False))
