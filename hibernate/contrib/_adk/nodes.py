"""Let an ADK workflow go on after a crash. No plugin is told of nodes, so ADK's functions are wrapped.

Outside `run_turn` they are unchanged.
"""

import contextlib
import sys
from typing import Any

from google.adk.agents.base_agent import BaseAgent
from google.adk.agents.invocation_context import InvocationContext
from google.adk.flows.llm_flows import base_llm_flow
from google.adk.workflow import Workflow

from hibernate.contrib._adk.turn import RUN_KEY, current_part, part_name, skippable
from hibernate.contrib._extras import private
from hibernate.tasks.paths import Part
from hibernate.tasks.tracker import framework_modules

framework_modules += [__name__]

_NODE = "node-"

_NodeRunner = private("google.adk.workflow._node_runner", "NodeRunner")
_execute_node = private(_NodeRunner, "_execute_node", "self", "ctx", "node_input")
_decide_resume = private(base_llm_flow, "decide_step_resume", "invocation_context", "tools_dict")
_get_events = private(InvocationContext, "_get_events")
_prepare_input = private(
    "google.adk.workflow._llm_agent_wrapper", "prepare_llm_agent_input", "agent", "ctx", "node_input"
)


async def _node_as_part(runner: Any, ctx: Any, *args: Any, **kwargs: Any) -> None:
    """Run a node as a part of the journal.

    ADK skips nodes that have ended, so a replay must not wait for them.
    """
    part, run = current_part.get(), _run_of(ctx)
    is_in_call = part is not None and _NODE not in part.name
    is_own_part = run and not is_in_call and not isinstance(ctx.node, BaseAgent)
    if is_own_part:
        part = Part(part_name(run, ctx.node_path, _NODE), object())
    token = current_part.set(part)
    try:
        is_function = is_own_part and not isinstance(ctx.node, Workflow)
        kind = "resumed node" if ctx.node.rerun_on_resume else "node"
        async with skippable(kind, ctx.node_path) if is_function else contextlib.nullcontext():
            await _execute_node(runner, ctx, *args, **kwargs)
    finally:
        with contextlib.suppress(ValueError):  # It is being closed as garbage, in another context.
            current_part.reset(token)


def _input_before_progress(agent: Any, ctx: Any, node_input: object) -> Any:
    """Prepare a model's input so that a resumed node has it before what it had done, and not after.

    Otherwise the model would do that again. ADK puts the input back in its place only for a node that is
    being given answers.
    """
    saved = (event for event in ctx.session.events if event.invocation_id == ctx.invocation_id)
    has_begun = _run_of(ctx) and any(event.node_info.path == ctx.node_path for event in saved)
    answers = ctx._resume_inputs
    ctx._resume_inputs = answers or ({RUN_KEY: None} if has_begun else answers)
    try:
        return _prepare_input(agent, ctx, node_input)
    finally:
        ctx._resume_inputs = answers


class _WithoutLastBookkeeping:
    """An invocation context whose events leave out the last ones that have no content.

    A resumed workflow repeats its own events, and ADK would take a call before them for one that waits.
    """

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def _get_events(self, **options: Any) -> list[Any]:
        events = list(_get_events(self._context, **options))
        while events and events[-1].content is None:
            events.pop()
        return events


def _resume_pending_calls(context: Any, tools: Any) -> Any:
    return _decide_resume(_WithoutLastBookkeeping(context) if _run_of(context) else context, tools)


def _run_of(ctx: Any) -> object:
    return ctx.run_config and (ctx.run_config.custom_metadata or {}).get(RUN_KEY)


def install() -> None:
    base_llm_flow.decide_step_resume = _resume_pending_calls  # type: ignore[attr-defined, assignment]
    _NodeRunner._execute_node = _node_as_part
    sys.modules[_prepare_input.__module__].prepare_llm_agent_input = _input_before_progress  # type: ignore[attr-defined]
