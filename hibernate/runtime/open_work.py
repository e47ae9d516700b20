"""Refuse a boundary inside a database transaction, or inside a file that a replay would write to twice.

A wake can bring back neither. Libraries' classes are known by their names, so that none has to be imported.
"""

import asyncio
import contextlib
import functools
import gc
import io
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import (
    AsyncGeneratorType,
    BuiltinMethodType,
    CellType,
    CodeType,
    GeneratorType,
    MethodType,
    ModuleType,
)
from typing import Any

from hibernate.errors import UnsaveableState
from hibernate.frames import Frame
from hibernate.runtime.branches import coroutines_of, waits_for_tasks
from hibernate.runtime.resources import Resource
from hibernate.runtime.task_paths import tasks_above
from hibernate.runtime.tools import running_bodies
from hibernate.snapshot.modules import is_users_file

_DEPTH = 5  # From a variable, as through `self.store.db` or a @contextmanager's generator.
_LEADS_ON = (Frame, MethodType, BuiltinMethodType, CellType, GeneratorType, AsyncGeneratorType)
_IDLE, _UNKNOWN = 0, 4  # A PostgreSQL connection's statuses with no transaction.

# Each is given the object, and whether it is the agent's own and not one that the whole process shares.
Test = Callable[[Any, bool], bool]


def _has_sqlite_transaction(connection: Any, is_own: bool) -> bool:
    return bool(connection.in_transaction) and _can_blame(is_own)


def _has_psycopg_transaction(connection: Any, is_own: bool) -> bool:
    return connection.info.transaction_status not in (_IDLE, _UNKNOWN) and _can_blame(is_own)


def _has_session_transaction(session: Any, is_own: bool) -> bool:
    if (transaction := session.get_transaction()) is None:
        return False
    # A shared session begins one by itself for any read, and stays in it.
    writes = (session.new, session.dirty, session.deleted, transaction._new, transaction._dirty)
    return is_own or (
        (transaction.origin.name != "AUTOBEGIN" or any(map(len, writes))) and _can_blame(is_own)
    )


def _can_blame(is_own: bool) -> bool:
    """A transaction on a shared connection may be that of another agent's tool, while any is running."""
    return is_own or not running_bodies


_TRANSACTIONS: dict[str, Test] = {
    "sqlite3.Connection": _has_sqlite_transaction,
    "sqlite3.Cursor": lambda cursor, is_own: _has_sqlite_transaction(cursor.connection, False),
    "psycopg.BaseConnection": _has_psycopg_transaction,
    "psycopg.BaseCursor": lambda cursor, is_own: _has_psycopg_transaction(cursor.connection, False),
    "psycopg2.connection": _has_psycopg_transaction,
    "sqlalchemy.Connection": lambda connection, is_own: connection.in_transaction() and _can_blame(is_own),
    "sqlalchemy.Session": _has_session_transaction,
    "sqlalchemy.AsyncConnection": lambda connection, is_own: (
        connection.in_transaction() and _can_blame(is_own)
    ),
    "sqlalchemy.AsyncSession": lambda session, is_own: _has_session_transaction(session.sync_session, is_own),
}
# One of these that a `with` has entered is a transaction of the agent's own, whoever's the connection is.
_BLOCKS: dict[str, Callable[[Any], bool]] = {
    "django.Atomic": lambda block: True,
    "psycopg.BaseTransaction": lambda block: True,
    "sqlalchemy.TransactionalContext": lambda block: bool(block.is_active),
    "sqlalchemy.AsyncTransaction": lambda block: bool(block.is_active),
    "sqlalchemy.AsyncSessionTransaction": lambda block: bool(block.is_active),
    "sqlite3.Connection": lambda connection: bool(connection.in_transaction),
}


def refuse_in_frames(frames: list[Frame[Any]], shared: Iterable[object], name: str) -> None:
    """Check a stack that is about to be saved. A file there is not opened again, so it does no harm."""
    search = _Search(shared, name, is_replayed=False)
    for frame in frames:
        search.look_at_frame(frame)


def refuse_in_task(task: asyncio.Task[Any], shared: Iterable[object], name: str) -> None:
    """Check a task that is suspended at a boundary on the journal, and the tasks that wait for it."""
    search = _Search(shared, name, is_replayed=True)
    for one in (task, *filter(waits_for_tasks, tasks_above(task))):
        for coroutine, frame in coroutines_of(one):
            is_ours = str(frame.f_globals.get("__name__")).startswith("hibernate.")
            if not is_ours and is_users_file(frame.f_code.co_filename):
                search.look_at_globals(frame.f_code, frame.f_globals)
                # Unlike `f_locals`, these include the managers of its `with` blocks.
                for value in [coroutine] if type(coroutine) is Frame else gc.get_referents(coroutine):
                    search.look_at(value, _DEPTH)


