"""The dispute agent before the deploy."""

from datetime import timedelta
from typing import Any

import hibernate
from hibernate.testing.soak.load.world import listen, look_up, nap, refund, send_email, update_crm


@hibernate.agent
async def dispute(email: str, phone: str, hour: timedelta) -> dict[str, Any]:
    customer, seen = await look_up(email, phone), list[Any]()
    dollars = 0
    while not (seen and seen[-1]["is_last"]):
        seen.append(await listen("message", 18 * hour))
        dollars += seen[-1]["dollars"]
        await update_crm(email, f"{len(seen)} messages")
    try:
        outcome = await refund(email, 100 * dollars)
    except hibernate.Denied:
        outcome = "denied"
    await nap(timedelta(seconds=0.05))  # Too short to be skipped.
    await send_email(customer["email"], outcome)
    return {"seen": seen, "outcome": outcome}
