"""The dispute agent after the deploy: it counts in cents, so its sleepers need an upgrade."""

from datetime import timedelta
from typing import Any

import hibernate
from hibernate.testing.soak.load.world import listen, look_up, nap, refund, send_email, update_crm


@hibernate.agent(version=2)
async def dispute(email: str, phone: str, hour: timedelta) -> dict[str, Any]:
    customer, seen = await look_up(email, phone), list[Any]()
    cents = 0
    while not (seen and seen[-1]["is_last"]):
        seen.append(await listen("message", 18 * hour))
        cents += 100 * seen[-1]["dollars"]
        await update_crm(email, f"{len(seen)} messages")
    try:
        outcome = await refund(email, cents)
    except hibernate.Denied:
        outcome = "denied"
    await nap(timedelta(seconds=0.05))  # Too short to be skipped.
    await send_email(customer["email"], outcome)
    return {"seen": seen, "outcome": outcome}


@dispute.upgrade(from_version=1)
def to_cents(old: dict[str, Any]) -> dict[str, Any]:
    if "dollars" in old:
        old["cents"] = 100 * old.pop("dollars")
    return old
