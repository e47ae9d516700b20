"""In an agent, export each of ADK's spans once, and without prompts, results or errors' messages."""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator
from typing import Any

from google.adk.telemetry import tracing
from google.adk.telemetry.context import ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS, TelemetryConfig

from hibernate.api.registry import inside_agent
from hibernate.contrib._adk.turn import current_part
from hibernate.contrib._extras import private
from hibernate.contrib._tracing import OnceTracer

_adds_content = private(TelemetryConfig, "should_add_content_to_legacy_spans").fget
_ON = ("true", "1")


def _adds_content_if_asked(config: Any) -> bool:
    is_chosen = (
        config.capture_message_content is not None or ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS in os.environ
    )
    return bool(_adds_content(config)) and (is_chosen or not inside_agent.get())


def _start_span(tracer: Any, method: str, name: str, *args: Any, **kwargs: Any) -> Any:
    """Start a span that a replay does not export again, and that hides errors' messages in an agent.

    A model's span stays open over its tool calls, but outside an `AgentTool` no wake makes it again.
    """
    is_new = name.startswith(("generate_content", "call_llm")) and current_part.get() is None
    started = getattr(tracer if is_new else OnceTracer(tracer), method)(name, *args, **kwargs)
    if not inside_agent.get() or os.environ.get(ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS, "").lower() in _ON:
        return started
    return _without_messages(started) if method == "start_span" else _entering(started)


@contextlib.contextmanager
def _entering(manager: Any) -> Iterator[Any]:
    with manager as span:
        yield _without_messages(span)


def _without_messages(span: Any) -> Any:
    """Make a span record only an error's type, since its message may quote arguments or a reply."""

    def record_exception(exception: BaseException, *args: Any, **kwargs: Any) -> None:
        span.add_event("exception", {"exception.type": type(exception).__qualname__})

    def set_status(status: Any, description: str | None = None) -> None:
        type(span).set_status(span, getattr(status, "status_code", status))

    if span.is_recording():
        span.record_exception, span.set_status = record_exception, set_status
    return span


def install() -> None:
    TelemetryConfig.should_add_content_to_legacy_spans = property(_adds_content_if_asked)  # type: ignore[method-assign, assignment]
    # Several of ADK's modules hold this one object.
    original = copy.copy(tracing.tracer)
    for method in ("start_span", "start_as_current_span"):
        vars(tracing.tracer)[method] = functools.partial(_start_span, original, method)
