"""The session service for Google ADK. `hibernate.contrib.adk` exports it."""

import asyncio
import functools
import secrets
import weakref
from collections.abc import Coroutine, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events.event import Event
from google.adk.platform.time import get_time
from google.adk.platform.uuid import new_uuid
from google.adk.sessions._session_util import extract_state_delta
from google.adk.sessions.base_session_service import (
    BaseSessionService,
    GetSessionConfig,
    ListSessionsResponse,
)
from google.adk.sessions.session import Session
from google.adk.sessions.state import State

from hibernate.contrib._adk.sessions import (
    SessionView,
    SharedView,
    Values,
    group,
    label,
    mark_shared,
    parts_of,
    session_entry,
)
from hibernate.contrib._log.cache import LogCache, writing
from hibernate.contrib._log.log import Log
from hibernate.contrib._log.values import dump, load, naming
from hibernate.runtime.state.context import current_copy, waits_out_outages
from hibernate.storage.logs.entries import Change, Entry
from hibernate.storage.logs.names import owned_by
from hibernate.storage.parallel import at_once

_NO_EVENTS = GetSessionConfig(num_recent_events=0)

# What a resumed run is given in place of some events, by their ids.
replaced_events: ContextVar[dict[str, Event | None]] = ContextVar("hibernate_adk_instead")


class HibernateSessionService(BaseSessionService):
    """A session service that keeps sessions in the store that the HIBERNATE_* settings name."""

    def __init__(self) -> None:
        self._sessions, self._shared = LogCache(SessionView), LogCache(SharedView)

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
        persistent, groups = _without_temp(state or {}), [group(app_name, None), group(app_name, user_id)]
        if (agent := current_copy.get(None)) and agent.manifest.id.strip() == id:
            groups.append(owned_by(agent.manifest.id))

        def change(entry: Entry, view: SessionView) -> Change | None:
            if view.revision == revision:  # An earlier try landed.
                return None
            if view.revision:
                raise AlreadyExistsError(f"There is a session with the id {id!r} already.")
            return Change([entry], [{"state": persistent}], groups)

        def create() -> Session:
            log = self._session_log(app_name, user_id, id)
            log.write(functools.partial(change, _entry(log, revision, now, persistent, [])))
            return self._read(app_name, user_id, id, None) or _not_found(id)

        return await writing(create)

    async def get_session(
        self, *, app_name: str, user_id: str, session_id: str, config: GetSessionConfig | None = None
    ) -> Session | None:
        id = (session_id or "").strip()
        session = await asyncio.to_thread(self._read, app_name, user_id, id, config) if id else None
        if session and (instead := replaced_events.get(None)):
            session.events = list(filter(None, (instead.get(event.id, event) for event in session.events)))
        return session

    async def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        @waits_out_outages  # The threads of `at_once` do not know of the agent.
        def read() -> list[Session | None]:
            places = list(map(parts_of, self._sessions.names_in(group(app_name, user_id))))
            return at_once(lambda place: self._read(app_name, place[1], place[2], _NO_EVENTS), places)

        found = filter(None, await asyncio.to_thread(read))
        return ListSessionsResponse(
            sessions=sorted(found, key=lambda one: (one.last_update_time, one.user_id, one.id))
        )

    async def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        if id := (session_id or "").strip():
            await writing(lambda: self._session_log(app_name, user_id, id).delete())

    async def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return await asyncio.to_thread(self._shared_state, "user", app_name, user_id)

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    async def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        if whole := [event for event in events if not event.partial]:
            # A cancel must not leave `session` behind a write that went through.
            async with self._lock_of(session):
                await _shielded(self._append(session, whole))
        return list(events)

    def _lock_of(self, session: Session) -> asyncio.Lock:
        """Return the lock for one Session object, so that tasks that share it are not stale to each other."""
        if id(session) not in _locks:
            _locks[id(session)] = asyncio.Lock()
            weakref.finalize(session, _locks.pop, id(session))
        return _locks[id(session)]

    async def _append(self, session: Session, events: list[Event]) -> None:
        revision, state = secrets.token_hex(8), dict[str, Any]()
        persistent = []
        for event in events:
            delta = _without_temp(event.actions.state_delta)
            state.update(delta)
            persistent.append(
                event.model_copy(update={"actions": event.actions.model_copy(update={"state_delta": delta})})
            )

        def write() -> None:
            log = self._session_log(session.app_name, session.user_id, session.id)
            entry = _entry(log, revision, events[-1].timestamp, state, persistent)
            shown = {
                "state": state,
                "events": [one.model_dump(exclude_none=True, exclude_defaults=True) for one in persistent],
            }

            def change(view: SessionView) -> Change | None:
                if view.revision == revision:  # An earlier try landed.
                    return None
                _check_current(session, view)
                return Change([entry], [shown])

            log.write(change)
            if any(name.startswith((State.USER_PREFIX, State.APP_PREFIX)) for name in state):
                self._share(log, session.app_name, session.user_id)

        await writing(write)
        session._storage_update_marker, session.last_update_time = revision, events[-1].timestamp
        for event in events:
            await super().append_event(session, event)

    def _session_log(self, app: str, user: str, id: str) -> Log[SessionView]:
        return self._sessions.get_log(label("session", app, user, id))

    def _read(self, app: str, user: str, id: str, config: GetSessionConfig | None) -> Session | None:
        log = self._session_log(app, user, id)
        view = log.read(SessionView.copy)
        if not view.revision:
            return None
        if view.unshared:
            self._share(log, app, user)
        state = _loaded(view.state)
        for scope, owner in (("app", [app]), ("user", [app, user])):
            state |= {f"{scope}:{name}": value for name, value in self._shared_state(scope, *owner).items()}
        since, most = (config.after_timestamp, config.num_recent_events) if config else (None, None)
        events = [data for time, data in view.events if since is None or time >= since]
        events = events if most is None else events[max(len(events) - most, 0) :]
        session = Session(
            id=id,
            app_name=app,
            user_id=user,
            state=state,
            events=list(map(_load_event, events)),
            last_update_time=view.updated,
        )
        session._storage_update_marker = view.revision
        return session

    def _shared_state(self, scope: str, *owner: str) -> dict[str, Any]:
        return _loaded(self._shared.get_log(label(scope, *owner)).read(lambda view: dict(view.state)))

    def _share(self, log: Log[SessionView], app: str, user: str) -> None:
        """Copy a session's changes to the user's and the app's state.

        The session has each change first, so if its writer dies now, its next reader does this.
        """
        for revision, deltas in log.read(lambda view: list(view.unshared.items())):
            for scope, owner in (("user", [app, user]), ("app", [app])):
                if deltas[scope]:
                    change = functools.partial(SharedView.change, revision=revision, delta=deltas[scope])
                    self._shared.get_log(label(scope, *owner)).write(change)
            log.write(functools.partial(mark_shared, revision=revision))


