"""A store in a local folder, shared safely by the processes of one machine."""

import fcntl
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hibernate.errors import BadSetting, StoreUnavailable
from hibernate.store.interface import Stored

_LOCK_PATIENCE_SECONDS = 5
_TEMPORARY, _ABANDONED_SECONDS = ".writing-", 3600


class FolderStore:
    def __init__(self, url: str) -> None:
        path = url.removeprefix("file://")
        if "://" in path:
            raise BadSetting("HIBERNATE_STORE_URL must be s3://bucket/prefix, or the path of a folder.")
        self._root = Path(path).expanduser().absolute()

    def get(self, key: str) -> Stored | None:
        data = self.get_range(key, 0, -1)
        return None if data is None else Stored(data, _etag(data))

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        with self._reporting():
            try:
                with open(self._root / key, "rb") as file:
                    file.seek(start)
                    return file.read(size)
            except FileNotFoundError:
                return None

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        path = self._root / key
        with self._reporting():
            _make_folder(path.parent)
            with _synced_file(path.parent, data) as temporary, _opened(path.parent) as folder:
                _lock(folder)
                current = self.get(key)
                matches = (current.etag if current else None) == replacing
                if matches:
                    os.replace(temporary, path)
                fcntl.flock(folder, fcntl.LOCK_UN)
                os.fsync(folder)
        return _etag(data) if matches or (current and current.data == data) else None

    def delete(self, key: str) -> None:
        with self._reporting():
            (self._root / key).unlink(missing_ok=True)

    def children(self, folder: str, *, after: str = "") -> Iterator[str]:
        with self._reporting():
            path = self._root / folder
            names = os.listdir(path) if path.exists() else []
        for name in names:
            if name.startswith(_TEMPORARY):
                _delete_if_abandoned(path / name)
        return iter(sorted(name for name in names if name > after and not name.startswith(".")))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot use the store folder {self._root}: {error.strerror or error}. "
                "Check HIBERNATE_STORE_URL, the folder's permissions and the free space."
            ) from error


def _etag(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        with _opened(path.parent) as parent:
            os.fsync(parent)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _synced_file(folder: Path, data: bytes) -> Iterator[str]:
    descriptor, name = tempfile.mkstemp(dir=folder, prefix=_TEMPORARY)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        yield name
    finally:
        Path(name).unlink(missing_ok=True)


def _delete_if_abandoned(temporary: Path) -> None:
    """Its writer was killed. One that was only frozen fails, and tries again."""
    with suppress(OSError):
        if temporary.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
            temporary.unlink()


def _lock(folder: int) -> None:
    """Held for a compare and a rename. Bounded, because its holder might be a frozen process."""
    give_up = time.monotonic() + _LOCK_PATIENCE_SECONDS
    while True:
        try:
            return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > give_up:
                raise TimeoutError("another process holds its lock") from None
            time.sleep(0.001)
