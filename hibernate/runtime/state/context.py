"""What an agent and its tools can do without a boundary: tell the time, emit, publish and load."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, ParamSpec, TypeVar

from hibernate.api.boundaries import check_name
from hibernate.control.events import dump_event
from hibernate.errors import BadArgument, NotInAgent, StoreUnavailable, Unavailable, UnreadableState
from hibernate.runtime.process.host import backoff, current_host
from hibernate.runtime.state.journal import current_journal
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.dump import dump_message
from hibernate.snapshot.parcels import Parcel
from hibernate.storage.backend import backend_override
from hibernate.tasks.paths import current_path
from hibernate.tasks.tracker import Dropped, current_tracker
from hibernate.timing import to_datetime

current_copy: ContextVar[WorkingCopy] = ContextVar("hibernate_working_copy")

P = ParamSpec("P")
T = TypeVar("T")

_MOST_PUBLISHED, _PUBLISHED_BYTES = 64, 2**20


def now() -> datetime:
    """Return the time in UTC.

    In an agent or a tool it is Redis's, which timers go by, and elsewhere it is this machine's.
    Code that the journal runs again gets the times that it got before.
    """
    if (copy := current_copy.get(None)) is None:
        override = backend_override()
        return override.simulation.now() if override and override.simulation else datetime.now(UTC)
    now_ms = copy.host.clock.now_ms()
    return to_datetime(current_journal.get().times.read(now_ms) if current_tracker() else now_ms)


def emit(name: str, value: Any = None) -> None:
    """Send an event to whoever watches `handle.events()`. It returns at once, and is best effort.

    Outside an agent and its tools, it does nothing.
    """
    event = dump_event(check_name(name, "An event's name"), value, id(current_path()))
    if copy := current_copy.get(None):
        copy.has_shown = True
        copy.host.emitter.add(copy.stored, event)


def publish(**values: Any) -> None:
    """Set values that `handle.published()` gives, from the agent's next boundary on."""
    if current_tracker() is None:
        raise NotInAgent(
            "publish() works only in a running agent. In a tool, use emit(), or return the value."
        )
    copy = current_copy.get()
    if len({*copy.manifest.published, *copy.to_publish, *values}) > _MOST_PUBLISHED:
        raise BadArgument(
            f"An agent can publish at most {_MOST_PUBLISHED} names. Put several values in a dict."
        )
    names = [check_name(name, "A published value's name") for name in values]
    dumped = (
        dump_message(one, values[one], f"The published value {one!r}", _PUBLISHED_BYTES) for one in names
    )
    copy.to_publish.update(dict(zip(names, map(Parcel.from_bytes, dumped), strict=True)))


async def load_off_loop(load: Callable[[], T]) -> T:
    """Call `load` in a thread. On a worker, an outage is waited out, and damage stops the agent."""
    host = current_host.get(None)
    async with stopping_if_unreadable():
        return await (host.io(load) if host else asyncio.to_thread(load))


def waits_out_outages(function: Callable[P, T]) -> Callable[P, T]:
    """Make a blocking function try again through an outage, when an agent's own code calls it.

    The error would otherwise fail the agent. A try that failed may have taken effect.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if (tracker := current_tracker()) is None:
            return function(*args, **kwargs)
        work = functools.partial(function, *args, **kwargs)
        return wait_out_outages(current_copy.get(), tracker.loop, lambda: bool(tracker.dropped), work)

    return call


def wait_out_outages(
    copy: WorkingCopy, loop: asyncio.AbstractEventLoop, has_left: Callable[[], bool], work: Callable[[], T]
) -> T:
    """Call `work` until no outage stops it, blocking, or raise `Dropped` once the agent has left memory."""
    request, began, pauses = object(), time.monotonic(), None
    try:
        while True:
            try:
                return work()
            except Unavailable as error:
                pauses = pauses or backoff(error)
                if isinstance(error, StoreUnavailable):
                    copy.host.store_health.note_failure(request, copy.stored.ref, error, began)
            is_on_loop = asyncio._get_running_loop() is loop
            if is_on_loop and time.monotonic() > began + copy.host.settings.lease_seconds:
                copy.give_up_lease()  # This holds up the worker's other agents, and their hand-over.
            time.sleep(next(pauses))
            if has_left():
                raise Dropped
    finally:
        copy.host.store_health.note_end(request)


@contextlib.asynccontextmanager
async def stopping_if_unreadable() -> AsyncIterator[None]:
    """Stop the agent in `needs_attention` if the block raises `UnreadableState`.

    An exception would end the agent, though a backup or a deploy can mend the cause.
    """
    try:
        yield
    except UnreadableState as error:
        if tracker := current_tracker():
            tracker.stop(error)
            await asyncio.Future[None]()  # Until the agent is dropped.
        raise
