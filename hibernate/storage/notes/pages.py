"""Seal and open pages. A page holds the notes whose keys hash into one range, under a key of its own."""

import hashlib
import pickle
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hibernate.redact.vault import Known
from hibernate.snapshot.sealing import KEY_BYTES, Key

_PAGE_BYTES = 128 * 1024
_ENTRY_OVERHEAD_BYTES = 128


class Entry(NamedTuple):
    """A stored note. It is made of built-in types, so moving one imports nobody's code."""

    digest: str  # The keyed hash of its key.
    key: str
    text: str  # Its value in words, for embedding and erasing.
    pickled: bytes  # Its value, or nothing if that is `text`.
    source: str | None
    category: str | None
    known: Known  # The personal values in it.
    record: bytes  # Redacted JSON, without the fields below.
    # A unit vector, as little-endian float32. It is empty if the note is not embedded yet.
    vector: bytes = b""
    version: int = 0
    saved_ms: int = 0
    expires_ms: int | None = None

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_ms is not None and self.expires_ms <= now_ms

    @property
    def size(self) -> int:
        return sum(map(len, (self.key, self.text, self.pickled, self.record, self.vector)))


class Page(NamedTuple):
    """A page's entry in the head, which is the only place that has its key."""

    first: str  # The lowest digest in it.
    name: str  # The generation of the first head that may list it, and a random part.
    secret: str
    expires_ms: int | None  # When the first of its notes expires.
    is_embedded: bool  # Whether any of its notes has a vector.

    @property
    def record_secret(self) -> str:
        """The key of the page's records, which the store key may see. It reveals nothing of `secret`."""
        return hashlib.sha256(self.secret.encode()).hexdigest()


@dataclass(eq=False)
class Contents:
    """The notes of an opened page."""

    entries: list[Entry]  # In the order of their digests.
    size: int
    matrix: Any = None  # Their vectors, once a search has needed them.


def generation_of(name: str) -> int | None:
    number = name.partition("-")[0]
    return int(number) if number.isascii() and number.isdigit() else None


def to_pages(
    entries: Sequence[Entry], folder: str, generation: int
) -> Iterator[tuple[Page, Contents, bytes]]:
    """Yield sealed pages for `entries`, halving them until each part fits a page or is a single note."""
    size = sum(entry.size + _ENTRY_OVERHEAD_BYTES for entry in entries)
    if size > _PAGE_BYTES and len(entries) > 1:
        yield from to_pages(entries[: len(entries) // 2], folder, generation)
        yield from to_pages(entries[len(entries) // 2 :], folder, generation)
    elif entries:
        page = Page(
            first=entries[0].digest,
            name=f"{generation:012}-{secrets.token_hex(4)}",
            secret=secrets.token_hex(KEY_BYTES),
            expires_ms=min((one.expires_ms for one in entries if one.expires_ms is not None), default=None),
            is_embedded=any(entry.vector for entry in entries),
        )
        yield page, Contents(list(entries), size), _seal(page, entries, f"{folder}/{page.name}")


def open_page(page: Page, data: bytes, folder: str) -> Contents:
    rows = Key(bytes.fromhex(page.secret)).open(split(data)[1], f"{folder}/{page.name}")
    return Contents(list(map(Entry._make, pickle.loads(rows))), len(rows))


def open_records(name: str, record_secret: str, data: bytes, folder: str) -> bytes:
    """Return a page's records: a JSON list with `[version, saved_ms, expires_ms, record]` for each note."""
    return Key(bytes.fromhex(record_secret)).open(split(data)[0], f"{folder}/{name}")


def join(redacted: bytes, exact: bytes) -> bytes:
    """Put the redacted and the exact part of a page or a head into one object."""
    return len(redacted).to_bytes(4) + redacted + exact


def split(data: bytes) -> tuple[memoryview, memoryview]:
    """Return the two parts that `join` put together."""
    view, end = memoryview(data), 4 + int.from_bytes(data[:4])
    return view[4:end], view[end:]


def _seal(page: Page, entries: Sequence[Entry], place: str) -> bytes:
    records = b",".join(
        b"[%d,%d,%d,%b]" % (one.version, one.saved_ms, one.expires_ms or 0, one.record) for one in entries
    )
    rows = pickle.dumps(list(map(tuple, entries)), protocol=5)
    return join(
        Key(bytes.fromhex(page.record_secret)).seal(b"[%b]" % records, place),
        Key(bytes.fromhex(page.secret)).seal(rows, place),
    )
