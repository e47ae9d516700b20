"""The API's routes for one agent."""

import json
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Body, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool

from hibernate.client.list_row import id_of
from hibernate.console.access import APPROVERS, EVERY_ROLE, OPERATORS, SENDERS, VIEWERS
from hibernate.console.api import answers
from hibernate.console.api.answers import gives
from hibernate.console.api.route import PREFIX, DedupeKey, Found, Limit, Reveal, Segment, new_router
from hibernate.console.problems import Json, Problem, problem_of
from hibernate.console.routing import Visiting, allow, console_of
from hibernate.console.service import actions
from hibernate.console.service.agent import Agent
from hibernate.console.service.waiting import Waiting
from hibernate.errors import HibernateError

router = new_router()

Value = Annotated[Any, Body(description="Any JSON value. No body means null.")]
_MOST_WAIT_SECONDS, _KEEP_ALIVE_SECONDS = 300, 10
_SENT: dict[str, Any] = {"status_code": 202, "responses": gives(answers.Sent, 202)}


@router.post(
    "/agents", openapi_extra=allow(SENDERS), status_code=201, responses=gives(answers.Named, 200, 201)
)
def start(visit: Visiting, body: actions.Start, key: DedupeKey = None) -> Response:
    """Start an agent. The status is 200 if the id had its agent already."""
    if key and body.if_ended == "new":
        body.dedupe_key = body.dedupe_key or key
    elif key:
        body.id = body.id or actions.id_for_key(visit, body.agent, key)
    names, is_new = body.apply(visit)
    return Json(names, 201 if is_new else 200, {"Location": f"{PREFIX}/agents/{names['ref']}"})


@router.get("/agents/{id}", openapi_extra=allow(EVERY_ROLE), responses=gives(answers.Status))
def status(agent: Found) -> Response:
    """Read an agent's state, waits and pending calls, redacted. A `send` token gets only the state."""
    found = agent.status()
    if agent.caller.role == "send":
        found = {name: found[name] for name in answers.Status.model_fields} | {"id": id_of(agent.stored)}
    return Json(found)


@router.get("/agents/{id}/result", openapi_extra=allow(EVERY_ROLE), responses=gives(answers.Result, 200, 202))
async def result(
    request: Request,
    agent: Found,
    wait: Annotated[float, Query(ge=0, le=_MOST_WAIT_SECONDS, description="In seconds.")] = 0,
    reveal: Reveal = False,
) -> Response:
    """Read an agent's result. The status is 202 until it ends, and 409 if it has failed or was cancelled."""
    agent.visit.check_reveal(reveal)
    if wait:
        await _waiting(request, agent).until_ended(wait)
    found = await run_in_threadpool(agent.result, reveal=reveal)
    return Json(found, 200 if "result" in found else 202)


@router.get("/agents/{id}/published", openapi_extra=allow(EVERY_ROLE))
def published(agent: Found, reveal: Reveal = False) -> Response:
    """Read the values that an agent has published, by name."""
    return Json(agent.published(reveal=reveal))


@router.post("/agents/{id}/signals/{name}", openapi_extra=allow(SENDERS), **_SENT)
def signal(agent: Found, name: Segment, value: Value = None, key: DedupeKey = None) -> Response:
    """Send a value to `receive(name)`. It is in the store when this answers."""
    return _send(agent, actions.Signal.model_construct(name=name, value=value, dedupe_key=key))


@router.post("/agents/{id}/requests/{name}", openapi_extra=allow(SENDERS), responses=gives(answers.Reply))
async def ask(
    request: Request,
    agent: Found,
    name: Segment,
    value: Value = None,
    key: DedupeKey = None,
    timeout: Annotated[float, Query(ge=0, le=_MOST_WAIT_SECONDS, description="In seconds.")] = 30,
    reveal: Reveal = False,
) -> Response:
    """Send a value to `receive_request(name)`, and wait for the reply. A 504 leaves it in the inbox."""
    return Json(await _waiting(request, agent).ask(name, value, timeout, key, reveal=reveal))


