"""Read and write one agent's objects in the store: its key, head and list of children."""

import contextlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from hibernate import log
from hibernate.errors import CorruptState, WrongState
from hibernate.keys.keyring import Keys
from hibernate.model.documents import FORMAT, refuse_newer_format
from hibernate.model.head import NO_QUEUE, Head, Outline, Summary, Tombstone
from hibernate.model.manifest import Manifest
from hibernate.snapshot.chunks import Chunk, kind_of
from hibernate.snapshot.compression import Bytes
from hibernate.snapshot.sealing import Key
from hibernate.storage.agent_key import create_key, read_key
from hibernate.storage.head_layout import attach_inline, join_head, packs_in, split_head
from hibernate.storage.stored_inbox import StoredInbox
from hibernate.storage.stored_replies import StoredReplies
from hibernate.store.objects.interface import Store

_IN_PRESENT_FORMAT = b'{"format":%d,' % FORMAT
_REF = re.compile("[0-9a-f]{32}")
_TEXTS = ("root", "record", "trail", "listing", "index")  # These last, and compress well even when short.
# These kinds are sealed under the store key. Nothing of these kinds is ever unpickled.
_REDACTED = ("record", "index", "summary", "note", "audit")


@dataclass(frozen=True)
class CurrentHead:
    """A head as it was read or written, with the ETag that is needed to replace it."""

    head: Head
    etag: str | None  # None for a fork, whose first head is yet to be written.

    @property
    def manifest(self) -> Manifest:
        return self.head.manifest


