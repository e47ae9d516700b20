"""Find what has changed in a workspace on disk, and add that to the agent's chunks.

The scans are generators that yield often, so that their caller can let other work run in between.
"""

import contextlib
import errno
import hashlib
import io
import os
import stat
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO, NamedTuple

from hibernate.snapshot.chunks import Ref
from hibernate.snapshot.lazy import PIECE
from hibernate.storage.chunk_set import ChunkSet
from hibernate.workspace.disk import Cursor, UnsaveableFiles, look_at, open_file
from hibernate.workspace.listing import OVERLAP_BYTES, PIECE_BYTES, Entries, Entry, Piece
from hibernate.workspace.watching import Watch

MOST_LEVELS = 100
_STATS_AT_ONCE = 512
_KEPT_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)
# A process that still runs may remove an entry, or put another kind in its place.
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.ESPIPE)

Stamp = tuple[int, int, int, int]  # While this stays the same, so does the entry.


class Limits(NamedTuple):
    """What one workspace may hold."""

    entries: int
    size: int
    drop: Callable[[str], str] | None = None  # It takes the dropped kinds out of a text.


class Walked(NamedTuple):
    """What is in a workspace, as far as its stamps tell."""

    paths: list[str]
    changed: list[tuple[str, os.stat_result]]
    size: int


def stamp_of(found: os.stat_result) -> Stamp:
    return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino


def walk(
    cursor: Cursor, stamps: dict[str, Stamp], limits: Limits, watch: Watch
) -> Generator[None, None, Walked]:
    """Look at every entry, and read none. Raise `UnsaveableFiles` past a limit."""
    if (root := look_at(*cursor.locate(""))) is None or stat.S_IFMT(root.st_mode) not in _KEPT_KINDS:
        return Walked([], [], 0)
    paths, changed, size = [""], [("", root)], 0
    folders, known, look = [""] if stat.S_ISDIR(root.st_mode) else [], stamps.get, os.lstat
    while folders:
        folder = folders.pop()
        names = []
        with _unless_vanished():
            watch.add(descriptor := cursor.enter(folder))
            names = os.listdir(descriptor)
        prefix = f"{folder}/" if folder else ""
        for start in range(0, len(names), _STATS_AT_ONCE):
            for name in names[start : start + _STATS_AT_ONCE]:  # This loop is most of what a save costs.
                try:
                    found = look(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                kind, path = found.st_mode & 0o170000, prefix + name
                if kind == stat.S_IFREG:
                    size += found.st_size
                elif kind == stat.S_IFDIR:
                    folders.append(path)
                elif kind not in _KEPT_KINDS:
                    continue
                paths.append(path)
                if known(path) != (found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino):
                    changed.append((path, found))
            _check(limits, len(paths) - 1, size, prefix.count("/"))
            yield
    return Walked(paths, changed, size)


@contextlib.contextmanager
def _unless_vanished() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _VANISHED:
            raise


def _check(limits: Limits, entries: int, size: int, levels: int) -> None:
    if entries > limits.entries:
        excess = f"more than {limits.entries:,} files and folders (HIBERNATE_WORKSPACE_FILES)"
    elif size > limits.size:
        excess = f"more than {limits.size / 1e6:,g} MB (HIBERNATE_WORKSPACE_MEGABYTES)"
    elif levels > MOST_LEVELS:
        excess = f"folders that are nested more than {MOST_LEVELS} deep"
    else:
        return
    raise UnsaveableFiles(
        f"A workspace has {excess}, so the agent is as it was last saved. Raise the limit or write less "
        "there, and call retry(). A `once` call that was under way then counts as cut off."
    )


class Reader:
    """Makes the entries of one scan. A piece that the workspace has already is not stored again."""

    def __init__(self, chunks: ChunkSet, cursor: Cursor, before: Entries, limits: Limits) -> None:
        self._chunks, self._cursor, self._before, self._drop = chunks, cursor, before, limits.drop
        self._by_digest: dict[bytes, str] = {}
        self._knows_all = False
        self._added: list[Ref] = []  # These keep the new chunks until a listing has them.

    def read(self, path: str, found: os.stat_result) -> Generator[None, None, Entry | None]:
        """Return the entry at a path, or None if it has gone since the walk."""
        self._refuse_dropped(path)
        with _unless_vanished():
            if stat.S_ISLNK(found.st_mode):
                folder, name = self._cursor.locate(path)
                self._refuse_dropped(target := os.readlink(name, dir_fd=folder))
                return Entry(found.st_mode, target=target)
            if not stat.S_ISREG(found.st_mode):
                return Entry(found.st_mode)
            with (
                open_file(*self._cursor.locate(path), os.O_RDONLY) as descriptor,
                open(descriptor, "rb", buffering=0, closefd=False) as file,
            ):
                self._learn_pieces(path)
                pieces, size = yield from self._read_pieces(*self._without_dropped(file, found.st_size))
            inode = found.st_ino if found.st_nlink > 1 else 0
            return Entry(found.st_mode, found.st_mtime_ns, size, "", inode, pieces)
        return None

    def _learn_pieces(self, path: str) -> None:
        """Note the pieces that this file may have: its own or, if it is new, those of any that it copies."""
        if path in self._before:
            self._by_digest.update(self._before[path].pieces)
        elif not self._knows_all:
            self._by_digest.update(piece for entry in self._before.values() for piece in entry.pieces)
            self._knows_all = True

    def _read_pieces(self, file: BinaryIO, most: int) -> Generator[None, None, tuple[tuple[Piece, ...], int]]:
        pieces, size = list[Piece](), 0
        while size < most and size == len(pieces) * PIECE_BYTES:  # It may be growing or shrinking.
            file.seek(size)
            if not (data := file.read(min(PIECE_BYTES + OVERLAP_BYTES, most - size))):
                break
            pieces.append(self._keep(data))
            size += min(len(data), PIECE_BYTES)
            yield
        return tuple(pieces), size

    def _keep(self, data: bytes) -> Piece:
        if (digest := hashlib.sha256(data).digest()[:20]) not in self._by_digest:
            name = self._by_digest[digest] = self._chunks.add(PIECE, lambda: data, len(data))
            self._added.append(self._chunks.ref(name))
        return Piece(digest, self._by_digest[digest])

    def _without_dropped(self, file: BinaryIO, size: int) -> tuple[BinaryIO, int]:
        """Return what to store of a file, and its size. Only one that is text in UTF-8 is searched."""
        if self._drop and b"\0" not in file.read(PIECE_BYTES):
            file.seek(0)
            with contextlib.suppress(UnicodeDecodeError):
                data = self._drop(file.read(size).decode()).encode()
                return io.BytesIO(data), len(data)
        return file, size

    def _refuse_dropped(self, text: str) -> None:
        if self._drop and self._drop(text) != text:
            raise UnsaveableFiles(
                "The name of a file in a workspace holds a kind of value that HIBERNATE_REDACT_DROP names, "
                "so the agent is as it was last saved. Have its code use another name, and call retry()."
            )
