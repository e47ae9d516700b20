"""A store that lasts as long as one test."""

import hashlib
import threading
from collections.abc import Iterator

from hibernate import observing
from hibernate.errors import WrongState
from hibernate.store.objects.interface import Stored


class MemoryStore:
    """A `Store` in a dict, which refuses to be used once it is closed."""

    def __init__(self) -> None:
        self._objects: dict[str, Stored] = {}
        self._folders: dict[str, set[str]] = {}  # So that a listing costs only what it finds.
        self._lock = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True

    def refuse_if_closed(self) -> None:
        """Raise `WrongState` if the test has ended.

        A client that an application has cached would otherwise start agents that nothing runs.
        """
        if self._is_closed:
            raise WrongState(
                "This belongs to a test environment that is closed. Make a new Client in each test, "
                "and clear any that your code has cached."
            )

    def get(self, key: str) -> Stored | None:
        self.refuse_if_closed()
        return self._objects.get(key)

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        found = self.get(key)
        return found.data[start : start + size] if found else None

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        observing.wrote("store", len(data))
        new = Stored(bytes(data), hashlib.sha256(data).hexdigest())
        with self._lock:
            current = self.get(key)
            if current != new and (current.etag if current else None) != replacing:
                return None
            self._objects[key] = new
            while key:
                key, _, name = key.rpartition("/")
                self._folders.setdefault(key, set()).add(name)
        return new.etag

    def delete(self, key: str) -> None:
        with self._lock:
            self._objects.pop(key, None)
            while key and key not in self._objects and not self._folders.get(key):
                key, _, name = key.rpartition("/")
                self._folders.get(key, set()).discard(name)

    def delete_history(self, prefix: str) -> None:
        """Do nothing, since this store keeps no old versions."""

    def children(self, folder: str, *, after: str = "") -> Iterator[str]:
        self.refuse_if_closed()
        with self._lock:
            return iter(sorted(name for name in self._folders.get(folder, ()) if name > after))
