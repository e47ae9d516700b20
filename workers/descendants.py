"""Tell whether `run` has anything left to wait for, in an agent or among its descendants."""

from typing import NamedTuple

from hibernate.client.list_row import handle_by_ref
from hibernate.client.status import Status
from hibernate.control.heartbeats import read_heartbeats
from hibernate.errors import AgentNotFound, UnreadableState
from hibernate.model.manifest import ENDED, Manifest
from hibernate.storage.backend import Backend
from hibernate.storage.lost_heads import read_or_miss, reason_for


class _Member(NamedTuple):
    """One agent in the tree."""

    status: Status
    manifest: Manifest | None  # None if it cannot be read.


class TreeState(NamedTuple):
    """The state of an agent and its descendants at one moment."""

    living: list[str]  # The refs of the agents that have not ended.
    detached: list[str]  # The refs of the detached children that have not ended, and that nothing waits for.
    is_final: bool  # All have ended, or what is left needs a person.
    stop: str | None  # Which agent needs a person, and why.
    has_root_stopped: bool = False


class Descendants:
    """Reads the tree of agents under one root, and remembers the parts that have ended."""

    def __init__(self, backend: Backend, ref: str) -> None:
        self._backend, self._root = backend, ref
        self._done: set[str] = set()  # These have ended, and so have the descendants that count.
        self.unknown_here: set[str] = set()  # This process lacks their code.

    def look(self) -> TreeState:
        """Read the tree, and tell whether anything in it can still make progress. This blocks."""
        living, detached = self._living()
        root = living.get(self._root)
        stopped = {ref: one for ref, one in living.items() if self._has_stopped(ref, one, root is None)}
        if not stopped:
            return TreeState(list(living), detached, not living, None)
        stuck = set(stopped)
        while more := {
            ref for ref, one in living.items() if ref not in stuck and self._waits_for(one, stuck)
        }:
            stuck |= more
        others = [one.status for ref, one in living.items() if ref not in stuck]
        # One that waits for a signal may wait for the one that has stopped, so only a sleep is waited out.
        goes_on = any(
            one.state in ("ready", "running") or (root is None and one.wake_at and not one.waiting_for)
            for one in others
        )
        is_final = self._root in stopped or (not goes_on and (root is None or self._root in stuck))
        ref = self._root if self._root in stopped else next(iter(stopped))
        stop = self._describe(ref, stopped[ref])
        return TreeState(list(living), detached, is_final, stop, has_root_stopped=ref == self._root)

    def _living(self) -> tuple[dict[str, _Member], list[str]]:
        """Return the agents that have not ended, by ref, and the detached ones that nothing waits for."""
        living, detached, children = dict[str, _Member](), list[str](), dict[str, list[str]]()
        found = [(self._root, "")]
        for ref, parent in found:
            member = None if ref in children else self._read(ref, parent)
            if member is None:
                continue
            has_ended = member.status.state in ENDED
            if parent and member.manifest and member.manifest.detached:
                if has_ended:
                    self._done.add(ref)
                    continue
                if parent not in living or ref not in self._children_awaited_by(living[parent]):
                    detached.append(ref)
                    continue
            if not has_ended:
                living[ref] = member
            # Children are listed after the state is read, so an ended agent's list is complete.
            children[ref] = [one for one in self._backend.agent(ref).children() if one not in self._done]
            found += [(child, ref) for child in children[ref]]
        for ref in reversed(children):
            if ref not in living and self._done.issuperset(children[ref]):
                self._done.add(ref)
        return living, detached

    def _read(self, ref: str, parent: str) -> _Member | None:
        """Read one agent. Return None if it is gone, its spawn was cut off, or it has another parent."""
        stored = self._backend.agent(ref)
        try:
            if (head := stored.read_head()) is None:
                read_or_miss(stored, self._backend.cache)
            elif not parent or head.manifest.parent == parent:
                return _Member(handle_by_ref(self._backend, ref).status(), head.manifest)
        except AgentNotFound:
            pass
        except UnreadableState as error:
            return _Member(Status("needs_attention", reason_for(error), [], None, None, []), None)
        return None

    def _children_awaited_by(self, member: _Member) -> list[str | None]:
        """Return the child's ref for each of the agent's waits, or None for a wait of another kind."""
        waits = member.manifest.waits.values() if member.manifest else ()
        return [wait.child and self._backend.keys.ref(wait.child) for wait in waits]

    def _has_stopped(self, ref: str, member: _Member, has_root_ended: bool) -> bool:
        """Tell whether the agent cannot continue without a person, or without a worker that has its code."""
        status, manifest = member
        if manifest is None or status.state == "needs_attention" or (manifest.exported and ref != self._root):
            return True
        return has_root_ended and ref in self.unknown_here and not self._has_worker(manifest.queue)

    def _has_worker(self, queue: str) -> bool:
        if any(queue in process.queues for process in read_heartbeats(self._backend)):
            return True
        return any(one.name == queue and one.rq_workers for one in self._backend.cache.gauges.queues({queue}))

    def _waits_for(self, member: _Member, stuck: set[str]) -> bool:
        """Tell whether only the end of one of the `stuck` agents can wake this one."""
        status, awaited = member.status, self._children_awaited_by(member)
        return (
            status.state == "hibernated"
            and not status.wake_at
            and bool(awaited)
            and stuck.issuperset(awaited)
        )

    def _describe(self, ref: str, member: _Member) -> str:
        reason = member.status.reason or "No worker serves its queue, and this process lacks its code."
        if ref == self._root:
            return reason
        which = f"`{member.manifest.agent}` ({member.manifest.id!r})" if member.manifest else ref
        return f"{reason} This stopped the child {which}. Run this again once that can go on."
