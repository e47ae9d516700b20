"""Turn the calls of ADK's tools in a `run_turn` into boundaries. Elsewhere they are unchanged."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import google.adk.flows.llm_flows.functions  # noqa: F401  # It loads the private modules.
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.function_tool import FunctionTool

from hibernate.contrib import _steps as steps
from hibernate.contrib._adk.session_service import HibernateSessionService
from hibernate.contrib._adk.turn import Turn, current_part, skippable, turn_in_agent
from hibernate.contrib._extras import private
from hibernate.contrib._lending import ModelsCall, models_call
from hibernate.contrib._own_functions import functions_in
from hibernate.contrib._plain_tools import PlainCall
from hibernate.runtime.handlers.calls.model_repeats import may_have_acted
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.tasks.tracker import framework_modules

framework_modules += [__name__]

_caller = private("google.adk.flows.llm_flows.tools", "_caller")
_errors = private(_caller, "_tool_error_handler")
_call_tool = private(_caller, "_call_tool_async", "tool", "args", "tool_context")
_on_error = private(
    _errors,
    "run_on_tool_error_callbacks",
    *("invocation_context", "agent", "tool", "tool_args", "tool_context", "error"),
)
_NodeTool = private("google.adk.tools._node_tool", "NodeTool")
_NodeInterrupted = private("google.adk.workflow._errors", "NodeInterruptedError")
_ToolNode = private("google.adk.workflow._tool_node", "_ToolNode")
_run_tool_node = private(_ToolNode, "_run_tool_with_plugin_callbacks", "self", "ctx", "args")
_ATOMS = (str, bytes, int, float, type(None))
_WATCHED = "_hibernate_is_watched"

# The modules of those of ADK's own tools that only steer a turn or read, and so can simply run again.
_HARMLESS = (
    "google.adk.agents.llm.task.",
    "google.adk.tools._request_input_tool",
    "google.adk.tools.exit_loop_tool",
    "google.adk.tools.get_user_choice_tool",
    "google.adk.tools.load_artifacts_tool",
    "google.adk.tools.load_memory_tool",
    "google.adk.tools.set_model_response_tool",
    "google.adk.tools.transfer_to_agent_tool",
)

_entered: ContextVar[object] = ContextVar("hibernate_adk_tool", default=None)


async def _call_for_model(tool: Any, args: dict[str, Any], tool_context: Any) -> object:
    """Make a tool call that a model asked for."""
    work = functools.partial(_call_tool, tool, args, tool_context)
    turn, part = turn_in_agent(), current_part.get()
    if turn is None or part is None:
        return await work()
    is_saved = isinstance(tool_context.get_invocation_context().session_service, HibernateSessionService)
    async with skippable("call", part.name) if is_saved else contextlib.nullcontext():
        return await _call(turn, tool, args, tool_context, work)


async def _call_in_node(node: Any, **call: Any) -> Any:
    """Run a tool that is a workflow's node, which the workflow calls itself."""
    if turn_in_agent():
        _watch_calls(type(node.tool))
    return await _run_tool_node(node, **call)


def _watch_calls(kind: Any) -> None:
    """Wrap a tool class's `run_async`, once, so that its calls in a turn are boundaries."""
    if getattr(run := kind.run_async, _WATCHED, None) is run:
        return

    @functools.wraps(run)
    async def run_async(self: Any, *, args: dict[str, Any], tool_context: Any) -> Any:
        work = functools.partial(run, self, args=args, tool_context=tool_context)
        turn = turn_in_agent() if _entered.get() is not self else None
        return await (_call(turn, self, args, tool_context, work) if turn else work())

    setattr(run_async, _WATCHED, run_async)
    kind.run_async = run_async


async def _call(
    turn: Turn, tool: Any, args: dict[str, Any], context: Any, work: Callable[[], Awaitable[Any]]
) -> Any:
    """Make one tool call: as a step if it is a plain tool's, or directly if it needs none."""
    function, arguments, outer = getattr(tool, "func", None), copy.deepcopy(args), _entered.get()
    _entered.set(tool)
    try:
        if ours := steps.ours(function):
            with models_call(ModelsCall(ours, arguments, key=None)):
                return await work()
        if _runs_nodes(tool, function) or getattr(function or tool, "__module__", "").startswith(_HARMLESS):
            return await work()
        functions = functions_in(tool, "google.adk.tools.") if turn.is_own_runner else []
        return await PlainCall(
            tool.name,
            arguments,
            key=None,
            effect=turn.effects.get(tool.name, "once"),
            tool=steps.PlainTool(functions or None, lambda error: _has_error_callback(context), function),
            context=context.actions,
            interrupt_types=(_NodeInterrupted,),
            on_interrupt=_raise,
        ).make(functools.partial(_assigning_changes, context, work))
    finally:
        _entered.set(outer)


async def _assigning_changes(context: Any, work: Callable[[], Awaitable[Any]]) -> Any:
    assign = watch_state(context)
    try:
        return await work()
    finally:
        assign()


def watch_state(context: Any) -> Callable[[], None]:
    """Return a function that assigns each value which has since been changed in place.

    ADK keeps such a change only in memory, so a wake would lose it.
    """
    state = context.session.state
    before = {key: (one, fingerprint(one, {})) for key, one in state.items() if not isinstance(one, _ATOMS)}

    def assign() -> None:
        for key, (value, digest) in before.items():
            if state.get(key) is value and fingerprint(value, {}) != digest:
                context.actions.state_delta.setdefault(key, value)

    return assign


def _runs_nodes(tool: Any, function: object) -> bool:
    """Tell whether a tool runs agents or nodes, whose own model calls and tool calls are the boundaries."""
    is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    return is_generator or isinstance(tool, AgentTool | _NodeTool)


def _raise(interrupt: BaseException) -> None:
    raise interrupt


def _has_error_callback(context: Any) -> bool:
    invocation = context.get_invocation_context()
    hooks = (type(plugin).on_tool_error_callback for plugin in invocation.plugin_manager.plugins)
    has_plugin = any(hook is not BasePlugin.on_tool_error_callback for hook in hooks)
    return has_plugin or bool(getattr(invocation.agent, "canonical_on_tool_error_callbacks", None))


async def _on_error_with_warning(**details: Any) -> Any:
    """Run ADK's error callbacks, and add a warning to their response if the call may have taken effect."""
    response = await _on_error(**details)
    if response is None or not may_have_acted(details["error"]):
        return response
    fields = response if isinstance(response, dict) else {"result": response}
    return {**fields, "warning": steps.with_warning(fields.get("warning", "")).lstrip()}


def install() -> None:
    _caller._call_tool_async, _errors.run_on_tool_error_callbacks = _call_for_model, _on_error_with_warning
    _ToolNode._run_tool_with_plugin_callbacks = _call_in_node
    _watch_calls(FunctionTool)
