"""The pages that show one agent."""

import itertools
from typing import Annotated, Any

from fastapi import Query, Request, Response

from hibernate.client.display_names import without_long_numbers
from hibernate.client.record_paths import stacks_in
from hibernate.client.redacted_events import RedactedEvents
from hibernate.console.access import ADMINS, OPERATORS, VIEWERS
from hibernate.console.pages.conversation import conversations_in
from hibernate.console.pages.overview import with_context
from hibernate.console.pages.rendering import page
from hibernate.console.pages.route import Found, Sent, new_router
from hibernate.console.pages.timeline import days_of
from hibernate.console.problems import problem_of
from hibernate.console.routing import allow
from hibernate.console.service.agent import Agent, Fields
from hibernate.console.service.fleet import need_of
from hibernate.control.events import Event
from hibernate.errors import UnreadableState
from hibernate.model.stop_codes import code_of
from hibernate.timing import to_datetime

router = new_router()

Number = Annotated[int | None, Query(ge=0)]
_MESSAGES, _TIMELINE_EVENTS, _EVENTS, _SIGNALS, _CHILDREN = 50, 200, 1000, 20, 50


def agent_page(
    request: Request, agent: Agent, tab: str, status: Fields | None = None, **values: Any
) -> Response:
    """Return one of an agent's pages, under the heading and the tabs that they share."""
    return page(
        request, f"agent_{tab}", tab=tab, agent=status or _status(agent), summary=agent.summary, **values
    )


def _status(agent: Agent) -> Fields:
    if not agent.summary.is_log:
        return agent.status()
    names = {"id": without_long_numbers(agent.summary.id), "ref": agent.ref, "agent": agent.summary.agent}
    return names | {"state": "stored", "reason": None, "pending_calls": []}


@router.get("/agents/{ref}", openapi_extra=allow(VIEWERS))
def state(request: Request, agent: Found, at: Number = None) -> Response:
    return _state_page(request, agent, None if at is None else str(at), reveal=False)


@router.post("/agents/{ref}/reveal", openapi_extra=allow(ADMINS))
def reveal(request: Request, agent: Found, form: Sent) -> Response:
    return _state_page(request, agent, form.text("at"), reveal=True)


def _state_page(request: Request, agent: Agent, at: str | None, *, reveal: bool) -> Response:
    try:
        record = agent.record(at, _MESSAGES if reveal else 0, reveal=reveal)
    except UnreadableState as error:  # Its other pages, with its actions, may still work.
        return agent_page(request, agent, "damaged", problem=problem_of(error))
    status = _status(agent)
    about = {name: status[name] for name in ("ref", "state")}
    waiting = (call for call in status["pending_calls"] if call["needs_approval"] or call["unknown"])
    has_signals = record["inbox"]["unread"] or record["inbox"]["unseen"] or status.get("unread_signals")
    return agent_page(
        request,
        agent,
        "state",
        status | ({"id": record["id"]} if reveal else {}),
        record=record,
        stacks=stacks_in(record),
        code=code_of(status["reason"]),
        needs=[with_context(about | need_of(call), record) for call in waiting],
        signals=agent.signals(None, _SIGNALS, reveal=reveal)
        if has_signals and not agent.visit.outage
        else None,
        revealed=reveal,
        conversations=conversations_in(record, _MESSAGES) if reveal else [],
    )


@router.get("/agents/{ref}/conversation", openapi_extra=allow(VIEWERS))
def conversation(
    request: Request, agent: Found, newest: Annotated[int, Query(ge=1, le=100_000)] = _MESSAGES
) -> Response:
    found = conversations_in(agent.record(newest=newest), newest)
    return agent_page(
        request, agent, "conversation", conversations=found, newest=newest, live=newest == _MESSAGES
    )


@router.get("/agents/{ref}/timeline", openapi_extra=allow(VIEWERS))
def timeline(request: Request, agent: Found, before: Number = None) -> Response:
    found = agent.timeline(before, _TIMELINE_EVENTS)
    return agent_page(
        request, agent, "timeline", days=days_of(found["entries"]), older=found["before"], before=before
    )


@router.get("/agents/{ref}/events", openapi_extra=allow(VIEWERS))
def events(request: Request, agent: Found) -> Response:
    backend, status = agent.visit.backend, _status(agent)
    after = backend.cache.events.id_before(agent.ref, "+", _EVENTS)
    found = RedactedEvents(backend, agent.stored, agent.own_events_after(after)).read(
        status["state"], is_last=True
    )
    return agent_page(request, agent, "events", status, events=_joined(found)[::-1], has_older=bool(after))


def _joined(events: list[Event]) -> list[Fields]:
    """Return the events with each run of texts that have one name as a single row."""
    rows = []
    for (name, is_text), group in itertools.groupby(
        events, lambda one: (one.name, isinstance(one.value, str))
    ):
        run = list(group)
        for part in [run] if is_text else ([one] for one in run):
            at = to_datetime(int(part[0].cursor.partition("-")[0])).isoformat()
            value = "".join(one.value for one in part) if is_text else part[0].value
            rows.append(
                {"name": name, "value": value, "cursor": part[0].cursor, "at": at, "count": len(part)}
            )
    return rows


@router.get("/agents/{ref}/children", openapi_extra=allow(VIEWERS))
def children(request: Request, agent: Found, after: str = "") -> Response:
    return agent_page(request, agent, "children", found=agent.children(after, _CHILDREN))


@router.get("/agents/{ref}/checkpoints", openapi_extra=allow(VIEWERS))
def checkpoints(request: Request, agent: Found, before: Number = None, after: Number = None) -> Response:
    is_compared = before is not None and after is not None
    difference = agent.difference(str(before), str(after)) if is_compared else None
    return agent_page(
        request,
        agent,
        "checkpoints",
        checkpoints=agent.checkpoints(),
        difference=difference,
        live=not is_compared,
    )


@router.get("/agents/{ref}/actions", openapi_extra=allow(OPERATORS))
def actions(request: Request, agent: Found) -> Response:
    return agent_page(request, agent, "actions")
