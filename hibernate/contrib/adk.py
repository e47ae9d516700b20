"""Google ADK on hibernate: a session service, and a way to run a turn in an agent. See docs/adk.md."""

# ruff: noqa: E402
from hibernate.contrib._extras import require

require("adk")

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.run_config import RunConfig
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.events.event import Event
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.runners import Runner
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from hibernate.contrib._adk_nodes import RUN_KEY, current_part, part_name
from hibernate.contrib._lending import Lent, lending
from hibernate.contrib._logs import withhold_errors
from hibernate.contrib._session_service import HibernateSessionService, replaced_events
from hibernate.contrib._steps import treat_as_definitions
from hibernate.errors import BadArgument
from hibernate.runtime.branches import framework_modules
from hibernate.runtime.parts import begin_run, in_parts, journal_for, remembered
from hibernate.runtime.task_paths import Part

__all__ = ["HibernateSessionService", "run_turn"]

framework_modules += ["google.adk.", __name__, "hibernate.contrib._session_service"]
treat_as_definitions(Runner)
withhold_errors("google_adk")

# The authors and branches that had given their answer, but had not been marked as ended, before a crash.
_answered: ContextVar[set[tuple[str, str | None]]] = ContextVar("hibernate_adk_answered")


async def run_turn(
    runner: Runner,
    message: str | types.Content,
    *,
    user_id: str,
    session_id: str | None = None,
    state_delta: dict[str, Any] | None = None,
    run_config: RunConfig | None = None,
) -> list[Event]:
    """In an agent: send one message, run to the end through crashes, and give the events that followed.

    The session is the agent's id, unless `session_id` names one. It is created if need be.
    """
    journal, service = journal_for("run_turn"), runner.session_service
    is_resumable = runner.resumability_config and runner.resumability_config.is_resumable
    if not (isinstance(service, HibernateSessionService) and is_resumable):
        raise BadArgument(
            "run_turn() needs a Runner with session_service=HibernateSessionService(), and an App with "
            "resumability_config=ResumabilityConfig(is_resumable=True)."
        )
    if not runner.plugin_manager.get_plugin(RUN_KEY):
        runner.plugin_manager.plugins.insert(0, _Calls(RUN_KEY))  # First, since a plugin may skip the rest.
    content = (
        types.Content(role="user", parts=[types.Part(text=message)]) if isinstance(message, str) else message
    )
    key, agent_id = await begin_run((user_id, session_id))
    place: dict[str, Any] = {"user_id": user_id, "session_id": session_id or agent_id}
    config = run_config or RunConfig()
    config = config.model_copy(update={"custom_metadata": {**(config.custom_metadata or {}), RUN_KEY: key}})

    async def saved_events() -> list[Event]:
        """From the message on."""
        session = await service.get_session(app_name=runner.app_name, **place)
        if session is None:
            with contextlib.suppress(AlreadyExistsError):
                await service.create_session(app_name=runner.app_name, **place)
        events = session.events if session else []
        return [event for event in events if (event.custom_metadata or {}).get(RUN_KEY) == key]

    async def go_on() -> list[Event]:
        saved = await saved_events()
        # ADK would begin an agent afresh if it had ended and its parent had not yet moved on.
        ends = {one.id for one in itertools.takewhile(_only_ends_agent, reversed(saved))}
        replaced_events.set({**_with_neighbours_to_come(saved), **dict.fromkeys(ends)})
        _answered.set(_with_final_answers([one for one in saved if one.id not in ends]))
        if saved:
            journal.insist_on(_unanswered(saved).__contains__)
            run = runner.run_async(**place, invocation_id=saved[0].invocation_id, run_config=config)
        else:
            journal.insist_on(lambda part: part.startswith(f"{key}/"))  # In case the session is gone.
            run = runner.run_async(**place, new_message=content, state_delta=state_delta, run_config=config)
        with in_parts(current_part.get), lending(_lent):
            async with contextlib.aclosing(run):
                async for _ in run:
                    pass
        replaced_events.set({})
        return (await saved_events())[1:]

    # In a task, so that what it sets is its own.
    return await remembered(key, lambda: asyncio.ensure_future(go_on()))


class _Calls(BasePlugin):
    """Makes each function call a part of the journal. ADK runs each in a task of its own."""

    async def before_tool_callback(self, *, tool_context: ToolContext, **_: Any) -> None:
        # An AgentTool's session is not saved, so its calls belong to the call of that tool.
        if isinstance(tool_context.get_invocation_context().session_service, HibernateSessionService):
            id = tool_context.function_call_id
            for event in reversed(tool_context.session.events):
                if id in (ids := [call.id for call in event.get_function_calls()]):
                    place = f"{event.branch} {event.author} {ids.index(id)}"
                    current_part.set(Part(_part_name(event, id), object(), place))
                    break

    async def before_model_callback(
        self, *, callback_context: CallbackContext, **_: Any
    ) -> LlmResponse | None:
        place = callback_context.agent_name, callback_context.get_invocation_context().branch
        if place not in (answered := _answered.get(set())):
            return None
        answered.remove(place)
        return LlmResponse()  # ADK would ask the model again. An empty response ends the agent with no event.


def _lent(argument: object) -> Lent | None:
    return Lent(argument.actions) if isinstance(argument, ToolContext) else None


def _only_ends_agent(event: Event) -> bool:
    return bool(event.actions.end_of_agent and not event.content)


def _with_final_answers(events: Sequence[Event]) -> set[tuple[str, str | None]]:
    newest = {event.branch: event for event in events}.values()
    spoken = (event for event in newest if event.content and event.content.role == "model")
    return {
        (one.author, one.branch) for one in spoken if one.is_final_response() and not one.get_function_calls()
    }


def _with_neighbours_to_come(events: Sequence[Event]) -> dict[str, Event]:
    """When one of several calls raises, ADK saves the others' responses, and on resuming forgets that call.

    It does make the call again if those responses are the user's.
    """
    unanswered, is_open, found = _unanswered(events), dict[str | None, bool](), {}
    for event in events:
        if calls := event.get_function_calls():
            is_open[event.branch] = any(_part_name(event, call.id) in unanswered for call in calls)
        elif event.get_function_responses() and is_open.get(event.branch):
            found[event.id] = event.model_copy(update={"author": "user"})
    return found


def _part_name(event: Event, call_id: str | None) -> str:
    """Some models use one id again and again."""
    return part_name((event.custom_metadata or {}).get(RUN_KEY), (event.id, call_id))


def _unanswered(events: Sequence[Event]) -> set[str]:
    names: dict[str | None, str] = {}
    for event in events:
        for call in event.get_function_calls():
            if call.id not in (event.long_running_tool_ids or ()):
                names[call.id] = _part_name(event, call.id)
        for response in event.get_function_responses():
            names.pop(response.id, None)
    return set(names.values())
