"""This adapter journals runs of Pydantic AI: `Agent(..., name=, capabilities=[HibernateDurability()])`."""

# ruff: noqa: E402
from hibernate.contrib._extras import private, require

require("pydantic-ai")

import contextlib
import copy
import dataclasses
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from pydantic_ai import Agent, RunContext, RunUsage, ToolDenied
from pydantic_ai import durable_exec as durable
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.messages import ModelMessage, RetryPromptPart, ToolReturnPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, WrapperToolset

from hibernate.api.boundaries import receive, sleep
from hibernate.api.tools import Tool, current_call
from hibernate.contrib import _entry_points as entry_points
from hibernate.contrib import _format_1_runs as format_1
from hibernate.contrib import _pydantic_ai_errors as tool_errors
from hibernate.contrib import _pydantic_ai_tracing as tracing
from hibernate.contrib import _runs as runs
from hibernate.contrib import _steps as steps
from hibernate.contrib._inputs import as_texts, is_modules_definition, note_where_made, parts_of_definitions
from hibernate.contrib._runs import run_key
from hibernate.errors import BadArgument, Cancelled, Denied, SignalTimeout
from hibernate.model.manifest import Effect
from hibernate.runtime.handlers.calls.model_repeats import may_have_acted
from hibernate.runtime.state.context import current_copy
from hibernate.tasks.tracker import Dropped, framework_modules

__all__ = ["HibernateDurability", "run_key"]

_recording = private("pydantic_ai._enqueue", "recording_unit_side_effects")
_UNITS = "pydantic_ai.durable_exec._toolset"
_guarding = private(_UNITS, "guarding_run_context", "ctx", "unit_noun", "container_noun")
_apply = private("pydantic_ai.durable_exec._base", "apply_unit_side_effects", "ctx", "effects", "run_here")
private(durable.BaseDurabilityCapability, "_get_default_run_id_for_inputs", "self", "get_inputs")
private(durable.BaseDurabilityCapability, "_build_function_toolset", "self", "toolset")
private(durable.BaseDurabilityCapability, "_durable_run_context", "self", "ctx")

_CONTENT_FIELDS = ("content", "tool_name", "args")  # A part's other fields are its ids and times.
_INPUTS = (
    "instructions",
    "user_id",
    "metadata",
    "deferred_tool_results",
    "run_id",
    "spec",
    "conversation_id",
)

_begun: ContextVar[runs.Run] = ContextVar("hibernate_begun_run")
# The run's usage, and the copy that the current call adds to.
_usage: ContextVar[tuple[RunUsage, RunUsage] | None] = ContextVar("hibernate_usage", default=None)


