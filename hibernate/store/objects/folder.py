"""A store in a local folder, shared safely by the processes of one machine.

A write makes a temporary file, compares the object, and renames the file, under a lock on the folder.
The lock's holder may be frozen, so a writer that cannot get it marks the folder and goes on without it.
In a marked folder, each writer deletes its rivals' temporary files before it compares. Of two that race,
at least one then finds its own file gone, and starts again.

It uses bare descriptors and strings, since pathlib, tempfile and `open` took a tenth of a wake.
"""

import errno
import fcntl
import hashlib
import os
import random
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hibernate import observing
from hibernate.errors import BadSetting, StoreUnavailable
from hibernate.store.objects.interface import Stored

_LOCK_TIMEOUT_SECONDS, _MARKED_TIMEOUT_SECONDS = 2, 0.05
_MARK, _RACE_SECONDS = ".contended", 0.05
_random = random.SystemRandom()
_TEMPORARY, _ABANDONED_SECONDS = ".writing-", 3600


class FolderStore:
    """A `Store` that keeps each object in a file. An object's ETag is the hash of its bytes."""

    def __init__(self, url: str) -> None:
        path = url.removeprefix("file://")
        if "://" in path:
            raise BadSetting("HIBERNATE_STORE_URL must be s3://bucket/prefix, or the path of a folder.")
        self._root = str(Path(path).expanduser().absolute())

    def get(self, key: str) -> Stored | None:
        data = self.get_range(key, 0, -1)
        return None if data is None else Stored(data, _etag(data))

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        try:
            with open(f"{self._root}/{key}", "rb", buffering=0) as file:
                return (
                    file.readall() if size < 0 else os.pread(file.fileno(), size, start)
                )  # `get` passes -1.
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unavailable(error) from error

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        observing.wrote("store", len(data))
        folder, _, name = f"{self._root}/{key}".rpartition("/")
        try:
            descriptor = _open_folder(folder)
            try:
                while (is_there := self._try_put(descriptor, key, name, data, replacing)) is None:
                    time.sleep(_random.uniform(0, _RACE_SECONDS))  # Or two could keep undoing each other.
                sync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._unavailable(error) from error
        return _etag(data) if is_there else None

    def _try_put(self, folder: int, key: str, name: str, data: bytes, replacing: str | None) -> bool | None:
        """Tell whether the object now has the data. Return None if the temporary file was deleted."""
        temporary = _write_synced(folder, name, data)
        try:
            _lock_or_mark(folder)
            if _is_marked(folder):
                _delete_rivals(folder, temporary)
            current = self.get(key)
            if (current.etag if current else None) != replacing:
                return current is not None and current.data == data
            try:
                os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except FileNotFoundError:  # A rival did it, or a clean-up that took this writer for dead.
                return None
            temporary = ""
            return True
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)
            if temporary:
                _unlink(folder, temporary)

    def delete(self, key: str) -> None:
        try:
            Path(self._root, key).unlink(missing_ok=True)
        except OSError as error:
            raise self._unavailable(error) from error

    def delete_history(self, prefix: str) -> None:
        """Delete the temporary files that killed writers have left, since a folder keeps no versions.

        Each folder is then synced, so that a power cut cannot undo a delete.
        """
        folder, _, start = f"{self._root}/{prefix}".rpartition("/")
        try:
            for path, folders, names in os.walk(folder):
                for name in names:
                    if name.startswith(_TEMPORARY + start):
                        Path(path, name).unlink(missing_ok=True)
                descriptor = _open_folder(path)
                try:
                    sync(descriptor)
                finally:
                    os.close(descriptor)
                if start:
                    folders.clear()
        except OSError as error:
            raise self._unavailable(error) from error

    def children(self, folder: str, *, after: str = "") -> Iterator[str]:
        path = Path(self._root, folder)
        try:
            names = os.listdir(path) if path.exists() else []
        except OSError as error:
            raise self._unavailable(error) from error
        for name in names:
            if name.startswith(_TEMPORARY):
                _delete_if_abandoned(path / name)
        return iter(sorted(name for name in names if name > after and not name.startswith(".")))

    def _unavailable(self, error: OSError) -> StoreUnavailable:
        return StoreUnavailable(
            f"Cannot use the store folder {self._root}: {error.strerror or error}. "
            "Check HIBERNATE_STORE_URL, the folder's permissions and the free space."
        )


def sync(descriptor: int) -> None:
    """Wait until a file or a folder would outlast a power cut."""
    # On macOS, fsync leaves the data in the drive's cache.
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # Some file systems lack it.
                raise
    os.fsync(descriptor)


def _etag(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _open_folder(path: str) -> int:
    """Return a descriptor for a folder, which is created durably if it is missing."""
    try:
        return os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        parent = _open_folder(os.path.dirname(path))
    try:
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
        sync(parent)
    finally:
        os.close(parent)
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def _write_synced(folder: int, target: str, data: bytes) -> str:
    """Write the data to a new temporary file in the folder, sync it, and return its name."""
    name, rest = f"{_TEMPORARY}{target}.{secrets.token_hex(8)}", memoryview(data)
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
        sync(descriptor)
    except BaseException:
        _unlink(folder, name)
        raise
    finally:
        os.close(descriptor)
    return name


def _delete_rivals(folder: int, temporary: str) -> None:
    """Delete the other temporary files for the same object."""
    target, names = temporary.rpartition(".")[0], os.listdir(folder)
    for name in names if temporary in names else ():  # A writer that has lost leaves the others alone.
        if name != temporary and name.rpartition(".")[0] == target:
            _unlink(folder, name)


def _unlink(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _delete_if_abandoned(temporary: Path) -> None:
    """Delete a temporary file that is old enough for its writer to be dead.

    A writer that was only frozen writes the file again.
    """
    with suppress(OSError):
        if temporary.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            temporary.unlink()


def _is_marked(folder: int) -> bool:
    return os.access(_MARK, os.F_OK, dir_fd=folder)


def _lock_or_mark(folder: int) -> None:
    """Lock a folder for one compare and rename or, if its holder keeps the lock, mark it."""
    began = time.monotonic()
    while True:
        try:
            return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            patience = _MARKED_TIMEOUT_SECONDS if _is_marked(folder) else _LOCK_TIMEOUT_SECONDS
            if time.monotonic() > began + patience:
                return os.close(os.open(_MARK, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=folder))
            time.sleep(0.001)
