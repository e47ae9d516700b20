"""This adapter journals runs of the OpenAI Agents SDK. Call `install()` once, then `Runner.run` in an agent.

The SDK has a hook for its runner, but none for one model or tool call, and copies of the user's agents
would show in hooks and results. So `install` wraps some of its functions, and one minor version is supported.
"""

# ruff: noqa: E402
from hibernate.contrib._extras import private, require

require("openai-agents")

import asyncio
import contextlib
import copy
import copyreg
import functools
import json
import sys
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import agents
import agents.tool
from agents.items import RunItemBase
from agents.run import AgentRunner, set_default_agent_runner

from hibernate.api.tools import NOT_DONE, Tool
from hibernate.contrib import _entry_points as entry_points
from hibernate.contrib import _openai_agents_tracing as tracing
from hibernate.contrib import _runs as runs
from hibernate.contrib import _steps as steps
from hibernate.contrib._format_1_runs import OldInputs
from hibernate.contrib._inputs import is_modules_definition, note_where_made, parts_of_definitions
from hibernate.contrib._runs import run_key
from hibernate.errors import BadArgument, Denied, NotInAgent, UnsaveableState
from hibernate.model.manifest import Effect
from hibernate.runtime.handlers.calls.model_repeats import may_have_acted
from hibernate.snapshot.reducers import REDUCERS
from hibernate.tasks.tracker import current_tracker, framework_modules

__all__ = ["install", "run_key"]

_LOOP, _TOOLS = "agents.run_internal.run_loop", "agents.run_internal.tool_execution"
_DESCRIBE_FAILURE = "maybe_invoke_function_tool_failure_error_function"
_get_response = private(
    _LOOP,
    "get_response_with_retry",
    *[
        "get_response",
        "rewind",
        "retry_settings",
        "get_retry_advice",
        "previous_response_id",
        "conversation_id",
        "timeout",
        "replay_unsafe_request",
        "has_hosted_mcp",
        "reported_usage",
    ],
)
_stream_response = private(
    _LOOP,
    "stream_response_with_retry",
    *[
        "get_stream",
        "rewind",
        "retry_settings",
        "get_retry_advice",
        "previous_response_id",
        "conversation_id",
        "timeout",
        "failed_retry_attempts_out",
        "replay_unsafe_request",
        "has_hosted_mcp",
        "reported_usage",
        "on_failure",
    ],
)
_get_tools = private(_LOOP, "get_all_tools", "agent", "context_wrapper")
_start_streaming = private(
    "agents.run",
    "start_streaming",
    *[
        "starting_input",
        "streamed_result",
        "starting_agent",
        "max_turns",
        "hooks",
        "context_wrapper",
        "run_config",
        "error_handlers",
        "previous_response_id",
        "auto_previous_response_id",
        "conversation_id",
        "session",
        "run_state",
        "trace_workflow_name",
        "is_resumed_state",
        "sandbox_runtime",
    ],
)
_invoke = private(_TOOLS, "_invoke_function_tool_with_metadata", "function_tool", "context", "arguments")
_describe_failure = private(_TOOLS, _DESCRIBE_FAILURE, "function_tool", "context", "error")
_failure_function = private(
    agents.tool, "resolve_function_tool_failure_error_function", "function_tool", "context"
)
_HandlingErrors = private(agents.tool, "_FailureHandlingFunctionToolInvoker")
_usage_delta = private("agents.usage", "_usage_delta", "start", "end")
_call_session_method = private("agents.memory.session", "_call_session_method", "method", "wrapper", "...")
_get_session_wrapper = private("agents.memory.session", "_get_session_wrapper", "session", "wrapper")
_ApprovalKey = private("agents.run_context", "_FunctionToolApprovalKey")

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.error", "error")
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
    entry_points.save_stack_at(agents.Runner, "run")
    tracing.install()
    run_loop, tool_execution = vars(sys.modules[_LOOP]), vars(sys.modules[_TOOLS])
    vars(agents.run).update(start_streaming=_streamed_run)
    run_loop.update(get_response_with_retry=_model_call, stream_response_with_retry=_model_stream)
    run_loop.update(get_all_tools=_checked_tools)
    tool_execution.update(_invoke_function_tool_with_metadata=_tool_call)
    vars(agents.tool)[_DESCRIBE_FAILURE] = tool_execution[_DESCRIBE_FAILURE] = _failure_for_model