class _Search:
    def __init__(self, shared: Iterable[object], boundary: str, *, is_replayed: bool) -> None:
        self._boundary, self._is_replayed = boundary, is_replayed
        self._of_process = set(map(id, shared))
        self._seen: set[int] = set()

    def look_at_frame(self, frame: Frame[Any]) -> None:
        if frame.number and id(frame) not in self._seen:
            self._seen.add(id(frame))
            program = frame.function.program
            self.look_at_globals(frame.function.__code__, frame.function.__globals__)
            for name in program.local_names:
                self.look_at(frame.cells[name], _DEPTH)
            for name in frame.site.hidden.values():
                self.look_at(frame.cells[name], _DEPTH, is_entered=program.hidden[name].role == "manager")

    def look_at_globals(self, code: CodeType, names: dict[str, Any]) -> None:
        for value in (names[name] for name in code.co_names if name in names):
            if type(value) is Resource:
                with contextlib.suppress(KeyError):  # It has not been made.
                    self.look_at(value.__same_result__(), 1, is_own=False)
            else:
                self.look_at(value, 1, is_own=False)

    def look_at(self, value: Any, depth: int, *, is_own: bool = True, is_entered: bool = False) -> None:
        kind: Any = type(value)
        # A metaclass that defines `__eq__` leaves its classes with no hash for the caches.
        if depth < 0 or type(kind).__hash__ is None or not _is_of_interest(kind):
            return None
        if kind is Frame:  # That of a resumable function, which knows which blocks it is in.
            return self.look_at_frame(value)
        if kind in (MethodType, BuiltinMethodType):
            is_exit = getattr(value, "__name__", "") in ("__exit__", "__aexit__")
            return self.look_at(value.__self__, depth, is_own=is_own, is_entered=is_exit)
        if kind is CellType:
            for held in gc.get_referents(value):
                self.look_at(held, depth, is_own=is_own, is_entered=is_entered)
            return None
        is_own = is_own and id(value) not in self._of_process
        self._check(value, is_own=is_own, is_entered=is_entered)
        if id(value) not in self._seen:
            self._seen.add(id(value))
            for part, further in _parts_of(value, depth):
                self.look_at(part, further, is_own=is_own)
        return None

    def _check(self, value: Any, *, is_own: bool, is_entered: bool) -> None:
        kind: Any = type(value)
        library, test, block_test = _tests_of(kind)
        has_transaction = False
        with contextlib.suppress(Exception):  # It is closed, or belongs to another thread.
            has_transaction = bool(
                (is_entered and block_test and block_test(value)) or (test and test(value, is_own))
            )
        if has_transaction:
            raise UnsaveableState(
                f"`{self._boundary}` is awaited inside a {library} transaction, which would be lost or made "
                "twice if the agent left memory. Commit first, or move the transaction into a tool."
            )
        if self._is_replayed and is_own and issubclass(kind, io.IOBase) and _is_not_repeatable(value):
            raise UnsaveableState(
                f"`{self._boundary}` is awaited while a file is open to append, update or create (mode "
                f"{value.mode!r}), and a wake would write to it again. Close it first, or write to it in "
                "a tool."
            )


def _parts_of(value: Any, depth: int) -> Iterator[tuple[object, int]]:
    """Yield what the user's own objects and managers hold. Of a library's object, only what it wraps."""
    kind: Any = type(value)
    if kind in (GeneratorType, AsyncGeneratorType):
        yield from ((part, depth - 1) for part in gc.get_referents(value))
    elif issubclass(kind, contextlib.ExitStack | contextlib.AsyncExitStack):
        callbacks: deque[tuple[bool, object]] = value._exit_callbacks
        yield from ((callback, depth - 1) for _, callback in callbacks)
    elif depth and (reach := _reach_into(kind)):
        with contextlib.suppress(AttributeError):  # Some built-in classes hide their dict.
            attributes = list(object.__getattribute__(value, "__dict__").values())
            yield from ((part, min(depth, reach) - 1) for part in attributes)


@functools.lru_cache(1024)
def _is_of_interest(kind: Any) -> bool:
    leads_on = kind in _LEADS_ON or bool(_reach_into(kind))
    return leads_on or bool(_tests_of(kind)[0]) or issubclass(kind, io.IOBase)


@functools.lru_cache(1024)
def _reach_into(kind: type) -> int:
    package = str(kind.__module__).partition(".")[0]
    if package == "contextlib":
        return _DEPTH
    if (
        not kind.__dictoffset__
        or issubclass(kind, type | ModuleType)
        or package in ("hibernate", "builtins", "tempfile", "logging")
    ):
        return 0
    return _DEPTH if is_users_file(getattr(sys.modules.get(kind.__module__), "__file__", None)) else 1


@functools.lru_cache(1024)
def _tests_of(kind: type) -> tuple[str, Test | None, Callable[[Any], bool] | None]:
    for base in kind.__mro__:
        library = str(base.__module__).partition(".")[0]
        if (name := f"{library}.{base.__name__}") in _TRANSACTIONS or name in _BLOCKS:
            return library, _TRANSACTIONS.get(name), _BLOCKS.get(name)
    return "", None, None


def _is_not_repeatable(file: Any) -> bool:
    """Tell whether opening the file again would find what the first run wrote."""
    with contextlib.suppress(AttributeError, OSError, TypeError, ValueError):
        mode = file.mode
        is_temporary = os.fstat(file.fileno()).st_nlink == 0
        return not (file.closed or is_temporary or "w" in mode) and any(letter in mode for letter in "ax+")
    return False
