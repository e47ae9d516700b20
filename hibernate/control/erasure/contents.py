"""Read every value that is stored for one agent or log. This needs the keys, but none of the agent's code."""

import itertools
import json
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hibernate.control.events import split_event
from hibernate.model.head import NO_QUEUE, Head, Summary
from hibernate.model.manifest import Manifest
from hibernate.model.messages import Message
from hibernate.redact.revealing import reveal, unrevealed
from hibernate.redact.saved_readings import texts_in
from hibernate.redact.vault import Known, known_in_vault
from hibernate.snapshot.chunks import Chunk, kind_of
from hibernate.snapshot.inert import PICKLE_HEADER, Loaded, Mixed, load_inert
from hibernate.snapshot.lazy import LISTING
from hibernate.snapshot.parcels import Parcel
from hibernate.snapshot.revision_reader import RevisionReader
from hibernate.snapshot.snapshots import Saved
from hibernate.snapshot.symbols import MOST_SYMBOLS, Symbols
from hibernate.storage.chunk_set import Cached, ChunkSet
from hibernate.storage.copy import in_batches
from hibernate.storage.logs.entries import Tail, split
from hibernate.storage.packs import Packs, WholePacks
from hibernate.storage.records.record import read_vault
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.unflushed import Unflushed
from hibernate.workspace.listing import open_node

_BUNDLES = (
    "artifact",
    "outcome",
    "progress",
    "resolution",
    "segment",
    "journal",
    "undo",
    "signal",
    "published",
)
_NO_VALUES = ("branch", "arguments", "vault", "tally")  # The newest vault, and the trail, have it all.
# A manifest's fields that are not searched whole. `_of_manifest` takes the values out of those in the second
# row, without the counts around them.
_FROM_CODE_OR_COUNTED = {
    *("agent", "module", "queue", "state", "location", "version", "base", "versions", "call_counts"),
    *("calls", "raised", "waits", "unread", "ending", "slept", "interrupted", "trail"),
    *("unopened", "shown_signals", "published", "started_as", "start_key", "files", "undo_files"),
}


class _InRedis(Cached):
    def __init__(self, chunks: Mapping[str, bytes]) -> None:
        self._chunks = chunks

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        return {name: self._chunks[name] for name in names if name in self._chunks}


