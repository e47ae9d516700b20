"""Let an ADK workflow go on after a crash. No plugin is told of nodes, so two of ADK's functions are wrapped.

Outside `run_turn` they do what they did.
"""

import contextlib
import hashlib
from contextvars import ContextVar
from typing import Any

from google.adk.agents.base_agent import BaseAgent
from google.adk.workflow import _llm_agent_wrapper
from google.adk.workflow._node_runner import NodeRunner

from hibernate.runtime.task_paths import Part

RUN_KEY = "hibernate_run"  # In the custom metadata of the events that one `run_turn` makes.
_NODE = "node-"

current_part: ContextVar[Part | None] = ContextVar("hibernate_adk_part", default=None)


def part_name(run: object, place: object, kind: str = "") -> str:
    return f"{run}/{kind}{hashlib.sha256(ascii(place).encode()).hexdigest()[:24]}"


async def _node_as_part(runner: NodeRunner, ctx: Any, *args: Any, **kwargs: Any) -> None:
    """ADK skips the nodes that have ended, so a replay must not wait for their boundaries."""
    part, run = current_part.get(), _run_of(ctx)
    is_in_call = part is not None and _NODE not in part.name
    if run and not is_in_call and not isinstance(ctx.node, BaseAgent):
        part = Part(part_name(run, ctx.node_path, _NODE), object())
    token = current_part.set(part)
    try:
        await _execute_node(runner, ctx, *args, **kwargs)
    finally:
        with contextlib.suppress(ValueError):  # It is being closed as garbage, in another context.
            current_part.reset(token)


def _input_before_progress(agent: Any, ctx: Any, node_input: object) -> Any:
    """ADK would send a model its node's input again, after what it had done. It would then do that again.

    It puts the input back in its place only for a node that is being given answers.
    """
    saved = (event for event in ctx.session.events if event.invocation_id == ctx.invocation_id)
    has_begun = _run_of(ctx) and any(event.node_info.path == ctx.node_path for event in saved)
    answers = ctx._resume_inputs
    ctx._resume_inputs = answers or ({RUN_KEY: None} if has_begun else answers)
    try:
        return _prepare_input(agent, ctx, node_input)
    finally:
        ctx._resume_inputs = answers


def _run_of(ctx: Any) -> object:
    return ctx.run_config and (ctx.run_config.custom_metadata or {}).get(RUN_KEY)


_execute_node, _prepare_input = NodeRunner._execute_node, _llm_agent_wrapper.prepare_llm_agent_input
NodeRunner._execute_node = _node_as_part  # type: ignore[method-assign, assignment]
_llm_agent_wrapper.prepare_llm_agent_input = _input_before_progress
