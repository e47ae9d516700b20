"""Carry the locals that an older version of a function saved to today's version."""

import contextlib
import inspect
import operator
import sys
import traceback
from collections.abc import Callable
from os.path import basename
from types import FunctionType
from typing import Any, TypeVar

from hibernate.errors import BadArgument, SavedByNewerCode
from hibernate.frames.matching import Mismatch

Locals = dict[str, Any]
Upgrade = TypeVar("Upgrade", bound=Callable[[Locals], "Locals | Departure"])

_MAX_VERSION = 2**53
_MAX_WRAPPERS = 10
_REMEDY = "Mend the upgrade."


class Departure:
    """The base class of what an upgrade returns, in place of locals, to give the sleeper's frames up."""


class Departing(Exception):
    """An upgrade has returned a `Departure`. Whoever loaded the sleeper adds what that was, as `saved`."""

    def __init__(self, departure: Departure) -> None:
        super().__init__()
        self.departure = departure
        self.saved: object = None


class Upgrades:
    """The upgrades that are declared for one function, by the version that each starts from."""

    def __init__(self, function: FunctionType, version: int) -> None:
        _check_number(version, "version=")
        self._function, self._name, self._version = function, function.__name__, version
        self._steps: dict[int, tuple[Callable[[Locals], object], int]] = {}  # With the version that it gives.

    def declare(self, start: int, end: int | None) -> Callable[[Upgrade], Upgrade]:
        """Return a decorator that adds an upgrade from `start` to `end`, by default the next version."""
        _check_number(start, "from_version=")
        end = start + 1 if end is None else _check_number(end, "to_version=")
        if not start < end <= self._version:
            raise BadArgument(
                f"`{self._name}` is at version {self._version}, so it takes no upgrade from {start} to "
                f"{end}. An upgrade leads to a later version, up to version=."
            )

        def add(function: Upgrade) -> Upgrade:
            _check_function(function)
            if start in self._steps:
                raise BadArgument(f"`{self._name}` has two upgrades from version {start}. Keep one.")
            self._steps[start] = function, end
            return function

        return add

    def has_any_since(self, version: int) -> bool:
        """Tell whether any upgrade starts from this version or a later one."""
        return any(start >= version for start in self._steps)

    def apply(self, version: int, values: Locals) -> Locals:
        """Return the locals as upgraded from `version` to today's, or raise `Mismatch`.

        No upgrade runs unless they lead all the way.
        """
        chain, reached = [], version
        while reached in self._steps:
            chain.append(reached)
            reached = self._steps[reached][1]
        if reached != self._version:
            raise Mismatch(
                f"it was saved by version {version}, and this is version {self._version}",
                f"Add `{self._decorator(reached)}`.",
            )
        for start in chain:
            values = _run(self._steps[start][0], f"its upgrade from version {start}", dict(values))
        return values

    def advice(self, version: int, *, is_plain: bool = False) -> str:
        """Return the start of a sentence that asks for an upgrade from this version. A verb must follow.

        `is_plain` says that the function has no decorator yet.
        """
        if version != self._version:
            return f"have `{self._decorator(version)}`"
        change = f"`@hibernate.resumable(version={version + 1})`" if is_plain else f"version={version + 1}"
        return f"give `{self._name}` {change}, and have `{self._decorator(version)}`"

    def _decorator(self, start: int) -> str:
        """Return an upgrade's decorator as the user must write it, through any wrappers of the function."""
        path = self._function.__qualname__
        with contextlib.suppress(AttributeError, KeyError):
            found = operator.attrgetter(path)(sys.modules[self._function.__module__])
            for _ in range(_MAX_WRAPPERS):
                if getattr(found, "upgrades", None) is self and hasattr(found, "upgrade"):
                    return f"@{path}.upgrade(from_version={start})"
                found, path = found.__wrapped__, f"{path}.__wrapped__"
        return f"@{self._name}.upgrade(from_version={start})"


def refuse_if_newer(name: str, saved: int, here: int) -> None:
    """Raise `SavedByNewerCode` if the saved version of a function is later than this process's."""
    if saved > here:
        raise SavedByNewerCode(
            f"It was saved by version {saved} of `{name}`, and this is version {here}. "
            f"It waits for a worker that has version {saved} or later."
        )


def _run(upgrade: Callable[[Locals], object], what: str, values: Locals) -> Locals:
    try:
        result = upgrade(values)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Even `sys.exit()` is to stop the agent, not the worker.
        own = traceback.extract_tb(error.__traceback__)[1:2]
        where = "".join(f" at {basename(frame.filename)}:{frame.lineno}" for frame in own)
        raise Mismatch(
            f"{what} raised {traceback.format_exception_only(error)[0].strip():.300}{where}", _REMEDY
        ) from error
    if isinstance(result, Departure):
        raise Departing(result)
    if not isinstance(result, dict):
        found = "None" if result is None else f"a {type(result).__name__}"
        raise Mismatch(f"{what} returned {found}, not the dict of locals", _REMEDY)
    if not all(isinstance(name, str) and name.isidentifier() for name in result):
        raise Mismatch(f"{what} returned a key that is not a variable's name", _REMEDY)
    return dict(result)


def _check_number(version: int, what: str) -> int:
    if type(version) is not int or not 1 <= version <= _MAX_VERSION:
        raise BadArgument(f"{what} must be a whole number, 1 or more, not {version!r:.80}.")
    return version


def _check_function(function: Callable[..., Any]) -> None:
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    try:
        inspect.signature(function).bind({})
    except TypeError:
        is_valid = False
    except (ValueError, NameError):  # It has no signature to read.
        is_valid = True
    else:
        is_valid = not any(is_kind(function) for is_kind in kinds)
    if not is_valid:
        raise BadArgument(
            "An upgrade is a plain `def` that takes the dict of locals alone, with no `self`, and returns a "
            f"dict. `{getattr(function, '__name__', function)!s:.80}` is not such a function."
        )
