"""The record: an agent's state as redacted JSON, which `inspect` reads with the store key alone.

Each chunk of a history has a record of its own, made once. Where a history stands, JSON has a list that
begins with links to those.
"""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hibernate.errors import CorruptState, UnreadableState
from hibernate.frames import Frame, local_values
from hibernate.redact import WITHHELD, Marker, Redactor
from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.storage.chunk_set import ChunkSet, Pending
from hibernate.snapshot.chunks import Content, Sink, Source, kind_of, number_of
from hibernate.snapshot.exceptions import traceback_text
from hibernate.snapshot.lazy import BRANCH, SEGMENT, Entries, Lazy, parcels_under
from hibernate.snapshot.manifest import Head, Manifest
from hibernate.snapshot.parcels import Parcel, unbundle
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.revisions import SMALLEST_FOR_DELTA, Revisions

_BATCH_BYTES = 4 * 2**20
_LARGEST_ENTRY_BYTES = 16 * 2**20


def has_record(name: str) -> bool:
    return kind_of(name) in (SEGMENT, BRANCH)


def record_of(name: str) -> str:
    return f"{name}.record"


def _link(name: str) -> Marker:
    return Marker(f"<{name}>")


class _Place(NamedTuple):
    function: str
    file: str
    line: int | None
    awaiting: str | None


@dataclass
class Scene:
    """What a record is of. Taken on the event loop, and walked off it."""

    places: list[_Place] = field(default_factory=list)
    locals: list[dict[str, Any]] = field(default_factory=list)
    arguments: Mapping[str, Any] | None = None
    call_arguments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # By slot.
    outcome: Outcome | None = None
    shared: Shared = field(default_factory=dict)

    def add_frame(self, frame: Frame[Any]) -> None:
        site = frame.site if frame.number and not self.outcome else None
        function = frame.function
        line, awaiting = (site.line, site.label.awaited) if site else (None, None)
        self.places.append(_Place(function.__qualname__, function.__code__.co_filename, line, awaiting))
        self.locals.append(local_values(frame))


class Written(NamedTuple):
    record: str
    vault: str
    uses: list[str]  # The records of history chunks that it links to.
    segments: list[Pending]


class Recorder:
    """Its methods block, and one flush uses it at a time."""

    def __init__(self, chunks: ChunkSet, head: Head | None) -> None:
        self._chunks = chunks
        self._records, self._vaults = Revisions("record"), Revisions("vault")
        self._unread_record = head and head.retained[-1].record
        self._vault_name, self._vault = head.vault if head else "", b""

    @functools.cached_property
    def _redactor(self) -> Redactor:
        if self._vault_name:
            self._vault = self._vaults.load(self._chunks, self._vault_name)
        return Redactor(self._vault)

    def redact(self, text: str) -> str:
        return self._redactor.text(text)

    def write(
        self, sink: Sink, manifest: Manifest, scene: Scene, segments: Sequence[Pending], before: int
    ) -> Written:
        """`segments`: the history chunks that are new. Those numbered from `before` are not in this flush."""
        links = _Links(self._chunks, before)
        batches = self._batches(chunk for chunk in segments if kind_of(chunk.name) == SEGMENT)
        entries = next(batches, {})
        # One walk over it all, so that a value which one part shows to be personal is hidden in every part.
        redacted, *state = self._redact([list(entries.values()), *_values(manifest, scene)], links)
        made = [links.chunk(name, data) for name, data in zip(entries, redacted, strict=True)]
        for entries in batches:
            (redacted,) = self._redact([list(entries.values())], links)
            made += [links.chunk(name, data) for name, data in zip(entries, redacted, strict=True)]
        for chunk in segments:
            if kind_of(chunk.name) == BRANCH:
                made.append(links.chunk(chunk.name, list(map(links.to, chunk.children))))
        fields = self._fields(manifest, scene, state)
        uses = links.in_json(fields)
        data = _to_json({**fields, "links": uses})
        if self._unread_record and len(data) >= SMALLEST_FOR_DELTA:
            with contextlib.suppress(CorruptState):  # Then the new one is written whole.
                self._records.load(self._chunks, self._unread_record)
        self._unread_record = None
        if (vault := self._redactor.vault()) != self._vault:
            self._vault_name, self._vault = self._vaults.add(sink, vault), vault
        return Written(self._records.add(sink, data), self._vault_name, uses, made)

    def _redact(self, parts: list[list[Any]], links: "_Links") -> list[Any]:
        redacted: Any = self._redactor.record(parts, stand_ins={Lazy: links.stand_in})
        # A walk that failed has withheld everything. The snapshot is still saved.
        pairs = zip(parts, redacted if isinstance(redacted, list) else [redacted] * len(parts), strict=True)
        return [found if isinstance(found, list) else [found] * len(part) for part, found in pairs]

    def _batches(self, segments: Iterable[Pending]) -> Iterator[dict[str, list[object]]]:
        batch, size = dict[str, list[object]](), 0
        for segment in segments:
            data, children = segment.opened(self._chunks.stored)
            parcels, _ = unbundle(Content(data, tuple(map(self._chunks.ref, children))))
            batch[segment.name] = list(map(_entry, parcels))
            size += sum(parcel.size for parcel in parcels)
            if size > _BATCH_BYTES:
                yield batch
                batch, size = {}, 0
        if batch:
            yield batch

    def _fields(self, manifest: Manifest, scene: Scene, state: list[Any]) -> dict[str, Any]:
        each_locals, each_arguments, (start, tags, result, failure), _ = state
        error = scene.outcome.error if scene.outcome else None
        return {
            "tags": tags if isinstance(tags, dict) else {},
            "arguments": start,
            "stack": [
                {
                    "function": place.function,
                    "file": self.redact(place.file),
                    "line": place.line,
                    "awaiting": place.awaiting and self.redact(place.awaiting),
                    "locals": found,
                }
                for place, found in zip(scene.places, each_locals, strict=True)
            ],
            "pending_calls": [
                {**call.model_dump(include={"id", "tool", "effect", "key", "attempt"}), "arguments": found}
                for call, found in zip(manifest.calls.values(), each_arguments, strict=True)
            ],
            "result": result,
            "error": failure,
            "traceback": None if error is None else self.redact(traceback_text(error)),
        }


