"""The record: an agent's state as redacted JSON, which `inspect` reads with the store key alone."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hibernate.errors import CorruptState
from hibernate.frames import Frame, local_values
from hibernate.redact import Redactor
from hibernate.runtime.boundaries import Outcome
from hibernate.runtime.storage.chunk_set import ChunkSet, Pending
from hibernate.runtime.storage.history_records import Filler, HistoryRecords, to_json
from hibernate.snapshot.chunks import Sink, Source
from hibernate.snapshot.exceptions import traceback_text
from hibernate.snapshot.manifest import Head, Manifest
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.revisions import SMALLEST_FOR_DELTA, Revisions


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
        self._vault_name, self._vault = head.vault if head else "", b"{}"  # An empty one has no chunk.

    @functools.cached_property
    def _redactor(self) -> Redactor:
        if self._vault_name:
            self._vault = self._vaults.load(self._chunks, self._vault_name)
        return Redactor(self._vault)

    def redact(self, text: str) -> str:
        try:
            return self._redactor.text(text)
        except CorruptState:  # The vault is damaged, and the agent is being cancelled or paused.
            return "<withheld>"

    def write(
        self, sink: Sink, manifest: Manifest, scene: Scene | None, segments: Sequence[Pending], before: int
    ) -> Written:
        """`segments`: the history chunks that are new. Those numbered from `before` are not in this flush."""
        histories, values = (
            HistoryRecords(self._chunks, segments, before),
            _values(manifest, scene or Scene()),
        )
        batches = histories.batches(values)
        batch = next(batches, [])
        # One walk over it all, so that a value which one part shows to be personal is hidden in every part.
        redacted, *state = self._redact([[segment.entries for segment in batch], *values], histories)
        histories.keep(batch, redacted)
        for batch in batches:
            histories.keep(batch, *self._redact([[segment.entries for segment in batch]], histories))
        record, uses = "", []
        if scene:
            fields = self._fields(manifest, scene, state)
            uses = histories.linked_from(fields)
            record = self._add_record(sink, to_json({**fields, "links": uses}))
        if (vault := self._redactor.vault()) != self._vault:
            self._vault_name, self._vault = self._vaults.add(sink, vault), vault
        return Written(record, self._vault_name, uses, histories.made)

    def _add_record(self, sink: Sink, data: bytes) -> str:
        if self._unread_record and len(data) >= SMALLEST_FOR_DELTA:
            with contextlib.suppress(CorruptState):  # Then the new one is written whole.
                self._records.load(self._chunks, self._unread_record)
        self._unread_record = None
        return self._records.add(sink, data)

    def _redact(self, parts: list[list[Any]], histories: HistoryRecords) -> list[Any]:
        redacted: Any = self._redactor.record(parts, histories.stand_ins)
        # A walk that failed has withheld everything. The snapshot is still saved.
        pairs = zip(parts, redacted if isinstance(redacted, list) else [redacted] * len(parts), strict=True)
        return [found if isinstance(found, list) else [found] * len(part) for part, found in pairs]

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


def read_whole_record(source: Source, name: str) -> dict[str, Any]:
    """With its histories filled in."""
    record = json.loads(Revisions("record").load(source, name))
    filled: dict[str, Any] = Filler(source, record.pop("links")).fill(record)
    return filled
