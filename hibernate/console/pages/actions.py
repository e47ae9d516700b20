"""Take the forms that act on one agent."""

import hashlib
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from starlette.concurrency import run_in_threadpool

from hibernate.console.access import APPROVERS, OPERATORS
from hibernate.console.pages.agent import agent_page
from hibernate.console.pages.rendering import page
from hibernate.console.pages.route import Form, Found, Sent, go_to, new_router
from hibernate.console.routing import Visiting, allow, console_of
from hibernate.console.service import actions
from hibernate.console.service.agent import Agent
from hibernate.console.service.waiting import Waiting
from hibernate.errors import BadArgument

router = new_router()

_ASK_SECONDS = 30


def options_in(form: Form, action: str) -> dict[str, Any]:
    """Return the body of an order, from the fields that the forms for one agent and for many share."""
    if action == "signal":
        return {"name": form.text("name"), "value": form.json("value"), "dedupe_key": _dedupe_key(form)}
    fields = actions.ORDERS[action].model_fields
    return {
        name: form.flag(name) if field.annotation is bool else form.text(name)
        for name, field in fields.items()
    }


def _dedupe_key(form: Form) -> str | None:
    """Return a key that is the same if a form is sent twice, unless its value was changed in between."""
    nonce, value = form.text("nonce"), form.text("value") or ""
    return nonce and hashlib.sha256(f"{nonce} {value}".encode()).hexdigest()


@router.get("/start", openapi_extra=allow(OPERATORS))
def start_page(request: Request) -> Response:
    return page(request, "start", live=False)


@router.post("/start", openapi_extra=allow(OPERATORS))
def start(visit: Visiting, form: Sent) -> Response:
    values = {"args": form.json("args", []), "kwargs": form.json("kwargs", {}), "tags": form.tags()}
    names, _ = actions.Start.model_validate(form.texts("agent", "id", "queue") | values).apply(visit)
    return go_to(f"/agents/{names['ref']}", "start")


@router.post("/agents/{ref}/orders/{action}", openapi_extra=allow(OPERATORS))
def order(agent: Found, action: actions.OrderName, form: Sent) -> Response:
    actions.ORDERS[action].model_validate(options_in(form, action)).send(agent)
    return _back(agent, form, action)


@router.post("/agents/{ref}/ask", openapi_extra=allow(OPERATORS))
async def ask(request: Request, agent: Found, form: Sent) -> Response:
    name, waiting = form.text("name") or "", Waiting(agent, console_of(request).authentication)
    answer = await waiting.ask(name, form.json("value"), _ASK_SECONDS, _dedupe_key(form))
    return await run_in_threadpool(agent_page, request, agent, "actions", answer=answer)


@router.post("/agents/{ref}/calls/{call}/decide", openapi_extra=allow(APPROVERS))
def decide(agent: Found, call: str, form: Sent) -> Response:
    if (answer := form.text("answer")) not in ("approve", "deny"):
        raise BadArgument("Choose Approve or Deny.")
    actions.Decision(reason=form.text("reason")).apply(agent, call, approves=answer == "approve")
    return _back(agent, form, answer)


@router.post("/agents/{ref}/calls/{call}/resolve", openapi_extra=allow(APPROVERS))
def resolve(agent: Found, call: str, form: Sent) -> Response:
    answer: dict[str, Any]
    match form.text("answer"), form.text("value"):
        case "not_done", _:
            answer = {"not_done": True}
        case "json", str():
            answer = {"result": form.json("value")}
        case "text", str(text):
            answer = {"result": text}
        case "error", str(text):
            answer = {"error": text}
        case _:
            raise BadArgument(
                "Choose what kind of answer this is, and write it. For no value, write null as JSON."
            )
    fields = answer | {"attempt": form.json("attempt"), "reason": form.text("reason")}
    actions.Resolution.model_validate(fields).apply(agent, call)
    return _back(agent, form, "resolve")


@router.post("/agents/{ref}/drop-signals", openapi_extra=allow(OPERATORS))
def drop_signals(agent: Found, form: Sent) -> Response:
    fields = form.texts("name", "reason") | {
        "numbers": form.json("numbers"),
        "everything": form.flag("everything"),
    }
    actions.DropSignals.model_validate(fields).apply(agent)
    return _back(agent, form, "drop")


@router.get("/agents/{ref}/from/{action}", openapi_extra=allow(OPERATORS))
def preview(
    request: Request, agent: Found, action: Literal["rollback", "fork"], at: Annotated[int, Query(ge=0)]
) -> Response:
    return agent_page(
        request, agent, "crossing", action=action, crossed=actions.preview(agent, at), live=False
    )


@router.post("/agents/{ref}/rollback", openapi_extra=allow(OPERATORS))
def rollback(agent: Found, form: Sent) -> Response:
    fields = {"to": form.json("at"), "compensate": form.flag("compensate"), **form.texts("signals")}
    actions.Rollback.model_validate(fields | _consent_in(form)).apply(agent)
    return _back(agent, form, "rollback")


@router.post("/agents/{ref}/fork", openapi_extra=allow(OPERATORS))
def fork(agent: Found, form: Sent) -> Response:
    names = actions.Fork.model_validate(
        {"at": form.json("at"), "id": form.text("id")} | _consent_in(form)
    ).apply(agent)
    return go_to(f"/agents/{names['ref']}", "fork")


def _consent_in(form: Form) -> dict[str, Any]:
    shown = (form.text("shown") or "").split()
    return {"accept_effects": form.flag("accept_effects"), "shown": shown, "reason": form.text("reason")}


def _back(agent: Agent, form: Form, done: str | None) -> Response:
    return go_to("/inbox" if form.flag("inbox") else f"/agents/{agent.ref}", done)
