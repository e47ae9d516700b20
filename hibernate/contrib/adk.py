"""This adapter stores Google ADK's sessions and runs its turns in agents. See docs/how-to/adk.md."""

# ruff: noqa: E402
from hibernate.contrib._extras import require

require("adk")

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.invocation_context import InvocationContext
from google.adk.agents.llm_agent import LlmAgent
from google.adk.agents.run_config import RunConfig
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.events.event import Event
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions.state import State
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from hibernate.capture.saveable import why_unsaveable
from hibernate.contrib._adk import models, nodes, tools, traces
from hibernate.contrib._adk.session_service import HibernateSessionService, replaced_events
from hibernate.contrib._adk.turn import RUN_KEY, Turn, current_part, current_turn, part_name, turn_in_agent
from hibernate.contrib._error_logging import withhold_errors
from hibernate.contrib._inputs import parts_of_definitions
from hibernate.contrib._lending import Lent, lending
from hibernate.contrib._own_functions import (
    closed_over,
    functions_in,
    is_agents_own,
    note_those_made_in_agents,
    parts_of,
)
from hibernate.contrib._runs import run_key
from hibernate.contrib._saved_runs import begin, check_format_1_inputs, saving_the_stack
from hibernate.contrib._skipped_work import SkippedWork
from hibernate.contrib._steps import check_effects, in_agent, treat_as_definitions
from hibernate.errors import BadArgument
from hibernate.model.documents import FORMAT
from hibernate.model.manifest import Effect
from hibernate.runtime.state.journal import current_journal
from hibernate.runtime.state.journal_scopes import (
    Series,
    in_parts,
    is_remembered,
    journal_for,
    recall,
    remember,
    save_notes,
)
from hibernate.snapshot.sentinels import find_home
from hibernate.tasks.paths import Part
from hibernate.tasks.tracker import framework_modules

__all__ = ["HibernateSessionService", "run_key", "run_turn"]

framework_modules += ["google.adk.", __name__, "hibernate.contrib._adk.session_service"]
treat_as_definitions(Runner)
note_those_made_in_agents(Runner)
withhold_errors("google_adk")
for _module in (models, nodes, tools, traces):
    _module.install()

# In the custom metadata of a turn's events. Format 1 has neither.
_FORMAT_KEY, _MODEL_CALLS_KEY = "hibernate_format", "hibernate_model_calls"


@dataclass
class _Resumed:
    """What a turn had done before this wake, and ADK does not restore."""

    answered: set[tuple[str, str | None]]  # Authors and branches that had answered, but had not ended.
    temp_state: dict[str, Any]
    temp_changes: Series  # Each is an event's id, and its `temp:` keys.


_resumed: ContextVar[_Resumed | None] = ContextVar("hibernate_adk_resumed", default=None)


@saving_the_stack
async def run_turn(
    runner: Runner,
    message: str | types.Content,
    *,
    user_id: str,
    session_id: str | None = None,
    state_delta: dict[str, Any] | None = None,
    run_config: RunConfig | None = None,
    effects: Mapping[str, Effect] | None = None,
) -> list[Event]:
    """Send one message in an agent, run to the end through crashes, and return the events that followed.

    The session is the agent's id, unless `session_id` names one. It is created if need be.
    A tool that is not a `@hibernate.tool` has the effect "once", unless `effects` gives its name another.
    """
    journal_for("run_turn")
    service, effects = runner.session_service, check_effects(effects)
    is_resumable = runner.resumability_config and runner.resumability_config.is_resumable
    if not (isinstance(service, HibernateSessionService) and is_resumable):
        raise BadArgument(
            "run_turn() needs a Runner with session_service=HibernateSessionService(), and an App with "
            "resumability_config=ResumabilityConfig(is_resumable=True)."
        )
    if not runner.plugin_manager.get_plugin(RUN_KEY):
        runner.plugin_manager.plugins.insert(
            0, _TurnPlugin(RUN_KEY)
        )  # First, since a plugin may skip the rest.
    content = (
        types.Content(role="user", parts=[types.Part(text=message)]) if isinstance(message, str) else message
    )
    inputs = {"prompt": content.model_dump(exclude_none=True)}
    others = {"runner": runner, "user_id": user_id, "session_id": session_id, "state_delta": state_delta}
    key, agent_id, is_format_1 = await begin("turn", (user_id, session_id), inputs | others)
    turn = Turn(
        key, effects, is_agents_own(runner), SkippedWork(key, f"{key}-changes", None, _functions_of(runner))
    )
    place = {"user_id": user_id, "session_id": session_id or agent_id}
    if is_format_1 and ((saved := await _saved_events(turn, runner, place)) or is_remembered(key)):
        sent = (
            {"prompt": saved[0].content.model_dump(exclude_none=True)} if saved and saved[0].content else None
        )
        await check_format_1_inputs("turn", key, sent, inputs)
    if is_remembered(key):
        await turn.skipped.restore(lambda task: True)
        return cast(list[Event], await recall(key))
    # In a task, so that what it sets is its own.
    events = await asyncio.ensure_future(
        _run_or_resume(turn, runner, place, content, state_delta, run_config)
    )
    await turn.skipped.save_changes()
    await remember(key, events)
    return events


