"""Rebuild Redis from the store, which holds the truth."""

import contextlib
import functools
import secrets
import threading

from hibernate import log
from hibernate.control.tokens import read_tokens
from hibernate.errors import NewerFormat, UnreadableState
from hibernate.scheduler.scan import for_each_agent
from hibernate.storage.backend import Backend


def rebuild_if_needed(backend: Backend, stopping: threading.Event) -> None:
    """Rebuild Redis if it has been emptied, has restarted or has failed over.

    One worker does it, and another takes over if that one dies.
    """
    token = secrets.token_hex(8)
    # An in-process Redis never hears of other processes, so it is never up to date.
    identity = token if backend.in_process else backend.cache.identity()
    lock_ms = round(backend.settings.lease_seconds * 1000)
    step = functools.partial(backend.cache.rebuild, token=token, identity=identity, lock_ms=lock_ms)
    if step("begin"):
        with contextlib.suppress(UnreadableState):  # Then no token works.
            read_tokens(backend)  # This gives Redis the revocations.
        for _ in for_each_agent(backend.store, functools.partial(track, backend)):
            is_replaced = not backend.in_process and backend.cache.identity() != identity
            if stopping.is_set() or is_replaced or not step("go on"):
                return
        if step("finish") and not backend.in_process:
            # Whatever damaged Redis may have damaged the store. This check is last, so no timer waits for it.
            for _ in for_each_agent(backend.store, functools.partial(_check_head, backend)):
                if stopping.is_set() or not backend.cache.index.is_whole(backend.cache.identity()):
                    return


def track(backend: Backend, ref: str) -> None:
    """Make Redis agree with an agent's head, and only log it if the head cannot be read."""
    try:
        backend.track(ref)
    except UnreadableState as error:  # One damaged agent must not keep the others asleep.
        log.error("agent_unreadable", "Agent %(ref)s cannot be scheduled: %(problem)s", ref=ref, error=error)


def _check_head(backend: Backend, ref: str) -> None:
    """Open a sleeper's whole head, and stop the agent if it is damaged. A rebuild opens only its summary."""
    try:
        if backend.cache.state(ref) in ("hibernated", "paused"):
            backend.agent(ref).read_head()
    except NewerFormat:
        return
    except UnreadableState as error:
        log.error("agent_unreadable", "Agent %(ref)s needs attention: %(problem)s", ref=ref, error=error)
        backend.report(ref, error)
