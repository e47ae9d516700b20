"""List the calls that wait for approval, across all agents."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from hibernate.api.approvals import ApprovalRequest
from hibernate.client.display_names import names_to_show
from hibernate.client.fleet import Fleet
from hibernate.client.list_row import ListRow, handle_by_ref, read_row
from hibernate.errors import AgentNotFound, UnreadableState
from hibernate.model.head import ShownCall
from hibernate.model.manifest import ENDED
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import agent_refs
from hibernate.store.redis.index import Entry, IndexIsShort, place_of
from hibernate.timing import to_datetime


class Waiting(NamedTuple):
    """A call that waits for approval, redacted, with its agent."""

    row: ListRow
    call: ShownCall

    @property
    def asked_at_ms(self) -> int:
        """When it asked. Format 1 did not keep that, and has the time at which the agent was saved."""
        return self.call.asked_at_ms or (self.row.summary.saved_at_ms if self.row.summary else 0)


def find_waiting(fleet: Fleet, limit: int | None, agents: Collection[str] = ()) -> list[Waiting]:
    """Return the oldest calls that wait, of all agents or of those with these names.

    Unless Redis is being rebuilt, it reads no agent that is not waiting.
    """
    refs, is_in_order = None, False
    if backend := fleet.backend:
        with contextlib.suppress(IndexIsShort):
            refs, is_in_order = backend.cache.approvals.refs(backend.cache.identity()), True
    found = list[Waiting]()
    each = fleet.progress(list(agent_refs(fleet.store))) if refs is None else refs

    def read(ref: str) -> list[Waiting]:
        return [one for one in _of_agent(fleet, ref, is_in_order) if not agents or one.row.agent in agents]

    for count, calls in enumerate(fleet.map(read, each), 1):
        found += calls
        if is_in_order and count == limit:  # No later agent has a request that is older than these.
            break
    return sorted(found, key=lambda one: one.asked_at_ms)[:limit]


def waiting_to_json(fleet: Fleet, waiting: Waiting) -> dict[str, Any]:
    row, call = waiting
    return {
        "id": names_to_show(fleet, row).id,
        "ref": row.entry.ref,
        "agent": row.agent,
        "call": call.id,
        "tool": call.tool,
        "arguments": call.arguments,
        "asked_at": to_datetime(waiting.asked_at_ms).isoformat(),
        "deadline": to_datetime(call.deadline_ms).isoformat() if call.deadline_ms else None,
    }


def _of_agent(fleet: Fleet, ref: str, is_listed: bool) -> list[Waiting]:
    row, backend = read_row(fleet, Entry(place_of(0, ref)), whole=True), fleet.backend
    summary = row.summary if row else None
    if not (row and summary) or summary.exported:
        return []
    calls = [call for call in summary.calls if call.needs_approval and summary.state not in ENDED]
    if backend and is_listed and not calls:
        backend.cache.approvals.set(ref, None, head=summary.version.tag)
    if backend and calls and fleet.has_vault_key and row.current.state != "hibernated":
        with contextlib.suppress(AgentNotFound, UnreadableState):  # It may have an answer that is unread.
            pending = handle_by_ref(backend, ref).status().pending_calls
            calls = [
                call for call in calls if any(one.id == call.id and one.needs_approval for one in pending)
            ]
    return [Waiting(row, call) for call in calls]


def list_approvals(backend: Backend, limit: int | None) -> Iterator[ApprovalRequest]:
    """Yield the oldest calls that wait, with their exact arguments."""
    ref, current = None, None
    for waiting in find_waiting(Fleet.of(backend), limit):
        if ref != waiting.row.entry.ref:
            current = backend.agent(ref := waiting.row.entry.ref).read_head()
        for call in current.manifest.calls.values() if current else ():
            if current and call.id == waiting.call.id and call.needs_approval:
                deadline = to_datetime(call.deadline_ms) if call.deadline_ms else None
                times = to_datetime(waiting.asked_at_ms), deadline, max(call.notices - 1, 0)
                yield ApprovalRequest(current.manifest.id, call.id, call.tool, call.asked or {}, *times)
