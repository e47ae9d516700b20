"""Delete the agents, threads, sessions and notes that have expired."""

import math
import threading

from hibernate import log
from hibernate.control.erasure.erase import finish_removal
from hibernate.errors import NewerFormat, StoreUnavailable, UnreadableState
from hibernate.model.head import Summary, Tombstone
from hibernate.model.manifest import ENDED
from hibernate.scheduler.scan import for_each_agent
from hibernate.storage.backend import Backend
from hibernate.storage.logs.expiry import has_expired
from hibernate.storage.logs.writers import written_by
from hibernate.storage.notes.sweep import sweep_all_due
from hibernate.storage.records.subject_index import group_members

_SCANS_PER_EXPIRY = 10
_LEASES_PER_SWEEP = 3
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1, 86400


def expire_if_due(backend: Backend, stopping: threading.Event) -> None:
    """Scan the store for what has expired, if it is this process's turn.

    A scan is used in place of a timer for each agent, so that ended agents take no memory in Redis.
    """
    ages = backend.settings.expire_seconds, backend.settings.thread_expire_seconds
    seconds = min((age for age in ages if age is not None), default=None)
    if seconds is None:
        return
    interval = min(max(seconds / _SCANS_PER_EXPIRY, _SHORTEST_SECONDS), _LONGEST_SECONDS)
    if backend.cache.take_turn("expiry", for_ms=round(interval * 1000)):
        _scan(backend, stopping)


def sweep_notes_if_due(backend: Backend, stopping: threading.Event) -> None:
    """Delete the expired notes of the whole fleet, if it is this process's turn."""
    if backend.cache.take_turn(
        "notes", for_ms=round(backend.settings.lease_seconds * _LEASES_PER_SWEEP * 1000)
    ):
        sweep_all_due(backend.store, backend.keys, backend.cache.now_ms(), stopping.is_set)


def _scan(backend: Backend, stopping: threading.Event) -> None:
    now_ms, first_outage = backend.cache.now_ms(), threading.Lock()

    def visit(ref: str) -> None:
        try:
            _expire(backend, now_ms, ref)
        except NewerFormat:  # It is left for a newer process.
            pass
        except (UnreadableState, StoreUnavailable) as error:  # The next scan tries again.
            # An outage would otherwise be logged once for each agent in the fleet.
            if isinstance(error, UnreadableState) or first_outage.acquire(blocking=False):
                log.error(
                    "expiry_failed", "Agent %(ref)s cannot be expired: %(problem)s", ref=ref, error=error
                )

    for _ in for_each_agent(backend.store, visit):
        if stopping.is_set():
            return


def _expire(backend: Backend, now_ms: int, ref: str) -> None:
    """Remove one agent, thread or session if it has expired, or an erased agent's audit if that has."""
    stored, seconds = backend.agent(ref), backend.settings.expire_seconds
    age_ms = math.inf if seconds is None else seconds * 1000
    found, etag = stored.read_summary_or_tombstone()
    is_log = isinstance(found, Summary) and found.is_log
    if isinstance(found, Summary) and (
        has_expired(backend, ref, found, now_ms)
        if is_log
        else found.saved_at_ms + age_ms <= now_ms and _is_done_with(backend, found)
    ):
        # The tombstone stays for good. Without it a late start would run the agent a second time.
        found = Tombstone(at_ms=now_ms, parent=found.parent)
        etag = stored.write_tombstone(found, replacing=etag)
    elif (
        isinstance(found, Tombstone)
        and found.emptied
        and found.keeps_audit
        and found.at_ms + age_ms <= now_ms
    ):
        found = Tombstone(at_ms=found.at_ms, erased=True, parent=found.parent)
        etag = stored.write_tombstone(found, replacing=etag)
    if isinstance(found, Tombstone) and etag and not found.emptied:
        finish_removal(backend, ref)
        if not is_log:  # The scan may have passed its threads already.
            for log_ref in group_members(backend.store, backend.keys, written_by(ref)):
                _expire(backend, now_ms, log_ref)


def _is_done_with(backend: Backend, summary: Summary) -> bool:
    """Tell whether an agent has ended and is no longer needed.

    A parent may ask for its child's result for as long as the parent lives.
    """
    if summary.state not in ENDED or summary.pinned:
        return False
    parent = backend.agent(summary.parent).read_summary() if summary.parent else None
    return parent is None or parent.state in ENDED
