"""Index every email in an agent's chunks, whether or not its record shows them."""

import pickle
from collections.abc import Iterable, Iterator

from hibernate.keys.keyring import Keys
from hibernate.model.messages import Message
from hibernate.redact.emails import LONGEST_BYTES, emails_in_bytes
from hibernate.redact.vault import Known
from hibernate.snapshot.chunks import Chunk, Source, kind_of
from hibernate.snapshot.revision_reader import RevisionReader
from hibernate.snapshot.values import BLOCK_BYTES
from hibernate.store.objects.interface import Store

_INDEXED = "indexed"
# Detection has indexed the first three. Arguments are digests, and a tally repeats the trail.
_DERIVED = ("record", "vault", "readings", "arguments", "tally")


class EmailFinder:
    """Finds the emails in one agent's new chunks, which it must be given in order."""

    def __init__(self, source: Source) -> None:
        self._snapshots = RevisionReader(source)
        self._tails: dict[str, bytes] = {}  # By kind: the end of a value that may go on in the next block.

    def find(self, name: str, chunk: Chunk) -> set[str]:
        return set[str]().union(*map(emails_in_bytes, self._parts(name, chunk)))

    def _parts(self, name: str, chunk: Chunk) -> Iterator[bytes]:
        match kind_of(name):
            case "snapshot":
                yield self._snapshots.read(name, chunk)
            case "values":
                for value in pickle.loads(chunk.data)[1]:
                    data = value.encode(errors="replace") if isinstance(value, str) else value
                    yield from self._with_overlap("values", data, may_go_on=len(data) == BLOCK_BYTES)
            case "block":
                yield from self._with_overlap("block", bytes(chunk.data), may_go_on=True)
            case _ if may_hold_emails(name):
                yield bytes(chunk.data)

    def _with_overlap(self, kind: str, data: bytes, *, may_go_on: bool) -> Iterator[bytes]:
        """Yield a block, and then its join with the block before, since an email may span the two."""
        yield data
        if tail := self._tails.pop(kind, None):
            yield tail + data[: 2 * LONGEST_BYTES]
        if may_go_on:
            self._tails[kind] = data[-2 * LONGEST_BYTES :]


def may_hold_emails(name: str) -> bool:
    return kind_of(name) not in _DERIVED


def as_known(emails: Iterable[str]) -> Known:
    return [(email, "EMAIL") for email in emails]


def emails_in_message(message: Message, value: bytes) -> Known:
    return as_known(emails_in_bytes(message.to_bytes()) | emails_in_bytes(value))


def has_every_email(store: Store, keys: Keys) -> bool:
    """Tell whether the index is whole. Format 1 indexed only the emails that a record showed."""
    return keys.installation.indexes_every_email or store.get(_INDEXED) is not None


def mark_index(store: Store, *, is_whole: bool) -> None:
    """Record in the store whether the index has every email."""
    if is_whole:
        store.put(_INDEXED, b"", replacing=None)
    else:
        store.delete(_INDEXED)
