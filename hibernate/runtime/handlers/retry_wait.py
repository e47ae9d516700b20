"""Wait between a call's attempts. A long wait is a durable timer, so the agent can leave memory."""

import asyncio

from hibernate.model import transitions
from hibernate.model.manifest import Call, Wait
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.state.absences import note_end_of

_SHORT_SECONDS = 1


async def hibernate_until_retry(context: BoundaryContext, pending: PendingBoundary, call: Call) -> None:
    """Wait for the call's next attempt, unless that is soon or the agent could not wake as it is now."""
    copy, clock = context.copy, context.host.clock
    if pending.slot not in copy.manifest.waits:
        shortest_ms = 1000 * max(_SHORT_SECONDS, context.host.shortest_sleep_seconds)
        if call.retry_at_ms - clock.now_ms() <= shortest_ms or not context.checkpointer.save_again(pending):
            return
        copy.manifest.waits[pending.slot] = Wait(
            signals=[], since_ms=clock.now_ms(), until_ms=call.retry_at_ms, retry=call.id, has_rested=True
        )
        if pending.is_in_cut:
            context.cuts.note_stale()
        await copy.commit()
    pending.has_not_acted = call.has_not_acted
    if pending.has_not_acted and pending.task:
        context.cancels.deliver_now(pending.task)
    while (seconds := (call.retry_at_ms - clock.now_ms()) / 1000) > 0:
        news = pending.news = context.inbox.news_for(None, signals=False)
        await context.inbox.read_orders()
        if context.gate.owes_cancel(pending):
            await context.gate.pass_through(pending)
        pending.due_at = asyncio.get_running_loop().time() + seconds
        with pending.blocked("wait"):
            await wait_for_event(news, seconds)
    pending.has_not_acted, pending.news = False, None
    note_end_of(copy, copy.manifest.waits.pop(pending.slot), "retry", call.tool)
    transitions.go_on(copy.manifest)