@router.get(
    "/agents/{id}/events",
    openapi_extra=allow(EVERY_ROLE),
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def events(
    request: Request,
    agent: Found,
    last: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
    after: Annotated[str | None, Query(description="An event's id, or `now`.")] = None,
    follow: Annotated[bool, Query(description="Go on until the agent ends.")] = True,
    reveal: Reveal = False,
) -> Response:
    """Follow an agent's events, as server-sent events. The last is named `end`, and has the agent's state."""
    waiting, console = _waiting(request, agent), console_of(request)
    cursor, is_real = waiting.cursor(last or after), agent.shows_real(reveal, "reveal events")

    async def stream() -> AsyncIterator[str]:
        sent_at = -float(_KEEP_ALIVE_SECONDS)
        try:
            async for found in waiting.events(cursor, follow=follow, is_real=is_real):
                if isinstance(found, str):
                    yield f"event: end\ndata: {json.dumps({'state': found})}\n\n"
                elif found or time.monotonic() > sent_at + _KEEP_ALIVE_SECONDS:
                    # A name may hold a line break, so it goes inside the JSON.
                    texts = (f"id: {one.cursor}\ndata: {json.dumps(one._asdict())}\n\n" for one in found)
                    yield "".join(texts) or ":\n\n"
                    sent_at = time.monotonic()
                if console.is_stopping:
                    return
        except (Problem, HibernateError) as error:
            problem = error if isinstance(error, Problem) else problem_of(error)
            yield f"event: problem\ndata: {bytes(problem.as_json().body).decode()}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.get("/agents/{id}/record", openapi_extra=allow(VIEWERS))
def record(
    agent: Found,
    at: Annotated[str | None, Query(description="A checkpoint's number, or a milestone's name.")] = None,
    entries: Annotated[int, Query(ge=0, le=100_000, description="The newest of each history.")] = 100,
    reveal: Reveal = False,
) -> Response:
    """Read each task's stack and locals, as `hibernate inspect` does."""
    return Json(agent.record(at, entries, reveal=reveal))


@router.get("/agents/{id}/log", openapi_extra=allow(VIEWERS))
def log(agent: Found, before: Annotated[int | None, Query(ge=1)] = None, limit: Limit = 100) -> Response:
    """Read the newest part of the audit trail, redacted. The answer's `before` leads to the part before."""
    return Json(agent.timeline(before, limit))


@router.get("/agents/{id}/signals", openapi_extra=allow(VIEWERS))
def unread_signals(
    agent: Found, name: str | None = None, limit: Limit = 100, reveal: Reveal = False
) -> Response:
    """List the signals that an agent has not received, oldest first."""
    return Json(agent.signals(name, limit, reveal=reveal))


@router.get("/agents/{id}/children", openapi_extra=allow(VIEWERS), responses=gives(answers.Listing))
def children(agent: Found, after: str = "", limit: Limit = 100) -> Response:
    """List an agent's children."""
    return Json(agent.children(after, limit))


@router.get("/agents/{id}/checkpoints", openapi_extra=allow(VIEWERS))
def checkpoints(agent: Found) -> Response:
    """List the checkpoints that the store keeps, oldest first."""
    return Json({"checkpoints": agent.checkpoints()})


@router.get("/agents/{id}/diff", openapi_extra=allow(VIEWERS))
def diff(agent: Found, before: str, after: str) -> Response:
    """Read what changed between two checkpoints."""
    return Json(agent.difference(before, after))


@router.get("/agents/{id}/effects", openapi_extra=allow(VIEWERS), responses=gives(answers.Crossed))
def effects(
    agent: Found, since: Annotated[str | None, Query(description="A checkpoint.")] = None
) -> Response:
    """List the effects that a rollback or a fork would cross."""
    return Json(actions.preview(agent, since))


@router.post(
    "/agents/{id}/calls/{call}/approve", openapi_extra=allow(APPROVERS), responses=gives(answers.Answered)
)
def approve(agent: Found, call: Segment, body: actions.Decision | None = None) -> Response:
    """Let a call that needs approval be made."""
    return Json((body or actions.Decision()).apply(agent, call, approves=True))


@router.post(
    "/agents/{id}/calls/{call}/deny", openapi_extra=allow(APPROVERS), responses=gives(answers.Answered)
)
def deny(agent: Found, call: Segment, body: actions.Decision | None = None) -> Response:
    """Refuse a call that needs approval."""
    return Json((body or actions.Decision()).apply(agent, call, approves=False))


@router.post(
    "/agents/{id}/calls/{call}/resolve", openapi_extra=allow(APPROVERS), responses=gives(answers.Answered)
)
def resolve(agent: Found, call: Segment, body: actions.Resolution) -> Response:
    """Answer an escalation or, with the role operate, say what became of a call whose outcome is unknown."""
    return Json(body.apply(agent, call))


@router.post("/agents/{id}/wake", openapi_extra=allow(OPERATORS), **_SENT)
def wake(agent: Found) -> Response:
    """End the `sleep` or `sleep_until` that an agent is in."""
    return _send(agent, actions.Wake())


@router.post("/agents/{id}/pause", openapi_extra=allow(OPERATORS), **_SENT)
def pause(agent: Found, body: actions.Pause | None = None) -> Response:
    """Stop an agent at its next boundary."""
    return _send(agent, body or actions.Pause(until=None))


@router.post("/agents/{id}/resume", openapi_extra=allow(OPERATORS), **_SENT)
def resume(agent: Found) -> Response:
    """End a pause."""
    return _send(agent, actions.Resume())


@router.post("/agents/{id}/cancel", openapi_extra=allow(OPERATORS), **_SENT)
def cancel(agent: Found, body: actions.Cancel | None = None) -> Response:
    """Cancel an agent and its children."""
    return _send(agent, body or actions.Cancel())


@router.post("/agents/{id}/retry", openapi_extra=allow(OPERATORS), **_SENT)
def retry(agent: Found, body: actions.Retry | None = None) -> Response:
    """Let an agent that has failed or needs attention go on."""
    return _send(agent, body or actions.Retry())


@router.post("/agents/{id}/drop-signals", openapi_extra=allow(OPERATORS))
def drop_signals(agent: Found, body: actions.DropSignals) -> Response:
    """Discard unread signals."""
    return Json(body.apply(agent))


@router.post("/agents/{id}/rollback", openapi_extra=allow(OPERATORS), responses=gives(answers.Crossed))
def rollback(agent: Found, body: actions.Rollback) -> Response:
    """Go on from a checkpoint. Without consent, a 409 lists the effects that this would cross."""
    return Json(body.apply(agent))


@router.post(
    "/agents/{id}/fork", openapi_extra=allow(OPERATORS), status_code=201, responses=gives(answers.Named, 201)
)
def fork(agent: Found, body: actions.Fork | None = None, key: DedupeKey = None) -> Response:
    """Start a copy from a checkpoint. Without consent, a 409 lists the effects that this would cross."""
    body = body or actions.Fork.model_validate({})
    body.id = body.id or (key and actions.id_for_key(agent.visit, agent.ref, key))
    return Json(body.apply(agent), 201)


def _send(agent: Agent, order: actions.Order) -> Response:
    order.send(agent)
    return Json({"ref": agent.ref}, 202)


def _waiting(request: Request, agent: Agent) -> Waiting:
    return Waiting(agent, console_of(request).authentication)
