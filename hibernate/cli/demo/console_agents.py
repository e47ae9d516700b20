"""The agents of `hibernate demo --console`: a shop's back office, against mock services."""

import asyncio
from typing import Any

import hibernate

DAY = 86400
Customer = dict[str, str]

_FIRST = ("Dana", "Omar", "Priya", "Lucas", "Mei", "Sofia", "Tomas", "Amara", "Elena", "Jonah", "Noor")
_LAST = ("Reyes", "Okafor", "Lindqvist", "Haddad", "Novak", "Tanaka", "Moreau")
billing = hibernate.Limit("billing", rate="200/s", concurrent=20)


@hibernate.tool(effect="read")
async def look_up_customer(number: int) -> Customer:
    first, last = _FIRST[number % len(_FIRST)], _LAST[number % len(_LAST)]
    email = f"{first}.{last}{number}@example.com".lower()
    return {"full_name": f"{first} {last}", "email": email, "plan": "pro" if number % 3 else "team"}


@hibernate.tool(effect="read", retries=2)
async def find_charges(invoice: str) -> list[dict[str, Any]]:
    if invoice.endswith("3") and hibernate.current_call().attempt == 1:
        raise ConnectionError("The billing service did not answer.")
    cents = 1900 + 1700 * (int(invoice[-2:]) % 23)
    return [{"invoice": invoice, "period": "May", "cents": cents}] * 2


@hibernate.tool(effect="read")
async def ask_model(question: str, customer: Customer) -> str:
    answer = (
        f"Thank you, {customer['full_name']}. I have checked, and will write to {customer['email']} today."
    )
    for start in range(0, len(answer), 6):
        hibernate.emit("token", answer[start : start + 6])
    hibernate.emit("token", "\n")
    return answer


@hibernate.tool(
    approval=hibernate.Approval(when=lambda invoice, cents: cents > 30_000, timeout=3 * DAY), limit=billing
)
async def refund(invoice: str, cents: int) -> str:
    if invoice.endswith("37"):
        raise TimeoutError("The reply to the refund never came.")
    return f"re_{invoice[-4:]}"


@refund.compensate
async def take_refund_back(receipt: str, invoice: str, cents: int) -> None:
    """Take nothing back, since no money has moved."""


@hibernate.tool
async def send_email(email: str, subject: str) -> str:
    return "queued"


@hibernate.resumable
async def confirmed_by(customer: Customer) -> bool:
    await send_email(customer["email"], "Has your refund arrived?")
    reply = await hibernate.receive("confirmation", timeout=14 * DAY)
    return bool(reply)


@hibernate.agent(name="refund_request")
async def refund_request(number: int, invoice: str) -> str:
    customer = await look_up_customer(number)
    charges = await find_charges(invoice)
    hibernate.publish(finding="charged twice in May")
    await hibernate.checkpoint("investigated")
    if number % 29 == 0:
        invoice = await hibernate.escalate(
            f"{customer['full_name']} has two accounts. Which invoice is meant?"
        )
    receipt = await refund(invoice, charges[0]["cents"])
    hibernate.publish(receipt=receipt)
    return receipt if await confirmed_by(customer) else "reopened"


@hibernate.agent(name="support_chat")
async def support_chat(number: int) -> int:
    customer = await look_up_customer(number)
    history = hibernate.History([{"role": "system", "content": "You help the customers of a small shop."}])
    while message := await hibernate.receive("message", timeout=30 * DAY):
        history.append({"role": "user", "content": message})
        history.append({"role": "assistant", "content": await ask_model(message, customer)})
        hibernate.publish(turns=len(history) // 2)
    return len(history)


@hibernate.resumable
async def remind(customer: Customer, invoice: str) -> None:
    for days in (3, 7, 14):
        await hibernate.sleep(days * DAY)
        await send_email(customer["email"], f"{invoice} is overdue")


@hibernate.agent(name="collect_invoice")
async def collect_invoice(number: int, invoice: str) -> str:
    customer = await look_up_customer(number)
    if number % 31 == 0:
        raise LookupError(f"{invoice} is in no ledger.")
    reminders = asyncio.create_task(remind(customer, invoice), name="reminders")
    payment = await hibernate.receive("payment")
    reminders.cancel()
    return f"paid by {payment}"


@hibernate.agent(name="check_document")
async def check_document(kind: str) -> str:
    upload = await hibernate.receive("upload", timeout=7 * DAY)
    return f"{kind}: {upload}"


@hibernate.agent(name="onboard")
async def onboard(number: int, id: str) -> list[str]:
    customer = await look_up_customer(number)
    await send_email(customer["email"], "Welcome")
    checks = [
        await hibernate.spawn(check_document, kind, id=f"{id}/{kind}") for kind in ("identity", "address")
    ]
    return [await check.result() for check in checks]
