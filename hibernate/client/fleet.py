"""Read all of an installation's agents, even with only the store key and no Redis."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from hibernate.errors import MissingKey
from hibernate.keys.keyring import Keys, check_keys, unlock
from hibernate.settings import Settings
from hibernate.storage.backend import Backend, open_to_read
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.objects.interface import Store
from hibernate.store.objects.url import open_store

A = TypeVar("A")
T = TypeVar("T")
Progress = Callable[[Sequence[str]], Iterable[str]]


_THREADS, _BATCH = 16, 64


@dataclass(frozen=True)
class Fleet:
    """The store and the keys of an installation, with its Redis if there is one to read."""

    settings: Settings
    store: Store
    keys: Keys
    backend: Backend | None  # None if there is no Redis to ask. Its keys may lack the vault's.
    progress: Progress = iter  # It wraps the refs whenever every head has to be read.

    @classmethod
    def of(cls, backend: Backend) -> "Fleet":
        return cls(backend.settings, backend.store, backend.keys, backend)

    @property
    def has_vault_key(self) -> bool:
        return self.keys.installation.vault is not None

    def agent(self, ref: str) -> StoredAgent:
        return StoredAgent(self.store, self.keys, ref)

    def map(self, read: Callable[[A], T | None], items: Iterable[A]) -> Iterator[T]:
        """Yield `read(item)` for each item in order, leaving out None. On S3, it reads a batch in threads."""
        if not self.settings.store_url.startswith("s3://"):  # Threads only slow a folder down.
            yield from filter(None, map(read, items))
            return
        remaining = iter(items)
        with ThreadPoolExecutor(_THREADS, thread_name_prefix="hibernate-list") as threads:
            while batch := list(itertools.islice(remaining, _BATCH)):
                yield from filter(None, threads.map(read, batch))


@contextlib.contextmanager
def open_fleet(settings: Settings, progress: Progress = iter) -> Iterator[Fleet | None]:
    """Yield the fleet, or None if the store is new. It creates nothing."""
    store = open_store(settings.store_url)
    keys = unlock(settings, store, read_only=True)
    if keys is None:
        yield None
        return
    with contextlib.suppress(MissingKey):
        keys = check_keys(settings, store) or keys
    with contextlib.ExitStack() as lifetime:
        yield Fleet(settings, store, keys, open_to_read(settings, store, keys, lifetime), progress)