class HibernateDurability(durable.BaseDurabilityCapability[AgentDepsT]):
    """A capability that journals a run's model requests and tool calls in an agent, and is idle elsewhere.

    A tool that is not a `@hibernate.tool` has the effect "once", unless `effects` gives its name another.
    The other options are those of every Pydantic AI durability capability.
    """

    engine_spec = durable.DurabilityEngineSpec(
        engine_name="hibernate",
        durable_unit_noun="step",
        durable_container_noun="hibernate agent",
        toolset_lifecycles={"function": "enter-always", "mcp": "enter-never", "dynamic": "enter-never"},
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        tool_call_result_upgrade_lenient=True,  # `handle.resolve()` gives a bare result.
        cancellation_error_types=(Cancelled,),
        control_flow_error_types=(Dropped,),
        _records_unit_failures=True,
    )
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        *,
        effects: Mapping[str, Effect] | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._effects = steps.check_effects(effects)

    @property
    def in_durable_context(self) -> bool:
        return steps.in_agent()

    def get_durable_operation_backend(self) -> durable.DurableOperationBackend[Any]:
        return _Backend(self.name, self._effects, self._is_agents_own)

    def _is_agents_own(self, toolset: object) -> bool:
        """Tell whether a hibernate agent made this toolset, whose tools then close over its variables."""
        return not (is_modules_definition(self.agent) or is_modules_definition(toolset))

    async def durable_sleep(self, seconds: float) -> None:
        await sleep(seconds)

    def external_event_waiter(self) -> durable.ExternalEventWaiter:
        return _SignalWaiter()

    async def _get_default_run_id_for_inputs(self, get_inputs: Callable[[], Any]) -> str | None:
        if not steps.in_agent():
            return None
        given = get_inputs()
        run = await self._begin_run(given["prompt"], given["messages"], given["deps"])
        _begun.set(run)
        return run.id

    async def _begin_run(self, prompt: object, messages: Sequence[ModelMessage], deps: object) -> runs.Run:
        agent: Any = self.agent
        more, own_deps = entry_points.keywords.get({}), runs.unless_inherited(deps)
        overriding = getattr(agent._override_instructions.get(), "value", None)

        def as_format_1() -> format_1.OldInputs:
            own, hints = _parts_of(agent), more.get("run_id") or more.get("metadata")
            given = [prompt, _contents_of(messages), more.get("conversation_id"), more.get("user_id")]
            added = [] if more.get("run_id") else _listed(more.get("instructions"))
            added += _listed(overriding)
            return format_1.OldInputs(given, own_deps, agent, own["instructions"], own["tools"], added, hints)

        inputs = {
            "prompt": prompt,
            "history": _contents_of(messages) or None,
            "deps": own_deps,
            "agent": agent,
        }
        inputs |= {name: more.get(name) for name in _INPUTS} | {"override": overriding}
        return await runs.begin_run(self.name, inputs, deps, as_format_1)

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return durable.conversation_id_from_run_id(run_id) if steps.in_agent() else None

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: Any) -> Any:
        if not steps.in_agent():
            return await super().wrap_run(ctx, handler=handler)
        if not ((run := _begun.get(None)) and run.id == ctx.run_id):  # The caller gave a `run_id=`.
            run = await self._begin_run(ctx.prompt, ctx.messages, ctx.deps)
        with runs.inside(run):
            return await super().wrap_run(ctx, handler=handler)

    async def before_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Warn the model of the failed calls that may have taken effect.

        It is done here, since any hook may have turned a tool's error into a result.
        """
        warned = runs.open_runs.get()[-1].warned if steps.in_agent() and runs.open_runs.get() else set()
        for part in request_context.messages[-1].parts if warned else ():
            if isinstance(part, ToolReturnPart | RetryPromptPart) and part.tool_call_id in warned:
                warned.remove(part.tool_call_id)
                part.content = steps.with_warning(part.content)
        return await super().before_model_request(ctx, request_context)

    def _durable_run_context(self, ctx: RunContext[AgentDepsT]) -> RunContext[AgentDepsT]:
        return _with_own_usage(super()._durable_run_context(ctx))

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT] | None:
        wrapped = super().get_wrapper_toolset(toolset)
        if steps.in_agent():
            toolset.apply(self._refuse_unjournalled)
        return wrapped

    def _refuse_unjournalled(self, leaf: AbstractToolset[AgentDepsT]) -> None:
        is_journalled = any(one.wrapped is leaf for one in self._toolsets_by_id.values())
        if leaf._executes_tools and not (is_journalled or isinstance(leaf, FunctionToolset)):
            raise BadArgument(
                f"A wake would make the calls of {type(leaf).__name__} again. Give the agent "
                "`DynamicToolset(lambda ctx: toolset, id=...)` instead, whose calls are journalled."
            )

    def _build_function_toolset(self, toolset: FunctionToolset[AgentDepsT]) -> Any:
        journalled = super()._build_function_toolset(toolset)
        return _OurTools(toolset, journalled)


@dataclasses.dataclass
class _OurTools(WrapperToolset[Any]):
    """Calls a toolset's own functions through `journalled`, and ours directly."""

    journalled: AbstractToolset[Any]

    @property
    def id(self) -> str | None:
        return self.wrapped.id

    def visit_and_replace(self, visitor: Any) -> AbstractToolset[Any]:
        return self

    async def get_tools(self, ctx: RunContext[Any]) -> Any:
        return await self.journalled.get_tools(ctx)

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        function = steps.ours(_function_of(tool))
        if not (steps.in_agent() and function):
            return await self.journalled.call_tool(name, tool_args, ctx, tool)
        if tool.tool_def.timeout or getattr(tool.toolset, "timeout", None):
            raise steps.refuse_timeout(name)
        with steps.at(ctx.run_step, ctx.tool_call_id):
            if not isinstance(function, Tool):
                return await self._call(name, tool_args, ctx, tool)
            # As for a plain tool, what it enqueues or emits reaches the run once it has been saved.
            with (
                _recording() as added,
                _guarding(ctx, unit_noun="step", container_noun="hibernate agent"),
                _keeping_usage(ctx, added) as kept,
                steps.calling(function, RunContext, ctx.deps, kept),
            ):
                result = await self._call(name, tool_args, _with_own_usage(ctx), tool)
        await _apply(ctx, kept.get().get("added"), run_here=set())
        return result

    async def _call(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        try:
            with _noting_errors(ctx):
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        except Denied as denial:
            return ToolDenied(str(denial))


class _Backend(durable.JournalCallableOperationBackend[Any]):
    """Runs each of Pydantic AI's durable operations as a step."""

    def __init__(self, agent: str, effects: Mapping[str, Effect], is_own: Callable[[object], bool]) -> None:
        config = durable.RoleBasedOperationConfig[Any](model={}, event={}, capability={}, tool={})
        super().__init__(agent_name=agent, config=config)
        self._effects, self._is_own = effects, is_own

    def bind(self, operation: Any) -> Any:
        return super().bind(dataclasses.replace(operation, cache_identity=self))

    def project(self, params: object) -> tuple[object, ...]:
        """Return the operation's parameters as its cache key, so that `execute` gets them whole."""
        return (params,)

    def execution_attempt(self) -> int:
        return current_call().attempt

    async def execute(
        self,
        *,
        operation_id: durable.DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[Any, ...],
        config: Any,
    ) -> object:
        (params,) = cache_key
        ctx = getattr(params, "ctx", None) or params.run_context
        key = (_our_run_id(ctx), ctx.run_step, ctx.tool_call_id) if ctx else ()
        match operation_id:
            case durable.ToolsetCallToolId():
                return await self._call_tool(params, body, key)
            case durable.CapabilityOperationId(capability_id=capability, operation=operation):
                given = _arguments_as_key(getattr(params, "arguments", getattr(params, "call", ())))
                effect = self._effects.get(name := f"{capability}.{operation}", "once")
                with _keeping_usage(ctx) as kept:
                    return await steps.step(
                        name, body, key=(key, given), effect=effect, context=ctx.deps, kept=kept
                    )
            case durable.ModelRequestId():
                return await steps.ask_model(name.replace("__", "."), body, key)
        return await steps.step(name.replace("__", "."), body, key=key)

    async def _call_tool(self, params: Any, body: Callable[[], Awaitable[object]], key: object) -> object:
        ctx, effect, tool = params.ctx, self._effects.get(params.name, "once"), getattr(params, "tool", None)
        function = _function_of(tool) if tool and self._is_own(tool.toolset) else None
        with _keeping_usage(ctx) as kept, _noting_errors(ctx):
            return await steps.step(
                params.name,
                tool_errors.raising(body) if effect == "once" else body,
                key=key,
                effect=effect,
                shown=params.tool_args,
                context=ctx.deps,
                plain_tool=steps.PlainTool(function, tool_errors.is_for_model),
                kept=kept,
            )


def _function_of(tool: Any) -> object:
    return getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)


