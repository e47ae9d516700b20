"""Send each of the OpenAI Agents SDK's spans once, under the same ids in every wake, and without content."""

import functools
import os
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import agents

from hibernate.contrib import _steps as steps
from hibernate.contrib._extras import private
from hibernate.contrib._runs import open_runs
from hibernate.contrib._tracing import is_repeat, leave_out_content, unless_repeat
from hibernate.runtime.state.context import current_copy
from hibernate.snapshot.fingerprint import fingerprint

_Processors = private("agents.tracing.provider", "SynchronousMultiTracingProcessor")
_start_span = private(_Processors, "on_span_start", "self", "span")
_end_span = private(_Processors, "on_span_end", "self", "span")
_start_trace = private(_Processors, "on_trace_start", "self", "trace")
_end_trace = private(_Processors, "on_trace_end", "self", "trace")
_Provider = private("agents.tracing.provider", "DefaultTraceProvider")
_new_span = private(_Provider, "create_span", "self", "span_data", "span_id", "parent", "disabled")
_new_trace_id = private(_Provider, "gen_trace_id", "self")


@dataclass
class _Wake:
    """What tracing keeps for one wake."""

    counts: Counter[str] = field(default_factory=Counter)
    # The starts of spans that a replay has opened. Processors hear of them only if they outlast it.
    held_starts: dict[int, Callable[[], None]] = field(default_factory=dict)


_wakes: weakref.WeakKeyDictionary[object, _Wake] = weakref.WeakKeyDictionary()


@functools.cache
def install() -> None:
    _Processors.on_span_start, _Processors.on_span_end = _on_span_start, _on_span_end
    _Processors.on_trace_start = unless_repeat(_start_trace)
    _Processors.on_trace_end = unless_repeat(_end_trace)
    _Provider.create_span, _Provider.gen_trace_id = _create_span, _gen_trace_id


def _wake() -> _Wake | None:
    copy = current_copy.get(None)
    return _wakes.setdefault(copy, _Wake()) if copy else None


def _on_span_start(processors: Any, span: Any) -> None:
    if (wake := _wake()) and is_repeat():
        wake.held_starts[id(span)] = functools.partial(_start_span, processors, span)
    else:
        _release_starts()
        _start_span(processors, span)


def _on_span_end(processors: Any, span: Any) -> None:
    if (wake := _wake()) and is_repeat():
        wake.held_starts.pop(id(span), None)
    else:
        _release_starts()
    unless_repeat(_end_span)(processors, span)


def _release_starts() -> None:
    if wake := _wake():
        starts, wake.held_starts = wake.held_starts, {}
        for start in starts.values():
            start()


def _stable_id(*kind: object) -> str | None:
    """Return an id that each wake gives to the same span of a run, so that children find their parents."""
    if not (steps.in_agent() and open_runs.get() and (wake := _wake())):
        return None
    place = fingerprint((steps.current_place(), kind), {})
    wake.counts[place] += 1
    return fingerprint((place, wake.counts[place]), {})


def _gen_trace_id(provider: Any) -> str:
    return f"trace_{stable}" if (stable := _stable_id("trace")) else str(_new_trace_id(provider))


def _create_span(provider: Any, span_data: Any, span_id: str | None = None, *args: Any, **kwargs: Any) -> Any:
    if not span_id and (stable := _stable_id(span_data.type, getattr(span_data, "name", None))):
        span_id = f"span_{stable[:24]}"
    return _new_span(provider, span_data, span_id, *args, **kwargs)


leave_out_content(
    agents.RunConfig,
    "trace_include_sensitive_data",
    is_asked_for=lambda: "OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA" in os.environ,
)
