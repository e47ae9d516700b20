"""Find one agent for a caller, and read it: redacted, or for a `send` token or a reveal, as it is."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pydantic_core

from hibernate.api.boundaries import check_name
from hibernate.client.audit import read_audit_page
from hibernate.client.display_names import names_to_show, row_to_json, without_long_numbers
from hibernate.client.handle import not_found
from hibernate.client.list_row import handle_by_ref, read_row
from hibernate.client.overview import redacted_status
from hibernate.client.records import checkpoints_of, difference_in, find_agent, record_of
from hibernate.client.redacting import redacting, revealed, show_named
from hibernate.console.problems import Problem, problem_of
from hibernate.console.service.visit import Visit
from hibernate.control.catch_up import catch_up
from hibernate.errors import AgentNotFound, CodeChanged, RedisUnavailable
from hibernate.memory import Artifact, History
from hibernate.model.head import Summary
from hibernate.model.manifest import ENDED
from hibernate.model.outcome import Outcome
from hibernate.storage.lost_heads import read_or_miss
from hibernate.storage.records.audit import add_action
from hibernate.storage.records.earlier import shown_summary
from hibernate.storage.stored_agent import StoredAgent, is_ref
from hibernate.store.redis.cache import Cache
from hibernate.store.redis.index import Entry, place_of
from hibernate.timing import to_datetime

T = TypeVar("T")
Fields = dict[str, Any]

_NO_AGENT = "No agent has this id or ref."


def find(visit: Visit, id: str) -> "Agent":
    """Return the agent with this id or ref, if the caller may reach it."""
    backend = visit.backend
    stored = find_agent(backend.store, backend.keys, check_name(id, "An agent's id"))
    return Agent(visit, stored, knows_id=stored.ref != id)


def find_by_ref(visit: Visit, ref: str) -> "Agent":
    """Return the agent with this ref, even if another has that as its id."""
    if not is_ref(ref):
        raise Problem(404, _NO_AGENT, error=AgentNotFound.__name__)
    return Agent(visit, visit.backend.agent(ref))


def as_it_is(value: object) -> Any:
    """Return a real value as JSON. This blocks."""

    def other(value: object) -> Any:
        return asyncio.run(_load(value)) if isinstance(value, History | Artifact) else revealed(value)

    try:
        return pydantic_core.to_jsonable_python(
            value, bytes_mode="base64", inf_nan_mode="strings", fallback=other
        )
    except (ValueError, TypeError, pydantic_core.PydanticSerializationError):  # Such as a cycle.
        return revealed(value)


async def _load(value: History[Any] | Artifact[Any]) -> Any:
    return await value.load()


class Agent:
    """An agent, thread or session that the caller may reach. The methods block."""

    def __init__(self, visit: Visit, stored: StoredAgent, *, knows_id: bool = False) -> None:
        self._knows_id = knows_id
        self.visit, self.stored, self.ref = visit, stored, stored.ref
        self._backend, self.caller = visit.backend, visit.caller
        found = read_or_miss(stored, None)
        if not isinstance(found, Summary):
            detail = str(not_found(self.ref, stored)) if found else _NO_AGENT
            raise Problem(404, detail, error=AgentNotFound.__name__)
        visit.caller.require_agent(found.agent)
        self.summary, visit.about = shown_summary(found), stored
        self.handle = handle_by_ref(self._backend, self.ref)  # Its errors then quote no id.

    def status(self) -> Fields:
        """Return what `hibernate status` shows."""
        settings = self._backend.settings
        return self._masked(
            self._with_redis(lambda cache: redacted_status(settings, cache, self.stored, self.ref))
        )

    def record(self, at: str | None = None, newest: int | None = None, *, reveal: bool = False) -> Fields:
        """Return what `hibernate inspect` shows, with the `newest` entries of each history."""
        self._audit(reveal, "reveal")
        self._catch_up()
        control = self._with_redis(lambda cache: cache.control(self.ref) if cache else None)
        record = record_of(self.stored, self.ref, control, at, newest, reveals=reveal)
        return record if reveal else self._masked(record)

    def _masked(self, fields: Fields) -> Fields:
        """Mask the numbers in the tags as a list does, and in the id unless the caller has given that."""
        if isinstance(fields.get("id"), str) and not self._knows_id:
            fields["id"] = without_long_numbers(fields["id"])
        if isinstance(tags := fields.get("tags"), dict):
            fields["tags"] = {name: without_long_numbers(str(value)) for name, value in tags.items()}
        return fields

    def own_events_after(self, cursor: str | None) -> str | None:
        """Return a cursor that passes over the events of any earlier agent with this id."""
        start_ms = self.summary.started_at_ms
        is_earlier = self.summary.reuses and int((cursor or "0").partition("-")[0]) < start_ms
        return f"{start_ms - 1}-{10**17}" if is_earlier else cursor

    def timeline(self, before: int | None, limit: int) -> Fields:
        """Return a page of what `hibernate log` shows, oldest first, and where the page before it ends."""
        self._catch_up()
        first, entries = read_audit_page(self.stored, before=before, limit=limit)
        if self.caller.agents and self.summary.reuses:  # An earlier agent with this id may have another name.
            own = [one for one in entries if one.at >= to_datetime(self.summary.started_at_ms)]
            first, entries = first if len(own) == len(entries) else 0, own
        return {"entries": [entry.as_json() for entry in entries], "before": first or None}

    def checkpoints(self) -> list[Fields]:
        self._catch_up()
        return checkpoints_of(self.stored, self.ref)

    def difference(self, before: str, after: str) -> Fields:
        return difference_in(self.stored, self.ref, before, after)

    def children(self, after: str, limit: int) -> Fields:
        """Return a page of the agent's children that the caller may reach, in the order of their refs."""
        fleet, refs = self.visit.fleet, [ref for ref in self.stored.children() if ref > after]

        def read(ref: str) -> Fields | None:
            row = read_row(fleet, self._backend.cache.index.entry(ref) or Entry(place_of(0, ref)))
            if row and row.summary and row.summary.parent == self.ref and self.caller.reaches(row.agent):
                return row_to_json(row, names_to_show(fleet, row))
            return None

        return {
            "agents": list(fleet.map(read, refs[:limit])),
            "next": refs[limit - 1] if refs[limit:] else None,
        }

    def signals(self, name: str | None, limit: int, *, reveal: bool = False) -> Fields:
        self.visit.check_reveal(reveal)
        found = self.handle.signals(name, limit=limit + 1, reveal=reveal, by=self.caller.name)
        return {"signals": list(map(dataclasses.asdict, found[:limit])), "more": len(found) > limit}

    def published(self, *, reveal: bool = False) -> Fields:
        if self.shows_real(reveal, "reveal published"):
            with _needing_classes():
                return {name: as_it_is(value) for name, value in self.handle.published().items()}
        return dict(self.record(newest=0)["published"])

    def result(self, *, reveal: bool = False) -> Fields:
        """Return the agent's state and, if it has completed, its result. Refuse any other end."""
        status = self.status()
        if (state := status["state"]) not in ENDED:
            return {"state": state}
        if state != "completed":
            error = "AgentFailed" if state == "failed" else "AgentCancelled"
            detail = f"The agent has ended as {state}, so it has no result. {status['reason'] or ''}"
            raise Problem(409, detail.strip(), error=error, state=state)
        if self.shows_real(reveal, "reveal result"):
            with _needing_classes():
                return {"state": state, "result": as_it_is(self.handle._outcome())}
        return {"state": state, "result": self.record()["result"]}

    def reply(self, name: str, outcome: Outcome, *, is_real: bool) -> Fields:
        """Return the reply to a request, or raise a problem with the error that the agent answered."""
        show = as_it_is if is_real else redacting(self.stored)
        if (error := outcome.error) is not None:
            detail = f"The agent answered with {show(f'{type(error).__name__}: {error}')}"
            raise Problem(422, detail, error="RequestFailed")
        return {"reply": as_it_is(outcome.value) if is_real else show_named(show, name, outcome.value)}

    def shows_real(self, reveal: bool, action: str) -> bool:
        """Tell whether the caller gets real values. A reveal is added to the audit first."""
        self._audit(reveal, action)
        return reveal or self.caller.role == "send"

    def _audit(self, reveal: bool, action: str) -> None:
        self.visit.check_reveal(reveal)
        if reveal:
            add_action(self.stored, action, self.caller.name)

    def _catch_up(self) -> None:
        if not self.visit.outage:
            catch_up(self._backend.cache, self.ref)

    def _with_redis(self, read: Callable[[Cache | None], T]) -> T:
        """Call `read` with Redis or, if that is down, with None."""
        if not self.visit.outage:
            try:
                return read(self._backend.cache)
            except RedisUnavailable as error:
                self.visit.outage = problem_of(error).detail
        return read(None)


@contextlib.contextmanager
def _needing_classes() -> Iterator[None]:
    try:
        yield
    except CodeChanged as error:
        raise CodeChanged(
            f"Start `hibernate console` with the module that has this value's class. {error}"
        ) from None
