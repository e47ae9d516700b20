"""A support conversation that lasts for weeks, on the official `openai` client and any compatible service.

Set OPENAI_BASE_URL, OPENAI_API_KEY, OPENAI_MODEL and SHOP_URL. The shop has `GET /orders/ID`,
`POST /refunds` and `GET /refunds/REFERENCE`. Then, here:

    hibernate worker support_agent
    hibernate start support --id ticket-1
    hibernate signal ticket-1 message '"Where is order 1042?"'
    hibernate tail ticket-1
"""

import json
import os
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import httpx
import openai

import hibernate

Message = dict[str, Any]

MAX_TOKENS, MOST_ROUNDS = 4000, 10
RULES = "You are a shop's support agent. Look an order up before you refund it."


@hibernate.resource
async def model() -> AsyncIterator[openai.AsyncOpenAI]:
    async with openai.AsyncOpenAI(base_url=os.environ["OPENAI_BASE_URL"], max_retries=0) as client:
        yield client


@hibernate.resource
async def shop() -> AsyncIterator[httpx.AsyncClient]:
    async with httpx.AsyncClient(base_url=os.environ["SHOP_URL"], timeout=30) as client:
        yield client


@hibernate.tool(effect="read", timeout=3)
async def look_up(order: str) -> Any:
    """An order's state and total."""
    return (await (await shop()).get(f"/orders/{quote(order, safe='')}")).raise_for_status().json()


@hibernate.tool(approval=lambda cents: cents > 10_000)
async def refund(order: str, cents: int) -> Any:
    """Give money back."""
    body = {"order": order, "cents": cents, "reference": hibernate.current_call().key}
    try:
        response = await (await shop()).post("/refunds", json=body)
    except httpx.TransportError as error:  # It may have landed, so have `find_refund` asked.
        raise TimeoutError from error
    if response.is_server_error:
        raise TimeoutError
    return response.raise_for_status().json()


@refund.reconcile
async def find_refund(key: str, order: str, cents: int) -> Any:
    response = await (await shop()).get(f"/refunds/{key}")
    return hibernate.NOT_DONE if response.status_code == 404 else response.raise_for_status().json()


def schema(tool: Any, **types: str) -> Any:
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS: dict[str, Any] = {"look_up": look_up, "refund": refund}
SCHEMAS = [schema(look_up, order="string"), schema(refund, order="string", cents="integer")]


@hibernate.tool(effect="read", retries=3, timeout=120)
async def complete(messages: list[Any], *, may_call: bool = True) -> Message:
    completion = await (await model()).chat.completions.create(
        model=os.environ["OPENAI_MODEL"],
        messages=messages,
        tools=SCHEMAS,
        tool_choice="auto" if may_call else "none",
    )
    return completion.choices[0].message.model_dump(exclude_none=True)


def count(message: Message) -> float:
    return len(json.dumps(message)) / 4  # Use your model's tokenizer for an exact count.


@hibernate.resumable  # Otherwise the window would run it as a tool.
async def summarize(messages: list[Message]) -> str:
    request = {"role": "user", "content": "Summarise this conversation in 150 words. Keep every id and sum."}
    return str((await complete([*messages, request], may_call=False))["content"])


async def think(history: hibernate.History[Message], *, may_call: bool = True) -> Message:
    prompt = await history.window(MAX_TOKENS, count=count, summarize=summarize, pinned=1)
    history.append(reply := await complete(prompt, may_call=may_call))
    return reply


async def answer(history: hibernate.History[Message]) -> str:
    for round in range(1, MOST_ROUNDS + 1):
        reply = await think(history, may_call=round < MOST_ROUNDS)
        if not reply.get("tool_calls"):
            break
        for call in reply["tool_calls"]:
            try:
                result = await TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            except TimeoutError:
                break  # The later calls may depend on this one. The window says that they have no result.
            except Exception as error:  # A denial, a refusal by the shop, or the model's mistake.
                result = {"error": repr(error)}
            history.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    return str(reply.get("content", ""))


async def hand_over(history: hibernate.History[Message]) -> None:
    history.append({"role": "user", "content": "Write a hand-over note for a colleague."})
    hibernate.emit("hand-over", (await think(history, may_call=False)).get("content"))


@hibernate.agent
async def support() -> int:
    history = hibernate.History[Message]([{"role": "system", "content": RULES}])
    try:
        while (text := await hibernate.receive("message", timeout=timedelta(days=30))) != "close":
            history.append({"role": "user", "content": text})
            try:
                hibernate.emit("reply", await answer(history))
            except hibernate.OverBudget:
                hibernate.emit("reply", "That is more than I can read at once. Could you shorten it?")
    except hibernate.SignalTimeout:
        pass
    except hibernate.Cancelled:  # It may come between a call and its result.
        await hand_over(history)
        raise
    await hand_over(history)  # Not in a `finally`: after a model's outage, `retry` could not go behind that.
    return len(history)
