"""The hook through which a telemetry adapter observes the runtime. It is given nothing personal."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal, Protocol, Self, TypeVar

from hibernate import log

T = TypeVar("T")

# A "host" activity lasts for as long as a process runs agents.
Kind = Literal["host", "wake", "tool", "reconcile", "flush"]
Facts = dict[str, Any]


class Watch(Protocol):
    """An observer's handle on one activity, such as a span. It begins and ends in the same task."""

    def note(self, facts: Facts) -> None: ...

    def end(self, error_type: str | None) -> None: ...


class Observer(Protocol):
    """What a telemetry adapter implements. Any thread may call it.

    A *trace* is a short text, in the observer's own format, that says where in a trace some code ran.
    """

    def begin(self, kind: Kind, facts: Facts) -> Watch: ...

    def trace(self) -> str | None:
        """Return the trace of the calling code, if it has one."""

    def link(self, relation: str, trace: str | None) -> str | None:
        """Record that `trace` led to the current wake. Return the wake's trace, to be saved for the next."""

    def wrote(self, destination: str, size: int) -> None: ...

    def export(self) -> None:
        """Send what is buffered now, since the process may be about to end with no clean-up."""


observer: Observer | None = None
_carried: ContextVar[str | None] = ContextVar("hibernate_carried_trace", default=None)
_has_warned = False


class Activity:
    """A context manager that reports one activity. It is false if there is no observer.

    Callers test it to skip facts that take work to gather.
    """

    def __init__(self, watch: Watch | None) -> None:
        self._watch = watch

    def __bool__(self) -> bool:
        return self._watch is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._watch is not None:
            _safely(self._watch.end, kind.__name__ if kind else None)

    def note(self, **facts: Any) -> None:
        if self._watch is not None:
            _safely(self._watch.note, facts)


UNWATCHED = Activity(None)


def observe(kind: Kind, **facts: Any) -> Activity:
    """Begin an activity. Use the result in a `with` statement, which ends it."""
    return Activity(_safely(observer.begin, kind, facts)) if observer else UNWATCHED


def current_trace() -> str | None:
    return (_carried.get() or _safely(observer.trace)) if observer else None


def carrying_trace(call: Callable[[], T]) -> Callable[[], T]:
    """Wrap `call` for another thread, so that it has the caller's trace and none of its other context."""
    trace = current_trace()
    return functools.partial(_call_with, trace, call) if trace else call


def link(relation: str, trace: str | None) -> str | None:
    """Record that `trace` led to the current wake, and return the wake's own trace."""
    return _safely(observer.link, relation, trace) if observer else None


def wrote(destination: Literal["store", "redis"], size: int) -> None:
    """Report that `size` bytes were written to the store or to Redis."""
    if observer:
        _safely(observer.wrote, destination, size)


def export() -> None:
    """Make the observer send what it has buffered."""
    if observer:
        _safely(observer.export)


def _call_with(trace: str, call: Callable[[], T]) -> T:
    token = _carried.set(trace)
    try:
        return call()
    finally:
        _carried.reset(token)


def _safely(function: Callable[..., T], *args: Any) -> T | None:
    """Call the observer. If it raises, log that once and return None, so that no agent is affected."""
    global _has_warned
    try:
        return function(*args)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Also a CancelledError, which would pass for the agent's own.
        if not _has_warned:
            _has_warned = True
            log.warning(
                "telemetry_failed",
                "Telemetry raised %(error)s. Agents go on, and this is said only once.\n%(where)s",
                error=error,
            )
        return None
