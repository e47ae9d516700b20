"""The soak's own Redis, which keeps the soak's clock."""

from pathlib import Path

from hibernate.errors import RedisUnavailable
from hibernate.store.redis.embedded import find_server
from hibernate.testing.harness.servers import RedisServer
from hibernate.testing.soak.shared_state import SharedState

SKIPPED_KEY = "soak:skipped-seconds"


def require_redis() -> None:
    """Raise `RedisUnavailable` unless a Redis server is installed."""
    if not find_server():
        raise RedisUnavailable(
            "A soak starts a Redis of its own, and no redis-server or valkey-server is on PATH. Install one: "
            "apt install redis-server, brew install redis, or conda install -c conda-forge redis-server."
        )


class SoakRedis(RedisServer):
    """A Redis that keeps only what `save` wrote when it is killed.

    The product reaches it through the relay, which lets nothing by until the clock is set.
    """

    def __init__(self, folder: Path, group: int, shared: SharedState, password: str) -> None:
        super().__init__(folder, "--appendonly", "no", password=password, group=group)
        self._shared = shared

    def start(self) -> None:
        super().start()
        self.client.set(SKIPPED_KEY, self._shared.least_skipped)
        self._shared.redis_port = self.port

    def kill(self) -> None:
        self._shared.redis_port = 0
        super().kill()

    def save(self) -> None:
        """Write the data that Redis will have when it next starts."""
        self.client.save()

    def empty(self) -> None:
        """Delete everything but the clock."""
        with self.client.pipeline() as transaction:
            transaction.flushall().set(SKIPPED_KEY, self._shared.least_skipped).execute()
