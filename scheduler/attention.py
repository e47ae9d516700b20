"""Call the user's hook for each agent that stops, fails or leaves signals unread, apart from every agent."""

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
from hibernate.scheduler.notifications import is_told, note_told, present_occasion
from hibernate.scheduler.rebuild import track
from hibernate.storage.backend import Backend
from hibernate.storage.lost_heads import reason_for
from hibernate.store.redis.attention import Claim
from hibernate.timing.backoff import Backoff

_PATIENCE_LEASES = 6
_AT_ONCE = 8  # A call that is older than a lease gives its place up,
_MOST_THREADS = 200  # but a thread cannot be stopped.
_RETRY_MS = Backoff(1000, 300_000)
_FINISH_SECONDS = 5


class Notifier:
    def __init__(self, backend: Backend, hook: str) -> None:
        """`hook`: module:function."""
        self._backend, self._untold = backend, backend.cache.untold
        self._hook: Callable[[Any, Status], object] = pkgutil.resolve_name(hook)
        self._calls: dict[threading.Thread, float] = {}  # With when each began.
        self._threads = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="hibernate-hook")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def tell_of_new(self) -> None:
        lease_seconds, now = self._backend.settings.lease_seconds, time.monotonic()
        calls = self._calls = {call: began for call, began in self._calls.items() if call.is_alive()}
        young = sum(now < began + lease_seconds for began in calls.values())
        if (room := min(_AT_ONCE - young, _MOST_THREADS - len(calls))) > 0:
            patience_ms = round(_PATIENCE_LEASES * lease_seconds * 1000)
            for claim in self._untold.claim(most=room, patience_ms=patience_ms):
                call = threading.Thread(target=self._try, args=(claim,), name="hibernate-hook", daemon=True)
                call.start()
                calls[call] = now

    def finish(self) -> None:
        """A call that is cut off is made again by another process."""
        give_up = time.monotonic() + _FINISH_SECONDS
        for call in list(self._calls):
            call.join(max(give_up - time.monotonic(), 0))

    def _try(self, claim: Claim) -> None:
        if claim.tries:
            log.warning(
                "hook_repeated",
                "Telling of agent %(ref)s again: the hook has not returned for it yet.",
                ref=claim.ref,
            )
        pause_ms = None
        try:
            self._tell(claim)
        except BaseException as error:  # Also a hook's sys.exit().
            log.error(
                "hook_failed",
                "Could not tell of agent %(ref)s: %(error)s\n%(where)s",
                ref=claim.ref,
                error=error,
            )
            pause_ms = round(_RETRY_MS.pause(claim.tries))
        try:
            self._untold.settle(claim, again_in_ms=pause_ms)
        except Unavailable:
            log.warning(
                "hook_unrecorded", "The claim to tell of agent %(ref)s is left to run out.", ref=claim.ref
            )

    def _tell(self, claim: Claim) -> None:
        backend, stored = self._backend, self._backend.agent(claim.ref)
        control, handle = backend.cache.control(claim.ref), handle_of(backend, claim.ref)
        if handle is None:
            return track(backend, claim.ref)
        # Before the status, so that nothing counts as told that is newer than what the hook saw.
        occasion = present_occasion(backend, stored, control)
        status = _status(backend, handle)
        has_ended_badly = status.state == "failed" or status.unread_signals
        if control is None and status.state not in ENDED:
            return track(backend, claim.ref)
        has_stopped = control and control.state == status.state == "needs_attention"
        if (has_stopped or has_ended_badly) and not is_told(stored, occasion):
            self._call(handle, status, claim.lasts_ms / 1000)
            try:
                note_told(stored, occasion)
            except Unavailable as error:  # No cause to call the hook again.
                log.warning(
                    "hook_unrecorded",
                    "%(problem)s A rebuild of Redis may tell of agent %(ref)s again.",
                    ref=claim.ref,
                    error=error,
                )
        return None

    def _call(self, handle: Handle[Any], status: Status, seconds: float) -> None:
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
        """One for all calls, since an async client belongs to the loop that first used it."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="hibernate-hook", daemon=True).start()
            return self._loop

    def _leave_if_blocked(self, loop: asyncio.AbstractEventLoop) -> None:
        answered = threading.Event()
        loop.call_soon_threadsafe(answered.set)
        if not answered.wait(1) and self._loop is loop:
            self._loop = None


async def _caught(outcome: Awaitable[object]) -> BaseException | None:
    """SystemExit would end the loop."""
    try:
        await outcome
    except BaseException as error:
        return error
    return None


def _status(backend: Backend, handle: Handle[Any]) -> Status:
    try:
        return handle._status()
    except NewerFormat:  # The claim passes to another process, which may be newer.
        raise
    except UnreadableState as error:
        reason = reason_for(error)
    except AgentNotFound:
        reason = reason_for(backend.agent(handle.ref).gone("head"))
    return Status("needs_attention", reason, waiting_for=[], wake_at=None, location=None, pending_calls=[])
