"""Refuse a boundary inside a database transaction, or inside a file that a replay would write to twice.

A wake can bring back neither. Libraries' classes are known by their names, so that none has to be imported.
"""

import asyncio
import contextlib
import fcntl
import functools
import gc
import io
import os
import shelve
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import (
    AsyncGeneratorType,
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from hibernate.api.resources import Pool, Resource
from hibernate.api.tools import running_tools
from hibernate.errors import UnsaveableState
from hibernate.frames import AsyncGenerator, BaseGenerator, Frame, Generator, frames_under
from hibernate.snapshot.modules import is_users_file, package_of
from hibernate.tasks.paths import tasks_above
from hibernate.tasks.task import AgentTask
from hibernate.tasks.tracker import coroutines_of, waits_for_tasks
from hibernate.timing.backoff import Backoff

_DEPTH = 5  # From a variable, as through `self.store.db` or a @contextmanager's generator.
_COLLECTIONS = (list, tuple, dict)
_LEADS_ON = (
    Frame,
    Generator,
    AsyncGenerator,
    MethodType,
    BuiltinMethodType,
    CellType,
    GeneratorType,
    AsyncGeneratorType,
    *_COLLECTIONS,
)
_FILES = (io.IOBase, shelve.Shelf)
_EXITS = ("__exit__", "__aexit__")
_POLL_SECONDS = Backoff(0.005, 1, factor=1.2)
_IDLE, _UNKNOWN = 0, 4  # A PostgreSQL connection's statuses with no transaction.

Test = Callable[[Any], object]


def _has_psycopg_transaction(connection: Any) -> bool:
    return connection.info.transaction_status not in (_IDLE, _UNKNOWN)


def _has_session_transaction(session: Any) -> bool:
    """Tell whether a SQLAlchemy session has an explicit transaction, or has written in an implicit one.

    A session begins one by itself for any read, and a shared session stays in it, so reads do not count.
    """
    if (transaction := session.get_transaction()) is None:
        return False
    writes = (session.new, session.dirty, session.deleted, transaction._new, transaction._dirty)
    drivers = (held[0].connection.dbapi_connection for held in transaction._connections.values())
    has_written = any(map(len, writes)) or any(
        getattr(one, "in_transaction", False) is True for one in drivers
    )
    return transaction.origin.name != "AUTOBEGIN" or has_written


_CONNECTIONS: dict[str, Test] = {
    "sqlite3.Connection": lambda connection: connection.in_transaction,
    "sqlite3.Cursor": lambda cursor: cursor.connection.in_transaction,
    "psycopg.BaseConnection": _has_psycopg_transaction,
    "psycopg.BaseCursor": lambda cursor: _has_psycopg_transaction(cursor.connection),
    "psycopg2.connection": _has_psycopg_transaction,
    "sqlalchemy.Connection": lambda connection: connection.in_transaction(),
    "sqlalchemy.Session": _has_session_transaction,
    "sqlalchemy.AsyncConnection": lambda connection: connection.in_transaction(),
    "sqlalchemy.AsyncSession": lambda session: _has_session_transaction(session.sync_session),
}
# One of these that a `with` has entered is a transaction of the agent's own, whoever's the connection is.
_BLOCKS: dict[str, Test] = {
    "django.Atomic": lambda block: True,
    "psycopg.BaseTransaction": lambda block: True,
    "sqlalchemy.TransactionalContext": lambda block: block.is_active,
    "sqlalchemy.AsyncTransaction": lambda block: block.is_active,
    "sqlalchemy.AsyncSessionTransaction": lambda block: block.is_active,
    "sqlalchemy.Session": lambda session: session.in_transaction(),
    "sqlalchemy.AsyncSession": lambda session: session.in_transaction(),
    "sqlite3.Connection": lambda connection: connection.in_transaction,
}


class OpenWork:
    """Checks one agent's boundaries for transactions and files. Its checks raise `UnsaveableState`."""

    def __init__(self, resources: Pool) -> None:
        self._resources = resources
        self._others: set[int] = set()  # Resources that were in a transaction before the agent's code ran.

    def note_resuming(self) -> None:
        """Note which resources are in a transaction already, since those are not this agent's."""
        self._others = {id(value) for value in self._resources.shared.values() if _is_in_transaction(value)}

    async def check_stack(self, frames: list[Frame[Any]], boundary: str) -> None:
        """Check a stack that is about to be saved. A file there is not opened again, so it does no harm."""
        search = _Search(self._resources.shared.values(), boundary, is_replayed=False)
        for frame in frames:
            search.look_at_frame(frame)
        await self._check_connections(search, boundary)

    def is_in_transaction(self, frames: list[Frame[Any]]) -> bool:
        """Tell, without waiting, whether a transaction is open that may be that of these frames."""
        search = _Search(self._resources.shared.values(), "", is_replayed=False)
        try:
            for frame in frames:
                search.look_at_frame(frame)
        except UnsaveableState:
            return True
        resources = (value for value in self._resources.shared.values() if id(value) not in self._others)
        return any(map(_is_in_transaction, (*search.connections, *resources)))

    async def check_task(self, task: asyncio.Task[Any], boundary: str) -> None:
        """Check a task that is suspended at a boundary on the journal, and the tasks that wait for it."""
        search = _Search(self._resources.shared.values(), boundary, is_replayed=True)
        for one in (task, *filter(waits_for_tasks, tasks_above(task))):
            for saveable in one.stack()[0] if type(one) is AgentTask else ():
                search.look_at_frame(saveable)
            for coroutine, frame in coroutines_of(one):
                is_ours = str(frame.f_globals.get("__name__")).startswith("hibernate.")
                if not is_ours and is_users_file(frame.f_code.co_filename):
                    search.look_at_globals(frame.f_code, frame.f_globals)
                    search.look_into(coroutine, _DEPTH)
        await self._check_connections(search, boundary)

    async def _check_connections(self, search: "_Search", boundary: str) -> None:
        """Raise if a connection is in a transaction, after letting running tools end any that is theirs."""
        resources = (value for value in self._resources.shared.values() if id(value) not in self._others)
        for connection in filter(_is_in_transaction, (*search.connections, *resources)):
            tools, pauses = set(running_tools), _POLL_SECONDS.pauses()
            while tools and _is_in_transaction(connection):
                await asyncio.sleep(next(pauses))
                tools &= running_tools
            if not tools and _is_in_transaction(connection):
                raise _in_transaction(boundary, connection)


class _Search:
    """One search of an agent's variables for connections, transaction blocks and files."""

    def __init__(self, shared: Iterable[object], boundary: str, *, is_replayed: bool) -> None:
        self._boundary, self._is_replayed = boundary, is_replayed
        self._of_process = set(map(id, shared))
        self._seen: set[int] = set()
        self.connections: list[object] = []

    def look_at_frame(self, frame: Frame[Any]) -> None:
        if frame.number and id(frame) not in self._seen:
            self._seen.add(id(frame))
            program = frame.function.program
            self.look_at_globals(frame.function.__code__, frame.function.__globals__)
            for name in (*program.local_names, *frame.site.hidden.values()):
                is_entered = name in program.hidden and program.hidden[name].role == "manager"
                for value in gc.get_referents(frame.cells[name]):
                    self.look_at(value, _DEPTH, is_entered=is_entered)

    def look_at_globals(self, code: CodeType, names: dict[str, Any], depth: int = 2) -> None:
        """Look at the globals that the code names, and at those of the plain functions that it calls."""
        for value in (names[name] for name in code.co_names if name in names):
            if type(value) is Resource:
                with contextlib.suppress(KeyError):  # It has not been made.
                    self.look_at(value.__same_result__(), 1, is_own=False)
            elif type(value) is not FunctionType:
                self.look_at(value, 1, is_own=False)
            elif depth and id(value) not in self._seen and is_users_file(value.__code__.co_filename):
                self._seen.add(id(value))
                self.look_at_globals(value.__code__, value.__globals__, depth - 1)

    def look_into(self, suspended: object, depth: int, *, is_own: bool = True) -> None:
        """Look at what a coroutine or generator holds. Unlike `f_locals`, that has its `with` blocks."""
        follows_exit = False
        for value in [suspended] if type(suspended) is Frame else gc.get_referents(suspended):
            self.look_at(value, depth, is_own=is_own, is_entered=follows_exit)
            # From Python 3.14, a block holds its manager's function and then the manager, not a bound method.
            follows_exit = type(value) in (FunctionType, MethodDescriptorType) and value.__name__ in _EXITS

    def look_at(self, value: Any, depth: int, *, is_own: bool = True, is_entered: bool = False) -> None:
        kind: Any = type(value)
        # A metaclass that defines `__eq__` leaves its classes with no hash for the caches.
        if depth < 0 or type(kind).__hash__ is None or not _is_of_interest(kind):
            return
        is_own = is_own and id(value) not in self._of_process
        if kind is Frame:  # That of a resumable function, which knows which blocks it is in.
            self.look_at_frame(value)
        elif issubclass(kind, BaseGenerator):
            for frame in frames_under(value.frame):
                self.look_at_frame(frame)
        elif kind in (MethodType, BuiltinMethodType):
            self.look_at(
                value.__self__, depth, is_own=is_own, is_entered=getattr(value, "__name__", "") in _EXITS
            )
        elif kind in _COLLECTIONS:
            for item in _files_and_connections_in(value) if self._is_replayed and is_own else ():
                self.look_at(item, 0)
        else:
            self._check(value, is_own=is_own, is_entered=is_entered)
            if id(value) in self._seen:
                return
            self._seen.add(id(value))
            if kind in (CellType, GeneratorType, AsyncGeneratorType):
                self.look_into(value, depth - 1, is_own=is_own)
            for part, further in _parts_of(value, depth):
                self.look_at(part, further, is_own=is_own)

    def _check(self, value: Any, *, is_own: bool, is_entered: bool) -> None:
        kind: Any = type(value)
        _, test, block_test = _tests_of(kind)
        if is_entered and _passes(block_test, value):
            raise _in_transaction(self._boundary, value)
        if test:
            self.connections.append(value)
        if self._is_replayed and is_own and issubclass(kind, _FILES) and _is_not_repeatable(value):
            raise UnsaveableState(
                f"`{self._boundary}` is awaited while a file is open to append, update or create, and a wake "
                "would write to it again. Close it first, or write to it in a tool."
            )


def _in_transaction(boundary: str, holder: Any) -> UnsaveableState:
    kind: Any = type(holder)
    return UnsaveableState(
        f"`{boundary}` is awaited inside a {_tests_of(kind)[0]} transaction, which would be lost or made "
        "twice if the agent left memory. Commit first, or move the transaction into a tool."
    )


def _is_in_transaction(value: Any) -> bool:
    kind: Any = type(value)
    return type(kind).__hash__ is not None and _passes(_tests_of(kind)[1], value)


def _passes(test: Test | None, value: object) -> bool:
    try:
        return bool(test and test(value))
    except Exception:  # It is closed, or belongs to another thread.
        return False


def _files_and_connections_in(collection: Any) -> list[object]:
    items = list(collection.values() if type(collection) is dict else collection)
    with contextlib.suppress(TypeError):  # A class has no hash.
        kinds: set[Any] = set(map(type, items))
        if wanted := {kind for kind in kinds if _tests_of(kind)[1] or issubclass(kind, _FILES)}:
            return [item for item in items if type(item) in wanted]
    return []


def _parts_of(value: Any, depth: int) -> Iterator[tuple[object, int]]:
    """Yield what the user's own objects and managers hold. Of a library's object, only what it wraps."""
    kind: Any = type(value)
    if issubclass(kind, contextlib.ExitStack | contextlib.AsyncExitStack):
        callbacks: deque[tuple[bool, object]] = value._exit_callbacks
        yield from ((callback, depth - 1) for _, callback in callbacks)
    elif depth and (reach := _reach_into(kind)):
        with contextlib.suppress(AttributeError):  # Some built-in classes hide their dict.
            attributes = list(object.__getattribute__(value, "__dict__").values())
            yield from ((part, min(depth, reach) - 1) for part in attributes)


@functools.lru_cache(1024)
def _is_of_interest(kind: Any) -> bool:
    leads_on = kind in _LEADS_ON or bool(_reach_into(kind))
    return leads_on or bool(_tests_of(kind)[0]) or issubclass(kind, _FILES)


@functools.lru_cache(1024)
def _reach_into(kind: type) -> int:
    """Return how many levels deep to search the attributes of this class's instances."""
    package = package_of(kind)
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
def _tests_of(kind: type) -> tuple[str, Test | None, Test | None]:
    """Return the class's library, its test as a connection, and its test as an entered block."""
    for base in kind.__mro__:
        library = package_of(base)
        if (name := f"{library}.{base.__name__}") in _CONNECTIONS or name in _BLOCKS:
            return library, _CONNECTIONS.get(name), _BLOCKS.get(name)
    return "", None, None


def _is_not_repeatable(file: Any) -> bool:
    """Tell whether opening the file again would find what the first run wrote."""
    # It may be closed, or not be a real file.
    with contextlib.suppress(AttributeError, OSError, TypeError, ValueError):
        if isinstance(file, shelve.Shelf):
            return len(file) >= 0
        status, flags = os.fstat(file.fileno()), fcntl.fcntl(file.fileno(), fcntl.F_GETFL)
        mode = str(getattr(file, "mode", ""))
        if stat.S_ISREG(status.st_mode) and status.st_nlink and file.fileno() > 2:
            return bool(flags & os.O_APPEND or "x" in mode or (flags & os.O_RDWR and "w" not in mode))
    return False