_locks: dict[int, asyncio.Lock] = {}  # By the id() of a Session, which cannot be hashed.


async def _shielded(work: Coroutine[Any, Any, None]) -> None:
    """Await `work`, and let it finish even if this task is cancelled."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


def _without_temp(state: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if not name.startswith(State.TEMP_PREFIX)}


def _entry(
    log: Log[SessionView], revision: str, time: float, state: dict[str, Any], events: Sequence[Event]
) -> Entry:
    scopes, events = log.keepable((extract_state_delta(state), list(events)))
    deltas = {
        scope: {key: _dump(f"The {scope} state's `{key}`", value) for key, value in delta.items()}
        for scope, delta in scopes.items()
    }
    dumped = [(event.timestamp, _dump(f"An event of `{event.author}`", event)) for event in events]
    return session_entry(revision, time, deltas, dumped)


def _dump(what: str, value: object) -> bytes:
    with naming(what, value):
        return dump(value)


def _loaded(state: Values) -> dict[str, Any]:
    return {key: load(value) for key, value in state.items()}


def _load_event(data: bytes) -> Event:
    """Load an event, which is JSON in format 1 and otherwise a pickle."""
    event: Event = Event.model_validate_json(data) if data.startswith(b"{") else load(data)
    return event


def _not_found(id: str) -> NoReturn:
    raise SessionNotFoundError(f"There is no session {id!r}: it was never created, or was deleted or erased.")


def _check_current(session: Session, view: SessionView) -> None:
    """Raise unless the session still exists, and has not been written since it was read."""
    if not view.revision:
        _not_found(session.id)
    marker = session._storage_update_marker  # One that has been through JSON has only its time.
    if marker != view.revision if marker else session.last_update_time != view.updated:
        raise StaleSessionError("This session has been written since it was read. Get it again, and retry.")
