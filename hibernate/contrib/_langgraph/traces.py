"""In an agent, send LangSmith each run once, as it ends, and without prompts or results."""

from typing import Any

from langchain_core.tracers.langchain import LangChainTracer
from langsmith.utils import get_env_var

from hibernate.api.registry import inside_agent
from hibernate.contrib._extras import private
from hibernate.contrib._tracing import is_repeat
from hibernate.tasks.tracker import current_tracker

_post = private(LangChainTracer, "_persist_run_single", "self", "run")
_patch = private(LangChainTracer, "_update_run_single", "run")

_HELD = "__hibernate_tracer"


def _post_at_end(self: Any, run: Any) -> None:
    """Hold a run back until it ends, if it is in an agent."""
    if not inside_agent.get():
        _post(self, run)
    elif run.end_time is None:
        run.extra[_HELD] = self
    else:
        _send(self, run)


def _patch_or_post(run: Any) -> None:
    if tracer := run.extra.pop(_HELD, None):
        _send(tracer, run)
    else:
        _patch(run)


def _send(tracer: Any, run: Any) -> None:
    """Send a run that has ended, unless another wake sends it. Its content is left out unless asked for."""
    # A node that comes to its end had not done so before, or it would have been skipped.
    is_new = any(tag.startswith("graph:step:") for tag in run.tags or ())
    tracker = current_tracker()
    if (tracker and tracker.dropped) or (is_repeat() and not is_new):
        return
    hidden: dict[str, Any] = {}
    if get_env_var("HIDE_INPUTS") != "false":
        hidden |= {"inputs": {}}
    if get_env_var("HIDE_OUTPUTS") != "false":
        # An event holds a token, and an error begins with its type.
        events = [{"name": one.get("name"), "time": one.get("time")} for one in run.events or ()]
        hidden |= {"outputs": {}, "events": events, "error": run.error and run.error.partition("(")[0]}
    _post(tracer, run.model_copy(update=hidden))


def install() -> None:
    LangChainTracer._persist_run_single = _post_at_end  # type: ignore[method-assign]
    LangChainTracer._update_run_single = staticmethod(_patch_or_post)  # type: ignore[method-assign]
