"""A support service with chat, refunds, reminders and a rate-limited model. docs/tutorial.md explains it.

The model is scripted unless OPENAI_MODEL is set. Refunds and emails are lines in the file `outbox.txt`.
"""

import os
import re
import sys
import uuid
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel, Field

import hibernate

OUTBOX, TURNS_KEPT = Path("outbox.txt"), 20
RULES = 'You are a shop\'s support agent. To refund, answer only "REFUND <cents>".'


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=4000)


@hibernate.tool(
    effect="read",
    limit=hibernate.Limit("model", rate="5/s", concurrent=20),
    retries=hibernate.Retry(8, delay=1, max_delay=3600),
)
async def model(turns: list[dict[str, str]]) -> str:
    if name := os.environ.get("OPENAI_MODEL"):
        import openai

        async with openai.AsyncOpenAI(max_retries=0) as client:
            messages = [{"role": "system", "content": RULES}, *turns]
            answer = await client.chat.completions.create(model=name, messages=messages)
        return answer.choices[0].message.content or ""
    asked = re.search(r"refund \$(\d+)", turns[-1]["content"].lower())
    return f"REFUND {int(asked[1]) * 100}" if asked else "How much should I refund?"


def find(key: str) -> str:
    """Return the line that the call with this key wrote, as a provider's look-up would."""
    lines = OUTBOX.read_text().splitlines() if OUTBOX.exists() else []
    return next((line for line in lines if line.startswith(key)), hibernate.NOT_DONE)


def write(text: str) -> str:
    with OUTBOX.open("a") as file:
        print(line := f"{hibernate.current_call().key} {text}", file=file)
    return line


@hibernate.tool
def email(to: str, text: str) -> str:
    return write(f"email to {to}: {text}")


@hibernate.tool(effect="idempotent")
async def tell_manager(request: hibernate.ApprovalRequest) -> None:
    await email("manager", f"hibernate approve {request.agent_id} {request.call_id}")


@hibernate.tool(
    approval=hibernate.Approval(
        when=lambda cents: cents > 10_000,
        timeout=timedelta(days=2),
        remind=timedelta(hours=8),
        notify=tell_manager,
    )
)
def refund(customer: str, cents: int) -> str:
    return write(f"refund to {customer}: {cents}")


@email.reconcile
@refund.reconcile
def find_line(key: str, *arguments: object) -> str:
    return find(key)


async def next_request(customer: str):
    """Wait for a message. Remind the customer after a day, and return None after a week more."""
    try:
        return await hibernate.receive_request("message", timedelta(days=1), model=Message)
    except TimeoutError:
        await email(customer, "Is there anything else?")
    try:
        return await hibernate.receive_request("message", timedelta(days=7), model=Message)
    except TimeoutError:
        return None


@hibernate.agent
async def support(customer: str, turns: tuple[dict[str, str], ...] = (), refunded: int = 0) -> int:
    hibernate.publish(refunded=refunded)
    if (request := await next_request(customer)) is None:
        return refunded
    turns += ({"role": "user", "content": request.value.text},)
    answer = await model(list(turns))
    if re.fullmatch(r"REFUND \d+", answer):
        cents = int(answer.split()[1])
        await request.reply(answer := "I am arranging that refund, and will email you.")
        try:
            await refund(customer, cents)
            refunded += cents
            await email(customer, "Your refund is on its way.")
        except hibernate.Denied:
            await email(customer, "We could not approve your refund.")
    else:
        await request.reply(answer)
    turns += ({"role": "assistant", "content": answer},)
    return await hibernate.restart(support, customer, turns[-TURNS_KEPT:], refunded)


def chat(client: hibernate.Client, customer: str, text: str, message_id: str) -> str:
    """Answer one message. Sending the same `message_id` again gives the same answer, and does nothing."""
    case = client.start("support", customer, id=customer, if_ended="new", dedupe_key=message_id)
    try:
        return case.ask("message", {"text": text}, timeout=60, dedupe_key=message_id)
    except hibernate.AgentFinished:  # It ended just as the message came.
        return chat(client, customer, text, f"{message_id}+")


if __name__ == "__main__":
    with hibernate.Client() as client:
        print(chat(client, sys.argv[1], sys.argv[2], str(uuid.uuid4())))
