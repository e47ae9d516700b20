"""A store in a local folder, shared safely by the processes of one machine.

It uses bare descriptors and strings, since pathlib, tempfile and `open` took a tenth of a wake.
"""

import errno
import fcntl
import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hibernate import observing
from hibernate.errors import BadSetting, StoreUnavailable
from hibernate.store.objects.interface import Stored

_LOCK_TIMEOUT_SECONDS = 5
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
                temporary = _write_synced(descriptor, name, data)
                try:
                    _lock(descriptor)
                    current = self.get(key)
                    if matches := (current.etag if current else None) == replacing:
                        _move(descriptor, temporary, name, data)
                        temporary = ""
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                finally:
                    if temporary:
                        _unlink(descriptor, temporary)
                sync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._unavailable(error) from error
        return _etag(data) if matches or (current and current.data == data) else None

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


def _move(folder: int, temporary: str, name: str, data: bytes) -> None:
    """Rename the temporary file into place, writing it again if it has been deleted."""
    while True:
        try:
            return os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except FileNotFoundError:  # A clean-up took the file for a killed writer's.
            temporary = _write_synced(folder, name, data)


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


def _lock(folder: int) -> None:
    """Lock a folder for one compare and rename. The wait is bounded, since the holder may be frozen."""
    give_up = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while True:
        try:
            return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > give_up:
                raise TimeoutError("another process holds its lock") from None
            time.sleep(0.001)