class StoredAgent:
    """One agent's objects in the store. The methods that reach the store block."""

    def __init__(self, store: Store, keys: Keys, ref: str) -> None:
        self.ref, self.store, self.folder = ref, store, f"agents/{ref}"
        self.keys = keys
        self._key: Key | None = None
        self._fetching: Future[Key | None] | None = None

    @property
    def inbox(self) -> StoredInbox:
        return StoredInbox(self)

    @property
    def replies(self) -> StoredReplies:
        return StoredReplies(self)

    # Before Python 3.12, `cached_property` has one lock for all instances, which would queue the requests.
    @property
    def key(self) -> Key:
        if self._key is None:
            fetching, self._fetching = self._fetching, None
            self._key = fetching.result() if fetching and not fetching.cancel() else self._read_key()
        if self._key is None:
            raise self.gone("key")
        return self._key

    @key.setter
    def key(self, key: Key) -> None:
        self._key = key

    def fetch_key_early(self, threads: Executor) -> None:
        """Have another thread read the key. If none has begun when it is needed, the caller reads it."""
        self._fetching = threads.submit(self._read_key)

    def _read_key(self) -> Key | None:
        return read_key(self.store, self.keys, self.ref)

    def create_key(self) -> None:
        if key := create_key(self.store, self.keys, self.ref):
            self.key = key

    def seal(self, name: str, data: Bytes) -> bytes:
        """Seal data that is bound to this agent and to `name`. The kind in the name decides the key."""
        key = self.keys.store if kind_of(name) in _REDACTED else self.key
        return key.seal(data, f"{self.ref}/{name}", is_text=kind_of(name) in _TEXTS)

    def open(self, name: str, sealed: Bytes) -> bytes:
        key = self.keys.store if kind_of(name) in _REDACTED else self.key
        return key.open(sealed, f"{self.ref}/{name}")

    def open_chunk(self, name: str, sealed: Bytes) -> Chunk:
        return Chunk.from_bytes(self.open(name, sealed))

    def read_head(self, *, or_log: bool = False) -> CurrentHead | None:
        """Return the head, or None if there is no such agent or it has expired or been erased.

        Raise `WrongState` for a log, unless logs are asked for.
        """
        stored = self.store.get(f"{self.folder}/head")
        if stored is None:
            return None
        summary, inline, head = split_head(stored.data)
        if not head and isinstance(self._open_summary(summary, inline), Tombstone):
            return None
        # Open the summary first, so that a worker that lacks a new key finds out before it runs the agent.
        # Damage to the summary is ignored, since the head does not depend on it.
        with contextlib.suppress(CorruptState):
            if not (fields := self.open("summary", summary)).startswith(_IN_PRESENT_FORMAT):
                refuse_newer_format(json.loads(fields))
        try:
            current = CurrentHead(Head.from_bytes(self.open("head", head)), stored.etag)
        except CorruptState:
            # It was erased just now, so its key is gone.
            if isinstance(self.read_summary_or_tombstone()[0], Tombstone):
                return None
            raise
        attach_inline(packs_in(current.head), inline)
        if current.manifest.queue == NO_QUEUE and not or_log:
            raise not_an_agent(current.manifest.agent)
        return current

    def read_summary(self) -> Summary | None:
        """Return the summary, or None if there is no head or there is a tombstone."""
        summary = self.read_summary_or_tombstone()[0]
        return summary if isinstance(summary, Summary) else None

    def read_summary_or_tombstone(self) -> tuple[Summary | Tombstone | None, str | None]:
        """Return the summary or the tombstone, and the head's ETag. Both are None if there is no head."""
        stored = self.store.get(f"{self.folder}/head")
        return (self._open_summary(*split_head(stored.data)[:2]), stored.etag) if stored else (None, None)

    def read_outline(self) -> Outline | None:
        """Return what can be read of a summary in any format."""
        stored = self.store.get(f"{self.folder}/head")
        return stored and Outline.model_validate(json.loads(self.open("summary", split_head(stored.data)[0])))

    def written_in_format_1_at_ms(self) -> int | None:
        """Return when the summary was saved, or None unless it is in format 1."""
        stored = self.store.get(f"{self.folder}/head")
        fields = json.loads(self.open("summary", split_head(stored.data)[0])) if stored else {}
        return fields.get("saved_at_ms") if fields.get("format") == 1 else None

    def _open_summary(self, sealed: Bytes, inline: Bytes) -> Summary | Tombstone:
        fields = json.loads(self.open("summary", sealed))
        found = Tombstone.from_fields(fields) if "emptied" in fields else Summary.from_fields(fields)
        attach_inline(packs_in(found), inline)
        return found

    def seal_head(self, summary: Summary | Tombstone, head: Head | None) -> bytes:
        """Return a head's object. The summary must list the same packs as the head."""
        sealed = self.seal("head", head.to_bytes()) if head else b""
        return join_head(self.seal("summary", summary.to_bytes()), packs_in(head or summary), sealed)

    def write_head(self, sealed: bytes, *, replacing: str | None) -> str | None:
        """Replace the head, and return its new ETag, or None if another writer replaced it first."""
        return self.store.put(f"{self.folder}/head", sealed, replacing=replacing)

    def write_tombstone(self, tombstone: Tombstone, *, replacing: str | None) -> str | None:
        return self.write_head(self.seal_head(tombstone, None), replacing=replacing)

    def add_child(self, ref: str) -> None:
        self.store.put(f"{self.folder}/children/{ref}", b"", replacing=None)

    def children(self) -> list[str]:
        """Return the refs of the agents that this one may have started. Only a child's own head is proof."""
        return list(filter(is_ref, self.store.children(f"{self.folder}/children")))

    def gone(self, name: str) -> CorruptState:
        """Return the error for a missing object of this agent's."""
        return CorruptState(f"{self.folder}/{name} is missing from the store. Restore it from a backup.")


def not_an_agent(kind: str) -> WrongState:
    return WrongState(f"This is not an agent ({kind}). Only inspect, verify and erase work on it.")


def is_ref(text: object) -> bool:
    return isinstance(text, str) and bool(_REF.fullmatch(text))


def agent_refs(store: Store, *, after: str = "") -> Iterator[str]:
    """Yield the refs of all agents and logs in order, skipping any name that is not a ref."""
    return filter(is_ref, store.children("agents", after=after))


def newer_manifest(stored: StoredAgent, sealed: bytes | None, head: Manifest) -> Manifest | None:
    """Return Redis's manifest, if it authenticates and is a later descendant of the head's."""
    if sealed:
        try:
            manifest = Manifest.from_bytes(stored.open("manifest", sealed))
        except CorruptState:
            log.warning(
                "redis_copy_damaged",
                "Redis's copy of agent %(ref)s fails authentication; using the store's.",
                ref=stored.ref,
            )
        else:
            if manifest.continues(head) and manifest.version != head.version:
                return manifest
    return None
