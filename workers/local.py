"""`run`: one agent, in this process, with no worker."""

import asyncio
import contextlib
import fcntl
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from hibernate.api.agents import Agent
from hibernate.api.registry import known_agent
from hibernate.capture.arguments import Start
from hibernate.client import Handle
from hibernate.control.preflight import refuse_unsafe_store
from hibernate.control.start import IfExists, StartOptions, check_if_exists, start_agent
from hibernate.errors import BadArgument, NeedsAttention
from hibernate.runtime.process.host import hosting
from hibernate.settings import HOME
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import Backend, open_backend
from hibernate.tasks.loop import AgentLoop
from hibernate.tasks.tracker import outside_agent
from hibernate.workers.local_poller import LocalPoller

T = TypeVar("T")


def run(
    agent: Agent[..., T] | str,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    id: str | None = None,
    tags: Mapping[str, str] | None = None,
    if_exists: IfExists = "compare",
) -> T:
    """Start the agent, or resume the one with this id, in this process, and return its result.

    Its children run here too, and it returns once they have ended as well, unless they are detached.
    Raises `AgentFailed` if it fails, and `NeedsAttention` if it or one of those children stops for a person.
    If `id` is taken by an agent with other arguments, it raises `Conflict` unless `if_exists` is "attach".
    """
    if isinstance(agent, str) and not known_agent(agent):
        raise BadArgument(f"No agent named {agent!r} is defined in this process. Import its module first.")
    policy()
    if not (args or kwargs) and check_if_exists(if_exists) == "compare" and _needs_arguments(agent):
        if_exists = "attach"  # The call describes no work of its own, so it can only mean to resume.
    with contextlib.closing(open_backend(preflight=refuse_unsafe_store)) as backend:
        start, options = Start(args, dict(kwargs or {})), StartOptions(id, tags, if_exists=if_exists)
        handle: Handle[T] = Handle(backend, start_agent(backend, agent, start, options, enqueue=False))
        ref = handle.ref
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            running = False
        else:
            running = True
        if running:  # As in a notebook.
            with ThreadPoolExecutor(1) as thread:
                stop = thread.submit(_run_loop, backend, ref).result()
        else:
            stop = _run_loop(backend, ref)
        if stop:
            raise NeedsAttention(stop)
        return handle.result()


def _needs_arguments(agent: Agent[..., Any] | str) -> bool:
    """Tell whether the agent could not be started with no arguments."""
    function = known_agent(agent) if isinstance(agent, str) else agent
    try:
        Start((), {}).named(function if isinstance(function, Agent) else None)
    except TypeError:
        return True
    return False


def _run_loop(backend: Backend, ref: str) -> str | None:
    """Run the agent and its children on a new event loop. Return why one needs a person, if one does."""
    if backend.simulation:
        return backend.simulation.run(ref)
    with _alone(backend, ref), backend.serving(), asyncio.Runner(loop_factory=AgentLoop) as runner:
        return runner.run(_poll(backend, ref), context=outside_agent())


@contextlib.contextmanager
def _alone(backend: Backend, ref: str) -> Iterator[None]:
    """Keep other processes from running this agent, if Redis is in this one and its leases cannot."""
    with contextlib.ExitStack() as held:
        if backend.in_process:
            (HOME / "locks").mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(open(HOME / "locks" / ref, "a")), fcntl.LOCK_EX)
        yield


async def _poll(backend: Backend, ref: str) -> str | None:
    async with hosting(backend, enqueues=False) as host:
        poller = LocalPoller(host, ref)
        try:
            return await poller.attend()
        finally:
            await poller.leave()
