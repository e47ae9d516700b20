"""The stored listing of a workspace: a trie by the hashes of paths, so that a change rewrites few chunks."""

import hashlib
import itertools
import os
import pickle
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hibernate.snapshot.chunks import Chunk, Sink, Source
from hibernate.snapshot.lazy import LISTING

PIECE_BYTES = 2**18
# A piece also has the start of the next, so that a search for a person finds a value that spans the two.
OVERLAP_BYTES = 512
_MOST_IN_LEAF = 64  # Entries and pieces.


class Piece(NamedTuple):
    digest: bytes
    chunk: str


class Entry(NamedTuple):
    """A file, a folder, a symbolic link or a named pipe."""

    mode: int  # With its type.
    mtime_ns: int = 0  # Only a file's is kept.
    size: int = 0
    target: str = ""  # A link's.
    inode: int = 0  # Only if it has hard links. Equal entries that have one are one file.
    pieces: tuple[Piece, ...] = ()


# By path within the workspace, whose own path is "". In changes, None removes an entry.
Entries = dict[str, Entry]
Changes = Mapping[str, Entry | None]
NEW_WORKSPACE: Entries = {"": Entry(stat.S_IFDIR | 0o700)}


@dataclass
class Node:
    """One chunk of a listing. It has either entries or children, and never changes once it is read."""

    chunk: str = ""
    entries: Entries = field(default_factory=dict)
    children: "dict[int, Node]" = field(default_factory=dict)

    def items(self) -> Iterator[tuple[str, Entry]]:
        yield from self.entries.items()
        for child in self.children.values():
            yield from child.items()


def read_listing(source: Source, chunk: str) -> Node:
    """Read a whole listing, a level at a time. With no `chunk`, it is a new workspace's. This blocks."""
    if not chunk:
        return Node(entries=NEW_WORKSPACE)
    level = [root := Node(chunk)]
    while level:
        for node, read in zip(level, source.read([node.chunk for node in level]), strict=True):
            digits, node.entries = open_node(read)
            node.children = {digit: Node(name) for digit, name in zip(digits, read.children, strict=False)}
        level = [child for node in level for child in node.children.values()]
    return root


def open_node(chunk: Chunk) -> tuple[list[int], Entries]:
    """Return the digits of a node's children, and its entries."""
    (digits, rows), names = pickle.loads(chunk.data), iter(chunk.children)
    entries = {
        path: Entry._make((*fields, tuple(Piece(digest, next(names)) for digest in digests)))
        for path, fields, digests in rows
    }
    return digits, entries


def with_changes(sink: Sink, root: Node, changes: Changes) -> Node:
    """Add the chunks of a changed listing, and return its root."""
    return _changed(sink, root, changes, 0) or _added(sink, Node())


def _changed(sink: Sink, node: Node, changes: Changes, depth: int) -> Node | None:
    if not node.children:
        entries = {path: entry for path, entry in {**node.entries, **changes}.items() if entry}
        if len(entries) < 2 or sum(1 + len(entry.pieces) for entry in entries.values()) <= _MOST_IN_LEAF:
            return _added(sink, Node(entries=entries)) if entries else None
        changes = entries
    groups: dict[int, dict[str, Entry | None]] = {}
    for path, entry in changes.items():
        groups.setdefault(hashlib.blake2b(os.fsencode(path)).digest()[depth] % 16, {})[path] = entry
    changed = {
        digit: _changed(sink, node.children.get(digit) or Node(), group, depth + 1)
        for digit, group in groups.items()
    }
    children = {digit: child for digit, child in {**node.children, **changed}.items() if child}
    return _added(sink, Node(children=children)) if children else None


def _added(sink: Sink, node: Node) -> Node:
    rows = [(path, one[:-1], [piece.digest for piece in one.pieces]) for path, one in node.entries.items()]
    pieces = itertools.chain.from_iterable(one.pieces for one in node.entries.values())
    needs = [*(child.chunk for child in node.children.values()), *(piece.chunk for piece in pieces)]
    data = pickle.dumps((list(node.children), rows), protocol=5)
    node.chunk = sink.add(LISTING, lambda: data, len(data), needs)
    return node


def differing(one: Entries, other: Entries) -> set[str]:
    """Return the paths at which two listings differ."""
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}
