"""Keep a table of a snapshot's long strings and buffers, each saved once and then known by its number."""

import functools
import pickle
import secrets
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hibernate.snapshot.chunks import MAX_CHUNK_BYTES, Sink, Source
from hibernate.snapshot.symbols import MOST_SYMBOLS

SHORTEST = 256  # Shorter values stay in the skeleton.
BLOCK_BYTES = 16384  # Longer values are cut up, so that changing one element rewrites only its block.
_SMALL_CHUNK_BYTES, _MOST_SMALL_CHUNKS = 32768, 24
_CHUNKS_AT_ONCE = 32

Value = str | bytes | memoryview
Key = str | bytes | int  # A whole value stands for itself, and a block is known by its digest.

_gmac = AESGCM(secrets.token_bytes(32))


def block_digest(block: Any) -> int:
    """Return a digest of a block, for use within this process.

    GMAC is faster than SHA-256, and as safe here, since neither the key nor the digest leaves the process.
    """
    return int.from_bytes(_gmac.encrypt(bytes(12), b"", block))


@dataclass(eq=False)
class _Group:
    """The values in one chunk."""

    name: str
    size: int
    used_size: int = 0


class _Row(NamedTuple):
    key: Key
    size: int
    group: _Group


class ValueTable:
    """The long values that one agent has saved, and the chunks that hold them."""

    def __init__(self) -> None:
        self.numbers: dict[Key, int] = {}
        self.count = MOST_SYMBOLS  # The numbers before are the symbols'.
        self._rows: dict[int, _Row] = {}
        self._groups: list[_Group] = []

    @property
    def chunks(self) -> list[str]:
        return [group.name for group in self._groups]

    @property
    def size(self) -> int:
        return sum(group.size for group in self._groups)

    def size_of(self, numbers: Set[int]) -> int:
        """Return the total size of the whole values among these, leaving out the blocks."""
        rows = (row for number, row in self._rows.items() if number in numbers)
        return sum(row.size for row in rows if not isinstance(row.key, int))

    def holds(self, numbers: tuple[int, ...]) -> bool:
        return all(map(self._rows.__contains__, numbers))

    def update(self, sink: Sink, used: Set[int], new: Mapping[Key, Value]) -> None:
        """Forget what is not `used`, and save `new`, whose numbers go on from `count`."""
        self._forget(self._rows.keys() - used)
        for batch in _batches(new):
            size = sum(map(len, batch.values()))
            make = functools.partial(_encode, self.count, list(batch.values()))
            group = _Group(sink.add("values", make, size), size)
            self._groups.append(group)
            for key, value in batch.items():
                self._enter(self.count, _Row(key, len(value), group))
                self.count += 1

    def retire_wasteful_chunks(self) -> None:
        """Forget chunks that are mostly unused or too small, so the next snapshot repacks their values."""
        retired = {group for group in self._groups if 3 * group.used_size < group.size}
        small = [group for group in self._groups if group.size < _SMALL_CHUNK_BYTES]
        retired.update(small if len(small) >= _MOST_SMALL_CHUNKS else ())
        if retired:
            self._forget({number for number, row in self._rows.items() if row.group in retired})

    def read(self, source: Source, chunks: list[str]) -> "SavedValues":
        """Read the chunks of a snapshot's values, blocking."""
        saved = SavedValues(self)
        for start in range(0, len(chunks), _CHUNKS_AT_ONCE):
            names = chunks[start : start + _CHUNKS_AT_ONCE]
            for name, chunk in zip(names, source.read(names), strict=True):
                first, values = pickle.loads(chunk.data)
                self._groups.append(group := _Group(name, sum(map(len, values))))
                saved.values.update((number, (value, group)) for number, value in enumerate(values, first))
                self.count = first + len(values)
        saved.size = self.size
        return saved

    def _enter(self, number: int, row: _Row) -> None:
        self.numbers[row.key], self._rows[number] = number, row
        row.group.used_size += row.size

    def _forget(self, numbers: Set[int]) -> None:
        if numbers:
            for key, size, group in map(self._rows.pop, numbers):
                del self.numbers[key]
                group.used_size -= size
            self._groups = [group for group in self._groups if group.used_size]


class SavedValues:
    """The values that the table's chunks hold. One goes back into the table if the snapshot uses it."""

    def __init__(self, table: ValueTable) -> None:
        self._table = table
        self.size = 0
        self.values: dict[int, tuple[Any, _Group]] = {}

    def take(self, number: int, *, is_block: bool) -> Any:
        value, group = self.values[number]
        if number not in self._table._rows:
            self._table._enter(number, _Row(block_digest(value) if is_block else value, len(value), group))
        return value


def _batches(values: Mapping[Key, Value]) -> Iterator[dict[Key, Value]]:
    batch, size = dict[Key, Value](), 0
    for key, value in values.items():
        batch[key], size = value, size + len(value)
        if size > MAX_CHUNK_BYTES // 2:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _encode(first: int, values: list[Value]) -> bytes:
    plain = [bytes(value) if isinstance(value, memoryview) else value for value in values]
    return pickle.dumps((first, plain), protocol=5)
