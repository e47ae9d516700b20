"""Turn the calls of LangChain's tools in a `run_graph` into boundaries. Elsewhere they are unchanged."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import inspect
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from langchain_core import tools
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config, run_in_executor, var_child_runnable_config
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume
from langgraph.prebuilt import ToolNode, tool_node
from pydantic import ValidationError

from hibernate.api.boundaries import boundary_handler_in_tool
from hibernate.api.tools import Tool, running_call
from hibernate.contrib import _steps as steps
from hibernate.contrib._extras import private
from hibernate.contrib._langgraph.run import (
    SCRATCHPAD,
    CallsScratchpad,
    GraphRun,
    configurable,
    node_names,
    run_of_task,
)
from hibernate.contrib._lending import ModelsCall, models_call
from hibernate.contrib._own_functions import functions_in
from hibernate.contrib._plain_tools import PlainCall, from_thread, on_agents_loop
from hibernate.errors import BadArgument
from hibernate.runtime.handlers.calls.model_repeats import may_have_acted
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.tasks.tracker import current_tracker, framework_modules

framework_modules += [__name__]

_SEND, _RESUMING = "__pregel_send", "__pregel_resuming"

_interrupt_id = private("langgraph.types", "_interrupt_id", "ns", "answered")
_arun_one = private(ToolNode, "_arun_one", "self", "call", "input_type", "tool_runtime")
_run_one = private(ToolNode, "_run_one", "self", "call", "input_type", "tool_runtime")
_without_injected = private(tools.BaseTool, "_filter_injected_args", "self", "tool_input")
_format_output = private(
    tools.base, "_format_output", "content", "artifact", "tool_call_id", "name", "status"
)
_infer_handled_types = private(tool_node, "_infer_handled_types", "handler")

_node: contextvars.ContextVar[ToolNode | None] = contextvars.ContextVar("hibernate_node", default=None)
_entered: contextvars.ContextVar[object] = contextvars.ContextVar("hibernate_tool", default=None)
_handled: contextvars.ContextVar[list[BaseException]] = contextvars.ContextVar("hibernate_handled")


class HandledError(Exception):
    """A tool's `handle_tool_error` made a result of the error that is this one's cause."""


def _is_control_flow(error: BaseException) -> bool:
    """Tell whether an error means that its tool did nothing.

    A `ToolException` that was raised in place of another error is judged by that one.
    """
    if isinstance(error, ValidationError):
        return is_invalid_resume(error) or steps.is_raised_by(
            error, "langchain_core", "pydantic", "concurrent"
        )
    is_refusal = isinstance(error, tools.ToolException) and not (error.__cause__ or error.__context__)
    return is_refusal or isinstance(error, GraphBubbleUp)


async def _call_in_node(node: ToolNode, call: Any, input_type: Any, tool_runtime: Any) -> Any:
    """Make one of a `ToolNode`'s calls, in a namespace of its own."""
    if not (steps.in_agent() and (run := run_of_task())):
        return await _arun_one(node, call, input_type, tool_runtime)

    async def work() -> Any:
        with in_own_namespace(run, tool_runtime.config, name) as config:
            own = dataclasses.replace(tool_runtime, config=config)
            if node._wrap_tool_call and not node._awrap_tool_call:  # On the event loop, it could not wait.
                return await run_in_executor(config, _run_one, node, call, input_type, own)
            return await _arun_one(node, call, input_type, own)

    _node.set(node)  # Each call has a task of its own.
    name = name_of_call(run, call["name"], call["args"])
    return await _among_concurrent_calls(run, work)


async def _among_concurrent_calls(run: GraphRun, work: Callable[[], Awaitable[Any]]) -> Any:
    """Await one tool call. If it raises, wait for the task's other calls, and gather their interrupts.

    `gather` would leave the other calls running, and the node's next attempt would make them again. It would
    also show only the first interrupt.
    """
    calls = run.concurrent_calls()
    number, calls.begun, calls.count = calls.begun, calls.begun + 1, calls.count + 1
    calls.ended.clear()
    try:
        try:
            await asyncio.sleep(0)  # So that the others have begun.
            return await work()
        except GraphInterrupt as interrupt:
            calls.interrupts[number] = list(interrupt.args[0])
            raise
        finally:
            calls.count -= 1
            if not calls.count:
                calls.ended.set()
    except Exception as error:
        await calls.ended.wait()
        if isinstance(error, GraphInterrupt):
            error.args = (tuple(one for _, each in sorted(calls.interrupts.items()) for one in each),)
        raise


def name_of_call(run: GraphRun, tool: str, arguments: object) -> str:
    """Return a name for a call that is the same on every wake.

    It is all digits, which LangGraph takes for the number of a subgraph.
    """
    digest = fingerprint((tool, arguments), {})
    return str(int(hashlib.sha256(f"{digest} {run.occurrence(digest)}".encode()).hexdigest()[:20], 16))


