"""Google ADK on hibernate: a session service, and a way to run a turn in an agent. See docs/adk.md."""

# ruff: noqa: E402
from hibernate.contrib._extras import require

require("adk")

import asyncio
import contextlib
import copy
import functools
import itertools
import json
import secrets
import weakref
from collections.abc import Coroutine, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from google.adk.agents.callback_context import CallbackContext
from google.adk.agents.run_config import RunConfig
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events.event import Event
from google.adk.models.llm_response import LlmResponse
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions._session_util import extract_json_safe_state_delta
from google.adk.sessions.base_session_service import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
)
from google.adk.sessions.session import Session
from google.adk.sessions.state import State
from google.adk.tools.tool_context import ToolContext
from google.genai import types

from hibernate.contrib._adk_nodes import RUN_KEY, current_part, part_name
from hibernate.contrib._lending import Lent, lending
from hibernate.contrib._logs import withhold_errors
from hibernate.contrib._sessions import (
    SessionView,
    SharedView,
    group,
    label,
    mark_shared,
    parts_of,
    session_entry,
)
from hibernate.contrib._steps import treat_as_definitions
from hibernate.errors import BadArgument
from hibernate.runtime.branches import framework_modules
from hibernate.runtime.logbook.book import Logbook
from hibernate.runtime.logbook.entries import Change, Entry
from hibernate.runtime.logbook.names import owned_by
from hibernate.runtime.logbook.shelf import Shelf, writing
from hibernate.runtime.notebook.book import at_once
from hibernate.runtime.parts import begin_run, in_parts, journal_for, remembered
from hibernate.runtime.presence import current_copy
from hibernate.runtime.task_paths import Part

__all__ = ["HibernateSessionService", "run_turn"]

framework_modules += ["google.adk.", __name__]
treat_as_definitions(Runner)
withhold_errors("google_adk")

_NO_EVENTS = GetSessionConfig(num_recent_events=0)

# The authors and branches that had given their answer, but had not been marked as ended, before a crash.
_answered: ContextVar[set[tuple[str, str | None]]] = ContextVar("hibernate_adk_answered")
# What a resumed run is given in place of some events, by their ids.
_instead: ContextVar[dict[str, Event | None]] = ContextVar("hibernate_adk_instead")


