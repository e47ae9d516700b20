"""The overview and the inbox."""

import contextlib
from typing import Annotated

from fastapi import Query, Request, Response

from hibernate.client.record_paths import stacks_in
from hibernate.console.access import VIEWERS
from hibernate.console.pages.conversation import conversations_in
from hibernate.console.pages.rendering import page
from hibernate.console.pages.route import new_router
from hibernate.console.problems import Problem
from hibernate.console.routing import Visiting, allow
from hibernate.console.service import fleet
from hibernate.console.service.agent import Fields, find_by_ref
from hibernate.console.service.visit import Visit
from hibernate.errors import AgentNotFound, UnreadableState

router = new_router()

_LAST_MESSAGES = 4


@router.get("/", openapi_extra=allow(VIEWERS))
def overview(request: Request, visit: Visiting) -> Response:
    return page(request, "overview", stats=fleet.overview(visit))


@router.get("/inbox", openapi_extra=allow(VIEWERS))
def inbox(request: Request, visit: Visiting, limit: Annotated[int, Query(ge=1, le=200)] = 20) -> Response:
    found = fleet.inbox(visit, limit)
    refs = dict.fromkeys(item["ref"] for item in found["items"])
    records = dict(visit.fleet.map(lambda ref: _record(visit, ref), refs))
    items = [with_context(item, records.get(item["ref"])) for item in found["items"]]
    items.sort(key=lambda item: (item["kind"] == "stopped", item["asked_at"] or ""))
    return page(request, "inbox", items=items, more=found["more"], limit=limit)


def _record(visit: Visit, ref: str) -> tuple[str, Fields] | None:
    with contextlib.suppress(Problem, AgentNotFound, UnreadableState):
        return ref, find_by_ref(Visit(visit.backend, visit.caller), ref).record(newest=_LAST_MESSAGES)
    return None


def with_context(need: Fields, record: Fields | None) -> Fields:
    """Add what a person needs for a decision: the whole arguments, the locals and the last messages."""
    if record is None:
        return need
    calls = (call for call in record["pending_calls"] if call["id"] == need.get("call"))
    conversations = conversations_in(record, _LAST_MESSAGES)
    return need | {
        "named_arguments": next((call["arguments"] for call in calls), None),
        "record": record,
        "stacks": stacks_in(record),
        "messages": conversations[0].messages if conversations else [],
    }
