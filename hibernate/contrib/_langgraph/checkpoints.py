"""Store a LangGraph thread as a log's entries. This sees only serialized values, and imports no LangGraph."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hibernate.contrib._log.list_delta import Step, difference, patch
from hibernate.redact.trees import Marker
from hibernate.storage.logs.entries import Entry


class Value(NamedTuple):
    """A channel's value, split into items so that those which an earlier version had are not stored again."""

    shape: str  # "list"; "dict", with an item for each pair; "whole"; or "empty".
    items: list[bytes]

    def joined(self, load: Callable[[bytes], Any]) -> Any:
        items = list(map(load, self.items))
        if self.shape == "dict" and all(isinstance(item, dict) for item in items):
            return {key: value for item in items for key, value in item.items()}
        return items[0] if self.shape == "whole" and items else items


class Version(NamedTuple):
    """One version of a channel, as the steps that make it from its base."""

    shape: str
    base: "Version | None"
    steps: list[Step]
    added: Sequence[bytes]

    def value(self, known: "tuple[Version, list[bytes]] | None" = None) -> Value:
        """Return this version's value.

        `known` is another version and its items, which may shorten the walk.
        """
        chain = []
        at: Version | None = self
        while at and not (known and at is known[0]):
            chain.append(at)
            at = at.base
        items = list(known[1]) if at and known else []
        for version in reversed(chain):
            items = patch(items, version.steps, version.added)
        return Value(self.shape, items)


class Saved(NamedTuple):
    """A checkpoint as it is stored."""

    namespace: str
    id: str
    parent: str | None
    versions: Mapping[str, Any]  # By channel.
    deltas: Sequence[str]  # The channels that are rebuilt from its ancestors' writes.
    runs: Sequence[str]
    rest: bytes
    metadata: bytes


class Write(NamedTuple):
    """A task's pending write to a channel."""

    path: str
    task: str
    number: int  # Negative for those that a later one replaces.
    channel: str
    interrupts: Sequence[str]  # The ids of those in it.
    value: bytes


Place = tuple[str, str]  # A namespace, and a checkpoint's id.


