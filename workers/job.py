"""The RQ job, as a stock `rq worker -S json` runs it. `hibernate worker` only reads its argument."""

import asyncio
import contextlib

from hibernate.runtime.backend import Backend, open_backend
from hibernate.runtime.host import hosting
from hibernate.runtime.loop import AgentLoop
from hibernate.runtime.wake import Wake
from hibernate.settings import load_settings
from hibernate.snapshot.modules import find_module


def wake(ref: str) -> None:
    """Run the agent until it hibernates or ends, if it has anything to do."""
    # Lingering would hold up the jobs behind this one.
    with contextlib.closing(open_backend(load_settings(linger_seconds=0))) as backend:
        head = backend.agent(ref).read_head()
        if head and head.manifest.module:
            with contextlib.suppress(ModuleNotFoundError):  # The wake then reports an unknown agent.
                find_module(head.manifest.module, was_script=False)
        with asyncio.Runner(loop_factory=AgentLoop) as runner:
            runner.run(_wake(backend, ref))


async def _wake(backend: Backend, ref: str) -> None:
    async with hosting(backend) as host:
        if lease := await host.io(host.leases.acquire, ref):
            await Wake(host, lease).run()
