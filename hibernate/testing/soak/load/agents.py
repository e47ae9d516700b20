"""The default load's agents that research, have children, run many tasks, or have tools that fail."""

import asyncio
import contextlib
import uuid
import zlib
from collections import deque
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

import hibernate
from hibernate.testing.soak.load.world import (
    CardDeclined,
    charge,
    deposit,
    download,
    doze,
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
    totals = await asyncio.gather(*(child.result() for child in children))
    fees = await asyncio.gather(*(pay(f"fee {part}", 5) for part in range(parts)))
    return {"seen": seen, "total": sum(totals) + sum(fees)}


@hibernate.agent
async def shipment(customer: dict[str, Any], part: int, hour: timedelta) -> int:
    """Wait for the parent's signal, sleep, and pay."""
    cents = await hibernate.receive("go")
    await nap((2 + 3 * part) * hour)
    return await pay(f"part {part} for {customer['email']}", cents)


@hibernate.agent
async def warehouse(email: str, phone: str, parcels: int, hour: timedelta) -> dict[str, Any]:
    """Pack parcels in concurrent tasks, under a semaphore and a timeout, and ship them on a signal."""
    await look_up(email, phone)
    queue, dock, is_cleared = asyncio.Queue[int](2), asyncio.Semaphore(2), asyncio.Event()
    shipped: dict[int, int] = {}

    async def pack() -> None:
        while (parcel := await queue.get()) >= 0:
            async with dock, _booked(f"dock for parcel {parcel}"):
                await doze((1 + parcel % 3) * hour)
            group.create_task(ship(parcel))

    async def ship(parcel: int) -> None:
        await is_cleared.wait()
        shipped[parcel] = await pay(f"parcel {parcel}", 10 + parcel)

    async with asyncio.timeout((1000 * hour).total_seconds()), asyncio.TaskGroup() as group:
        packers = [group.create_task(pack()) for _ in range(3)]
        async for parcel in _picked(parcels, hour):
            await queue.put(parcel)
        for _ in packers:
            await queue.put(-1)
        seen = [await listen("clearance", 6 * hour)]
        is_cleared.set()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(hibernate.receive("never"), hour.total_seconds())
    return {"seen": seen, "shipped": sorted(shipped.items())}


async def _picked(parcels: int, hour: timedelta) -> AsyncIterator[int]:
    for parcel in range(parcels):
        await nap(hour / 2)
        yield parcel


@contextlib.asynccontextmanager
async def _booked(what: str) -> AsyncIterator[None]:
    """Pay a deposit, and take it back afterwards. Code that ran again would draw another ticket."""
    ticket = uuid.uuid4()
    echo = await look_up(f"{ticket}@example.com", "")
    await pay(what, 3)
    yield
    assert echo["email"] == f"{ticket}@example.com"
    await pay(f"return of {what}", -3)


@hibernate.agent
async def cashier(email: str, phone: str, count: int, hour: timedelta, total: int = 0) -> int:
    """Answer a request with a running total, after a deposit that may wait for its retry. Then restart."""
    customer = await look_up(email, phone)
    request = await hibernate.receive_request("deposit")
    total += await deposit(request.value, count % 2 * hour)
    hibernate.publish(total=total, customer=customer)
    await request.reply({"total": total, "for": email})
    if count > 1:
        await hibernate.restart(cashier, email, phone, count - 1, hour, total)
    return total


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
