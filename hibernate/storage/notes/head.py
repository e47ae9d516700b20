"""A namespace's head: the one object that says what its notes are, and has the keys that open them."""

import bisect
from typing import NamedTuple

from pydantic import Field

from hibernate.model.documents import Document
from hibernate.storage.notes.pages import Page


class Receipt(NamedTuple):
    """Proof of an agent's write.

    It stays until the agent has saved the result, so a second attempt finds it.
    """

    call: str  # The idempotency key.
    agent: str  # A ref.
    version: int
    saved_ms: int
    expires_ms: int | None


class NotesHead(Document):
    """A namespace's head, which is sealed under the vault key.

    Threads share it, so never change one in place once it has been read.
    """

    namespace: str = ""  # Empty while it has no notes.
    generation: int = 0  # One more than that of the head which it replaced.
    recent: str = ""  # A random mark for each of the latest heads, this one last.
    receipts: list[Receipt] = Field(default_factory=list)
    floor: int = 0  # The highest version of any removed note. A new note begins above it.
    highest: int = 0  # The highest version there has been.
    dimension: int = 0  # The length of its vectors, or 0 if it has none.
    vectors_since: int = 0  # The generation in which the embedder of its vectors took over.
    reminder: str = ""  # The name of the object that makes a scheduler sweep it in time.
    swept_ms: int = 0
    pages: list[Page] = Field(default_factory=list)  # In the order of their digests.

    def page_for(self, digest: str) -> int:
        """Return the index of the page where a note is or belongs, or 0 if there are no pages."""
        return max(bisect.bisect_right(self.pages, digest, key=lambda page: page.first) - 1, 0)


class Outline(Document):
    """The part of a head that the store key opens."""

    pages: dict[str, str]  # For each page's name, the key of its records.
