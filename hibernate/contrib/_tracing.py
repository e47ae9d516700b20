"""Keep frameworks' own traces free of repeats, and of prompts and results that no one asked for."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from hibernate.api.registry import inside_agent
from hibernate.runtime.state.context import current_copy
from hibernate.runtime.state.journal import current_journal
from hibernate.tasks.paths import find_part, outside_frameworks
from hibernate.tasks.tracker import current_tracker, framework_modules

_ASKED = "_hibernate_traces_content"


def is_repeat() -> bool:
    """Tell whether a span that ends here is left to another wake: an earlier one sent it, or a later will.

    A run on the journal replays all of its code, so its spans are counted and as many are skipped as were
    sent. LangGraph and ADK skip finished work, so their spans are repeats until the wake does something new.
    """
    if (tracker := current_tracker()) is None:
        return False
    journal = current_journal.get()
    if find_part.get() is not outside_frameworks:
        return bool(tracker.dropped or journal.is_repeating)
    return bool(tracker.dropped) or journal.spans_met < current_copy.get().manifest.spans_sent


def unless_repeat(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function that sends a span, or a measurement. A replay skips as many as were sent before."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> None:
        is_skipped, tracker = is_repeat(), current_tracker()
        if tracker and not tracker.dropped and find_part.get() is outside_frameworks:
            journal, manifest = current_journal.get(), current_copy.get().manifest
            journal.spans_met += 1
            manifest.spans_sent = max(manifest.spans_sent, journal.spans_met)
        if not is_skipped:
            function(*args, **kwargs)

    return call


class OnceTracer:
    """An OpenTelemetry tracer whose spans are not exported again by a replay."""

    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tracer, name)

    def start_span(self, *args: Any, **kwargs: Any) -> Any:
        return _ending_once(self._tracer.start_span(*args, **kwargs))

    @contextlib.contextmanager
    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with self._tracer.start_as_current_span(*args, **kwargs) as span:
            yield _ending_once(span)


def _ending_once(span: Any) -> Any:
    if current_tracker() and span.is_recording():
        span.end = unless_repeat(span.end)
    return span


def leave_out_content(settings: Any, option: str, is_asked_for: Callable[[], bool] = lambda: False) -> None:
    """Make an option that is true by default false in agents, unless the user has set it on the instance."""
    initialise = settings.__init__

    @functools.wraps(initialise)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        # Outside an agent, a library that passes the option on may only be copying its default.
        caller = f"{sys._getframe(1).f_globals.get('__name__')}."
        is_users = inside_agent.get() or not caller.startswith(("dataclasses.", *framework_modules))
        vars(self)[_ASKED] = is_users and option in kwargs

    def read(self: Any) -> Any:
        is_hidden = inside_agent.get() and not (vars(self).get(_ASKED) or is_asked_for())
        return False if is_hidden else vars(self)[option]

    def write(self: Any, value: object) -> None:
        vars(self).update({option: value, _ASKED: True})

    settings.__init__ = init
    setattr(settings, option, property(read, write))
