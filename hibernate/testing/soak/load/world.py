"""The tools of the default load, and waits that tell the witness when they were due."""

import asyncio
import random
import time
from datetime import timedelta
from typing import Any

import hibernate
from hibernate.testing.soak.witness import load_tools, this_witness
from hibernate.timing import to_datetime

_REQUEST_SECONDS = 0.005


@hibernate.tool(effect="read")
async def look_up(email: str, phone: str) -> dict[str, Any]:
    return {"email": email, "phone": phone, "note": f"Call {phone}, or write to {email}."}


@hibernate.tool(effect="idempotent", retries=2)
async def update_crm(email: str, status: str) -> None:
    await asyncio.sleep(_REQUEST_SECONDS)


@hibernate.tool(effect="idempotent")
async def tell_approver(request: hibernate.ApprovalRequest) -> None:
    await asyncio.sleep(_REQUEST_SECONDS)


@hibernate.tool(approval=hibernate.Approval(when=lambda cents: cents > 10_000, notify=tell_approver))
def refund(email: str, cents: int) -> str:
    time.sleep(_REQUEST_SECONDS)
    return f"refunded {cents}"


@hibernate.tool
async def pay(what: str, cents: int) -> int:
    await asyncio.sleep(_REQUEST_SECONDS)
    return cents


class CardDeclined(Exception):
    """The provider refused the card, and took nothing."""


@hibernate.tool(retries=1, not_done_on=CardDeclined)
async def charge(trouble: str, cents: int) -> int:
    await asyncio.sleep(_REQUEST_SECONDS)
    if trouble == "declined":
        raise CardDeclined
    if trouble == "refused" and hibernate.current_call().attempt == 1:
        raise ConnectionRefusedError
    if trouble in ("dropped", "garbled"):
        this_witness().acted(cents)
        raise ConnectionResetError if trouble == "dropped" else KeyError("id")
    return cents


@hibernate.tool(retries=2)  # It has no reconcile, so neither of its errors may lead to a retry.
def send_receipt(trouble: str) -> None:
    time.sleep(_REQUEST_SECONDS)
    this_witness().acted(None)
    raise ConnectionResetError if trouble == "dropped" else KeyError("id")


@hibernate.tool(effect="idempotent", retries=2)
def pay_out(amounts: list[int]) -> int:
    total = sum(pay.call_sync("payout", cents) for cents in amounts)
    if hibernate.current_call().attempt == 1:
        raise RuntimeError("The report could not be written.")
    return total


@hibernate.tool(retries=hibernate.Retry(5), limit=hibernate.Limit("deposits", rate="2/s", concurrent=1))
async def deposit(cents: int, closed_for: timedelta) -> int:
    await asyncio.sleep(_REQUEST_SECONDS)
    if closed_for and hibernate.current_call().attempt == 1:
        raise hibernate.RetryAfter(closed_for)
    return cents


@deposit.reconcile
@refund.reconcile
@pay.reconcile
@charge.reconcile
def find_payment(key: str, *args: Any) -> Any:
    return this_witness().provider.find(key)


@hibernate.tool  # With no reconcile, so a crash leaves it to a person.
def send_email(to: str, text: str) -> None:
    time.sleep(_REQUEST_SECONDS)


@hibernate.tool(effect="read")
def download(url: str) -> hibernate.Artifact[bytes]:
    chance = random.Random(url)
    return hibernate.Artifact(chance.randbytes(chance.randrange(4_000, 40_000)))


load_tools.update(
    (
        look_up,
        update_crm,
        refund,
        pay,
        charge,
        send_receipt,
        pay_out,
        send_email,
        download,
        deposit,
        tell_approver,
    )
)


async def nap(duration: timedelta) -> None:
    """Sleep, and tell the witness when the timer was due."""
    due_ms = _due_ms(duration)
    await hibernate.sleep(duration)
    this_witness().saw_timer(due_ms)


@hibernate.resumable
async def nap_until(due_ms: int) -> None:
    """Sleep until a time, and tell the witness of the timer unless that time had passed."""
    is_ahead = due_ms > this_witness().shared.at_most_ms()
    await hibernate.sleep_until(to_datetime(due_ms))
    if is_ahead:
        this_witness().saw_timer(due_ms)


async def listen(name: str, patience: timedelta) -> Any:
    """Return the next signal, however many timeouts that takes, and tell the witness of each."""
    while True:
        due_ms = _due_ms(patience)
        try:
            return await hibernate.receive(name, timeout=patience)
        except TimeoutError:
            this_witness().saw_timer(due_ms)


async def doze(duration: timedelta) -> None:
    """Sleep as asyncio does, and tell the witness when the timer was due."""
    due_ms = _due_ms(duration)
    await asyncio.sleep(duration.total_seconds())
    this_witness().saw_timer(due_ms)


def _due_ms(duration: timedelta) -> int:
    return this_witness().shared.settled_ms() + duration // timedelta(milliseconds=1)
