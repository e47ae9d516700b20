"""The RQ jobs: `wake`, for applications to enqueue, and `attend`, which hibernate enqueues itself."""

import asyncio
import contextlib
from contextvars import ContextVar

from hibernate import observing
from hibernate.errors import BadArgument, HibernateError
from hibernate.runtime.backend import Backend, open_backend
from hibernate.runtime.host import hosting
from hibernate.runtime.loop import AgentLoop
from hibernate.runtime.posting import send_signal, send_wake
from hibernate.runtime.storage.stored_agent import is_ref
from hibernate.runtime.wake import Wake
from hibernate.settings import load_settings
from hibernate.snapshot.modules import find_module

workers_backend: ContextVar[Backend] = ContextVar("hibernate_workers_backend")


def wake(ref: str, signal: str | None = None, dedupe_key: str | None = None) -> None:
    """End the sleep of the agent whose `handle.ref` this is, or else send it the signal with this name."""
    if not is_ref(ref):
        raise BadArgument("This job takes a handle's `ref`, not its id: RQ stores and logs its arguments.")
    with contextlib.ExitStack() as lifetime:
        backend = workers_backend.get(None) or lifetime.enter_context(contextlib.closing(open_backend()))
        if signal is None:
            send_wake(backend, backend.agent(ref))
        else:
            send_signal(backend, backend.agent(ref), signal, None, dedupe_key)


def attend(ref: str) -> None:
    """Run the agent until it rests or ends, if it has anything to do. Only a stock RQ worker calls this."""
    # Lingering would hold up the jobs behind this one.
    with contextlib.closing(open_backend(load_settings(linger_seconds=0))) as backend:
        problem = _import_agent(backend, ref)
        with asyncio.Runner(loop_factory=AgentLoop) as runner:
            runner.run(_attend(backend, ref, problem))


def _import_agent(backend: Backend, ref: str) -> str | None:
    """Gives why that failed, for `status()` to show."""
    with contextlib.suppress(HibernateError):  # The wake meets it too.
        head = backend.agent(ref).read_head()
        try:
            if head and head.manifest.module:
                find_module(head.manifest.module, was_script=False)
        except Exception as error:
            return f"A worker could not import its module: {error!r}."
    return None


async def _attend(backend: Backend, ref: str, import_problem: str | None) -> None:
    async with hosting(backend) as host:
        if lease := await host.io(host.leases.acquire, ref, "alone"):
            await Wake(host, lease, why_unknown=import_problem).run()
        observing.export()  # RQ ends the job's process with `os._exit`.
