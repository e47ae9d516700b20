"""One agent as a list shows it, read from the store and from Redis."""

import contextlib
from dataclasses import dataclass

from hibernate.client.fleet import Fleet
from hibernate.client.handle import Handle
from hibernate.client.status import Standing, describe_newer, standing
from hibernate.errors import AgentNotFound, CorruptState, NewerFormat, RedisUnavailable, UnreadableState
from hibernate.model.head import Summary
from hibernate.model.manifest import ENDED, State
from hibernate.storage.backend import NAME_PLACE, Backend
from hibernate.storage.lost_heads import read_or_miss, reason_for
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Control
from hibernate.store.redis.index import STORED, UNSURE, Entry


@dataclass(frozen=True)
class ListRow:
    entry: Entry
    standing: Standing  # Its reason is redacted.
    agent: str | None
    id: str | None
    summary: Summary | None  # None if that is lost or unreadable.

    @property
    def is_log(self) -> bool:
        return self.summary.is_log if self.summary else self.entry.is_log

    @property
    def state(self) -> str:
        return STORED if self.is_log and self.standing.state == "completed" else self.standing.state


def sight(fleet: Fleet, entry: Entry, *, whole: bool = False) -> ListRow | None:
    """None if it is gone. Where the store shows Redis to be wrong, Redis is told.

    `whole`: open all of the head, which has the exact id, if there is a vault key.
    """
    backend, stored = fleet.backend, fleet.agent(entry.ref)
    # Redis first: the head, read after it, is then at least as new.
    control = backend.cache.control(entry.ref) if backend else None
    summary, seen = None, None
    try:
        found = read_or_miss(stored, backend.cache if backend else None)
        if isinstance(found, Summary):
            summary = found
            if id := id_of(stored) if whole and fleet.has_vault_key else summary.id:
                seen = ListRow(entry, _standing(fleet, stored, summary, control), summary.agent, id, summary)
    except NewerFormat as error:
        state: State = "ready"  # As it is after a rebuild.
        if backend:
            with contextlib.suppress(NewerFormat):
                state = describe_newer(backend.cache, entry.ref, error).state
        name = summary.agent if summary else name_of(fleet, entry.name)
        return ListRow(entry, Standing(state, reason_for(error), None), name, None, summary)
    except UnreadableState as error:
        if backend and not (control and control.state == "needs_attention"):
            with contextlib.suppress(RedisUnavailable):
                backend.report(entry.ref, error)
        name, id = (summary.agent, summary.id) if summary else (name_of(fleet, entry.name), None)
        return ListRow(entry, Standing("needs_attention", reason_for(error), None), name, id, summary)
    if backend and _is_stale(entry, seen, control):
        with contextlib.suppress(UnreadableState, RedisUnavailable):
            backend.track(entry.ref)
    return seen


def name_of(fleet: Fleet, name: str) -> str | None:
    """For what the index calls it."""
    sealed = fleet.backend.cache.index.sealed_name(name) if fleet.backend and name else None
    with contextlib.suppress(CorruptState):
        return (sealed and fleet.keys.store.open(sealed, NAME_PLACE).decode(errors="surrogatepass")) or None
    return None


def id_of(stored: StoredAgent) -> str | None:
    """None if the agent is gone. Needs the vault key, and raises `UnreadableState`."""
    head = stored.read_head(or_logbook=True)
    if head is None and read_or_miss(stored, None) is None:
        raise stored.gone("head")
    return head.manifest.id if head else None


def handle_of(backend: Backend, ref: str) -> Handle[object] | None:
    """None if the agent is gone. One whose id cannot be read goes by its ref."""
    try:
        id = id_of(backend.agent(ref))
    except UnreadableState:
        return handle_by_ref(backend, ref)
    return None if id is None else Handle(backend, id)


def handle_by_ref(backend: Backend, ref: str) -> Handle[object]:
    handle: Handle[object] = Handle(backend, ref)
    handle.ref, handle._stored = ref, backend.agent(ref)
    return handle


def _standing(fleet: Fleet, stored: StoredAgent, summary: Summary, control: Control | None) -> Standing:
    if summary.is_log:
        return Standing("completed", None, None)
    found = standing(stored, summary, control)
    if not (fleet.backend and control) or control.state not in ("ready", "running") or summary.state in ENDED:
        return found
    if fleet.has_vault_key:  # That opens its unread orders, and what it has committed since its head.
        with contextlib.suppress(AgentNotFound, UnreadableState):
            status = handle_by_ref(fleet.backend, stored.ref).status()
            reason = (
                status.reason if status.stalled else found.reason if status.state == found.state else None
            )
            wake_at_ms = round(status.wake_at.timestamp() * 1000) if status.wake_at else None
            return Standing(status.state, reason, wake_at_ms)
    commit = fleet.backend.cache.last_commit(stored.ref) if found.state == "hibernated" else None
    if commit and (commit[0] != summary.version.lease or commit[1] > summary.version.number):
        return Standing("running" if control.leased_since_ms else "ready", None, None)
    return found


def _is_stale(entry: Entry, seen: ListRow | None, control: Control | None) -> bool:
    if seen is None:
        return bool(entry.state or control)
    # Not if it has only moved on since the entry was read.
    is_at_rest = entry.mark != UNSURE and (control is None or control.state == entry.state)
    return is_at_rest and seen.standing.state != entry.state
