"""Make paths on disk what a stored listing says they are."""

import os
import stat
from collections.abc import Iterable, Iterator

from hibernate.snapshot.chunks import Source
from hibernate.snapshot.compression import Bytes
from hibernate.workspace.disk import WRITE, Cursor, look_at, open_file, remove
from hibernate.workspace.listing import PIECE_BYTES, Entries, Entry

_BATCH_BYTES = 2**24


def write_entries(source: Source, parent: int, name: str, entries: Entries, paths: Iterable[str]) -> None:
    """Create, change or remove these paths in the folder `name`, to match `entries`. This blocks."""
    chosen = set(paths)
    if linked := {entry for entry in map(entries.get, chosen) if entry and entry.inode}:
        chosen.update(path for path, entry in entries.items() if entry.inode and entry in linked)
    for path in list(chosen & entries.keys()):
        while path and (path := path.rpartition("/")[0]) not in chosen:
            chosen.add(path)
    in_order = sorted(chosen, key=lambda path: path.split("/"))
    kept = [(path, entries[path]) for path in in_order if path in entries]
    with Cursor(parent, name, WRITE) as cursor:
        for path in in_order:
            _prepare(cursor, path, entries.get(path))
        _write_files(source, cursor, [(path, entry) for path, entry in kept if stat.S_ISREG(entry.mode)])
    with Cursor(parent, name, WRITE) as cursor:
        for path, entry in reversed(kept):
            if stat.S_ISDIR(entry.mode) or stat.S_ISFIFO(entry.mode):
                folder, own_name = cursor.locate(path)
                os.chmod(own_name, stat.S_IMODE(entry.mode), dir_fd=folder)


def _prepare(cursor: Cursor, path: str, entry: Entry | None) -> None:
    """Remove what is in the way at a path, and create its entry unless that is a file."""
    try:
        folder, name = cursor.locate(path)
    except (FileNotFoundError, NotADirectoryError):
        if entry:
            raise
        return  # It went with its folder.
    if found := look_at(folder, name):
        if entry and _can_stay(found, entry):
            return
        remove(folder, name)
    match entry and stat.S_IFMT(entry.mode):
        case stat.S_IFDIR:
            os.mkdir(name, WRITE, dir_fd=folder)
        case stat.S_IFLNK if entry:
            os.symlink(entry.target, name, dir_fd=folder)
        case stat.S_IFIFO:
            os.mkfifo(name, dir_fd=folder)


def _can_stay(found: os.stat_result, entry: Entry) -> bool:
    """Tell whether this can be changed in place, which code that has it open relies on."""
    if stat.S_IFMT(found.st_mode) != stat.S_IFMT(entry.mode) or stat.S_ISLNK(entry.mode):
        return False
    return stat.S_ISDIR(entry.mode) or (found.st_nlink == 1 and not entry.inode)


def _write_files(source: Source, cursor: Cursor, files: list[tuple[str, Entry]]) -> None:
    originals: dict[Entry, str] = {}
    links = {path for path, entry in files if entry.inode and originals.setdefault(entry, path) != path}
    # In the order of their chunks, since neighbours in a pack share a request.
    written = sorted((one for one in files if one[0] not in links), key=lambda one: _first_chunk(one[1]))
    pieces = _read_pieces(source, [entry for _, entry in written])
    for path, entry in written:
        folder, name = cursor.locate(path)
        if not look_at(folder, name):
            os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        with open_file(folder, name, os.O_WRONLY | os.O_TRUNC) as descriptor:
            with open(descriptor, "wb", closefd=False) as file:
                file.writelines(next(pieces)[:PIECE_BYTES] for _ in entry.pieces)
            os.fchmod(descriptor, stat.S_IMODE(entry.mode))
            os.utime(descriptor, ns=(entry.mtime_ns, entry.mtime_ns))
    for path, entry in (one for one in files if one[0] in links):
        with cursor.another() as other:
            (from_folder, from_name), (folder, name) = other.locate(originals[entry]), cursor.locate(path)
            os.link(from_name, name, src_dir_fd=from_folder, dst_dir_fd=folder, follow_symlinks=False)


def _first_chunk(entry: Entry) -> str:
    return entry.pieces[0].chunk if entry.pieces else ""


def _read_pieces(source: Source, entries: list[Entry]) -> Iterator[Bytes]:
    """Yield the files' pieces in order, with only one batch in memory."""
    names, size = list[str](), 0
    for entry in entries:
        for piece in entry.pieces:
            names.append(piece.chunk)
            if (size := size + min(entry.size, PIECE_BYTES)) >= _BATCH_BYTES:
                yield from (chunk.data for chunk in source.read(names))
                names, size = [], 0
    yield from (chunk.data for chunk in source.read(names))
