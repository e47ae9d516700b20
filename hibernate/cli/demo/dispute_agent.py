"""The demo's agent: a billing dispute in twelve steps, against mock services."""

import asyncio
import time
from typing import Any

import hibernate
from hibernate.cli.demo.ledger import has_key, ledger, record


@hibernate.tool(effect="read")
async def read_ticket(ticket_id: str) -> dict[str, str]:
    text = "I was charged twice in May on the card ending in 4242. Please write to dana.reyes@example.com."
    return {"ticket": ticket_id, "customer_id": "cus_8Hq2Lx41", "text": text}


@hibernate.tool(effect="read")
async def look_up_customer(customer_id: str) -> dict[str, str]:
    return {
        "full_name": "Dana Reyes",
        "email": "dana.reyes@example.com",
        "phone": "+1 212-555-0147",
        "plan": "pro",
    }


@hibernate.tool(effect="read")
async def list_invoices(customer_id: str) -> list[str]:
    return ["INV-1041", "INV-1042"]


@hibernate.tool(effect="read")
async def fetch_charge(invoice: str) -> dict[str, Any]:
    return {"invoice": invoice, "period": "May", "cents": 4900}


@hibernate.tool(effect="read")
async def ask_model(charges: list[dict[str, Any]]) -> dict[str, Any]:
    first, second = charges
    return {"verdict": "duplicate" if first["period"] == second["period"] else "valid", **second}


@hibernate.tool(effect="idempotent")
def update_ticket(ticket_id: str, status: str) -> str:
    return status


@hibernate.tool
def refund(invoice: str, cents: int) -> str:
    record("billing", key=hibernate.current_call().key, invoice=invoice, cents=cents)
    record(
        "timeline", event="refund sent", text=f"billing has paid ${cents / 100:.2f}; its reply is on the way"
    )
    if len(ledger("billing").read()) == 1:
        time.sleep(60)  # The reply is slow, and the demo kills this worker meanwhile.
    return f"re_{invoice}"


@refund.reconcile
def find_refund(key: str, invoice: str, cents: int) -> Any:
    found = has_key("billing", key)
    answer = "it went through, so it is not sent again" if found else "billing does not have it"
    record("timeline", event="reconcile", text=f"woke inside refund() and asked billing: {answer}")
    return f"re_{invoice}" if found else hibernate.NOT_DONE


@hibernate.tool(effect="read")
def count_refunds(invoice: str) -> int:
    return sum(entry["invoice"] == invoice for entry in ledger("billing").read())


@hibernate.tool
def send_email(email: str, body: str) -> None:
    record("mail", key=hibernate.current_call().key)


def step(number: int, text: str) -> None:
    """Record a step. This is plain code, so it would show twice if a wake repeated anything."""
    record("timeline", event="step", step=number, text=text)


@hibernate.resumable
async def investigate(customer_id: str) -> dict[str, Any]:
    invoices = await list_invoices(customer_id)
    step(3, f"listed {len(invoices)} invoices")
    charges = await asyncio.gather(*(fetch_charge(invoice) for invoice in invoices))
    step(4, "fetched their charges in parallel")
    finding = await ask_model(charges)
    step(5, f"the model finds {finding['invoice']} to be a {finding['verdict']}")
    return finding


@hibernate.agent(name="demo_dispute")
async def dispute(ticket_id: str) -> str:
    ticket = await read_ticket(ticket_id)
    step(1, "read the ticket")
    customer = await look_up_customer(ticket["customer_id"])
    step(2, "looked up the customer")
    finding = await investigate(ticket["customer_id"])
    approval = await hibernate.receive("approval", timeout=14 * 86400)
    step(6, "woken by the approval")
    if not approval["ok"]:
        return "declined"
    await update_ticket(ticket_id, "refunding")
    step(7, "marked the ticket as refunding")
    receipt = await refund(finding["invoice"], finding["cents"])
    step(8, f"refunded: {receipt}")
    await hibernate.sleep(0.5)
    step(9, "slept while the refund settled")
    refunds = await count_refunds(finding["invoice"])
    step(10, f"billing shows {refunds} refund")
    await send_email(
        customer["email"], f"Dear {customer['full_name']}, we have refunded {finding['invoice']}."
    )
    step(11, "emailed the customer")
    await update_ticket(ticket_id, "closed")
    step(12, "closed the ticket")
    return receipt
