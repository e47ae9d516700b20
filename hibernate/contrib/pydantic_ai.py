"""Pydantic AI on the journal: `Agent(..., name=, capabilities=[HibernateDurability()])`."""

# ruff: noqa: E402
from hibernate.contrib._extras import require

require("pydantic-ai")

import dataclasses
import sys
import traceback
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from pydantic_ai import RunContext, ToolDenied
from pydantic_ai import durable_exec as durable
from pydantic_ai.agent import AbstractAgent, EventStreamHandler
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, WrapperToolset

from hibernate.contrib import _steps as steps
from hibernate.contrib._inputs import Inputs
from hibernate.contrib._texts import steady, texts
from hibernate.errors import BadArgument, Cancelled, Denied, SignalTimeout
from hibernate.runtime.boundaries import receive, sleep
from hibernate.runtime.branches import Dropped, framework_modules
from hibernate.runtime.tools import current_call
from hibernate.snapshot.manifest import Effect

__all__ = ["HibernateDurability"]

framework_modules += ["pydantic_ai.", "pydantic_graph."]
steps.treat_as_definitions(AbstractAgent, Model, AbstractToolset)

_SAYING = ("content", "tool_name", "args")  # A part's other fields are its ids and times.


class HibernateDurability(durable.BaseDurabilityCapability[AgentDepsT]):
    """In a hibernate agent, journals a run's model requests and tool calls. Elsewhere it does nothing.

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
        return _Backend(self.name, self._effects)

    async def durable_sleep(self, seconds: float) -> None:
        await sleep(seconds)

    def external_event_waiter(self) -> durable.ExternalEventWaiter:
        return _SignalWaiter()

    async def _get_default_run_id_for_inputs(self, get_inputs: Callable[[], Any]) -> str | None:
        if not steps.in_agent():
            return None
        inputs, more = get_inputs(), _arguments_of_run()
        given = inputs["prompt"], _said(inputs["messages"]), inputs["conversation_id"], more.get("user_id")
        return await self._begin_run(given, inputs["deps"], more.get("instructions"), inputs["metadata"])

    async def _begin_run(self, given: object, deps: object, instructions: object, hints: object) -> str:
        agent: Any = self.agent
        own = [one.instruction for one in agent._instructions]
        own += [*agent._system_prompts, *(one.function for one in agent._system_prompt_functions)]
        added = _listed(instructions) + _listed(getattr(agent._override_instructions.get(), "value", None))
        toolsets = (getattr(one.wrapped, "tools", {}) for one in self._toolsets_by_id.values())
        functions = [tool.function for tools in toolsets for tool in tools.values()]
        inputs = Inputs(given, steps.unless_inherited(deps), agent, own, functions, added, hints)
        return await steps.begin_run(self.name, inputs)

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return durable.conversation_id_from_run_id(run_id) if steps.in_agent() else None

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: Any) -> Any:
        if not steps.in_agent():
            return await super().wrap_run(ctx, handler=handler)
        if not (run := _our_run_id(ctx)):  # The caller's own `run_id=` may be random.
            given = ctx.prompt, _said(ctx.messages), ctx.user_id
            run = await self._begin_run(given, ctx.deps, None, ctx.run_id)
        with steps.at(run):
            return await super().wrap_run(ctx, handler=handler)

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
        function = steps.ours(getattr(getattr(tool.call_func, "__self__", None), "function", None))
        if not (steps.in_agent() and function):
            return await self.journalled.call_tool(name, tool_args, ctx, tool)
        if tool.tool_def.timeout or getattr(tool.toolset, "timeout", None):
            raise steps.refuse_timeout(name)
        await steps.check_subjects(name, tool_args)
        try:
            with steps.at(ctx.run_step, ctx.tool_call_id), steps.calling(function, RunContext, ctx.deps):
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        except Denied as denial:
            return ToolDenied(str(denial))


class _Backend(durable.JournalCallableOperationBackend[Any]):
    def __init__(self, agent: str, effects: Mapping[str, Effect]) -> None:
        config = durable.RoleBasedOperationConfig[Any](model={}, event={}, capability={}, tool={})
        super().__init__(agent_name=agent, config=config)
        self._effects = effects

    def bind(self, operation: Any) -> Any:
        return super().bind(dataclasses.replace(operation, cache_identity=self))

    def project(self, params: object) -> tuple[object, ...]:
        """So that `execute` gets the operation's parameters whole."""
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
                effect = self._effects.get(params.name, "once")
                if effect == "once":
                    body = _without_retry_on_timeout(body)
                return await steps.step(
                    params.name, body, key=key, effect=effect, shown=params.tool_args, context=ctx.deps
                )
            case durable.CapabilityOperationId(capability_id=capability, operation=operation):
                given = steady(texts(getattr(params, "arguments", getattr(params, "call", ())), depth=1))
                effect = self._effects.get(name := f"{capability}.{operation}", "once")
                return await steps.step(name, body, key=(key, given), effect=effect, context=ctx.deps)
            case durable.ModelRequestId():
                parts = [part for message in params.messages for part in message.parts]
                told = [part for part in parts if part.part_kind == "system-prompt"]
                told += params.model_request_parameters.instruction_parts or ()
                return await steps.ask_model(
                    name.replace("__", "."), body, [one.content for one in told], key
                )
        return await steps.step(name.replace("__", "."), body, key=key)


class _SignalWaiter(durable.ExternalEventWaiter):
    """The resume token is the name of a signal."""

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
    return of.run_id if of.run_id and of.run_id.startswith(steps.RUN_PREFIX) else None


def _said(messages: Sequence[ModelMessage]) -> list[object]:
    """A message from a journalled run is known by that run, since a replay writes its system prompt anew."""
    said: list[object] = []
    for message in messages:
        run = _our_run_id(message)
        parts = [part for part in message.parts if not (run and part.part_kind == "system-prompt")]
        said += [run and run.encode(), *([getattr(one, name, None) for name in _SAYING] for one in parts)]
    return said


def _arguments_of_run() -> Mapping[str, Any]:
    """Pydantic AI passes `instructions=` to no hook, but has it at hand when it asks for a run's id."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((frame.f_locals for frame in frames if frame.f_code.co_name == "_prepare_run"), {})


def _listed(instructions: object) -> list[object]:
    return list(instructions) if isinstance(instructions, list | tuple) else [instructions]


def _without_retry_on_timeout(body: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[object]]:
    """Pydantic AI asks the model to try again, but the call may have taken effect."""

    async def call() -> object:
        result = await body()
        # By now the error, whether the framework's, an MCP client's or a server's, is only a message.
        has_failed = getattr(result, "kind", None) in ("model_retry", "tool_failed")
        if has_failed and "timed out" in vars(result)["message"].lower():
            raise TimeoutError
        return result

    return call