@contextlib.contextmanager
def in_own_namespace(
    run: GraphRun, config: RunnableConfig, name: str, *, goes_on: bool = False
) -> Iterator[Any]:
    """Yield a config that gives a call's interrupts ids of their own.

    LangGraph would otherwise hand out its task's answers in turn. Pass `goes_on` for a call that has waited.
    """
    given = config["configurable"]
    namespace, outer, answers = f"{given['checkpoint_ns']}|{name}", given[SCRATCHPAD], list[Any]()
    while (id := _interrupt_id(namespace, len(answers))) in run.answers:
        answers.append(run.answers[id])
    scratchpad = CallsScratchpad(
        step=outer.step,
        stop=outer.stop,
        call_counter=outer.call_counter,
        interrupt_counter=itertools.count().__next__,
        subgraph_counter=itertools.count().__next__,
        get_null_resume=_refuse_after_inner_effect,
        resume=answers,
        of_task=getattr(outer, "of_task", outer),
    )

    def send(writes: Any) -> None:
        given[_SEND]([write for write in writes if write[0] != "__resume__"])

    changes = {"checkpoint_ns": namespace, SCRATCHPAD: scratchpad, _SEND: send}
    own: RunnableConfig = {**config, "configurable": given | changes | ({_RESUMING: True} if goes_on else {})}
    token = var_child_runnable_config.set(own)
    try:
        yield own
    finally:
        with contextlib.suppress(ValueError):  # It is being closed as garbage, in another context.
            var_child_runnable_config.reset(token)


def _refuse_after_inner_effect(consume: bool = False) -> None:
    """Refuse an `interrupt()` that follows an effect in a tool.

    `interrupt()` calls this just before it raises.
    """
    inner = getattr(running_call.get(None), "_inner", None)
    if boundary_handler_in_tool.get() is None and getattr(inner, "made_any", False):
        raise BadArgument(
            "A @hibernate.tool cannot call interrupt() after another tool's effect, which it would repeat. "
            "Ask first, or make it @hibernate.resumable."
        )


@dataclasses.dataclass
class _Call:
    """One call of a LangChain tool, which wraps either a hibernate tool or a plain function."""

    run: GraphRun
    tool: tools.BaseTool
    input: Any
    config: RunnableConfig
    id: str | None
    invoke: Callable[[RunnableConfig], Awaitable[Any]]
    _answers_used: Counter[str] = dataclasses.field(default_factory=Counter)

    async def make(self) -> Any:
        tool, given = self.tool, self.input
        arguments = _without_injected(tool, given) if isinstance(given, dict) else {"input": given}
        name = name_of_call(self.run, tool.name, arguments)
        ours = steps.ours(_function_of(tool))
        call = functools.partial(self._call_ours, ours) if ours else self._call_plain
        return await _among_concurrent_calls(self.run, lambda: call(name, arguments))

    async def _call_ours(self, function: object, name: str, arguments: dict[str, Any]) -> Any:
        _entered.set(self.tool)
        try:
            for number in itertools.count():
                asked = ModelsCall(function, arguments, key=(name, number))
                with in_own_namespace(self.run, self.config, name) as config, models_call(asked):
                    try:
                        return await self.invoke(config)
                    except GraphInterrupt as interrupt:
                        if not isinstance(function, Tool):
                            raise
                        self._raise_unless_answered(interrupt)
        finally:
            _entered.set(None)

    async def _call_plain(self, name: str, arguments: dict[str, Any]) -> Any:
        run, tool = self.run, self.tool

        async def work() -> Any:
            _handled.set(handled := list[BaseException]())
            _entered.set(tool)
            with in_own_namespace(run, self.config, name, goes_on=call.has_waited) as config:
                result = await self.invoke(config)
            if handled:
                raise HandledError(result) from handled[-1]
            return result

        functions = functions_in(tool, "langchain_core.") if run.is_own_graph else []
        runtime = self.config["configurable"].get("__pregel_runtime")
        call = PlainCall(
            tool.name,
            arguments,
            key=name,
            effect=run.effects.get(tool.name, "once"),
            tool=steps.PlainTool(functions or None, _shows_model, _function_of(tool)),
            context=getattr(runtime, "context", None),
            interrupt_types=(GraphInterrupt,),
            on_interrupt=self._raise_unless_answered,
            where=_where,
        )
        try:
            result = await call.make(work)
        except HandledError as error:
            result = _warned(error.args[0]) if may_have_acted(error) else error.args[0]
        if self.id and isinstance(result, ToolMessage):  # A node that runs again may draw another id.
            result.tool_call_id = self.id
        return _format_output(result, None, self.id, tool.name, "success")  # `resolve` gives a bare result.

    def _raise_unless_answered(self, interrupt: GraphInterrupt) -> None:
        """Raise the interrupt, unless it has an answer that this call has not used yet."""
        ids = [one.id for one in interrupt.args[0]]
        if not (new := [id for id in ids if self.run.times_answered[id] > self._answers_used[id]]):
            raise interrupt
        self._answers_used.update(new)


def _function_of(tool: tools.BaseTool) -> object:
    return getattr(tool, "coroutine", None) or getattr(tool, "func", None)


