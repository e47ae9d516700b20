"""Under `run`: wake one agent and its descendants by polling, since there may be no worker for their jobs."""

import asyncio
import contextvars

from hibernate.runtime.host import Host
from hibernate.runtime.wake import Wake
from hibernate.snapshot.manifest import ENDED
from hibernate.store.leasing import Role

_LONGEST_POLL_SECONDS = 0.1
_POLLS_A_SECOND = 200  # Of all the agents together.


class Family:
    def __init__(self, host: Host) -> None:
        self._host, self._context = host, contextvars.copy_context()
        self._children: dict[str, asyncio.Task[None]] = {}
        host.on_spawn = self._adopt

    async def attend(self, ref: str) -> None:
        """Until it ends or needs attention. Raises what keeps it from running here."""
        watching = asyncio.create_task(self._watch_store(ref))
        try:
            await self._wake_until_done(ref, is_child=False)
        finally:
            watching.cancel()

    async def leave(self) -> None:
        """Children that are still alive stop at their next boundary, and are left for a worker."""
        while tasks := list(self._children.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _adopt(self, ref: str) -> None:
        if ref not in self._children:
            attending = self._wake_until_done(ref, is_child=True)
            task = self._children[ref] = asyncio.create_task(attending, context=self._context.copy())
            task.add_done_callback(lambda _: self._children.pop(ref))

    async def _watch_store(self, ref: str) -> None:
        """Redis may have lost writes, and an in-process one never hears of other processes' signals."""
        host = self._host
        identity = await host.io(host.cache.identity)
        while True:
            await asyncio.sleep(0.2 if host.backend.in_process else 1)
            was, identity = identity, await host.io(host.cache.identity)
            if host.backend.in_process or identity != was:
                for one in (ref, *self._children):
                    await host.io(host.backend.track, one, enqueue=False)

    async def _wake_until_done(self, ref: str, *, is_child: bool) -> None:
        host, pause = self._host, 0.0
        role: Role = "local" if is_child else "retry"
        for child in await host.io(host.backend.agent(ref).children):
            self._adopt(child)
        while True:
            if lease := await host.io(host.leases.acquire, ref, role):
                error, pause = await _run_wake(Wake(host, lease)), 0
                if error and not is_child:
                    raise error
            role, state = "local", await host.io(host.cache.state, ref)
            if state is None:
                await host.io(host.backend.track, ref, enqueue=False)
                state = await host.io(host.cache.state, ref)
            # Redis keeps nothing of an agent that ended long ago.
            if state is None or state in ENDED or (state == "needs_attention" and not is_child):
                return
            if not is_child:
                host.backend.keys.raise_if_refused()
            await asyncio.sleep(1 if lease and error else pause)
            crowd = len(self._children) if is_child else 0
            pause = min(pause * 1.2 + 0.005, max(_LONGEST_POLL_SECONDS, crowd / _POLLS_A_SECOND))


async def _run_wake(wake: Wake) -> Exception | None:
    running = asyncio.create_task(wake.run())
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:  # Ctrl-C, or the parent's end.
        wake.drain()
        await running
        raise