class Contents:
    """The values of one agent or log.

    The iterators block, hold one pack or one value in memory at a time, and may raise `CorruptState`.
    """

    def __init__(self, stored: StoredAgent, head: Head, unstored: Unflushed) -> None:
        """Open the agent.

        Read `unstored` before `head`, or a flush between the two could hide a value from both.
        """
        self._stored, self._head, self._unstored = stored, head, unstored
        self.is_log = head.manifest.queue == NO_QUEUE
        self._chunks = ChunkSet(stored, [], "", _InRedis(unstored.chunks))
        self._packs = self._chunks.packs = WholePacks(stored, head.packs)
        self._vault: dict[str, str] = {}
        self._snapshots, self._records = RevisionReader(self._chunks), RevisionReader(self._chunks)
        self._names: set[str] = set()
        self._value_chunks: dict[str, dict[int, str | bytes]] = {}  # The value chunks of the last snapshot.
        self._joined: set[tuple[str, int]] = set()  # The blocks that were given as part of their value.

    def detected(self) -> Known:
        """Return what detection has ever found in it."""
        self._vault = self._vault or read_vault(self._chunks, self._head.vault)
        return known_in_vault(self._vault)

    def values(self) -> Iterator[object]:
        """Yield everything that the store and Redis hold for it."""
        yield _of_manifest(self._head.manifest)
        yield Mixed(list(self._head.previews.values()))
        yield Mixed([(value,) for value, _ in self.detected()])
        indexes = self._packs.indexes(self._head.packs)
        slots = {name: slot for pack in self._head.packs for name, slot in indexes[pack.name].items()}
        self._names = {*slots, *self._unstored.chunks}
        first = {name: slot for name, slot in slots.items() if kind_of(name) not in ("values", *_NO_VALUES)}
        batches = (zip(names, self._packs.read(names), strict=True) for names in in_batches(first))
        yield from self._of_chunks(itertools.chain.from_iterable(batches))
        yield from self._in_redis(self._unstored.chunks.keys() - slots.keys())
        yield from self._unused_values(slots)
        if not self.is_log:
            yield from self._inbox()

    def unstored_values(self) -> Iterator[object]:
        """Yield only what Redis has: the working copy and the events."""
        if self._unstored.chunks:
            indexes = self._packs.indexes(self._head.packs)
            self._names = set(self._unstored.chunks).union(*indexes.values())
        return self._in_redis(self._unstored.chunks)

    def _in_redis(self, names: Iterable[str]) -> Iterator[object]:
        stored, unstored, names = self._stored, self._unstored, sorted(names)
        if unstored.manifest:
            yield _of_manifest(Manifest.from_bytes(stored.open("manifest", unstored.manifest)))
        yield from self._of_chunks((name, self._chunks.read([name])[0]) for name in names)
        yield from self._unused_values(names)
        streams: dict[tuple[str, str], list[str]] = {}
        for sealed in unstored.events:
            name, source, parcel = split_event(stored, sealed)
            value = load_inert(parcel.data)
            if isinstance(value, Loaded) and isinstance(value.value, str):
                for stream in {(name, ""), (name, source)}:
                    streams.setdefault(stream, []).append(value.value)
            yield {name: value}
        # A model's answer is streamed in pieces, any of which may end in the middle of a value.
        yield from map("".join, streams.values())

    def _inbox(self) -> Iterator[object]:
        for number in range(1, self._stored.inbox.count(self._head.manifest.inbox_seen) + 1):
            item = self._stored.inbox.read(number)
            yield _of_message(item.message), {item.message.name: _of_parcel(item.value)}
        for _, reply in self._stored.replies.all():
            yield _of_parcel(reply.partition(b"\n")[2])

    def _of_chunks(self, chunks: Iterable[tuple[str, Chunk]]) -> Iterator[object]:
        blocks = bytearray()
        for name, chunk in chunks:
            if kind_of(name) != "block":
                yield from self._of_chunk(name, chunk)
                continue
            if blocks and chunk.data[:2] == PICKLE_HEADER:
                yield load_inert(bytes(blocks))
                blocks.clear()
            blocks += chunk.data
        if blocks:
            yield load_inert(bytes(blocks))

    def _of_chunk(self, name: str, chunk: Chunk) -> Iterator[object]:
        kind, data = kind_of(name), bytes(chunk.data)
        if kind == "record" and name.count(".") > 1:
            yield Mixed(reveal(json.loads(data), self._vault))
        elif kind in ("record", "readings", "snapshot") and not self._names.issuperset(chunk.children):
            return  # It is a delta that nothing needs, of one that is gone. Nobody can read it.
        elif kind == "record":
            yield Mixed(reveal(json.loads(self._records.read(name, chunk)), self._vault))
        elif kind == "readings":  # They may outlast the record whose texts they have.
            yield Mixed(reveal([*texts_in(self._records.read(name, chunk))], self._vault))
        elif self.is_log:
            entries = Tail.from_bytes(data).newest if kind == "tail" else data if kind == "segment" else b""
            yield Mixed([_of_entry(value) for entry in split(entries) for value in entry.values])
        elif kind == "snapshot":
            yield from self._of_snapshot(Saved(self._snapshots.read(name, chunk)))
        elif kind in _BUNDLES:
            rows, note = pickle.loads(data)
            yield Mixed(([row[0] for row in rows], note))
        elif kind == LISTING:
            yield Mixed([(path, entry.target) for path, entry in open_node(chunk)[1].items()])
        elif kind == "root":
            yield _of_manifest(Manifest.from_bytes(data))
        elif kind == "trail":
            yield Mixed([details for _, _, details in json.loads(data)])
        elif kind not in ("values", *_NO_VALUES):
            yield data

    def _of_snapshot(self, saved: Saved) -> Iterator[object]:
        symbols, cuts = Symbols(saved.symbols).listed, list[tuple[int, ...]]()

        def find(id: object) -> object:
            if isinstance(id, tuple):
                cuts.append(id[1:])
            elif isinstance(id, int) and 0 <= id < MOST_SYMBOLS and isinstance(symbols[id], str):
                return symbols[id]
            return None

        yield Mixed(load_inert(saved.body[: -4 - int.from_bytes(saved.body[-4:])], find))
        yield Mixed([(symbol,) for symbol in symbols if isinstance(symbol, str)])
        if cuts:
            yield from self._long_values(saved.value_chunks, cuts)

    def _long_values(self, names: list[str], cuts: list[tuple[int, ...]]) -> Iterator[object]:
        """Yield each long value with its blocks joined, so that text across two blocks is found."""
        kept = self._value_chunks
        self._value_chunks = {
            name: kept.get(name) or self._read_values(name) for name in names if name in self._names
        }
        homes = {number: name for name, values in self._value_chunks.items() for number in values}
        for cut in cuts:
            places = [(homes[number], number) for number in cut if number in homes]
            if len(places) == len(cut) and not self._joined.issuperset(places):
                self._joined.update(places)
                yield b"".join(self._value_chunks[name][number] for name, number in places)  # type: ignore[misc]

    def _unused_values(self, names: Iterable[str]) -> Iterator[object]:
        """Yield the values and blocks that were not yielded as part of a snapshot."""
        for name in (name for name in names if kind_of(name) == "values"):
            values = self._value_chunks.get(name) or self._read_values(name)
            yield from (value for number, value in values.items() if (name, number) not in self._joined)

    def _read_values(self, name: str) -> dict[int, str | bytes]:
        first, values = pickle.loads(self._chunks.read([name])[0].data)
        return dict(enumerate(values, first))


