"""The one hook by which an adapter hears what the runtime does. It is given nothing personal."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal, Protocol, Self, TypeVar

from hibernate import log

T = TypeVar("T")

# A host is the time in which a process runs agents.
Kind = Literal["host", "wake", "tool", "reconcile", "flush"]
Facts = dict[str, Any]


class Watch(Protocol):
    """Of one activity. It begins and ends in one task."""

    def note(self, facts: Facts) -> None: ...

    def end(self, error_type: str | None) -> None: ...


class Observer(Protocol):
    """Any thread may call it. A *trace* is its own short text for where in a trace some code ran."""

    def begin(self, kind: Kind, facts: Facts) -> Watch: ...

    def trace(self) -> str | None:
        """Of the calling code."""

    def link(self, relation: str, trace: str | None) -> str | None:
        """Something led to the current wake. Gives the wake's trace, to be saved for the next."""

    def wrote(self, destination: str, size: int) -> None: ...

    def export(self) -> None:
        """The process may be about to end with no clean-up."""


observer: Observer | None = None
_carried: ContextVar[str | None] = ContextVar("hibernate_carried_trace", default=None)
_has_warned = False


class Activity:
    """False if nobody watches, so that facts which take work can be skipped."""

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
    return Activity(_safely(observer.begin, kind, facts)) if observer else UNWATCHED


def current_trace() -> str | None:
    return (_carried.get() or _safely(observer.trace)) if observer else None


def carrying_trace(call: Callable[[], T]) -> Callable[[], T]:
    """For another thread, which is to know the caller's trace and none of its other context."""
    trace = current_trace()
    return functools.partial(_call_with, trace, call) if trace else call


def link(relation: str, trace: str | None) -> str | None:
    return _safely(observer.link, relation, trace) if observer else None


def wrote(destination: Literal["store", "redis"], size: int) -> None:
    if observer:
        _safely(observer.wrote, destination, size)


def export() -> None:
    if observer:
        _safely(observer.export)


def _call_with(trace: str, call: Callable[[], T]) -> T:
    token = _carried.set(trace)
    try:
        return call()
    finally:
        _carried.reset(token)


def _safely(function: Callable[..., T], *args: Any) -> T | None:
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
