"""Reach what is in a workspace through file descriptors, so that no symbolic link is ever followed."""

import contextlib
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Self

from hibernate.errors import UnreadableState

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
READ, WRITE = stat.S_IRUSR | stat.S_IXUSR, stat.S_IRWXU  # The access to a folder that each needs.


class UnsaveableFiles(UnreadableState):
    """A workspace has what may not be stored. The agent stops as it was last saved."""

    code = "unsaveable_files"


class Cursor:
    """The open folders on the way to one place in a workspace. Use it in a `with` block.

    A folder that denies its owner the access that is needed allows it for as long as it is open.
    """

    def __init__(self, parent: int, name: str, access: int) -> None:
        """`parent` is the descriptor of the folder in which the workspace has this name."""
        self._parent, self._name, self._access = parent, name, access
        self._open: list[tuple[str, int, int | None]] = []  # Each with its name and any mode to put back.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._leave(0)

    def another(self) -> "Cursor":
        return Cursor(self._parent, self._name, self._access)

    def enter(self, path: str) -> int:
        """Return a descriptor of the folder at this path. It is valid until the next call."""
        names = [self._name, *path.split("/")] if path else [self._name]
        pairs = zip(names, self._open, strict=False)
        self._leave(sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1][0], pairs)))
        for name in names[len(self._open) :]:
            parent = self._open[-1][1] if self._open else self._parent
            mode = _allow(parent, name, stat.S_IFDIR, self._access)
            self._open.append((name, os.open(name, OPEN_FOLDER, dir_fd=parent), mode))
        return self._open[-1][1]

    def locate(self, path: str) -> tuple[int, str]:
        """Return a descriptor of the folder that has this path, and the name that it has there."""
        if not path:
            self._leave(0)
            return self._parent, self._name
        folder, _, name = path.rpartition("/")
        return self.enter(folder), name

    def _leave(self, depth: int) -> None:
        while len(self._open) > depth:
            _, descriptor, mode = self._open.pop()
            if mode is not None:
                os.fchmod(descriptor, mode)
            os.close(descriptor)


@contextlib.contextmanager
def open_file(folder: int, name: str, flags: int) -> Iterator[int]:
    """Open a file that exists, whatever its mode. A pipe that has just taken its place does not block."""
    mode = _allow(folder, name, stat.S_IFREG, stat.S_IWUSR if flags & os.O_WRONLY else stat.S_IRUSR)
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if mode is not None:
            os.fchmod(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


def look_at(folder: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None


def _allow(folder: int, name: str, kind: int, access: int) -> int | None:
    """Give the owner this access to an entry of this kind. Return its former mode, if that had to change."""
    mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    if stat.S_IFMT(mode) != kind or mode & access == access:
        return None
    os.chmod(name, stat.S_IMODE(mode) | access, dir_fd=folder)
    return stat.S_IMODE(mode)


def remove(folder: int | None, name: str) -> None:
    """Remove an entry with all that is in it, read-only folders included."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
            os.unlink(name, dir_fd=folder)
            return
        with contextlib.suppress(PermissionError):
            shutil.rmtree(name, dir_fd=folder)
            return
        os.chmod(name, WRITE, dir_fd=folder)
        for _, folders, _, parent in os.fwalk(name, dir_fd=folder):
            for inner in folders:
                _allow(parent, inner, stat.S_IFDIR, WRITE)
        shutil.rmtree(name, dir_fd=folder)
