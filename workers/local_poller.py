"""Wake one agent and its descendants by polling, for `run`, where there may be no worker."""

import asyncio
import contextlib
import contextvars
import time

from hibernate.errors import NewerFormat, SavedByNewerCode, UnreadableState
from hibernate.model.manifest import ENDED
from hibernate.runtime.process.host import Host, wait_for_event
from hibernate.runtime.process.leases import Lease
from hibernate.runtime.wake import UnknownAgent, Wake
from hibernate.scheduler.loop import LIMITS_SECONDS
from hibernate.workers.descendants import Descendants

_LONGEST_POLL_SECONDS = 0.1
_POLLS_A_SECOND = 200  # The limit for all the descendants together.


class LocalPoller:
    """Runs a task for each agent in one tree, which wakes that agent whenever it has work."""

    def __init__(self, host: Host, ref: str) -> None:
        self._host, self._root, self._context = host, ref, contextvars.copy_context()
        self._members: dict[str, asyncio.Task[None]] = {}
        self._descendants = Descendants(host.backend, ref)
        self._stopped: set[str] = set()  # The agents that Redis last had in `needs_attention`.
        self._untried: set[str] = set()  # The agents not polled yet. A first poll retries a stopped one.
        self._changed = asyncio.Event()  # There may be nothing left to wait for, or a new child.
        self._problem: BaseException | None = None
        self._is_root_awake = False
        host.on_spawn = self._adopt

    async def attend(self) -> str | None:
        """Run the agents until all have ended, or return why one of them needs a person.

        Raise the error that keeps the root agent from running, if there is one.
        """
        chores = [asyncio.create_task(chore()) for chore in (self._watch_store, self._advance_limits)]
        try:
            tree = await self._host.io(self._descendants.look)
            self._untried = {self._root, *tree.living}
            while True:
                for ref in (*self._untried, *tree.living, *tree.detached):
                    self._adopt(ref)  # An earlier run, or a worker, may have spawned it.
                await self._until_changed()
                began = time.monotonic()
                tree = await self._host.io(self._descendants.look)
                if tree.has_root_stopped and self._is_root_awake:  # Its wake may yet raise the cause.
                    self._changed.set()
                elif tree.is_final and (tree.stop or self._root not in self._members):
                    return tree.stop
                await asyncio.sleep(2 * (time.monotonic() - began))  # A large tree takes long to read.
        finally:
            for chore in chores:
                chore.cancel()

    async def leave(self) -> None:
        """Stop the agents that are still running at their next boundary, and leave them for a worker."""
        while tasks := list(self._members.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _until_changed(self) -> None:
        """Wait until the tree may have changed, and every agent has had its first poll."""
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
        """Start polling an agent, unless it is polled already."""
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

    async def _advance_limits(self) -> None:
        while True:
            await asyncio.sleep(LIMITS_SECONDS)
            await self._host.io(self._host.cache.limits.advance)

    async def _watch_store(self) -> None:
        """Keep Redis in step with the store for the agents that are polled.

        Redis may have lost writes, and an in-process one never hears of other processes' signals.
        """
        host = self._host
        identity = await host.io(host.cache.identity)
        while True:
            await asyncio.sleep(0.2 if host.backend.in_process else 1)
            was, identity = identity, await host.io(host.cache.identity)
            if host.backend.in_process or identity != was:
                for one in list(self._members):
                    with contextlib.suppress(UnreadableState):  # `track` has stopped the agent.
                        await host.io(host.backend.track, one, enqueue=False)

    async def _wake_until_ended(self, ref: str) -> None:
        host, pause, last = self._host, 0.0, None
        if ref in self._untried and ref != self._root:  # Redis may not know that it has stopped.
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
            observed = (control.state, control.head) if control else ("", "")
            (self._stopped.add if observed[0] == "needs_attention" else self._stopped.discard)(ref)
            # This process hears of the children that its own wakes spawn, but not of a worker's.
            if error or (observed != last and (self._stopped or not lease)):
                self._changed.set()
            # Redis keeps nothing of an agent that ended long ago.
            if control is None or control.state in ENDED:
                return
            last, pause = observed, 0 if lease else pause
            await asyncio.sleep(1 if error else pause)
            polled = len(self._members) if ref != self._root else 0
            pause = min(pause * 1.2 + 0.005, max(_LONGEST_POLL_SECONDS, polled / _POLLS_A_SECOND))

    async def _wake(self, ref: str, lease: Lease) -> Exception | None:
        self._is_root_awake |= ref == self._root
        error = await _run_wake(Wake(self._host, lease))
        if ref == self._root:
            if error:
                raise error
            self._is_root_awake = False
        is_for_another = isinstance(error, UnknownAgent | SavedByNewerCode | NewerFormat)
        unknown = self._descendants.unknown_here
        (unknown.add if is_for_another else unknown.discard)(ref)
        return error


async def _run_wake(wake: Wake) -> Exception | None:
    """Run a wake. If this task is cancelled, let the agent reach its next boundary first."""
    running = asyncio.create_task(wake.run())
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:  # Ctrl-C, or the end of the run.
        wake.drain()
        await running
        raise
