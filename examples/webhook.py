"""A CRM's webhook starts or signals one agent for each ticket, and a browser follows its events.

Run `hibernate worker webhook` and `uvicorn webhook:app` here. Add authentication before you expose it.
"""

import contextlib
import json
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Annotated

from fastapi import Body, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse

import hibernate


@hibernate.tool(effect="read")
async def draft_reply(text: str, number: int) -> str:
    return f"Reply {number} to: {text}"  # Ask a model here.


@hibernate.agent
async def support() -> int:
    replies = 0
    with contextlib.suppress(TimeoutError):
        while (text := await hibernate.receive("message", timeout=timedelta(days=30))) != "close":
            replies += 1
            hibernate.emit("reply", await draft_reply(text, replies))
    hibernate.emit("closed", replies)
    return replies


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, hibernate.AsyncClient]]:
    async with hibernate.AsyncClient() as client:
        yield {"client": client}


app = FastAPI(lifespan=lifespan)
Field = Annotated[str, Body(min_length=1)]


@app.post("/crm", status_code=202)
async def crm(request: Request, ticket: Field, event_id: Field, text: Field) -> None:
    """Both steps are safe to repeat, so the CRM may send an event as often as it likes."""
    case = await request.state.client.start(support, id=f"crm:{ticket}", if_exists="attach")
    await case.signal("message", text, dedupe_key=event_id)


@app.get("/events/{ticket:path}")
async def events(
    request: Request, ticket: str, last_event_id: Annotated[str | None, Header()] = None
) -> StreamingResponse:
    """Server-sent events. A browser that reconnects goes on from the last one that it saw."""
    case = await request.state.client.get(f"crm:{ticket}")
    lines = (
        f"id: {event.cursor}\nevent: {event.name}\ndata: {json.dumps(event.value)}\n\n"
        async for event in case.events(after=last_event_id)
    )
    return StreamingResponse(lines, media_type="text/event-stream")


@app.exception_handler(hibernate.HibernateError)
async def explain(request: Request, error: hibernate.HibernateError) -> JSONResponse:
    codes = {
        hibernate.AgentNotFound: 404,
        hibernate.AgentFinished: 409,
        hibernate.BadArgument: 422,
        hibernate.InboxFull: 429,
    }
    return JSONResponse({"error": type(error).__name__}, codes.get(type(error), 503))
