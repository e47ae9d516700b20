"""Call the user's attention hook for each agent that stops, fails or leaves signals unread.

Hooks run in threads and on an event loop of their own, so that they cannot hold up any agent.
"""

import asyncio
import inspect
import pkgutil
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hibernate import log
from hibernate.client import AsyncHandle, Handle, Status
from hibernate.client.list_row import handle_of
from hibernate.errors import AgentNotFound, NewerFormat, Unavailable, UnreadableState
from hibernate.model.manifest import ENDED
from hibernate.scheduler.notifications import current_notification, record_sent, was_sent
from hibernate.scheduler.rebuild import track
from hibernate.storage.backend import Backend
from hibernate.storage.lost_heads import reason_for
from hibernate.store.redis.attention import Claim
from hibernate.timing.backoff import Backoff

_CLAIM_LEASES = 6  # The length of a first claim, in leases.
_AT_ONCE = 8  # Calls that have run for longer than a lease do not count towards this.
_MOST_THREADS = 200  # A hung call's thread cannot be stopped, so there is a limit on those too.
_RETRY_MS = Backoff(1000, 300_000)
_FINISH_SECONDS = 5


class Notifier:
    """Claims agents from the attention queue, and calls the hook for each at least once."""

    def __init__(self, backend: Backend, hook: str) -> None:
        """Import the hook, which is given as MODULE:FUNCTION."""
        self._backend, self._queue = backend, backend.cache.attention
        self._hook: Callable[[Any, Status], object] = pkgutil.resolve_name(hook)
        self._calls: dict[threading.Thread, float] = {}  # The time at which each began.
        self._threads = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="hibernate-hook")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def notify_due(self) -> None:
        """Claim as many agents as there are free threads for, and start a call for each."""
        lease_seconds, now = self._backend.settings.lease_seconds, time.monotonic()
        calls = self._calls = {call: began for call, began in self._calls.items() if call.is_alive()}
        recent = sum(now < began + lease_seconds for began in calls.values())
        if (free := min(_AT_ONCE - recent, _MOST_THREADS - len(calls))) > 0:
            timeout_ms = round(_CLAIM_LEASES * lease_seconds * 1000)
            for claim in self._queue.claim(most=free, timeout_ms=timeout_ms):
                call = threading.Thread(
                    target=self._handle_claim, args=(claim,), name="hibernate-hook", daemon=True
                )
                call.start()
                calls[call] = now

    def finish(self) -> None:
        """Wait briefly for the running calls. Another process repeats any that is cut off."""
        give_up = time.monotonic() + _FINISH_SECONDS
        for call in list(self._calls):
            call.join(max(give_up - time.monotonic(), 0))

    def _handle_claim(self, claim: Claim) -> None:
        """Handle one claim and settle it, with a later retry if the hook failed."""
        if claim.tries:
            log.warning(
                "hook_repeated",
                "Calling the attention hook for agent %(ref)s again, since no call has succeeded yet.",
                ref=claim.ref,
            )
        pause_ms = None
        try:
            self._notify(claim)
        except BaseException as error:  # Also a hook's sys.exit().
            log.error(
                "hook_failed",
                "The attention hook failed for agent %(ref)s: %(error)s\n%(where)s",
                ref=claim.ref,
                error=error,
            )
            pause_ms = round(_RETRY_MS.pause(claim.tries))
        try:
            self._queue.settle(claim, again_in_ms=pause_ms)
        except Unavailable:
            log.warning(
                "hook_unrecorded",
                "The attention hook's call for agent %(ref)s could not be recorded, so it may be repeated.",
                ref=claim.ref,
            )

    def _notify(self, claim: Claim) -> None:
        """Call the hook, unless the agent no longer needs attention or this stop has been reported."""
        backend, stored = self._backend, self._backend.agent(claim.ref)
        control, handle = backend.cache.control(claim.ref), handle_of(backend, claim.ref)
        if handle is None:
            return track(backend, claim.ref)
        # This is read before the status, so that nothing newer than what the hook saw counts as reported.
        notification = current_notification(backend, stored, control)
        status = _status(backend, handle)
        has_ended_badly = status.state == "failed" or status.unread_signals
        if control is None and status.state not in ENDED:
            return track(backend, claim.ref)
        has_stopped = control and control.state == status.state == "needs_attention"
        if (has_stopped or has_ended_badly) and not was_sent(stored, notification):
            self._call(handle, status, claim.lasts_ms / 1000)
            try:
                record_sent(stored, notification)
            except Unavailable as error:  # The hook has succeeded, so it is not retried for this.
                log.warning(
                    "hook_unrecorded",
                    "%(problem)s After a rebuild of Redis, the hook may be called for agent %(ref)s again.",
                    ref=claim.ref,
                    error=error,
                )
        return None

    def _call(self, handle: Handle[Any], status: Status, seconds: float) -> None:
        """Call the hook. An async one is cancelled after `seconds`."""
        is_async = any(map(inspect.iscoroutinefunction, (self._hook, type(self._hook).__call__)))
        outcome = self._hook(AsyncHandle(handle, self._threads) if is_async else handle, status)
        if not inspect.isawaitable(outcome):
            return
        loop = self._hooks_loop()
        running = asyncio.run_coroutine_threadsafe(_caught(outcome), loop)
        try:
            error = running.result(seconds)
        except TimeoutError:
            running.cancel()
            self._leave_if_blocked(loop)
            raise
        if error:
            raise error

    def _hooks_loop(self) -> asyncio.AbstractEventLoop:
        """Return the event loop that all async hooks share, since an async client belongs to one loop."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="hibernate-hook", daemon=True).start()
            return self._loop

    def _leave_if_blocked(self, loop: asyncio.AbstractEventLoop) -> None:
        """Abandon the hooks' loop if it does not respond, so that later calls get a new one."""
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        if not answered.wait(1) and self._loop is loop:
            self._loop = None


async def _caught(outcome: Awaitable[object]) -> BaseException | None:
    """Await a hook, and return its exception if it raises. A `SystemExit` would otherwise end the loop."""
    try:
        await outcome
    except BaseException as error:
        return error
    return None


def _status(backend: Backend, handle: Handle[Any]) -> Status:
    """Return the agent's status, which is `needs_attention` if its head is lost or unreadable."""
    try:
        return handle._status()
    except NewerFormat:  # The claim passes to another process, which may be newer.
        raise
    except UnreadableState as error:
        reason = reason_for(error)
    except AgentNotFound:
        reason = reason_for(backend.agent(handle.ref).gone("head"))
    return Status("needs_attention", reason, waiting_for=[], wake_at=None, location=None, pending_calls=[])