async def _run_or_resume(
    turn: Turn,
    runner: Runner,
    place: dict[str, Any],
    content: types.Content,
    state_delta: dict[str, Any] | None,
    config: RunConfig | None,
) -> list[Event]:
    """Start the turn or, if the session has some of it, resume it. Return its events."""
    journal, saved = current_journal.get(), await _saved_events(turn, runner, place)
    turn.is_format_1 = bool(saved) and _FORMAT_KEY not in _metadata(saved[0])
    turn.model_calls = max((_metadata(event).get(_MODEL_CALLS_KEY, 0) for event in saved), default=0)
    config = config or RunConfig()
    metadata = {**(config.custom_metadata or {}), RUN_KEY: turn.key, _FORMAT_KEY: FORMAT}
    config = config.model_copy(update={"custom_metadata": metadata})
    # ADK would begin an agent afresh if it had ended and its parent had not yet moved on.
    ends = {one.id for one in itertools.takewhile(_only_ends_agent, reversed(saved))}
    replaced_events.set({**_responses_beside_open_calls(saved), **dict.fromkeys(ends)})
    answered = _with_final_answers([one for one in saved if one.id not in ends])
    resumed = _Resumed(answered, _temp_in(state_delta or {}), Series(f"{turn.key}-temp"))
    for event_id, changes in await resumed.temp_changes.all():
        resumed.temp_state |= changes if any(event.id == event_id for event in saved) else {}
    await turn.skipped.restore(functools.partial(_is_finished, saved))
    _resumed.set(resumed)
    current_turn.set(turn)
    if saved:
        journal.insist_on(_unanswered(saved).__contains__)
        run = runner.run_async(**place, invocation_id=saved[0].invocation_id, run_config=config)
    else:
        journal.insist_on(lambda part: part.startswith(f"{turn.key}/"))  # In case the session is gone.
        run = runner.run_async(**place, new_message=content, state_delta=state_delta, run_config=config)
    with in_parts(current_part.get), lending(_lent):
        async with contextlib.aclosing(run):
            async for _ in run:
                pass
    replaced_events.set({})
    return _without_repeated_outputs((await _saved_events(turn, runner, place))[1:])


def _without_repeated_outputs(events: list[Event]) -> list[Event]:
    """Return the events without the outputs that a resumed workflow saved again for the nodes that it skips.

    A path is one run of a node.
    """
    outputs = [one for one in events if one.output is not None and one.node_info.path]
    first = {one.node_info.path: one.id for one in reversed(outputs)}
    repeats = {one.id for one in outputs if one.content is None and first[one.node_info.path] != one.id}
    return [event for event in events if event.id not in repeats]


async def _saved_events(turn: Turn, runner: Runner, place: dict[str, Any]) -> list[Event]:
    """Return the turn's events that the session has, from the message on. Create the session if need be."""
    session = await runner.session_service.get_session(app_name=runner.app_name, **place)
    if session is None:
        with contextlib.suppress(AlreadyExistsError):
            await runner.session_service.create_session(app_name=runner.app_name, **place)
    return [
        event for event in (session.events if session else []) if _metadata(event).get(RUN_KEY) == turn.key
    ]


class _TurnPlugin(BasePlugin):
    """Makes each function call a part of the journal, and gives a resumed turn what it had before."""

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> None:
        if (turn := turn_in_agent()) and (resumed := _resumed.get()) and _is_saved(invocation_context):
            invocation_context.session.state.update(resumed.temp_state)
            for _ in range(turn.model_calls):
                invocation_context.increment_llm_call_count()

    async def on_event_callback(self, *, invocation_context: InvocationContext, event: Event) -> None:
        turn, resumed = turn_in_agent(), _resumed.get()
        if not (turn and resumed and _is_saved(invocation_context)) or event.partial:
            return
        if event.content and event.content.role == "model":
            event.custom_metadata = {**_metadata(event), _MODEL_CALLS_KEY: turn.model_calls}
        temp = _temp_in(event.actions.state_delta).items()
        if changes := {name: value for name, value in temp if not why_unsaveable(value, {})}:
            resumed.temp_changes.add((event.id, changes))
            await save_notes(to_store=True)
        await turn.skipped.save_changes(("event", event.id))

    async def before_tool_callback(self, *, tool_context: ToolContext, **_: Any) -> None:
        """Begin a part of the journal for this call, which ADK runs in a task of its own.

        An AgentTool's inner calls belong to the call of that tool.
        """
        if _is_saved(context := tool_context.get_invocation_context()):
            id, turn = tool_context.function_call_id, turn_in_agent()
            place = tool_context.agent_name, context.branch  # Its own go first, as branches may share an id.
            events = tool_context.session.events
            own = (event for event in reversed(events) if (event.author, event.branch) == place)
            for event in itertools.chain(own, reversed(events)):
                if id in (ids := [call.id for call in event.get_function_calls()]):
                    # A call that waited for confirmation is made anew in the turn that gives it.
                    name = part_name(turn.key, (event.id, id)) if turn else _part_name(event, id)
                    current_part.set(Part(name, object(), f"{event.branch} {event.author} {ids.index(id)}"))
                    break

    async def before_model_callback(
        self, *, callback_context: CallbackContext, **_: Any
    ) -> LlmResponse | None:
        place = callback_context.agent_name, callback_context.get_invocation_context().branch
        if not ((resumed := _resumed.get()) and place in resumed.answered):
            return None
        resumed.answered.remove(place)
        return LlmResponse()  # ADK would ask the model again. An empty response ends the agent with no event.