@dataclass
class Thread:
    """A thread's checkpoints, writes and channel versions, as its log's entries build them up."""

    checkpoints: dict[str, dict[str, Saved]] = field(default_factory=dict)  # By namespace and id.
    latest: dict[str, str] = field(default_factory=dict)
    writes: dict[Place, dict[tuple[str, int], Write]] = field(default_factory=dict)
    versions: dict[tuple[str, str, Any], Version] = field(default_factory=dict)
    answered: set[str] = field(default_factory=set)  # Interrupts whose task has gone on to another.
    _last_base: dict[str, tuple[Version, list[bytes]]] = field(default_factory=dict)  # By channel.

    def __bool__(self) -> bool:
        return bool(self.checkpoints or self.writes)

    def find(self, namespace: str, id: str | None) -> Saved | None:
        """Return the checkpoint with this id or, with no id, the namespace's latest."""
        return self.checkpoints.get(namespace, {}).get(id or self.latest.get(namespace, ""))

    def all(self) -> Iterator[Saved]:
        return (saved for space in self.checkpoints.values() for saved in space.values())

    def versions_of(self, saved: Saved) -> dict[str, Version]:
        """Return the version of each channel that has a value at this checkpoint."""
        found = {
            name: self.versions.get((saved.namespace, name, one)) for name, one in saved.versions.items()
        }
        return {name: version for name, version in found.items() if version and version.shape != "empty"}

    def writes_of(self, saved: Saved) -> list[Write]:
        return sorted(self.writes.get((saved.namespace, saved.id), {}).values())

    def apply(self, entry: Entry) -> None:
        (kind, namespace, id, *fields), values = entry.fields, iter(entry.values)
        if kind == "writes":
            writes = self.writes.setdefault((namespace, id), {})
            for write in (Write._make((*row, next(values))) for row in fields):
                if before := writes.get((write.task, write.number)):
                    self.answered.update(set(before.interrupts).difference(write.interrupts))
                writes[write.task, write.number] = write
            return
        *about, channels = fields
        saved = Saved._make((namespace, id, *about, next(values), next(values)))
        for name, shape, base, steps in channels:
            added = [next(values) for step in steps if isinstance(step, int) for _ in range(step)]
            earlier = None if base is None else self.versions[namespace, name, base]
            self.versions[namespace, name, saved.versions[name]] = Version(shape, earlier, steps, added)
        self.checkpoints.setdefault(namespace, {})[id] = saved
        self.latest[namespace] = max(id, self.latest.get(namespace, ""))

    def checkpoint_entry(
        self, saved: Saved, new: Mapping[str, Value], is_same: Callable[[bytes, bytes], bool] | None = None
    ) -> Entry:
        """Return the entry that adds a checkpoint, with the `new` values as deltas.

        `is_same` tells whether an old and a new item of a list hold one value in different bytes.
        """
        before = self.find(saved.namespace, saved.parent) or self.find(saved.namespace, None)
        bases, rows, values = self.versions_of(before) if before else {}, [], [saved.rest, saved.metadata]
        for name, (shape, items) in new.items():
            old = bases[name].value(self._last_base.get(name)).items if name in bases else []
            if old:
                self._last_base[name] = bases[name], old
            if is_same and shape == "list" and items[: len(old)] != old:
                pairs = zip(old, items, strict=False)
                items = [one if is_same(one, item) else item for one, item in pairs] + items[len(old) :]
            steps, added = difference(old, items)
            base = before.versions[name] if before and len(added) < len(items) else None
            rows.append([name, shape, base, steps])
            values += [items[position] for position in added]
        # Through JSON, so that this process's view holds the same as another's, and nothing of the caller's.
        return Entry(json.loads(json.dumps(["checkpoint", *saved[:-2], rows])), values)

    def writes_entry(self, place: Place, writes: Sequence[Write]) -> Entry | None:
        """Return the entry that adds these writes, or None if the thread has them all."""
        known = self.writes.get(place, {})
        new = [write for write in writes if write.number < 0 or (write.task, write.number) not in known]
        return (
            Entry(["writes", *place, *(one[:-1] for one in new)], [one.value for one in new]) if new else None
        )

    def with_ancestors(self, kept: Collection[Saved]) -> set[Place]:
        """Return the places of these checkpoints, and of the ancestors that their delta channels need."""
        places, seen = {(saved.namespace, saved.id) for saved in kept}, set[tuple[str, str, str]]()
        for saved in kept:
            for channel in saved.deltas:
                at: Saved | None = saved
                while at and (at.namespace, at.id, channel) not in seen:
                    seen.add((at.namespace, at.id, channel))
                    places.add((at.namespace, at.id))
                    goes_on = at.parent and channel not in self.versions_of(at)
                    at = self.find(at.namespace, at.parent) if goes_on else None
        return places

    def entries(self, is_kept: Callable[[Place], bool]) -> list[Entry]:
        """Return the entries that make a copy of this thread with only the places that pass `is_kept`."""
        copy, entries, places = Thread(), [], {(saved.namespace, saved.id) for saved in self.all()}
        for namespace, id in sorted(filter(is_kept, places.union(self.writes)), key=lambda place: place[1]):
            if saved := self.find(namespace, id):
                new = {
                    name: version.value()
                    for name, version in self.versions_of(saved).items()
                    if (namespace, name, saved.versions[name]) not in copy.versions
                }
                entries.append(copy.checkpoint_entry(saved, new))
                copy.apply(entries[-1])
            writes = list(self.writes.get((namespace, id), {}).values())
            entries += filter(None, [copy.writes_entry((namespace, id), writes)])
        return entries


def runs_in(entry: Entry) -> Sequence[str]:
    return Saved._make([*entry.fields[1:-1], b"", b""]).runs if entry.fields[0] == "checkpoint" else ()


def shown(entry: Entry, load: Callable[[bytes], Any]) -> object:
    """Return what the record shows of an entry: its new values, under the names that redaction goes by."""
    (kind, namespace, id, *fields), values = entry.fields, iter(entry.values)
    found: dict[str, Any] = {Marker("checkpoint" if kind == "checkpoint" else "after"): Marker(id)}
    if namespace:
        found[Marker("subgraph")] = namespace
    if kind == "writes":
        writes = [{row[3]: load(value)} for row, value in zip(fields, values, strict=True)]
        return found | {Marker("node"): fields[0][0].rpartition(", ")[2], Marker("writes"): writes}
    _, metadata, new = next(values), load(next(values)), {}
    for name, shape, _, steps in fields[-1]:
        if added := [next(values) for step in steps if isinstance(step, int) for _ in range(step)]:
            new[name] = Value(shape, added).joined(load)
    return found | {Marker("metadata"): metadata, Marker("new"): new}
