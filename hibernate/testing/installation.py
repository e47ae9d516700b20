"""An installation in memory, whose Redis has a clock that moves only when it is set."""

from contextlib import ExitStack
from typing import Any

import fakeredis
from pydantic import SecretStr

from hibernate.keys.generation import generate_keys
from hibernate.keys.keyring import unlock
from hibernate.runtime.process.clock import Clock
from hibernate.settings import Settings
from hibernate.storage.backend import Backend, open_cache
from hibernate.storage.simulation import Simulation
from hibernate.testing.memory_store import MemoryStore

_TIME_KEY = "virtual-time"


class VirtualRedis(fakeredis.FakeRedis):
    """A Redis in this process, whose clock stands still until `set_time` is called."""

    def __init__(self, now_ms: int) -> None:
        super().__init__(server=fakeredis.FakeServer())
        self.set_time(now_ms)

    def set_time(self, now_ms: int) -> None:
        self.now_ms = now_ms
        self.hset(_TIME_KEY, mapping=dict(zip(("s", "us"), self.time(), strict=True)))

    def time(self) -> tuple[int, int]:  # type: ignore[override]
        return divmod(self.now_ms * 1000, 10**6)

    def register_script(self, script: Any) -> Any:
        """Register the script, changed so that it reads the virtual time."""
        return super().register_script(
            script.replace("redis.call('TIME')", f"redis.call('HMGET', '{_TIME_KEY}', 's', 'us')")
        )


class VirtualClock(Clock):
    """A worker's clock that reads the virtual time, and so is exact."""

    def __init__(self, redis: VirtualRedis) -> None:
        self._redis = redis

    def now_ms(self) -> int:
        return self._redis.now_ms

    at_most_ms = now_ms

    def observe(self, redis_ms: int, *, asked_at: float) -> None:
        pass


def open_in_memory(redis: VirtualRedis, store: MemoryStore, simulation: Simulation) -> Backend:
    """Return a backend with new keys and default settings, whose agents never linger."""
    store_key, vault_key = map(SecretStr, generate_keys().values())
    # Not `Settings()`, which would read the environment, and might find production there.
    settings = Settings.model_construct(store_key=store_key, vault_key=vault_key, linger_seconds=0)
    keys = unlock(settings, store, read_only=False)
    assert keys is not None
    return Backend(
        settings, store, keys, redis, open_cache(redis, keys), "", ExitStack(), simulation=simulation
    )
