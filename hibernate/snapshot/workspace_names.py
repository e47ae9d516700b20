"""Find the workspaces that pickled state mentions, since a path may be anywhere in it as plain text.

A workspace's name is random, and is a part of every path in it. So text that has the name has such a path.
"""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, Protocol

from hibernate.snapshot.compression import Bytes

PREFIX = "files-0"  # The digit keeps a name from becoming one of a snapshot's symbols, which are permanent.
_HELD_PREFIX = "files-1"  # In a saved `Workspace` or `Path`, which loads its files itself when it is used.
_PATTERN = "files-([01])([a-z2-7]{12})"
_IN_TEXT, _IN_BYTES, _LENGTH = re.compile(_PATTERN), re.compile(_PATTERN.encode()), len(PREFIX) + 12


class Owner(Protocol):
    """The workspaces of one agent that is in this process's memory."""

    folder: str  # Empty while it has none.

    def create(self) -> str:
        """Make a workspace, and return its name."""

    def has(self, name: str) -> bool: ...

    def load(self, name: str) -> None:
        """Put a workspace on disk unless it is there. This blocks."""

    async def load_off_loop(self, name: str) -> None: ...

    def keep(self, name: str) -> None:
        """Keep a workspace even when no snapshot holds it."""


class Mentions(NamedTuple):
    """The names of the workspaces that some state refers to."""

    as_text: frozenset[str] = frozenset()
    in_any_way: frozenset[str] = frozenset()


owners: dict[str, Owner] = {}  # By a workspace's name. Threads find them here, since they may lack a context.
current_owner: ContextVar[Owner | None] = ContextVar("hibernate_workspaces", default=None)
is_only_looking: ContextVar[bool] = ContextVar("hibernate_only_looking", default=False)


def name_from(*parts: object) -> str:
    return PREFIX + base64.b32encode(hashlib.sha256(ascii(parts).encode()).digest()).decode()[:12].lower()


def to_held(name: str) -> str:
    return _HELD_PREFIX + name.removeprefix(PREFIX)


def from_held(held: str) -> str:
    return PREFIX + held.removeprefix(_HELD_PREFIX)


def owner_of(name: str) -> Owner | None:
    """Return the owner of a workspace, unless that is not in memory or another agent asks."""
    owner = current_owner.get() or owners.get(name)
    return owner if owner and owner.has(name) else None


def find_mentions(texts: Iterable[str | Bytes]) -> Mentions:
    found = set[tuple[str, str]]()
    for text in texts:
        if isinstance(text, str):
            found.update(_IN_TEXT.findall(text))
        else:
            found.update((form.decode(), rest.decode()) for form, rest in set(_IN_BYTES.findall(text)))
    return Mentions(
        frozenset(PREFIX + rest for form, rest in found if form == "0"),
        frozenset(PREFIX + rest for _, rest in found),
    )


def load_mentioned(text: str | Bytes) -> None:
    """Load the workspaces whose paths are in this text or pickle, which code is about to be given."""
    if _may_have_any() and not is_only_looking.get():
        for name in find_mentions([text]).as_text:
            if owner := owner_of(name):
                owner.load(name)


def loading_mentioned(pieces: Iterable[Bytes]) -> Iterator[Bytes]:
    """Yield the pieces of a pickle, and load what each mentions first."""
    for piece, seam in _with_seams(pieces):
        load_mentioned(piece)
        load_mentioned(seam)
        yield piece


def keep_mentioned(pieces: Iterable[Bytes]) -> None:
    """Keep the workspaces that a pickle mentions, as it is stored where no snapshot shows it."""
    if _may_have_any():
        for name in find_mentions(part for pair in _with_seams(pieces) for part in pair).in_any_way:
            if owner := owner_of(name):
                owner.keep(name)


def _may_have_any() -> bool:
    return bool(owner.folder if (owner := current_owner.get()) else owners)


def _with_seams(pieces: Iterable[Bytes]) -> Iterator[tuple[Bytes, bytes]]:
    """Yield each piece with the bytes around its start, since a name may span two pieces."""
    tail = b""
    for piece in pieces:
        yield piece, tail + bytes(piece[:_LENGTH])
        tail = bytes(piece[-_LENGTH:])


@contextlib.contextmanager
def only_looking() -> Iterator[None]:
    """Load no workspace in this block, which reads an agent's values without using its files."""
    token = is_only_looking.set(True)
    try:
        yield
    finally:
        is_only_looking.reset(token)
