"""The default load's long research agents, its parents and children, and agents whose tools fail."""

import asyncio
import contextlib
import zlib
from collections import deque
from datetime import timedelta
from typing import Any

import hibernate
from hibernate.testing.soak.load.world import (
    CardDeclined,
    charge,
    download,
    listen,
    look_up,
    nap,
    nap_until,
    pay,
    pay_out,
    send_receipt,
)

_PAPERS_KEPT = 3


@hibernate.agent
async def research(email: str, phone: str, topic: int, days: int, hour: timedelta) -> dict[str, Any]:
    """Fetch and pay for a paper each day, keeping a history and the latest few artifacts."""
    reader, history = await look_up(email, phone), hibernate.History[Any]()
    papers: deque[hibernate.Artifact[bytes]] = deque(maxlen=_PAPERS_KEPT)
    seen, checksum, began_ms = [], 0, round(hibernate.now().timestamp() * 1000)
    for day in range(days):
        papers.append(await download(f"https://example.com/{topic}/{day}"))
        checksum = zlib.crc32(await papers[0].load(), checksum)  # From days ago, so it comes from the store.
        history.append({"day": day, "checksum": checksum, "for": reader["email"]})
        await pay(f"paper {day}", 100 + day)
        if day % 4 == 3:
            seen.append(await listen("feedback", 30 * hour))
            await hibernate.checkpoint(milestone="reviewed")
        await nap_until(began_ms + (day + 1) * 24 * hour // timedelta(milliseconds=1))
    return {"seen": seen, "checksums": [entry["checksum"] for entry in await history.load()]}


@hibernate.agent
async def order(email: str, phone: str, parts: int, hour: timedelta) -> dict[str, Any]:
    """Spawn a shipment for each part, release each on a signal, and gather their results."""
    customer = await look_up(email, phone)
    children = [await hibernate.spawn(shipment, customer, part, hour) for part in range(parts)]
    seen = []
    for child in children:
        seen.append(await listen("release", 12 * hour))
        await child.signal("go", seen[-1])
    # Under `gather` there is no stack to save, so these go to the journal.
    totals = await asyncio.gather(*(child.result() for child in children))
    fees = await asyncio.gather(*(pay(f"fee {part}", 5) for part in range(parts)))
    return {"seen": seen, "total": sum(totals) + sum(fees)}


@hibernate.agent
async def shipment(customer: dict[str, Any], part: int, hour: timedelta) -> int:
    """Wait for the parent's signal, sleep, and pay."""
    cents = await hibernate.receive("go")
    await nap((2 + 3 * part) * hour)
    return await pay(f"part {part} for {customer['email']}", cents)


@hibernate.agent(on_error="retry")
async def settlement(email: str, phone: str, troubles: list[str], receipt: str, hour: timedelta) -> int:
    """Call tools that fail in each of the ways that `troubles` and `receipt` name."""
    await look_up(email, phone)
    charged = []
    for number, trouble in enumerate(troubles):
        with contextlib.suppress(CardDeclined):
            charged.append(await charge(trouble, 100 + number))
        await nap(hour)
    total = await pay_out([*charged, 5, 5])
    with contextlib.suppress(KeyError):
        await send_receipt(receipt)
    return total
