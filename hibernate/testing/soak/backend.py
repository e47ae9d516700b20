"""The backend of a process that takes part in a soak: Redis on the soak's clock, and a store that fails."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar

import redis

from hibernate.errors import StoreUnavailable
from hibernate.keys.keyring import unlock
from hibernate.settings import load_settings
from hibernate.storage.backend import Backend, open_cache
from hibernate.store.objects.interface import Store, Stored
from hibernate.store.objects.url import open_store
from hibernate.store.redis.connection import connect
from hibernate.testing.soak.servers import SKIPPED_KEY
from hibernate.testing.soak.shared_state import SharedState

T = TypeVar("T")

_TIME = "redis.call('TIME')"
_SKIPPED_TIME = f"(function(t) return {{t[1] + redis.call('GET', '{SKIPPED_KEY}'), t[2]}} end)({_TIME})"


class SkippingRedis(redis.Redis):
    """A Redis client that adds the skipped seconds to Redis's time, from which the product takes its own."""

    def time(self) -> tuple[int, int]:  # type: ignore[override]
        with self.pipeline() as transaction:
            transaction.time()
            transaction.get(SKIPPED_KEY)
            (seconds, microseconds), skipped = transaction.execute()
        return seconds + int(skipped), microseconds

    def register_script(self, script: Any) -> Any:
        return super().register_script(script.replace(_TIME, _SKIPPED_TIME))


class FaultyStore:
    """A store that is down, slow or loses replies when the shared state says so.

    `trap` is called before and after each request.
    """

    def __init__(self, store: Store, shared: SharedState, trap: Callable[[], None]) -> None:
        self._store, self._shared, self._trap = store, shared, trap

    def get(self, key: str) -> Stored | None:
        return self._ask(lambda: self._store.get(key))

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        return self._ask(lambda: self._store.get_range(key, start, size))

    def put(self, key: str, data: bytes, *, replacing: str | None) -> str | None:
        return self._ask(lambda: self._store.put(key, data, replacing=replacing))

    def delete(self, key: str) -> None:
        self._ask(lambda: self._store.delete(key))

    def delete_history(self, prefix: str) -> None:
        self._ask(lambda: self._store.delete_history(prefix))

    def children(self, folder: str, *, after: str = "") -> Iterator[str]:
        return iter(self._ask(lambda: list(self._store.children(folder, after=after))))

    def _ask(self, request: Callable[[], T]) -> T:
        shared = self._shared
        if shared.store_is_down:
            raise StoreUnavailable("The soak has taken the store down.")
        self._trap()
        if shared.store_delay_seconds:
            time.sleep(random.uniform(0, shared.store_delay_seconds))
        answer = request()
        self._trap()
        if random.random() < shared.store_loss:
            shared.lost_replies += 1
            raise StoreUnavailable("The soak has lost the store's reply.")
        return answer


def open_soak_backend(shared: SharedState, trap: Callable[[], None] = lambda: None) -> Backend:
    """Open the backend that the settings name, with the soak's clock and a store that can fail."""
    settings = load_settings()
    assert settings.redis_url is not None
    url, store = (
        settings.redis_url.get_secret_value(),
        FaultyStore(open_store(settings.store_url), shared, trap),
    )
    keys = unlock(settings, store, read_only=False)
    assert keys is not None
    lifetime = ExitStack()
    skipping = SkippingRedis(connection_pool=lifetime.enter_context(connect(url)).connection_pool)
    return Backend(settings, store, keys, skipping, open_cache(skipping, keys), url, lifetime)
