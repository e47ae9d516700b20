"""The OpenAI Agents SDK on the journal: call `install()` once, then `Runner.run` in a hibernate agent.

The SDK has a hook for its runner, but none for one model or tool call, and copies of the user's agents
would show in hooks and results. So `install` wraps four of its functions, and one minor version is supported.
"""

# ruff: noqa: E402
from hibernate.contrib._extras import require

require("openai-agents")

import asyncio
import copy
import copyreg
import functools
import json
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import agents
import agents.tool
from agents.items import RunItemBase
from agents.memory.session import _call_session_method, _get_session_wrapper
from agents.run import AgentRunner, set_default_agent_runner
from agents.run_context import _FunctionToolApprovalKey
from agents.run_internal import run_loop, tool_execution

from hibernate.contrib import _steps as steps
from hibernate.errors import BadArgument, Denied, NotInAgent, UnsaveableState
from hibernate.runtime.branches import current_branches, framework_modules
from hibernate.runtime.tools import NOT_DONE, Tool
from hibernate.snapshot.manifest import Effect
from hibernate.snapshot.reducers import REDUCERS

__all__ = ["install"]

_sdk: Any = run_loop, tool_execution
_get_response, _get_tools = _sdk[0].get_response_with_retry, _sdk[0].get_all_tools
_invoke, _describe_failure = (
    agents.tool._invoke_function_tool_with_metadata,
    agents.tool.maybe_invoke_function_tool_failure_error_function,
)
_LOCAL_TOOLS = (agents.ComputerTool, agents.CustomTool, agents.ApplyPatchTool, agents.LocalShellTool)
_FOR_RESUMING = ("_last_processed_response", "_current_step_for_state", "_function_approval_identity")

_effects: dict[str, Effect] = {}
_agent_name: ContextVar[str] = ContextVar("hibernate_openai_agent")


def install(*, effects: Mapping[str, Effect] | None = None) -> None:
    """Journal every `Runner.run` in a hibernate agent. Runs elsewhere stay as they are.

    A tool that is not a `@hibernate.tool` has the effect "once", unless `effects` gives its name another.
    """
    _effects.update(steps.check_effects(effects))
    set_default_agent_runner(_Runner())
    vars(run_loop).update(get_response_with_retry=_model_call, get_all_tools=_checked_tools)
    vars(tool_execution).update(_invoke_function_tool_with_metadata=_tool_call)
    for module in (agents.tool, tool_execution):
        vars(module).update(maybe_invoke_function_tool_failure_error_function=_failure_for_model)


class _Runner(AgentRunner):
    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if not steps.in_agent():
            return await super().run(starting_agent, input, **options)
        if options.get("session") is not None:
            options["session"] = _Session(options["session"])
        context = options.get("context")
        context = context.context if isinstance(context, agents.RunContextWrapper) else context
        prompt = input[-1:] if isinstance(input, list) else input if isinstance(input, str) else None
        token = _agent_name.set(starting_agent.name)
        try:
            with steps.at(await steps.begin_run(starting_agent.name, prompt, context)):
                result = await super().run(starting_agent, input, **options)
                while result.interruptions:
                    state = result.to_state()
                    await asyncio.gather(*(_ask(state, item) for item in result.interruptions))
                    result = await super().run(starting_agent, state, **options)
                return result
        finally:
            _agent_name.reset(token)

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if steps.in_agent():
            raise BadArgument(
                "A streamed run cannot be journalled. In a hibernate agent use `await Runner.run(...)`, and "
                "`as_tool()` without on_stream=. To show progress, call hibernate.emit() from hooks."
            )
        return super().run_streamed(starting_agent, input, **options)


async def _ask(state: agents.RunState[Any], item: agents.ToolApprovalItem) -> None:
    shown, nothing = _parsed(item.arguments), functools.partial(asyncio.sleep, 0)
    try:
        await steps.step(item.name or "tool", nothing, key=("ask", item.call_id), shown=shown, approval=True)
    except Denied as denial:
        state.reject(item, rejection_message=str(denial))
    else:
        state.approve(item)


async def _model_call(**request: Any) -> Any:
    send = functools.partial(_get_response, **request)
    return await (steps.step(f"{_agent_name.get()}.model", send) if steps.in_agent() else send())


async def _checked_tools(agent: Any, context: Any) -> Any:
    tools = await _get_tools(agent, context)
    for tool in tools if steps.in_agent() else ():
        if isinstance(tool, Tool):
            raise BadArgument(f"Give the agent `function_tool({tool.__name__})`, not the bare tool.")
        if isinstance(tool, _LOCAL_TOOLS) or (isinstance(tool, agents.ShellTool) and tool.executor):
            raise BadArgument(
                f"A wake would make the calls of {type(tool).__name__} again. Use a function tool instead."
            )
    return tools


