"""Hold the folder in which an agent's workspaces lie, on one machine.

The folder's path is in the agent's state, so a fork has the same one. Whoever has a lock on the folder owns
it, and a folder with no lock is what a dead process left.
"""

import base64
import contextlib
import errno
import fcntl
import os
import re
import secrets
import stat
from pathlib import Path
from typing import Self

from hibernate import log
from hibernate.workspace.disk import OPEN_FOLDER, remove

_OURS = re.compile(r"hibernate-[a-z2-7]{16}(\.\w+)*")
_OWNER = "owner"  # This file also keeps the folder from being empty, which a rename could replace.


class InUse(Exception):
    """A live process holds the folder."""

    def __init__(self, owner: str) -> None:
        self.owner = owner


def new_path(parent: Path) -> str:
    """Return a path for an agent's folder. It has no link in it, so a path in it resolves to itself."""
    return str(parent.resolve() / f"hibernate-{base64.b32encode(secrets.token_bytes(10)).decode().lower()}")


class Claim:
    """A private folder that this process has made and locked."""

    def __init__(self, path: str, descriptor: int) -> None:
        self.path, self.descriptor = path, descriptor

    @classmethod
    def take(cls, path: str, owner: str, *, from_same_owner: bool = False) -> Self:
        """Make a new folder at `path`, or raise `InUse`.

        `from_same_owner` takes the path from an earlier wake of the same agent, which may be only frozen.
        """
        os.makedirs(os.path.dirname(path), exist_ok=True)
        while True:
            if (holder := holder_of(path)) is not None:
                if not (from_same_owner and holder == owner):
                    raise InUse(holder)
                _discard(_move_aside(path))
            if claim := cls._try_to_make(path, owner):
                return claim

    @classmethod
    def _try_to_make(cls, path: str, owner: str) -> Self | None:
        """Make and lock the folder under another name, and then move it into place."""
        os.mkdir(temporary := _another_name(path), 0o700)
        with contextlib.ExitStack() as undo:
            undo.callback(_discard, temporary)
            try:
                undo.callback(os.close, descriptor := os.open(temporary, OPEN_FOLDER))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                Path(temporary, _OWNER).write_text(owner)
                os.rename(temporary, path)
            except OSError as error:  # Another claim came first, or a sweep took it before it was locked.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT, errno.EWOULDBLOCK):
                    raise
                return None
            undo.pop_all()
        return cls(path, descriptor)

    @property
    def is_in_place(self) -> bool:
        """False if the folder has been taken over or deleted."""
        return _is_at(self.descriptor, self.path)

    def now_ns(self) -> int:
        """Return the time by the file system's clock, which ticks coarsely."""
        os.utime(self.descriptor)
        return os.fstat(self.descriptor).st_ctime_ns

    def vacate(self) -> None:
        """Free the path at once. `delete` then removes the files."""
        with contextlib.suppress(OSError):
            if self.is_in_place:
                self.path = _move_aside(self.path)

    def delete(self) -> None:
        """Remove the folder, and give up its lock. This blocks."""
        if self.is_in_place:
            _discard(self.path)
        os.close(self.descriptor)


def holder_of(path: str) -> str | None:
    """Return the owner of the folder at `path`, or None. A folder that no process holds is removed."""
    try:
        descriptor = os.open(path, OPEN_FOLDER)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(descriptor, path):
            _discard(_move_aside(path))
    except BlockingIOError:
        with contextlib.suppress(FileNotFoundError):
            return Path(path, _OWNER).read_text()
        return ""
    finally:
        os.close(descriptor)
    return None


def sweep(parent: Path) -> None:
    """Remove the folders that this user's dead processes have left in `parent`. This blocks."""
    with contextlib.suppress(OSError):
        for name in filter(_OURS.fullmatch, os.listdir(parent)):
            with contextlib.suppress(OSError):
                found = os.lstat(path := str(parent / name))
                if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid():
                    holder_of(path)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except FileNotFoundError:
        return False


def _another_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f"{name.partition('.')[0]}.{secrets.token_hex(6)}")


def _move_aside(path: str) -> str:
    """Rename a folder, so that a process which still works in it cannot touch its successor."""
    with contextlib.suppress(FileNotFoundError):
        os.rename(path, aside := _another_name(path))
    return aside


def _discard(path: str) -> None:
    try:
        remove(None, path)
    except (OSError, RecursionError) as error:
        log.warning(
            "workspace_left",
            "A workspace could not be removed from %(path)s (%(error)s). It will be tried again.",
            path=path,
            error=error,
        )
