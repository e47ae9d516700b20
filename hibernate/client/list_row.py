"""Read one row of a listing from the store and from Redis."""

import contextlib
from dataclasses import dataclass

from hibernate.client.fleet import Fleet
from hibernate.client.handle import Handle
from hibernate.client.status import CurrentState, current_state, describe_newer
from hibernate.errors import AgentNotFound, CorruptState, NewerFormat, RedisUnavailable, UnreadableState
from hibernate.model.head import Summary
from hibernate.model.manifest import ENDED, State
from hibernate.storage.backend import NAME_PLACE, Backend
from hibernate.storage.lost_heads import read_or_miss, reason_for
from hibernate.storage.records.earlier import shown_summary
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.cache import Control
from hibernate.store.redis.index import STORED, UNSURE, Entry


@dataclass(frozen=True)
class ListRow:
    """One agent, thread or session in a listing."""

    entry: Entry
    current: CurrentState  # Its reason is redacted.
    agent: str | None
    id: str | None
    summary: Summary | None  # None if that is lost or unreadable.

    @property
    def is_log(self) -> bool:
        """True for a framework's thread or session."""
        return self.summary.is_log if self.summary else self.entry.is_log

    @property
    def state(self) -> str:
        """The state to show, which is "stored" for a sound thread or session."""
        return STORED if self.is_log and self.current.state == "completed" else self.current.state


def read_row(fleet: Fleet, entry: Entry, *, whole: bool = False) -> ListRow | None:
    """Read the row for an index entry, or return None if the agent is gone.

    If the store shows Redis to be wrong, this corrects Redis. With `whole` and a vault key, it opens the
    whole head, which has the exact id.
    """
    backend, stored = fleet.backend, fleet.agent(entry.ref)
    # Redis is read first, so that the head is at least as new.
    control = backend.cache.control(entry.ref) if backend else None
    summary, row = None, None
    try:
        found = read_or_miss(stored, backend.cache if backend else None)
        if isinstance(found, Summary):
            summary = shown_summary(found)
            if id := id_of(stored) if whole and fleet.has_vault_key else summary.id:
                row = ListRow(
                    entry, _best_known_state(fleet, stored, summary, control), summary.agent, id, summary
                )
    except NewerFormat as error:
        state: State = "ready"  # This is how a rebuild of Redis would list it.
        if backend:
            with contextlib.suppress(NewerFormat):
                state = describe_newer(backend.cache, entry.ref, error).state
        name = summary.agent if summary else name_of(fleet, entry.name)
        return ListRow(entry, CurrentState(state, reason_for(error), None), name, None, summary)
    except UnreadableState as error:
        if backend and not (control and control.state == "needs_attention"):
            with contextlib.suppress(RedisUnavailable):
                backend.report(entry.ref, error)
        name, id = (summary.agent, summary.id) if summary else (name_of(fleet, entry.name), None)
        return ListRow(entry, CurrentState("needs_attention", reason_for(error), None), name, id, summary)
    if backend and _is_stale(entry, row, control):
        with contextlib.suppress(UnreadableState, RedisUnavailable):
            backend.track(entry.ref)
    return row


def name_of(fleet: Fleet, name: str) -> str | None:
    """Return the agent name for its hashed form in the index, or None if that cannot be read."""
    sealed = fleet.backend.cache.index.sealed_name(name) if fleet.backend and name else None
    with contextlib.suppress(CorruptState):
        return (sealed and fleet.keys.store.open(sealed, NAME_PLACE).decode(errors="surrogatepass")) or None
    return None


def id_of(stored: StoredAgent) -> str | None:
    """Return the agent's exact id, or None if it is gone.

    This needs the vault key, and raises `UnreadableState` if the head is lost or damaged.
    """
    head = stored.read_head(or_log=True)
    if head is None and read_or_miss(stored, None) is None:
        raise stored.gone("head")
    return head.manifest.id if head else None


def handle_of(backend: Backend, ref: str) -> Handle[object] | None:
    """Return a handle, or None if the agent is gone. If its id cannot be read, the ref stands in for it."""
    try:
        id = id_of(backend.agent(ref))
    except UnreadableState:
        return handle_by_ref(backend, ref)
    return None if id is None else Handle(backend, id)


def handle_by_ref(backend: Backend, ref: str) -> Handle[object]:
    """Return a handle whose id is the ref, without reading anything."""
    handle: Handle[object] = Handle(backend, ref)
    handle.ref, handle._stored = ref, backend.agent(ref)
    return handle


def _best_known_state(
    fleet: Fleet, stored: StoredAgent, summary: Summary, control: Control | None
) -> CurrentState:
    """Return the most exact state that the available keys and servers can give."""
    if summary.is_log:
        return CurrentState("completed", None, None)
    found = current_state(stored, summary, control)
    if not (fleet.backend and control) or control.state not in ("ready", "running") or summary.state in ENDED:
        return found
    if fleet.has_vault_key:  # The vault key opens its unread orders, and its commits since the head.
        with contextlib.suppress(AgentNotFound, UnreadableState):
            status = handle_by_ref(fleet.backend, stored.ref).status()
            reason = (
                status.reason if status.stalled else found.reason if status.state == found.state else None
            )
            wake_at_ms = round(status.wake_at.timestamp() * 1000) if status.wake_at else None
            return CurrentState(status.state, reason, wake_at_ms)
    commit = (
        fleet.backend.cache.last_commit(stored.ref)
        if found.state == "hibernated" and not control.rest
        else None
    )
    if commit and (commit[0] != summary.version.lease or commit[1] > summary.version.number):
        return CurrentState("running" if control.leased_since_ms else "ready", None, None)
    return found


def _is_stale(entry: Entry, row: ListRow | None, control: Control | None) -> bool:
    """Tell whether the index entry disagrees with what was just read."""
    if row is None:
        return bool(entry.state or control)
    # An agent that has only changed state since the entry was read does not count.
    is_at_rest = entry.mark != UNSURE and (control is None or control.state == entry.state)
    return is_at_rest and row.current.state != entry.state