class HibernateSessionService(BaseSessionService):
    """Keeps sessions in the store that the HIBERNATE_* settings name."""

    def __init__(self) -> None:
        self._sessions, self._shared = Shelf(SessionView), Shelf(SharedView)

    async def close(self) -> None:
        self._sessions.close()
        self._shared.close()

    async def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        id, now, revision = (session_id or "").strip() or new_uuid(), get_time(), secrets.token_hex(8)
        lasting, groups = _without_temp(state or {}), [group(app_name, None), group(app_name, user_id)]
        if (agent := current_copy.get(None)) and agent.manifest.id.strip() == id:
            groups.append(owned_by(agent.manifest.id))

        def change(entry: Entry, view: SessionView) -> Change:
            if view.revision:
                raise AlreadyExistsError(f"There is a session with the id {id!r} already.")
            return Change([entry], [{"state": lasting}], groups)

        def create() -> Session:
            book = self._book(app_name, user_id, id)
            book.write(functools.partial(change, _entry(book, revision, now, lasting, [])))
            return self._read(app_name, user_id, id, None) or _not_found(id)

        return await writing(create)

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        id = (session_id or "").strip()
        session = await asyncio.to_thread(self._read, app_name, user_id, id, config) if id else None
        if session and (instead := _instead.get(None)):
            session.events = list(filter(None, (instead.get(event.id, event) for event in session.events)))
        return session

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        def read() -> list[Session | None]:
            places = list(map(parts_of, self._sessions.names_in(group(app_name, user_id))))
            return at_once(lambda place: self._read(app_name, place[1], place[2], _NO_EVENTS), places)

        found = filter(None, await asyncio.to_thread(read))
        return ListSessionsResponse(
            sessions=sorted(found, key=lambda one: (one.last_update_time, one.user_id, one.id))
        )

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        if id := (session_id or "").strip():
            await writing(lambda: self._book(app_name, user_id, id).delete())

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return await asyncio.to_thread(self._shared_state, "user", app_name, user_id)

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        if whole := [event for event in events if not event.partial]:
            # A cancel must not leave `session` behind a write that went through.
            async with self._turn_of(session):
                await _to_its_end(self._append(session, whole))
        return list(events)

    def _turn_of(self, session: Session) -> asyncio.Lock:
        """Tasks that share one Session object are not stale to each other."""
        if id(session) not in _turns:
            _turns[id(session)] = asyncio.Lock()
            weakref.finalize(session, _turns.pop, id(session))
        return _turns[id(session)]

    async def _append(self, session: Session, events: list[Event]) -> None:
        revision, state = secrets.token_hex(8), dict[str, Any]()
        lasting = []
        for event in events:
            delta = _without_temp(event.actions.state_delta)
            state.update(delta)
            lasting.append(
                event.model_copy(update={"actions": event.actions.model_copy(update={"state_delta": delta})})
            )

        def write() -> None:
            book = self._book(session.app_name, session.user_id, session.id)
            entry = _entry(book, revision, events[-1].timestamp, state, lasting)
            shown = {
                "state": state,
                "events": [one.model_dump(exclude_none=True, exclude_defaults=True) for one in lasting],
            }

            def change(view: SessionView) -> Change | None:
                if view.revision == revision:  # An earlier try landed.
                    return None
                _check_current(session, view)
                return Change([entry], [shown])

            book.write(change)
            if any(name.startswith((State.USER_PREFIX, State.APP_PREFIX)) for name in state):
                self._share(book, session.app_name, session.user_id)

        await writing(write)
        session._storage_update_marker, session.last_update_time = revision, events[-1].timestamp
        for event in events:
            await super().append_event(session, event)

    def _book(self, app: str, user: str, id: str) -> Logbook[SessionView]:
        return self._sessions.book(label("session", app, user, id))

    def _read(self, app: str, user: str, id: str, config: GetSessionConfig | None) -> Session | None:
        book = self._book(app, user, id)
        view = book.read(SessionView.copy)
        if not view.revision:
            return None
        if view.unshared:
            self._share(book, app, user)
        for scope, owner in (("app", [app]), ("user", [app, user])):
            view.state |= {
                f"{scope}:{name}": value for name, value in self._shared_state(scope, *owner).items()
            }
        since, most = (config.after_timestamp, config.num_recent_events) if config else (None, None)
        events = [data for time, data in view.events if since is None or time >= since]
        events = events if most is None else events[max(len(events) - most, 0) :]
        session = Session(
            id=id,
            app_name=app,
            user_id=user,
            state=view.state,
            events=list(map(Event.model_validate_json, events)),
            last_update_time=view.updated,
        )
        session._storage_update_marker = view.revision
        return session

    def _shared_state(self, scope: str, *owner: str) -> dict[str, Any]:
        return self._shared.book(label(scope, *owner)).read(lambda view: copy.deepcopy(view.state))

    def _share(self, book: Logbook[SessionView], app: str, user: str) -> None:
        """The session has each change first. If its writer dies now, its next reader does this."""
        for revision, deltas in book.read(lambda view: list(view.unshared.items())):
            for scope, owner in (("user", [app, user]), ("app", [app])):
                if deltas[scope]:
                    change = functools.partial(SharedView.change, revision=revision, delta=deltas[scope])
                    self._shared.book(label(scope, *owner)).write(change)
            book.write(functools.partial(mark_shared, revision=revision))


_turns: dict[int, asyncio.Lock] = {}  # By the id() of a Session, which cannot be hashed.


async def _to_its_end(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


def _without_temp(state: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if not name.startswith(State.TEMP_PREFIX)}


def _entry(
    book: Logbook[SessionView], revision: str, time: float, state: dict[str, Any], events: Sequence[Event]
) -> Entry:
    plain = [json.loads(event.model_dump_json(exclude_none=True)) for event in events]
    return session_entry(revision, time, *book.keepable((extract_json_safe_state_delta(state), plain)))


def _not_found(id: str) -> NoReturn:
    raise SessionNotFoundError(f"There is no session {id!r}: it was never created, or was deleted or erased.")


def _check_current(session: Session, view: SessionView) -> None:
    if not view.revision:
        _not_found(session.id)
    marker = session._storage_update_marker  # One that has been through JSON has only its time.
    if marker != view.revision if marker else session.last_update_time != view.updated:
        raise StaleSessionError("This session has been written since it was read. Get it again, and retry.")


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
        _instead.set({**_with_neighbours_to_come(saved), **dict.fromkeys(ends)})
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
        _instead.set({})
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