def _where() -> tuple[str, object]:
    """Return a name for the current task that survives a restart of its subgraph, and its present attempt."""
    config, about = configurable(), (var_child_runnable_config.get() or {}).get("metadata", {})
    place = f"{node_names(config)} {about.get('langgraph_step')} {about.get('langgraph_path')}"
    return place, config.get(SCRATCHPAD)


def _shows_model(error: Exception) -> bool:
    """Tell whether the current `ToolNode` would pass this error to the model."""
    if isinstance(error, HandledError):
        return True
    if (node := _node.get()) is None:
        return False
    handler: Any = node._handle_tool_errors
    if isinstance(error, ValidationError) or node._wrap_tool_call or node._awrap_tool_call:
        return True
    if handler is inspect.signature(ToolNode).parameters["handle_tool_errors"].default:
        return False
    if isinstance(handler, type | tuple):
        return isinstance(error, handler)
    return isinstance(error, _infer_handled_types(handler)) if callable(handler) else bool(handler)


def _warned(result: Any) -> Any:
    if isinstance(result, ToolMessage):
        return result.model_copy(update={"content": _warned(result.content)})
    return [*result, steps.with_warning("")] if isinstance(result, list) else steps.with_warning(result)


def _with_warning(handle: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that makes an error into what the model is told."""

    @functools.wraps(handle)
    def tell(e: BaseException, *, flag: Any) -> Any:
        _handled.get([]).append(e)
        causes = (e, e.__cause__) if e.__cause__ else (e,)
        text = handle(e, flag=flag)
        return _warned(text) if any(map(may_have_acted, causes)) else text

    return tell


def _run_for(tool: tools.BaseTool) -> GraphRun | None:
    """Return the run in which this tool's call is to be a boundary, or None if it is in one already."""
    is_new = steps.in_agent() and _entered.get() is not tool
    return run_of_task() if is_new else None


def _config_for(config: RunnableConfig | None) -> RunnableConfig:
    """Return a tool's config on top of its task's, which a config that a node makes may leave out."""
    whole = ensure_config(config)
    return {**whole, "configurable": configurable() | whole.get("configurable", {})}


def _as_boundary_ainvoke(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a tool class's `ainvoke` so that it is a boundary.

    Without a coroutine, the original goes to `run` in a thread, where the agent could not hibernate.
    """

    @functools.wraps(original)
    async def ainvoke(self: Any, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if not (run := _run_for(self)):
            return await original(self, input, config, **kwargs)
        is_call = isinstance(input, dict) and input.get("type") == "tool_call"
        given, id = (input["args"], input.get("id")) if is_call else (input, None)
        call = _Call(
            run, self, given, _config_for(config), id, lambda own: original(self, input, own, **kwargs)
        )
        return await on_agents_loop(call.make())

    return ainvoke


_arun: Callable[..., Any] = tools.BaseTool.arun
_run: Callable[..., Any] = tools.BaseTool.run


@functools.wraps(_arun)
async def _arun_as_boundary(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    if not (run := _run_for(self)):
        return await _arun(self, tool_input, *args, **kwargs)

    async def invoke(config: RunnableConfig) -> Any:
        return await _arun(self, tool_input, *args, **kwargs | {"config": config})

    config = _config_for(kwargs.get("config"))
    return await on_agents_loop(
        _Call(run, self, tool_input, config, kwargs.get("tool_call_id"), invoke).make()
    )


@functools.wraps(_run)
def _run_as_boundary(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
    run, tracker = _run_for(self), current_tracker()
    if run is None or tracker is None or steps.ours(getattr(self, "coroutine", None)):
        return _run(self, tool_input, *args, **kwargs)
    if asyncio._get_running_loop() is tracker.loop:
        if run.effects.get(self.name) == "read":
            return _run(self, tool_input, *args, **kwargs)
        raise BadArgument(
            f"An async node cannot record `{self.name}.invoke()`. Write `await {self.name}.ainvoke(...)`."
        )

    async def invoke(config: RunnableConfig) -> Any:
        # Not in the shared pool, which nodes that wait for their tools may have filled.
        pool = concurrent.futures.ThreadPoolExecutor(1)
        work = functools.partial(_run, self, tool_input, *args, **kwargs | {"config": config})
        try:
            return await tracker.loop.run_in_executor(pool, contextvars.copy_context().run, work)
        finally:
            pool.shutdown(wait=False)

    call = _Call(run, self, tool_input, _config_for(kwargs.get("config")), kwargs.get("tool_call_id"), invoke)
    return from_thread(tracker, call.make())


def install() -> None:
    steps.treat_as_control_flow(_is_control_flow)
    ToolNode._arun_one = _call_in_node  # type: ignore[method-assign, assignment]
    tools.BaseTool.arun, tools.BaseTool.run = _arun_as_boundary, _run_as_boundary  # type: ignore[method-assign]
    for kind in (tools.StructuredTool, tools.Tool):
        kind.ainvoke = _as_boundary_ainvoke(kind.ainvoke)  # type: ignore[method-assign]
    for module, name in (
        (tool_node, "_handle_tool_error"),
        (tools.base, "_handle_tool_error"),
        (tools.base, "_handle_validation_error"),
    ):
        setattr(module, name, _with_warning(private(module, name, "e", "flag")))
