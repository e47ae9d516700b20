"""Rebuild Redis from the store, which holds the truth."""

import logging
import secrets
import threading

from hibernate.errors import UnreadableState
from hibernate.runtime.backend import Backend

log = logging.getLogger("hibernate")


def rebuild_if_needed(backend: Backend, stopping: threading.Event) -> None:
    """After Redis was emptied, restarted or failed over. An in-process one never hears of other processes."""
    identity = backend.cache.identity()
    if backend.cache.rebuilt_for() == identity and not backend.in_process:
        return
    token = secrets.token_hex(8)
    backend.cache.begin_rebuild(token)
    for ref in backend.store.children("agents"):
        if stopping.is_set():
            return
        track(backend, ref)
    backend.cache.finish_rebuild(token, identity)


def track(backend: Backend, ref: str) -> None:
    try:
        backend.track(ref)
    except UnreadableState as error:  # One damaged agent must not keep the others asleep.
        log.error("Agent %s cannot be scheduled: %s", ref, error)