def _values(manifest: Manifest, scene: Scene) -> list[list[Any]]:
    resources = {id(value): f"<{json.loads(name)[0]}>" for name, value in scene.shared.items()}
    outcome = scene.outcome or Outcome()

    def named(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: resources.get(id(value), value) for name, value in values.items()}

    return [
        list(map(named, scene.locals)),
        [named(scene.call_arguments.get(slot, {})) for slot in manifest.calls],
        [scene.arguments, manifest.tags, outcome.value, outcome.error],
        [manifest.id, manifest.reason, manifest.waiting_for],  # For the summary's tokens.
    ]


def _entry(parcel: Parcel) -> object:
    if parcel.size > _LARGEST_ENTRY_BYTES:
        return Marker(f"<entry: {parcel.size} bytes>")
    try:
        return parcel.unwrap()
    except UnreadableState:
        return WITHHELD


class _Links:
    def __init__(self, chunks: ChunkSet, before: int) -> None:
        self._chunks, self._before = chunks, before
        self._made: dict[str, str] = {}

    def to(self, name: str) -> Marker:
        link = _link(record_of(name))
        self._made[link] = record_of(name)
        return link

    def stand_in(self, lazy: Lazy) -> object:
        content = lazy._content
        if not isinstance(content, Entries):
            return Marker(f"<Artifact of {content.type_name}: {content.size} bytes>")
        items: list[object] = []
        for part in content.parts:
            name = self._chunks.name_of(part[0])
            if name and number_of(name) < self._before:
                items.append(self.to(name))
            else:  # Appended since the last boundary.
                items += map(_entry, parcels_under([part], 0, part[1]))
        return items + [_entry(Parcel._make(entry)) for entry in content.newest]

    def in_json(self, value: object) -> list[str]:
        if not self._made:
            return []
        return list(dict.fromkeys(self._made[text] for text in _listed_strings(value) if text in self._made))

    def chunk(self, name: str, entries: object) -> Pending:
        data = _to_json(entries if isinstance(entries, list) else [entries])
        return Pending(record_of(name), tuple(self.in_json(entries)), len(data), lambda: data)


def _listed_strings(value: object) -> Iterator[str]:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from [item] if isinstance(item, str) else _listed_strings(item)


def _to_json(value: object) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()


def read_whole_record(source: Source, name: str) -> dict[str, Any]:
    """With its histories filled in."""
    record = json.loads(Revisions("record").load(source, name))
    links = record.pop("links")
    filled: dict[str, Any] = _fill(record, _read_linked(source, links))
    return filled


def _read_linked(source: Source, names: Sequence[str]) -> dict[str, list[Any]]:
    chunks = source.read(names)
    below = list(dict.fromkeys(child for chunk in chunks for child in chunk.children))
    linked = _read_linked(source, below) if below else {}
    return {
        _link(name): _fill(json.loads(bytes(chunk.data)), linked if chunk.children else {})
        for name, chunk in zip(names, chunks, strict=True)
    }


def _fill(value: Any, linked: Mapping[str, list[Any]]) -> Any:
    if linked and isinstance(value, dict):
        return {key: _fill(item, linked) for key, item in value.items()}
    if linked and isinstance(value, list):
        runs = (
            linked[item] if isinstance(item, str) and item in linked else [_fill(item, linked)]
            for item in value
        )
        return [entry for run in runs for entry in run]
    return value
