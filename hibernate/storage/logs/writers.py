"""Record which agents write a thread or session, and find an agent's threads and sessions."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, Self

from hibernate.errors import CorruptState
from hibernate.model.head import Tombstone
from hibernate.storage.backend import Backend
from hibernate.storage.logs.names import THREAD, count_incarnations, incarnation, owned_by
from hibernate.storage.records.subject_index import group_members
from hibernate.storage.stored_agent import StoredAgent


class Writers(NamedTuple):
    """The refs of the agents that have written a log.

    They are in its head, so they change with its entries.
    """

    owner: str | None = None  # The one that created it. Format 1 does not say.
    agents: tuple[str, ...] = ()  # All that have written it, the owner included.

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Self:
        return cls(tags.get("owner"), tuple(tags.get("writers", "").split()))

    def to_tags(self) -> dict[str, str]:
        tags = {"owner": self.owner, "writers": " ".join(self.agents)}
        return {name: value for name, value in tags.items() if value}

    def after_write(self, agent: str | None, *, creates: bool) -> "Writers":
        if agent is None or agent in self.agents:
            return self
        return Writers(agent if creates else self.owner, (*self.agents, agent))


class AgentLogs(NamedTuple):
    """The refs of the threads and sessions that go with some agents."""

    own: list[str]  # One of the agents created it or has its name, and no other agent has written it.
    shared: list[str]  # Someone else created it, another agent has written it, or damage hides which.


def written_by(agent_ref: str) -> str:
    """Return the group of the logs that an agent has written, or was about to."""
    return f"logbooks written by {agent_ref}"  # This text is part of the stored format.


def read_writers(log: StoredAgent) -> Writers | None:
    """Return a log's writers, or None if it has no head or has a tombstone.

    This needs the vault key, and may raise `CorruptState`.
    """
    current = log.read_head(or_log=True)
    return Writers.from_tags(current.manifest.tags) if current else None


def logs_of(backend: Backend, agent_refs: Collection[str]) -> AgentLogs:
    """Find the threads and sessions of these agents, taken together, without a scan.

    Format 1 links them only by the agent's id, so those are found only while the agent has its key.
    """
    agents, found = set(agent_refs), AgentLogs([], [])
    named = {ref for agent in agents for ref in _named_after(backend, agent)}
    groups = (group_members(backend.store, backend.keys, written_by(agent)) for agent in agents)
    for ref in sorted(named.union(*groups)):
        log = backend.agent(ref)
        try:
            writers = read_writers(log)
        except CorruptState:
            (found.own if ref in named else found.shared).append(ref)
            continue
        if writers is None:  # Its creation or its removal was cut off, or it is gone.
            head, _ = log.read_summary_or_tombstone()
            if not (isinstance(head, Tombstone) and head.emptied and not head.keeps_audit):
                found.own.append(ref)
        elif (ref in named or writers.owner in agents) and agents.issuperset(writers.agents):
            found.own.append(ref)
        elif ref in named or agents.intersection(writers.agents):
            found.shared.append(ref)
    return found


def _named_after(backend: Backend, agent_ref: str) -> Iterator[str]:
    """Yield the refs of the threads and sessions that have the agent's id."""
    current = None
    with contextlib.suppress(CorruptState):
        current = backend.agent(agent_ref).read_head(or_log=True)
    if current and current.manifest.queue:
        store, keys, id = backend.store, backend.keys, current.manifest.id
        for number in range(count_incarnations(store, keys, THREAD + id)):
            yield incarnation(store, keys, THREAD + id, number).ref
        yield from group_members(store, keys, owned_by(id))
