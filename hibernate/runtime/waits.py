"""Carry out a `sleep` or a `receive`."""

import asyncio
import math
from typing import TYPE_CHECKING

from hibernate.errors import CodeChanged, SignalTimeout
from hibernate.runtime.boundaries import Outcome, WaitRequest
from hibernate.runtime.crossing import Crossing, Stop
from hibernate.runtime.host import wait_for_event
from hibernate.snapshot.manifest import Wait
from hibernate.snapshot.parcels import Parcel

if TYPE_CHECKING:
    from hibernate.runtime.execution import Execution


async def perform_wait(run: "Execution", crossing: Crossing, request: WaitRequest) -> Outcome:
    waits, inbox = run.copy.manifest.waits, run.inbox
    saved = crossing.slot in waits
    if not saved:
        until_ms = None
        if request.seconds is not None:
            # Redis's clock is rounded down, so one more keeps the timer from firing early.
            until_ms = await run.host.now_ms() + (
                math.ceil(request.seconds * 1000) + 1 if request.seconds else 0
            )
        waits[crossing.slot] = Wait(signals=list(request.signals), until_ms=until_ms)
    until_ms = waits[crossing.slot].until_ms
    # With no lingering, even a short wait drops the agent, however long saving it takes.
    must_rest = not saved and bool(request.seconds) and not run.host.settings.linger_seconds
    while True:
        news = inbox.news
        seconds = None if until_ms is None else (until_ms - await run.host.now_ms()) / 1000
        expired = seconds is not None and seconds <= 0 and not must_rest
        if expired and request.signals:
            await inbox.look_in_store()
        async with inbox.lock:
            if found := await inbox.find(request.signals):
                try:
                    outcome = Outcome(await run.unwrap(Parcel.from_bytes(found[1])))
                except CodeChanged as error:
                    raise Stop(f"The value of a {found[0]!r} signal cannot be read. {error}") from error
                run.placement.settle(crossing, outcome, binding=True)
                inbox.take(found[0])
                return outcome
        if expired:
            timeout = SignalTimeout(f"No signal for {request.name} came within {request.seconds:g} s.")
            return run.placement.settle(
                crossing, Outcome(error=timeout if request.signals else None), binding=False
            )
        if saved:
            if seconds is not None:
                seconds, must_rest = max(seconds, 0.001), False
                crossing.due_at = asyncio.get_running_loop().time() + seconds
            with crossing.resting("wait"):
                await wait_for_event(news, seconds)
        else:
            await run.copy.commit()
            saved = True