def kept_record(stored: StoredAgent, summary: Summary) -> Iterator[object]:
    """Yield what an earlier erasure left. Its tokens no longer stand for anything."""
    packs = Packs(stored, summary.packs)
    revisions = RevisionReader(packs)
    details = [event.details for event in summary.trail.newest]
    yield summary.id, summary.reason, summary.waiting_for, summary.published, details
    for name in (name for index in packs.indexes(summary.packs).values() for name in index):
        if kind_of(name) == "record":
            (chunk,) = packs.read([name])
            data = bytes(chunk.data) if name.count(".") > 1 else revisions.read(name, chunk)
            yield unrevealed(json.loads(data))


def _of_manifest(manifest: Manifest) -> object:
    """Return a manifest's searchable values. Fields are left out by name, so a new field is searched."""
    fields = manifest.model_dump(exclude=_FROM_CODE_OR_COUNTED, exclude_defaults=True)
    if manifest.queue == NO_QUEUE:  # A log's other tags are refs.
        fields["tags"] = manifest.tags["name"]
    calls = [(call.asked, call.decision) for call in manifest.all_calls()]
    names = [*manifest.unread, *manifest.waiting_for, *(manifest.ending.names if manifest.ending else ())]
    names += manifest.published
    absences = [absence.name for absence in (manifest.slept, manifest.interrupted) if absence]
    rest = [(value,) for value in (*fields.values(), *names, *absences) if not isinstance(value, int)]
    return Mixed((rest, calls, [audit_event.details for audit_event in manifest.trail.newest]))


def _of_message(message: Message) -> object:
    return Mixed((message.reason, message.by, [(value,) for value, _ in message.known]))


def _of_entry(data: bytes) -> object:
    """Return the value of a log's entry, unpickled inertly.

    Format 1 has the framework's own bytes instead, which are returned as they are. The record shows the
    values in those.
    """
    labels, header, rest = data.partition(b"\n" + PICKLE_HEADER)
    return load_inert(PICKLE_HEADER + rest) if header and labels.isascii() else data


def _of_parcel(data: bytes) -> object:
    return load_inert(Parcel.from_bytes(data).data) if data else None