@contextlib.contextmanager
def _keeping_usage(ctx: RunContext[Any], added: object = None) -> Iterator[steps.Kept[dict[str, Any]]]:
    """Give the call in this block a copy of the run's usage, so that its own share can be saved."""
    before, own = copy.deepcopy(ctx.usage), copy.deepcopy(ctx.usage)

    def changes() -> dict[str, Any]:
        return ({} if vars(own) == vars(before) else {"usage": own - before}) | (
            {"added": added} if added else {}
        )

    token, kept = _usage.set((ctx.usage, own)), steps.Kept(changes)
    try:
        yield kept
    finally:
        _usage.reset(token)
        if used := kept.get().get("usage"):
            ctx.usage.incr(used)


def _with_own_usage(ctx: RunContext[Any]) -> RunContext[Any]:
    usages = _usage.get()
    return dataclasses.replace(ctx, usage=usages[1]) if usages and usages[0] is ctx.usage else ctx


@contextlib.contextmanager
def _noting_errors(ctx: RunContext[Any]) -> Iterator[None]:
    """Remember a call that fails in this block if it may have taken effect, so that the model is warned."""
    try:
        yield
    except Exception as error:
        if may_have_acted(error) and runs.open_runs.get():
            runs.open_runs.get()[-1].warned.add(ctx.tool_call_id or "")
        raise