class _Runner(AgentRunner):
    """The SDK's runner, which in an agent journals a run and waits for the approvals that it asks for."""

    async def run(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if not steps.in_agent():
            return await super().run(starting_agent, input, **options)
        options = _adapted(options)
        async with _in_run(starting_agent, input, options.get("context"), options):
            result = await super().run(starting_agent, input, **options)
            while result.interruptions:
                result = await super().run(starting_agent, await _after_approvals(result, options), **options)
            return result

    def run_streamed(self, starting_agent: Any, input: Any, **options: Any) -> Any:
        if not steps.in_agent():
            return super().run_streamed(starting_agent, input, **options)
        options = _adapted(options)
        start: Any = functools.partial(super().run_streamed, starting_agent, **options)
        parts: list[Any] = [start(input)]

        async def stream_events() -> AsyncIterator[Any]:
            while True:
                async with contextlib.aclosing(type(parts[-1]).stream_events(parts[-1])) as events:
                    async for event in events:
                        yield event
                if not parts[-1].interruptions:
                    return
                parts.append(start(await _after_approvals(parts[-1], options)))
                parts[0].__dict__ = vars(parts[-1])  # The caller's result is now that of the resumed run.

        parts[0].stream_events = stream_events
        return parts[0]


def _adapted(options: dict[str, Any]) -> dict[str, Any]:
    """Return a run's options with its session journalled. Refuse a sandbox."""
    config = options.get("run_config")
    if config.get("sandbox") if isinstance(config, dict) else config and config.sandbox:
        raise BadArgument("A sandbox does not outlast a wake. Make this run inside a @hibernate.tool.")
    return options if options.get("session") is None else options | {"session": _Session(options["session"])}


@contextlib.asynccontextmanager
async def _in_run(agent: Any, input: Any, context: Any, options: Mapping[str, Any]) -> AsyncIterator[None]:
    """Begin a run, or recognise the saved one, and make the steps in this block belong to it."""
    context = context.context if isinstance(context, agents.RunContextWrapper) else context
    given = {
        "input": input._original_input if isinstance(input, agents.RunState) else input,
        "conversation_id": options.get("conversation_id"),
        "previous_response_id": options.get("previous_response_id"),
        "session": getattr(options.get("session"), "session_id", None),
    }
    own_context = runs.unless_inherited(context)

    def as_format_1() -> OldInputs:
        functions = [getattr(tool, "__wrapped__", None) for tool in agent.tools]
        told = [agent.instructions, agent.prompt]
        return OldInputs(list(given.values()), own_context, agent, told, functions)

    token = _agent_name.set(agent.name)
    try:
        inputs = given | {"context": own_context, "agent": agent}
        with runs.inside(await runs.begin_run(agent.name, inputs, context, as_format_1)):
            yield
    finally:
        _agent_name.reset(token)


async def _streamed_run(**run: Any) -> Any:
    if not steps.in_agent():
        return await _start_streaming(**run)
    async with _in_run(run["starting_agent"], run["starting_input"], run["context_wrapper"], run):
        return await _start_streaming(**run)


async def _after_approvals(result: Any, options: dict[str, Any]) -> agents.RunState[Any]:
    """Wait for a person to answer each of the SDK's own requests for approval. Return the state to resume."""
    state: agents.RunState[Any] = result.to_state()

    async def ask(item: agents.ToolApprovalItem) -> None:
        shown, nothing = _parsed(item.arguments), functools.partial(asyncio.sleep, 0)
        try:
            await steps.step(item.name or "", nothing, key=(item.call_id, shown), shown=shown, approval=True)
        except Denied as denial:
            state.reject(item, rejection_message=str(denial))
        else:
            state.approve(item)

    await asyncio.gather(*map(ask, result.interruptions))
    if isinstance(outer := options.get("context"), agents.RunContextWrapper) and state._context:
        state._context.usage = outer.usage  # An agent as a tool counts towards its caller's.
    return state


async def _ask_model(send: steps.Work[Any]) -> Any:
    return await steps.ask_model(f"{_agent_name.get()}.model", send)


async def _model_call(**request: Any) -> Any:
    send = functools.partial(_get_response, **request)
    return await (_ask_model(send) if steps.in_agent() else send())


def _model_stream(**request: Any) -> AsyncIterator[Any]:
    return (_journalled_stream if steps.in_agent() else _stream_response)(**request)


async def _journalled_stream(**request: Any) -> AsyncIterator[Any]:
    """Stream a model's answer as one step.

    Events pass at once, except for the last, which the run acts on and which waits until all are saved.
    """
    live, passed = asyncio.Queue[Any](), 0

    async def collect() -> list[Any]:
        events, has_ended = [], False
        async for event in _stream_response(**request):
            events.append(event)
            if not (has_ended := has_ended or event.type in _LAST_EVENTS):
                live.put_nowait(event)
        return events

    call = asyncio.create_task(_ask_model(collect))
    call.add_done_callback(live.put_nowait)
    try:
        while (event := await live.get()) is not call:
            passed += 1
            yield event
        for event in call.result()[passed:]:
            yield event
    finally:
        call.cancel()


async def _checked_tools(agent: Any, context: Any) -> Any:
    """Return an agent's tools, and refuse those whose calls cannot be journalled."""
    tools = await _get_tools(agent, context)
    if not steps.in_agent():
        return tools
    for tool in tools:
        if isinstance(tool, Tool):
            raise BadArgument(f"Give the agent `function_tool({tool.__name__})`, not the bare tool.")
        if isinstance(tool, _LOCAL_TOOLS) or (isinstance(tool, agents.ShellTool) and tool.executor):
            raise BadArgument(
                f"A wake would make the calls of {type(tool).__name__} again. Use a function tool instead."
            )
    return tools


async def _tool_call(*, function_tool: agents.FunctionTool, context: Any, arguments: str) -> Any:
    """Invoke a function tool. In an agent, a plain tool's call is made a step."""
    invoke = functools.partial(_invoke, context=context, arguments=arguments)
    if not steps.in_agent():
        return await invoke(function_tool=function_tool)
    function = steps.ours(getattr(function_tool, "__wrapped__", None))
    with steps.at(context.tool_call_id):
        if not (function_tool._is_agent_tool or function):
            with _keeping_usage(context) as kept:
                return await invoke(function_tool=_journalled(function_tool, context, kept))
        if function_tool.timeout_seconds is not None:
            raise steps.refuse_timeout(function_tool.name)
        if not isinstance(function, Tool):
            return await invoke(function_tool=function_tool)
        with (
            _keeping_usage(context) as kept,
            steps.calling(function, agents.RunContextWrapper, context.context, kept),
        ):
            return await invoke(function_tool=function_tool)


@contextlib.contextmanager
def _keeping_usage(context: Any) -> Iterator[steps.Kept[agents.Usage | None]]:
    """Give the call in this block a copy of the run's usage, so that its own share can be saved."""
    whole = context.usage
    before = copy.copy(whole)
    own = context.usage = copy.copy(whole)
    own.request_usage_entries = list(whole.request_usage_entries)
    count = len(own.request_usage_entries)

    def share() -> agents.Usage | None:
        used: agents.Usage = _usage_delta(before, own)
        used.request_usage_entries = own.request_usage_entries[count:]
        return None if used == agents.Usage() else used

    try:
        yield (kept := steps.Kept(share))
    finally:
        context.usage = whole
        if used := kept.get():
            whole.add(used)


def _journalled(tool: agents.FunctionTool, context: Any, kept: steps.Kept[Any]) -> agents.FunctionTool:
    """Return a copy of a plain tool whose call is a step.

    The step lies inside the SDK's handling of errors, which would otherwise hide an unknown outcome.
    """
    is_of_module = is_modules_definition(tool) or is_modules_definition(context.agent)
    body = _function_of(tool)
    function = None if is_of_module else body
    tool, effect, timeout = copy.copy(tool), _effects.get(tool.name, "once"), None
    if effect == "once":
        timeout, tool.timeout_seconds = tool.timeout_seconds, None
    handles_errors = isinstance(tool.on_invoke_tool, _HandlingErrors)
    owner, attribute = (
        (tool.on_invoke_tool, "_invoke_tool_impl") if handles_errors else (tool, "on_invoke_tool")
    )
    invoke = getattr(owner, attribute)
    shows_model = handles_errors and _failure_function(tool, context) is not None
    plain = steps.PlainTool(function, lambda error: shows_model, body)

    @functools.wraps(invoke)
    async def as_step(given: Any, arguments: str) -> Any:
        work, shown = functools.partial(invoke, given, arguments), _parsed(arguments)
        return await steps.step(
            tool.name,
            work,
            effect=effect,
            shown=shown,
            context=context.context,
            timeout=timeout,
            plain_tool=plain,
            kept=kept,
        )

    setattr(owner, attribute, as_step)
    return tool


async def _failure_for_model(*, error: BaseException, **call: Any) -> str | None:
    """Return what the model is told of a tool's error, or None if the error is to be raised instead."""
    if tracker := current_tracker():
        if tracker.dropped or isinstance(error, BadArgument | NotInAgent | UnsaveableState):
            return None
        if isinstance(error, Denied):
            return str(error)
    text: str | None = await _describe_failure(error=error, **call)
    return steps.with_warning(text) if text is not None and may_have_acted(error) else text


def _function_of(tool: agents.FunctionTool) -> object:
    """Return the user's function, if the tool has one."""
    is_by_hand = not isinstance(tool.on_invoke_tool, _HandlingErrors)
    return tool.on_invoke_tool if is_by_hand else getattr(tool, "__wrapped__", None)


def _is_invalid_call(error: BaseException) -> bool:
    return isinstance(error, agents.ModelBehaviorError) and steps.is_raised_by(error, "agents")


def _parsed(arguments: str | None) -> dict[str, Any]:
    try:
        return {**json.loads(arguments or "{}")}
    except (ValueError, TypeError):
        return {"arguments": arguments}


class _Session:
    """A session whose calls are steps, so a replay gets the history as it was and adds nothing twice."""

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
    """Pickle one of the SDK's objects without its weak references and its fields for resuming.

    Each weak reference only doubles another field, and the rest serves only an interrupted run.
    """
    fields = {
        name: None if isinstance(field, weakref.ref) or name in _FOR_RESUMING else field
        for name, field in vars(value).items()
    }
    return copyreg.__newobj__, (type(value),), fields  # type: ignore[attr-defined]


framework_modules += ["agents.", __name__]
steps.treat_as_definitions(
    agents.AgentBase,
    agents.Model,
    agents.FunctionTool,
    agents.InputGuardrail,
    agents.OutputGuardrail,
    agents.ToolInputGuardrail,
    agents.ToolOutputGuardrail,
)
steps.treat_as_control_flow(_is_invalid_call)
note_where_made(agents.Agent)
note_where_made(agents.FunctionTool)
parts_of_definitions[agents.FunctionTool] = lambda tool: {"name": tool.name, "function": _function_of(tool)}
parts_of_definitions[agents.Agent] = lambda agent: {
    name: getattr(agent, name) for name in ("instructions", "prompt", "tools", "handoffs")
}
REDUCERS.update(dict.fromkeys((agents.Agent, agents.RunResult, *RunItemBase.__subclasses__()), _reduce))
REDUCERS[_ApprovalKey] = lambda key: (_ApprovalKey._from_serialized, (str(key),))
