"""One agent's objects in the store: its key, head, packs and inbox. See docs/storage.md."""

import contextlib
import functools
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hibernate.errors import CorruptState, StoreUnavailable
from hibernate.runtime.keys import Keys
from hibernate.snapshot.manifest import Manifest, Message, Place, Summary
from hibernate.snapshot.sealing import Key
from hibernate.store.interface import Store


@dataclass(frozen=True)
class Head:
    manifest: Manifest
    etag: str


@dataclass(frozen=True)
class Flush:
    """Built once, so that a retry sends the same bytes and can recognise them."""

    manifest: Manifest
    pack_name: str
    pack: bytes
    head: bytes
    previous: Head | None


class StoredAgent:
    def __init__(self, store: Store, keys: Keys, ref: str) -> None:
        self.ref = ref
        self._store = store
        self._keys = keys
        self._folder = f"agents/{ref}"

    @functools.cached_property
    def key(self) -> Key:
        stored = self._store.get(f"{self._folder}/key")
        if stored is None:
            raise self._gone("key")
        return Key(self._keys.vault.open(stored.data, f"{self.ref}/key"))

    def create_key(self) -> None:
        """Of two racing starts, both go on with the key of the one that won."""
        key = Key.generate()
        if self._store.put(
            f"{self._folder}/key", self._keys.vault.seal(key.secret, f"{self.ref}/key"), replacing=None
        ):
            self.key = key

    def _key_for(self, name: str) -> Key:
        return self._keys.store if name.startswith(("record-", "summary", "note")) else self.key

    def seal(self, name: str, data: bytes) -> bytes:
        return self._key_for(name).seal(data, f"{self.ref}/{name}")

    def open(self, name: str, sealed: bytes) -> bytes:
        return self._key_for(name).open(sealed, f"{self.ref}/{name}")

    def read_head(self) -> Head | None:
        stored = self._store.get(f"{self._folder}/head")
        if stored is None:
            return None
        return Head(Manifest.from_bytes(self.open("head", _split_head(stored.data)[1])), stored.etag)

    def read_summary(self) -> Summary | None:
        stored = self._store.get(f"{self._folder}/head")
        return stored and Summary.from_bytes(self.open("summary", _split_head(stored.data)[0]))

    def read_chunk(self, name: str, place: Place) -> bytes:
        sealed = self._store.get_range(f"{self._folder}/packs/{place.pack}", place.start, place.size)
        if sealed is None:
            raise self._gone(f"packs/{place.pack}")
        return self.open(name, sealed)

    def prepare_flush(
        self,
        manifest: Manifest,
        chunks: Mapping[str, bytes],
        previous: Head | None,
        redact: Callable[[str], str],
    ) -> Flush:
        """`chunks` has, sealed, each chunk of `manifest` that `previous` does not have."""
        manifest = manifest.model_copy(deep=True)
        known = previous.manifest.places if previous else {}
        pack_name, pack = secrets.token_hex(12), bytearray()
        for name in sorted(manifest.chunks()):
            if name in known:
                manifest.places[name] = known[name]
            else:
                manifest.places[name] = Place(pack=pack_name, start=len(pack), size=len(chunks[name]))
                pack += chunks[name]
        summary = self.seal("summary", _summarise(manifest, redact).to_bytes())
        head = len(summary).to_bytes(4) + summary + self.seal("head", manifest.to_bytes())
        return Flush(manifest, pack_name, bytes(pack), head, previous)

    def write(self, flush: Flush) -> Head | None:
        """The pack, then the head. None if another writer replaced the head first."""
        pack = f"{self._folder}/packs/{flush.pack_name}"
        if flush.pack:
            self._store.put(pack, flush.pack, replacing=None)
        etag = self._store.put(
            f"{self._folder}/head", flush.head, replacing=flush.previous.etag if flush.previous else None
        )
        # A refused pack is left: a try whose reply was lost may have landed, and been built on since.
        return Head(flush.manifest, etag) if etag else None

    def delete_dropped_packs(self, flush: Flush) -> None:
        """Only after `write` succeeded. Pack names are never reused, so no later head can name these."""
        before = flush.previous.manifest.places.values() if flush.previous else ()
        for pack in {place.pack for place in before} - {
            place.pack for place in flush.manifest.places.values()
        }:
            with contextlib.suppress(StoreUnavailable):
                self._store.delete(f"{self._folder}/packs/{pack}")

    def post(self, message: Message, value: bytes, *, after: int) -> int:
        """Add to the inbox under the first free number. Numbers have no gaps, so readers never list."""
        number = after + 1
        while True:
            sealed = self.seal(f"inbox/{number}", message.to_bytes() + b"\n" + value)
            if self._store.put(self._message_key(number), sealed, replacing=None):
                return number
            number = max(number, self.count_messages(number)) + 1

    def read_message(self, number: int) -> tuple[Message, bytes]:
        stored = self._store.get(self._message_key(number))
        if stored is None:
            raise self._gone(f"inbox/{number:012}")
        header, _, value = self.open(f"inbox/{number}", stored.data).partition(b"\n")
        return Message.from_bytes(header), value

    def count_messages(self, at_least: int) -> int:
        if self._store.get_range(self._message_key(at_least + 1), 0, 1) is None:
            return at_least
        names = self._store.children(f"{self._folder}/inbox", after=f"{at_least:012}")
        return max((int(name) for name in names if name.isdigit()), default=at_least)

    def _message_key(self, number: int) -> str:
        return f"{self._folder}/inbox/{number:012}"

    def _gone(self, name: str) -> CorruptState:
        return CorruptState(f"{self._folder}/{name} is missing from the store. Restore it from a backup.")


def _split_head(data: bytes) -> tuple[bytes, bytes]:
    end = 4 + int.from_bytes(data[:4])
    return data[4:end], data[end:]


def _summarise(manifest: Manifest, redact: Callable[[str], str]) -> Summary:
    assert manifest.record is not None
    return Summary(
        version=manifest.version,
        id=redact(manifest.id),
        agent=manifest.agent,
        queue=manifest.queue,
        state=manifest.state,
        reason=manifest.reason and redact(manifest.reason),
        waiting_for=[redact(name) for name in manifest.waiting_for],
        wake_at_ms=manifest.wake_at_ms,
        pinned=manifest.pinned,
        inbox_seen=manifest.inbox_seen,
        record=manifest.record,
        record_place=manifest.places[manifest.record],
    )


def chunk_name(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(8)}"