def _arguments_as_key(arguments: object) -> object:
    """Return what identifies a capability's operation among those at its place."""
    if any(run.is_format_1 for run in runs.open_runs.get()):
        return format_1.steady(format_1.texts(arguments, depth=1))
    # The framework's own objects, such as a request, hold new times on each wake.
    named = arguments if isinstance(arguments, dict) else {"arguments": arguments}
    users = {name: one for name, one in named.items() if not type(one).__module__.startswith("pydantic_ai.")}
    return as_texts(users, current_copy.get().host.resources.shared)


class _SignalWaiter(durable.ExternalEventWaiter):
    """Waits for an external event as a signal, whose name is the resume token."""

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[Any]], timeout: timedelta | None
    ) -> Any:
        async def draw() -> str:
            return f"resume-{uuid.uuid4()}"

        async def ask_in_unit() -> Any:
            with durable.durable_unit_scope():
                return await ask(token)

        token = await steps.step("resume_token", draw, key=name)
        if (answer := await steps.step("ask", ask_in_unit, key=token, effect="once")) is not None:
            return answer
        try:
            return await receive(token, timeout)
        except SignalTimeout as error:
            raise durable.ExternalEventError(str(error)) from error


def _our_run_id(of: RunContext[Any] | ModelMessage) -> str | None:
    return of.run_id if of.run_id and of.run_id.startswith(runs.RUN_PREFIX) else None


def _contents_of(messages: Sequence[ModelMessage]) -> list[object]:
    """Return what the messages say, as a run's input.

    A message from a journalled run is known by that run, since a replay writes its system prompt anew.
    """
    said: list[object] = []
    for message in messages:
        run = _our_run_id(message)
        parts = [part for part in message.parts if not (run and part.part_kind == "system-prompt")]
        said += [
            run and run.encode(),
            *([getattr(one, name, None) for name in _CONTENT_FIELDS] for one in parts),
        ]
    return said


def _parts_of(agent: Any) -> dict[str, list[object]]:
    """Return what counts among the inputs if no module holds the agent."""
    told = [one.instruction for one in agent._instructions]
    told += [*agent._system_prompts, *(one.function for one in agent._system_prompt_functions)]
    durability = HibernateDurability.from_agent(agent)
    toolsets = [one.wrapped for one in durability._toolsets_by_id.values()] if durability else []
    tools = [tool.function for one in toolsets for tool in getattr(one, "tools", {}).values()]
    makers = [one.toolset_func for one in toolsets if hasattr(one, "toolset_func")]
    return {"instructions": told, "tools": tools, "toolsets": makers}


def _listed(instructions: object) -> list[object]:
    return list(instructions) if isinstance(instructions, list | tuple) else [instructions]


framework_modules += ["pydantic_ai.", "pydantic_graph."]
steps.treat_as_definitions(AbstractAgent, Model, AbstractToolset)
note_where_made(Agent)
parts_of_definitions[Agent] = _parts_of
tracing.install()
for _method in ("run", "run_stream", "run_stream_events"):
    entry_points.save_stack_at(AbstractAgent, _method, HibernateDurability.from_agent)
entry_points.save_stack_at(Agent, "iter", HibernateDurability.from_agent)
