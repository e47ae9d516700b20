"""The RQ jobs: `wake`, for applications to enqueue, and `attend`, which hibernate enqueues itself."""

import asyncio
import contextlib
from contextvars import ContextVar
from typing import NamedTuple

from rq import get_current_job

from hibernate import observing
from hibernate.control.preflight import refuse_unsafe_store
from hibernate.control.send import send_signal, send_wake
from hibernate.errors import BadArgument, HibernateError, RedisFull
from hibernate.runtime.process.host import hosting
from hibernate.settings import load_settings
from hibernate.snapshot.modules import find_module
from hibernate.storage.backend import Backend, open_backend
from hibernate.storage.pairing import store_location
from hibernate.storage.stored_agent import is_ref
from hibernate.tasks.loop import AgentLoop
from hibernate.workers.wakes import Wakes

_PROBE_AGAIN_MS = 3_600_000


class Delivery(NamedTuple):
    """The outcome of a `wake` job whose work has been done already."""

    error: Exception | None


# `hibernate worker` does a `wake` job's work itself. RQ then calls the job only to record how that went.
delivered: ContextVar[Delivery] = ContextVar("hibernate_delivered")


def wake(ref: str, signal: str | None = None, dedupe_key: str | None = None) -> None:
    """End the sleep of the agent whose `handle.ref` this is, or else send it the signal with this name."""
    if (delivery := delivered.get(None)) is None:
        with contextlib.closing(open_backend()) as backend:
            deliver(backend, None, ref, signal, dedupe_key)
    elif delivery.error:
        raise delivery.error


def deliver(
    backend: Backend,
    run_key: str | None,
    /,
    ref: str,
    signal: str | None = None,
    dedupe_key: str | None = None,
) -> None:
    """Do the work of `wake`. With the same `run_key`, doing it again changes nothing."""
    if not is_ref(ref):
        raise BadArgument("This job takes a handle's `ref`, not its id: RQ stores and logs its arguments.")
    if signal is None:
        send_wake(backend, backend.agent(ref), run_key)
    else:
        send_signal(backend, backend.agent(ref), signal, None, run_key if dedupe_key is None else dedupe_key)


def attend(ref: str) -> None:
    """Run the agent until it sleeps or ends, if it has anything to do. Only a stock RQ worker calls this."""
    # Lingering would hold up the jobs behind this one.
    with contextlib.closing(open_backend(load_settings(linger_seconds=0), _check_store_hourly)) as backend:
        problem = _import_agent(backend, ref)
        with asyncio.Runner(loop_factory=AgentLoop) as runner:
            runner.run(_attend(backend, ref, problem))


def _check_store_hourly(backend: Backend) -> None:
    """Check that the store is safe, unless this RQ worker has done so within the hour.

    Each job has a process of its own, so Redis remembers the last check.
    """
    job = get_current_job()
    worker = backend.keys.naming.digest(f"probe {job and job.worker_name} {store_location(backend.settings)}")
    if not backend.cache.has_had_turn(worker):
        refuse_unsafe_store(backend)
        with contextlib.suppress(RedisFull):
            backend.cache.take_turn(worker, for_ms=_PROBE_AGAIN_MS)


def _import_agent(backend: Backend, ref: str) -> str | None:
    """Import the agent's module. If that fails, return why, for `status()` to show."""
    with contextlib.suppress(HibernateError):  # The wake will meet the same error, and report it.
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
            wakes = Wakes(host, 1)
            # This worker can do nothing else meanwhile, and RQ stops it only between jobs.
            watching = asyncio.create_task(wakes.hand_over_in_outages(always=True))
            await wakes.begin(lease, why_unknown=import_problem)
            watching.cancel()
        observing.export()  # RQ ends the job's process with `os._exit`.
