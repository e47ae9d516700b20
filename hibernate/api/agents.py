"""The @agent and @resumable decorators."""

import importlib.util
import sys
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, Literal, ParamSpec, Protocol, TypeVar, get_args, overload

from hibernate.api.registry import Entry, find_definition
from hibernate.errors import BadArgument
from hibernate.frames import Resumable, Upgrade, read_clean_up_blocks
from hibernate.snapshot.module_index import note_users_package

P = ParamSpec("P")
T = TypeVar("T")

ErrorAction = Literal["fail", "retry", "rollback", "escalate"]
Policy = Callable[[BaseException, int], ErrorAction]  # The int counts failures in a row, from 1.
OnError = ErrorAction | Sequence[ErrorAction] | Policy
_ATTEMPTS = 3


class Helper(Resumable[P, T]):
    """A function under @resumable, which is saved by its name and its version."""

    kind = "resumable"

    def __init__(self, function: Callable[P, Coroutine[Any, Any, T]], name: str | None, version: int) -> None:
        super().__init__(function, version)
        read_clean_up_blocks(function.__code__.co_filename)
        self.entry = Entry(self.kind, function, name)
        self.entry.register(self)

    def upgrade(self, *, from_version: int, to_version: int | None = None) -> Callable[[Upgrade], Upgrade]:
        """Say how sleepers saved by an older `version=` go on: `function(locals) -> locals`, or a `Restart`.

        It leads to the next version unless told otherwise. It may run more than once, and in
        `hibernate check`, so it must have no effects.
        """
        return self.upgrades.declare(from_version, to_version)

    def __reduce__(self) -> tuple[Any, ...]:
        return (find_definition, self.entry.address) if self.entry.holds(self) else super().__reduce__()


class Agent(Helper[P, T]):
    """A function under @agent."""

    kind = "agent"

    def __init__(
        self, function: Callable[P, Coroutine[Any, Any, T]], name: str | None, version: int, on_error: OnError
    ) -> None:
        self.on_error = check_policy(on_error)
        super().__init__(function, name, version)


class _MakesAgent(Protocol):
    def __call__(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> Agent[P, T]: ...


class _MakesHelper(Protocol):
    def __call__(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> Helper[P, T]: ...


@overload
def agent(
    function: Callable[P, Coroutine[Any, Any, T]],
    /,
    *,
    name: str | None = ...,
    version: int = ...,
    on_error: OnError = ...,
) -> Agent[P, T]: ...
@overload
def agent(*, name: str | None = ..., version: int = ..., on_error: OnError = ...) -> _MakesAgent: ...
def agent(
    function: Any = None, /, *, name: str | None = None, version: int = 1, on_error: OnError = "fail"
) -> Any:
    """Make an `async def` an agent, which can be started, hibernated and woken on the same line.

    `on_error` says what follows an uncaught exception: "fail", "retry", "rollback" or "escalate", a list of
    those to try in turn, or a function `(error, failures)` that gives one.
    """
    if function is None:
        return lambda function: Agent(function, name, version, on_error)
    return Agent(function, name, version, on_error)


@overload
def resumable(
    function: Callable[P, Coroutine[Any, Any, T]], /, *, name: str | None = ..., version: int = ...
) -> Helper[P, T]: ...
@overload
def resumable(*, name: str | None = ..., version: int = ...) -> _MakesHelper: ...
def resumable(function: Any = None, /, *, name: str | None = None, version: int = 1) -> Any:
    """Give an `async def` helper or method a `name=` or a `version=`. Its frame is saved either way."""
    if function is None:
        return lambda function: Helper(function, name, version)
    return Helper(function, name, version)


def add_package(name: str) -> None:
    """Treat an installed package as your own code, so that its helpers and generators are saved too.

    Call it as the module that defines your agents is imported.
    """
    if not (isinstance(name, str) and name.isidentifier()):
        raise BadArgument(
            f"add_package() takes the name that a package is imported by, with no dot: {name!r:.80}."
        )
    if name == "hibernate" or name in sys.stdlib_module_names:
        raise BadArgument(
            f"`{name}` cannot be added, since each upgrade of it would edit your sleepers' code."
        )
    if name not in sys.modules and importlib.util.find_spec(name) is None:
        raise BadArgument(f"No package named `{name}` is installed.")
    note_users_package(name)


def check_policy(on_error: OnError) -> Policy:
    """Check an `on_error=` argument, and return it as a function."""
    if callable(on_error):
        return on_error
    actions = [on_error] * _ATTEMPTS if isinstance(on_error, str) else on_error
    if not (isinstance(actions, list | tuple) and all(action in get_args(ErrorAction) for action in actions)):
        raise BadArgument(
            f"on_error= must be {', '.join(map(repr, get_args(ErrorAction)))}, a list of those, or a "
            f"function that gives one, not {on_error!r:.80}."
        )
    return lambda error, failures: actions[failures - 1] if failures <= len(actions) else "fail"
