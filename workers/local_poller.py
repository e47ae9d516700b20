"""Under `run`: wake one agent and its descendants by polling, since there may be no worker for their jobs."""

import asyncio
import contextlib
import contextvars
import time

from hibernate.errors import NewerFormat, SavedByNewerCode, UnreadableState
from hibernate.model.manifest import ENDED
from hibernate.runtime.process.host import Host, wait_for_event
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.wake import UnknownAgent, Wake
from hibernate.workers.descendants import Descendants

_LONGEST_POLL_SECONDS = 0.1
_POLLS_A_SECOND = 200  # Of all the agents together.


class LocalPoller:
    def __init__(self, host: Host, ref: str) -> None:
        self._host, self._root, self._context = host, ref, contextvars.copy_context()
        self._members: dict[str, asyncio.Task[None]] = {}
        self._descendants = Descendants(host.backend, ref)
        self._stopped: set[str] = set()  # As Redis last had it.
        self._untried: set[str] = set()  # Those whose first try is yet to be made, which may retry them.
        self._changed = asyncio.Event()  # There may be nothing left to wait for, or a new child.
        self._problem: BaseException | None = None
        host.on_spawn = self._adopt

    async def attend(self) -> str | None:
        """Return once all have ended, or else why one needs a person. Raises what keeps it from running."""
        watching = asyncio.create_task(self._watch_store())
        try:
            outlook = await self._host.io(self._descendants.look)
            self._untried = {self._root, *outlook.living}
            while True:
                for ref in (*self._untried, *outlook.living, *outlook.detached):
                    self._adopt(ref)  # An earlier run, or a worker, may have spawned it.
                await self._until_changed()
                began = time.monotonic()
                outlook = await self._host.io(self._descendants.look)
                if outlook.is_final and (outlook.stop or self._root not in self._members):
                    return outlook.stop
                await asyncio.sleep(2 * (time.monotonic() - began))  # A large family takes long to read.
        finally:
            watching.cancel()

    async def leave(self) -> None:
        """Agents that are still alive stop at their next boundary, and are left for a worker."""
        while tasks := list(self._members.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _until_changed(self) -> None:
        while True:
            await wait_for_event(self._changed, 0.1)
            self._host.backend.raise_if_refused()
            if self._problem:
                raise self._problem
            has_changed = self._changed.is_set()
            self._changed.clear()
            if has_changed and not self._untried:
                return

    def _adopt(self, ref: str) -> None:
        if ref not in self._members:
            task = asyncio.create_task(self._wake_until_ended(ref), context=self._context.copy())
            self._members[ref] = task
            task.add_done_callback(lambda _: self._forget(ref))

    def _forget(self, ref: str) -> None:
        task = self._members.pop(ref)
        self._untried.discard(ref)
        self._stopped.discard(ref)
        error = None if task.cancelled() else task.exception()
        if ref == self._root:
            self._problem = error
        if error or self._stopped or self._root not in self._members:
            self._changed.set()

    async def _watch_store(self) -> None:
        """Redis may have lost writes, and an in-process one never hears of other processes' signals."""
        host = self._host
        identity = await host.io(host.cache.identity)
        while True:
            await asyncio.sleep(0.2 if host.backend.in_process else 1)
            was, identity = identity, await host.io(host.cache.identity)
            if host.backend.in_process or identity != was:
                for one in list(self._members):
                    with contextlib.suppress(UnreadableState):  # That has stopped it.
                        await host.io(host.backend.track, one, enqueue=False)

    async def _wake_until_ended(self, ref: str) -> None:
        host, pause, last = self._host, 0.0, None
        if ref in self._untried and ref != self._root:  # So that Redis knows whether it has stopped.
            await host.io(host.backend.track, ref, enqueue=False)
        while True:
            lease = await host.io(host.leases.acquire, ref, "retry" if ref in self._untried else "local")
            if ref in self._untried:
                self._untried.remove(ref)
                self._changed.set()
            error = await self._wake(ref, lease) if lease else None
            if (control := await host.io(host.cache.control, ref)) is None:
                await host.io(host.backend.track, ref, enqueue=False)
                control = await host.io(host.cache.control, ref)
            standing = (control.state, control.head) if control else ("", "")
            (self._stopped.add if standing[0] == "needs_attention" else self._stopped.discard)(ref)
            # This process hears of the children that its own wakes spawn, but not of a worker's.
            if error or (standing != last and (self._stopped or not lease)):
                self._changed.set()
            # Redis keeps nothing of an agent that ended long ago.
            if control is None or control.state in ENDED:
                return
            last, pause = standing, 0 if lease else pause
            await asyncio.sleep(1 if error else pause)
            crowd = len(self._members) if ref != self._root else 0
            pause = min(pause * 1.2 + 0.005, max(_LONGEST_POLL_SECONDS, crowd / _POLLS_A_SECOND))

    async def _wake(self, ref: str, lease: Lease) -> Exception | None:
        error = await _run_wake(Wake(self._host, lease))
        if error and ref == self._root:
            raise error
        is_for_another = isinstance(error, UnknownAgent | SavedByNewerCode | NewerFormat)
        unknown = self._descendants.unknown_here
        (unknown.add if is_for_another else unknown.discard)(ref)
        return error


async def _run_wake(wake: Wake) -> Exception | None:
    running = asyncio.create_task(wake.run())
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:  # Ctrl-C, or the end of the run.
        wake.drain()
        await running
        raise
