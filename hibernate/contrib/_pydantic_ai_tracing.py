"""Send each of Pydantic AI's spans and measurements once, and without content."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from pydantic_ai import InstrumentationSettings

from hibernate.contrib._steps import in_agent
from hibernate.contrib._tracing import OnceTracer, leave_out_content, unless_repeat

_HISTOGRAMS = ("tokens_histogram", "cost_histogram", "time_to_first_chunk_histogram")


@functools.cache
def install() -> None:
    _wrap_in_agents("tracer", OnceTracer)
    for name in _HISTOGRAMS:
        _wrap_in_agents(name, lambda histogram: SimpleNamespace(record=unless_repeat(histogram.record)))
    leave_out_content(InstrumentationSettings, "include_content")


def _wrap_in_agents(name: str, wrap: Callable[[Any], object]) -> None:
    def read(settings: object) -> object:
        return wrap(vars(settings)[name]) if in_agent() else vars(settings)[name]

    def write(settings: object, value: object) -> None:
        vars(settings)[name] = value

    setattr(InstrumentationSettings, name, property(read, write))
