"""Wait before an attempt of a call, for its time or for a limit. The agent can leave memory meanwhile."""

import asyncio
import concurrent.futures
import math
import secrets
from collections.abc import Callable

from hibernate.api.limits import Limit
from hibernate.api.tools import Places
from hibernate.errors import BadArgument
from hibernate.model import transitions
from hibernate.model.manifest import Call, Wait
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.gate import Gate
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.process.host import wait_for_event
from hibernate.runtime.process.limiter import Permit
from hibernate.runtime.state.absences import note_end_of
from hibernate.tasks.idling import idling
from hibernate.tasks.tracker import outside_agent

_SHORT_SECONDS = 1


async def hibernate_until_retry(context: BoundaryContext, pending: PendingBoundary, call: Call) -> None:
    """Wait for the call's next attempt, unless that is soon or the agent could not wake as it is now."""
    copy, clock = context.copy, context.host.clock
    if (saved := copy.manifest.waits.get(pending.slot)) is None:
        shortest_ms = 1000 * max(_SHORT_SECONDS, context.host.shortest_sleep_seconds)
        wait = Wait(signals=[], since_ms=clock.now_ms(), until_ms=call.retry_at_ms, retry=call.id)
        if call.retry_at_ms - clock.now_ms() <= shortest_ms or not await _save(context, pending, wait):
            return
    elif not saved.retry:
        return
    _let_cancel(context, pending, call)
    while (seconds := (call.retry_at_ms - clock.now_ms()) / 1000) > 0:
        news = pending.news = context.inbox.news_for(None, signals=False)
        await context.inbox.read_orders()
        if context.gate.owes_cancel(pending):
            await context.gate.pass_through(pending)
        pending.due_at = asyncio.get_running_loop().time() + seconds
        with pending.blocked("wait"):
            await wait_for_event(news, seconds)
    _end(context, pending, "retry", call)


async def wait_for_permit(
    context: BoundaryContext, gate: Gate, pending: PendingBoundary, call: Call, limit: Limit, bucket: str
) -> Permit:
    """Wait in a limit's line, and return the permit for the call's next attempt."""
    limiter, ticket = context.host.limiter, f"{context.copy.stored.ref}:{call.id}"
    may_cancel, may_hibernate = not (call.has_effect and call.begin_by_ms), not call.within
    pending.due_at, permit = math.inf, None
    _let_cancel(context, pending, call)
    try:
        while True:
            news = pending.news = context.inbox.news_for(None, signals=False)
            with limiter.listening(ticket, news.set):
                await gate.pass_through(pending, may_cancel=may_cancel)
                async with context.copy.asking_limits:  # So that gathered calls join the line in order.
                    call.rank, permit = await limiter.ask(limit, bucket, ticket, call.rank)
                if permit:
                    break
                if may_hibernate and pending.slot not in context.copy.manifest.waits:
                    wait = Wait(
                        signals=[], since_ms=context.host.clock.now_ms(), until_ms=None, limit=call.id
                    )
                    may_hibernate = await _save(context, pending, wait)
                if may_hibernate:
                    with pending.blocked("wait"):
                        await news.wait()
                else:
                    with pending.blocked("pause"), idling("pause"):
                        await news.wait()
        _end(context, pending, "limit", call)
        await _until_valid(permit)
    except BaseException:
        if permit:
            limiter.end(permit)
        elif not context.tracker.dropped:
            limiter.leave_line(bucket, ticket)
        raise
    return permit


def forget_wait_for_limit(context: BoundaryContext, pending: PendingBoundary, call: Call) -> None:
    """End a saved wait for a limit that the call's tool no longer has."""
    if pending.slot in context.copy.manifest.waits:
        _end(context, pending, "limit", call)


def admit_read(
    context: BoundaryContext, limit: Limit, key: str | None, held: Places
) -> tuple[concurrent.futures.Future[Places], Callable[[], object]]:
    """Hold a permit for a read inside a tool, as `AdmitRead` says. Any thread may call this."""
    limiter, ticket = context.host.limiter, f"{context.copy.stored.ref}:{secrets.token_hex(6)}"
    bucket, admitted = limiter.bucket_of(limit, key), concurrent.futures.Future[Places]()
    held = with_bucket(held, limit, bucket)
    admitted.set_running_or_notify_cancel()

    async def hold() -> None:
        rank, permit = 0, None
        try:
            while not (permit and limiter.begin(permit)):
                if permit:
                    limiter.end(permit)
                with limiter.listening(ticket, (news := asyncio.Event()).set):
                    rank, permit = await limiter.ask(limit, bucket, ticket, rank)
                    if permit:
                        await _until_valid(permit)
                    else:  # It asks again now and then, since its tool runs on if Redis loses the line.
                        await wait_for_event(news, context.host.settings.lease_seconds)
            admitted.set_result(held)
            await asyncio.Event().wait()
        except Exception as error:
            admitted.set_exception(error)
        finally:
            limiter.end(permit) if permit else limiter.leave_line(bucket, ticket)

    return admitted, outside_agent().run(
        asyncio.run_coroutine_threadsafe, hold(), context.tracker.loop
    ).cancel


def with_bucket(held: Places, limit: Limit, bucket: str) -> Places:
    """Add a bucket to those in which a call and its outer calls have places, or refuse a deadlock."""
    if limit.concurrent and bucket in held:
        raise BadArgument(
            f"A tool with the limit {limit.name!r} called another that has it too, and could wait for its "
            "own place for ever. Give the limit to only one of them."
        )
    return held | {bucket}


async def _until_valid(permit: Permit) -> None:
    if (seconds := permit.from_seconds - asyncio.get_running_loop().time()) > 0:
        with idling("pause"):
            await asyncio.sleep(seconds)


async def _save(context: BoundaryContext, pending: PendingBoundary, wait: Wait) -> bool:
    """Commit the wait. Return False if a wake would not find the call's values as they are now."""
    if not context.checkpointer.save_again(pending):
        return False
    wait.has_rested, context.copy.manifest.waits[pending.slot] = True, wait
    if pending.is_in_cut:
        context.cuts.note_stale()
    await context.copy.commit()
    return True


def _let_cancel(context: BoundaryContext, pending: PendingBoundary, call: Call) -> None:
    """Let a timeout or a task's cancellation end the wait, if that can lose no effect."""
    pending.has_not_acted = call.has_not_acted
    if pending.has_not_acted and pending.task:
        context.cancels.deliver_now(pending.task)


def _end(context: BoundaryContext, pending: PendingBoundary, cause: str, call: Call) -> None:
    pending.has_not_acted, pending.news = False, None
    if wait := context.copy.manifest.waits.pop(pending.slot, None):
        note_end_of(context.copy, wait, cause, call.tool)
        transitions.go_on(context.copy.manifest)
