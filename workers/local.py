"""`run`: one agent, in this process, with no worker."""

import asyncio
import contextlib
import fcntl
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from hibernate.client import Handle
from hibernate.client.starting import start_agent
from hibernate.errors import BadArgument, NeedsAttention
from hibernate.runtime.agents import Agent
from hibernate.runtime.backend import Backend, open_backend
from hibernate.runtime.branches import outside_agent
from hibernate.runtime.host import Host, hosting
from hibernate.runtime.loop import AgentLoop
from hibernate.runtime.registry import known_agent
from hibernate.runtime.stack import Start
from hibernate.runtime.wake import Wake
from hibernate.settings import HOME
from hibernate.snapshot.manifest import ENDED

T = TypeVar("T")

_LONGEST_POLL_SECONDS = 0.1


def run(
    agent: Agent[..., T] | str,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    id: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> T:
    """Start the agent, or resume the one with this id, in this process, and return its result.

    Raises `AgentFailed` if it fails, and `NeedsAttention` if it stops for a person.
    """
    if isinstance(agent, str) and not known_agent(agent):
        raise BadArgument(f"No agent named {agent!r} is defined in this process. Import its module first.")
    with contextlib.closing(open_backend()) as backend:
        start = Start(args, dict(kwargs or {}))
        handle: Handle[T] = Handle(backend, start_agent(backend, agent, start, id, tags, enqueue=False))
        ref = backend.keys.ref(handle.id)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            running = False
        else:
            running = True
        if running:  # As in a notebook.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(_run_loop, backend, ref).result()
        else:
            _run_loop(backend, ref)
        status = handle.status()
        if status.state == "needs_attention":
            raise NeedsAttention(status.reason)
        return handle.result()


def _run_loop(backend: Backend, ref: str) -> None:
    with _alone(backend, ref), asyncio.Runner(loop_factory=AgentLoop) as runner:
        runner.run(_attend(backend, ref), context=outside_agent())


@contextlib.contextmanager
def _alone(backend: Backend, ref: str) -> Iterator[None]:
    """An in-process Redis's leases cannot keep another process out, so a lock does."""
    with contextlib.ExitStack() as held:
        if backend.in_process:
            (HOME / "locks").mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(open(HOME / "locks" / ref, "a")), fcntl.LOCK_EX)
        yield


async def _attend(backend: Backend, ref: str) -> None:
    async with hosting(backend, enqueues=False) as host:
        watching = asyncio.create_task(_watch_store(host, ref))
        try:
            await _wake_until_done(host, ref)
        finally:
            watching.cancel()


async def _watch_store(host: Host, ref: str) -> None:
    """Redis may have lost writes, and an in-process one never hears of other processes' signals."""
    identity = await host.io(host.cache.identity)
    while True:
        await asyncio.sleep(0.2 if host.backend.in_process else 1)
        was, identity = identity, await host.io(host.cache.identity)
        if host.backend.in_process or identity != was:
            await host.io(host.backend.track, ref, enqueue=False)


async def _wake_until_done(host: Host, ref: str) -> None:
    first, pause = True, 0.0
    while True:
        if lease := await host.io(host.leases.acquire, ref, despite_attention=first):
            await _run_wake(Wake(host, lease))
            pause = 0
        first = False
        control = await host.io(host.cache.control, ref)
        if control is None:
            await host.io(host.backend.track, ref, enqueue=False)
            control = await host.io(host.cache.control, ref)
        # Redis keeps nothing of an agent that ended long ago.
        if control is None or control.state in (*ENDED, "needs_attention"):
            return
        await asyncio.sleep(pause)
        pause = min(pause + 0.005, _LONGEST_POLL_SECONDS)


async def _run_wake(wake: Wake) -> None:
    running = asyncio.create_task(wake.run())
    try:
        error = await asyncio.shield(running)
    except asyncio.CancelledError:  # Ctrl-C.
        wake.drain()
        await running
        raise
    if error:
        raise error
