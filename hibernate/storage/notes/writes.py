"""Make the edits that users ask for: put a note, delete one, and give notes their vectors."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from hibernate.errors import Conflict, EmbedderChanged, WrongState
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.head import NotesHead, Receipt
from hibernate.storage.notes.namespace import Namespace
from hibernate.storage.notes.pages import Entry
from hibernate.storage.notes.transaction import pending_calls

FLOAT_BYTES = 4
EMBEDDER_REMEDY = (
    "Nothing was changed. Use the earlier embedder, or call `await notes.reembed()` with this one."
)

Vectors = Mapping[tuple[str, int], bytes]  # By a note's digest and version.


class NewVectors(Exception):
    """The namespace has got its first vectors, or new ones, since the embedder was checked against it."""


class Caller(NamedTuple):
    """An agent's call, which may be attempted more than once."""

    call: str
    agent: str


class Writer:
    """Makes one put or delete, and only once however often its caller attempts it."""

    def __init__(
        self, namespace: Namespace, caller: Caller | None, if_version: int | None, now_ms: Callable[[], int]
    ) -> None:
        self._namespace, self._caller, self._if_version, self._now_ms = namespace, caller, if_version, now_ms

    def receipt(self, head: NotesHead) -> Receipt | None:
        """Return the receipt from an earlier attempt of this call, if there is one."""
        return next((one for one in head.receipts if self._caller and one.call == self._caller.call), None)

    def put(
        self, edit: Edit, namespace: str, entry: Entry, lasts_ms: int | None, checked: NotesHead
    ) -> Entry:
        """Put a note, and return it with its version and times.

        `checked` is the head against whose vectors the entry's embedder was checked.
        """
        if receipt := self.receipt(edit.head):
            return with_receipt(entry, receipt)
        old, now_ms = edit.get(entry.digest), self._now_ms()
        self._check_version(entry.key, old, now_ms)
        if entry.vector:
            _check_vector(edit, entry.vector, checked)
        entry = entry._replace(
            version=(old.version if old else edit.head.floor) + 1,
            saved_ms=now_ms,
            expires_ms=None if lasts_ms is None else now_ms + lasts_ms,
        )
        edit.set(entry)
        edit.head.namespace = namespace
        self._add_receipt(edit, entry)
        return entry

    def delete(self, edit: Edit, key: str) -> bool:
        """Delete a note, and return whether it existed."""
        if self.receipt(edit.head):
            return True
        old, now_ms = edit.get(self._namespace.digest(key)), self._now_ms()
        self._check_version(key, old, now_ms)
        if old is None or old.has_expired(now_ms):
            return False
        edit.remove(old)
        self._add_receipt(edit, old)
        return True

    def _check_version(self, key: str, old: Entry | None, now_ms: int) -> None:
        version = 0 if old is None or old.has_expired(now_ms) else old.version
        if self._if_version not in (None, version):
            found = f"is at version {version}" if version else "does not exist"
            raise Conflict(
                f"The note {key!r:.80} {found}, and if_version is {self._if_version}. Nothing was changed. "
                "Get the note again, and retry."
            )

    def _add_receipt(self, edit: Edit, entry: Entry) -> None:
        if not self._caller:
            return
        # This check must come after the head was read. Once an agent has gone on, its receipt is dropped, so
        # a worker that was frozen would otherwise write again.
        if self._caller.call not in pending_calls(self._namespace, self._caller.agent):
            raise WrongState(
                "The note was not changed, because this agent was erased or has gone on in another worker."
            )
        receipt = Receipt(*self._caller, entry.version, entry.saved_ms, entry.expires_ms)
        edit.head.receipts = [*edit.head.receipts, receipt]


def with_receipt(entry: Entry, receipt: Receipt) -> Entry:
    return entry._replace(version=receipt.version, saved_ms=receipt.saved_ms, expires_ms=receipt.expires_ms)


def check_dimension(head: NotesHead, vector: bytes) -> None:
    if head.dimension not in (0, dimension := len(vector) // FLOAT_BYTES):
        raise EmbedderChanged(
            f"The embedder gives vectors of {dimension} dimensions, and these notes have {head.dimension}. "
            f"{EMBEDDER_REMEDY}"
        )


def _check_vector(edit: Edit, vector: bytes, checked: NotesHead) -> None:
    """Check that a vector fits the namespace's others. The first vector sets their dimension."""
    head = edit.head
    if not head.dimension:
        head.dimension, head.vectors_since = len(vector) // FLOAT_BYTES, head.generation + 1
    elif head.vectors_since not in (checked.vectors_since, head.generation + 1):
        raise NewVectors
    check_dimension(head, vector)


def add_vectors(edit: Edit, vectors: Vectors, checked: NotesHead) -> None:
    """Give vectors to the notes that have none, and have not changed since they were read."""
    for (digest, version), vector in vectors.items():
        if (entry := edit.get(digest)) and entry.version == version and not entry.vector:
            _check_vector(edit, vector, checked)
            edit.set(entry._replace(vector=vector))


def replace_vectors(edit: Edit, vectors: Vectors) -> None:
    """Replace every note's vector.

    A note that was written since the vectors were made is left with none, for the next search to embed.
    """
    for entry in edit.entries():
        edit.set(entry._replace(vector=vectors.get((entry.digest, entry.version), b"")))
    edit.head.dimension = len(next(iter(vectors.values()), b"")) // FLOAT_BYTES
    edit.head.vectors_since = edit.head.generation + 1
