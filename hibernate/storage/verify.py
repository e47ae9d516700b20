"""Authenticate everything that one agent's head leads to, without unpickling or changing anything."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from hibernate.errors import UnreadableState
from hibernate.model.head import Pack, Tombstone
from hibernate.storage.agent_key import import_mark
from hibernate.storage.packs import Index, Packs
from hibernate.storage.stored_agent import CurrentHead, StoredAgent


@dataclass
class Findings:
    """How much of an agent was verified, and what was wrong with it."""

    chunks: int = 0
    messages: int = 0
    bytes: int = 0
    problems: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Record an `UnreadableState` from the block as a problem, instead of raising it."""
        try:
            yield
        except UnreadableState as error:
            self.problems.append(str(error))


def verify_agent(stored: StoredAgent) -> Findings | None:
    """Verify an agent's chunks and messages. Return None if there is no such agent."""
    findings, earlier = _verify(stored), None
    # A running agent may move its chunks during a pass. Damage is still there on the next.
    while findings and findings.problems and not set(findings.problems).intersection(earlier or ()):
        earlier, findings = findings.problems, _verify(stored)
    return findings


def _verify(stored: StoredAgent) -> Findings | None:
    findings = Findings()
    with findings.noting():
        if isinstance(stored.read_summary_or_tombstone()[0], Tombstone):
            return None
        if stored.store.get(import_mark(stored.ref)):
            raise UnreadableState("The agent's import has not finished. If it was cut off, run it again.")
        current = stored.read_head(or_log=True)
        if current is None:
            if not _has_run(stored):
                return None
            raise stored.gone("head")
        _verify_chunks(stored, current, findings)
        for number in range(1, stored.inbox.last(after=current.manifest.inbox_seen) + 1):
            with findings.noting():
                findings.bytes += len(stored.inbox.read(number).value)
                findings.messages += 1
        findings.bytes += sum(len(reply) for _, reply in stored.replies.all())
    return findings


def _has_run(stored: StoredAgent) -> bool:
    """Tell whether the agent has packs or messages that are written only after its first head.

    A key and packs of generation 1 prove nothing, since a start that was cut off leaves those too.
    """
    packs = stored.store.children(f"{stored.folder}/packs", after=f"{2:010}")
    return bool(next(packs, None) or stored.inbox.last(after=0))


def _verify_chunks(stored: StoredAgent, current: CurrentHead, findings: Findings) -> None:
    head = current.head
    packs = Packs(stored, head.packs)
    wanted = {retained.root for retained in head.retained} | ({head.readings} - {""})
    # Newest first, since a chunk needs only older ones, or those in its own pack.
    for pack in reversed(head.packs):
        with findings.noting():
            index = packs.indexes([pack])[pack.name]
            _verify_pack(stored, packs, pack, index, wanted, findings)
    with findings.noting():
        for copy in packs.read_inline(head.copies) if head.copies else ():
            stored.open_chunk(copy.name, copy.data)
    if wanted and not findings.problems:
        findings.problems.append(str(stored.gone(f"packs' chunk {min(wanted)}")))


def _verify_pack(
    stored: StoredAgent, packs: Packs, pack: Pack, index: Index, wanted: set[str], findings: Findings
) -> None:
    """Verify the `wanted` chunks in one pack, and replace them in `wanted` by the older ones they need."""
    live, names = set[str](), list(wanted.intersection(index))
    while names:
        if (name := names.pop()) not in index:
            wanted.add(name)
        elif name not in live:
            live.add(name)
            names += index[name].children
    wanted -= live
    for name, sealed in packs.read_from([pack], sorted(live)).items():
        with findings.noting():
            if not set(stored.open_chunk(name, sealed).children).issubset(index[name].children):
                raise stored.gone(f"packs/{pack.name}'s list of the chunks that {name} needs")
            findings.chunks += 1
            findings.bytes += len(sealed)