async def _tool_call(*, function_tool: agents.FunctionTool, context: Any, arguments: str) -> Any:
    invoke = functools.partial(_invoke, context=context, arguments=arguments)
    if not steps.in_agent():
        return await invoke(function_tool=function_tool)
    function = steps.ours(getattr(function_tool, "__wrapped__", None))
    with steps.at(context.tool_call_id):
        if not (function_tool._is_agent_tool or function):
            return await invoke(function_tool=_journalled(function_tool, context))
        if function_tool.timeout_seconds is not None:
            raise steps.refuse_timeout(function_tool.name)
        with steps.calling(function, agents.RunContextWrapper, context.context):
            return await invoke(function_tool=function_tool)


def _journalled(tool: agents.FunctionTool, context: Any) -> agents.FunctionTool:
    """A copy whose step lies inside the SDK's handling of errors, which would hide an unknown outcome."""
    tool, effect, timeout = copy.copy(tool), _effects.get(tool.name, "once"), None
    if effect == "once":
        timeout, tool.timeout_seconds = tool.timeout_seconds, None
    handles_errors = isinstance(tool.on_invoke_tool, agents.tool._FailureHandlingFunctionToolInvoker)
    owner, attribute = (
        (tool.on_invoke_tool, "_invoke_tool_impl") if handles_errors else (tool, "on_invoke_tool")
    )
    invoke = getattr(owner, attribute)

    @functools.wraps(invoke)
    async def as_step(given: Any, arguments: str) -> Any:
        work, shown = functools.partial(invoke, given, arguments), _parsed(arguments)
        return await steps.step(
            tool.name, work, effect=effect, shown=shown, context=context.context, timeout=timeout
        )

    setattr(owner, attribute, as_step)
    return tool


async def _failure_for_model(*, error: BaseException, **call: Any) -> str | None:
    """None raises it instead."""
    if branches := current_branches():
        if branches.dropped or isinstance(error, BadArgument | NotInAgent | UnsaveableState):
            return None
        if isinstance(error, Denied):
            return str(error)
    return await _describe_failure(error=error, **call)


def _parsed(arguments: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(arguments or "{}")}
    except (ValueError, TypeError):
        return {"arguments": arguments}


class _Session:
    """A replay gets the history as it was when the run began, and adds nothing to it twice."""

    def __init__(self, session: Any) -> None:
        if isinstance(session, agents.OpenAIConversationsSession) or hasattr(session, "run_compaction"):
            raise BadArgument(
                f"{type(session).__name__} cannot be journalled. Use a session that only stores items, or "
                "pass `result.to_input_list()` to the next run."
            )
        self._session, self.session_id = session, session.session_id
        self.session_settings = getattr(session, "session_settings", None)

    async def get_items(self, limit: int | None = None, *, wrapper: Any = None) -> Any:
        limits = () if limit is None else (limit,)
        return await steps.step("session.get_items", self._work("get_items", wrapper, *limits))

    async def add_items(self, items: list[Any], *, wrapper: Any = None) -> None:
        async def find() -> Any:
            return None if await self._work("get_items", wrapper, len(items))() == items else NOT_DONE

        work = self._work("add_items", wrapper, items)
        await steps.step("session.add_items", work, effect="once", reconcile=find)

    async def pop_item(self, *, wrapper: Any = None) -> Any:
        return await steps.step("session.pop_item", self._work("pop_item", wrapper), effect="once")

    async def clear_session(self, *, wrapper: Any = None) -> None:
        await steps.step("session.clear", self._work("clear_session", wrapper), effect="idempotent")

    def _work(self, method: str, wrapper: Any, *args: Any) -> steps.Work[Any]:
        wrapper = _get_session_wrapper(self._session, wrapper)
        return functools.partial(_call_session_method, getattr(self._session, method), *args, wrapper=wrapper)


def _reduce(value: Any) -> Any:
    """Each weak reference doubles a field, and the rest that is left out serves only an interrupted run."""
    fields = {
        name: None if isinstance(field, weakref.ref) or name in _FOR_RESUMING else field
        for name, field in vars(value).items()
    }
    return copyreg.__newobj__, (type(value),), fields  # type: ignore[attr-defined]


framework_modules.append("agents.")
steps.treat_as_definitions(
    agents.AgentBase,
    agents.Model,
    agents.FunctionTool,
    agents.InputGuardrail,
    agents.OutputGuardrail,
    agents.ToolInputGuardrail,
    agents.ToolOutputGuardrail,
)
REDUCERS.update(dict.fromkeys((agents.Agent, agents.RunResult, *RunItemBase.__subclasses__()), _reduce))
REDUCERS[_FunctionToolApprovalKey] = lambda key: (_FunctionToolApprovalKey._from_serialized, (str(key),))