@functools.wraps(_run_async := Runner.run_async)
def _only_through_run_turn(self: Runner, **options: Any) -> Any:
    is_ours = RUN_KEY in (getattr(options.get("run_config"), "custom_metadata", None) or {})
    if in_agent() and isinstance(self.session_service, HibernateSessionService) and not is_ours:
        raise BadArgument(
            "An agent cannot run a Runner on HibernateSessionService itself, since a wake would send the "
            "message again. Write `await run_turn(runner, message, user_id=...)`."
        )
    return _run_async(self, **options)


Runner.run_async = _only_through_run_turn  # type: ignore[method-assign]


def _functions_of(runner: Runner) -> list[object]:
    return functions_in(runner, "google.adk.") if is_agents_own(runner) else []


def _as_inputs(runner: Runner) -> dict[str, object]:
    """Return the parts of a runner that are inputs.

    A module's agents are none, so a deploy may change them.
    """
    parts = parts_of(runner, "google.adk.") if is_agents_own(runner) else ()
    told = [one.instruction for one in parts if isinstance(one, LlmAgent) and not find_home(one)]
    return {
        "app": runner.app_name,
        "instructions": [text for text in told if isinstance(text, str)],
        "closures": closed_over(_functions_of(runner)),
    }


parts_of_definitions[Runner] = _as_inputs


def _is_saved(context: InvocationContext) -> bool:
    """Tell whether this invocation's events go to the store, as those inside an `AgentTool` do not."""
    return isinstance(context.session_service, HibernateSessionService)


def _metadata(event: Event) -> dict[str, Any]:
    return event.custom_metadata or {}


def _temp_in(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if name.startswith(State.TEMP_PREFIX)}


def _is_finished(events: Sequence[Event], task: tuple[str, str]) -> bool:
    """Tell whether ADK has saved enough of an event, a call or a node to go past it."""
    kind, name = task
    if kind == "event":
        return any(event.id == name for event in events)
    if kind == "call":
        made = (_part_name(event, call.id) for event in events for call in event.get_function_calls())
        is_confirmed = name not in made  # In an earlier turn, whose events are not here.
        has_responses = any(event.author != "user" and event.get_function_responses() for event in events)
        return has_responses if is_confirmed else name not in _unanswered(events)
    own = [event for event in events if event.node_info.path == name]
    has_result = any(event.output is not None or event.actions.route is not None for event in own)
    return bool(own) and own[-1].error_code is None and (has_result or kind == "node")


def _lent(argument: object) -> Lent | None:
    if not isinstance(argument, ToolContext):
        return None
    return Lent(argument.actions, tools.watch_state(argument))


def _only_ends_agent(event: Event) -> bool:
    return bool(event.actions.end_of_agent and not event.content)


def _with_final_answers(events: Sequence[Event]) -> set[tuple[str, str | None]]:
    """Return the author and branch of each branch whose newest event is a model's final answer."""
    newest = {event.branch: event for event in events}.values()
    spoken = (event for event in newest if event.content and event.content.role == "model")
    return {
        (one.author, one.branch) for one in spoken if one.is_final_response() and not one.get_function_calls()
    }


def _responses_beside_open_calls(events: Sequence[Event]) -> dict[str, Event]:
    """Return, by id, replacements for the responses that were saved beside a call which is still open.

    When one of several calls raises, ADK saves the others' responses, and on resuming forgets that call. It
    does make the call again if those responses are the user's.
    """
    unanswered, is_open, found = _unanswered(events), dict[str | None, bool](), {}
    for event in events:
        if calls := event.get_function_calls():
            is_open[event.branch] = any(_part_name(event, call.id) in unanswered for call in calls)
        elif event.get_function_responses() and is_open.get(event.branch):
            found[event.id] = event.model_copy(update={"author": "user"})
    return found


def _part_name(event: Event, call_id: str | None) -> str:
    """Return the name of a call's part.

    It includes the event, since some models use one id again and again.
    """
    return part_name(_metadata(event).get(RUN_KEY), (event.id, call_id))


def _unanswered(events: Sequence[Event]) -> set[str]:
    """Return the parts of the calls that have no response yet, except for long-running ones."""
    names: dict[tuple[str | None, str | None], str] = {}
    for event in events:
        for call in event.get_function_calls():
            if call.id not in (event.long_running_tool_ids or ()):
                names[event.branch, call.id] = _part_name(event, call.id)
        for response in event.get_function_responses():
            names.pop((event.branch, response.id), None)
    return set(names.values())
