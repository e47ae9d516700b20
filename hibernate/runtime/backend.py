"""Open the store and Redis that the settings name."""

import functools
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from redis import Redis

from hibernate import log
from hibernate.errors import RedisUnavailable, UnreadableState
from hibernate.runtime.keys import Keys, unlock
from hibernate.runtime.storage.losses import LostHead, read_or_miss, reason_for
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.settings import HOME, Settings, load_settings
from hibernate.snapshot.manifest import Manifest, Summary, Tombstone
from hibernate.store import connection, embedded
from hibernate.store.cache import Cache, Rest
from hibernate.store.index import Card
from hibernate.store.interface import Store, open_store

NAME_PLACE = "index/name"


@dataclass
class Backend:
    settings: Settings
    store: Store
    keys: Keys
    redis: Redis
    cache: Cache
    redis_url: str = field(repr=False)  # Empty if Redis is in this process.
    _lifetime: ExitStack

    @property
    def in_process(self) -> bool:
        """Whether Redis is a stand-in that other processes cannot see, and that dies with this one."""
        return not self.redis_url

    def agent(self, ref: str) -> StoredAgent:
        return StoredAgent(self.store, self.keys, ref)

    def track(self, ref: str, *, enqueue: bool = True) -> None:
        """Tell Redis what the store knows of an agent. Needs only the store key."""
        summary = None
        with suppress(LostHead):
            summary = self.read_or_report(ref)
        if isinstance(summary, Tombstone) or (summary and summary.is_logbook):
            self.cache.forget(ref)
        elif summary:
            inbox = self.agent(ref).count_messages(summary.inbox_seen)
            card = _card(self.keys, summary.agent, summary.started_at_ms, summary.tag_digests)
            self.cache.track(
                ref, rest_of(summary), queue=summary.queue, inbox=inbox, enqueue=enqueue, card=card
            )

    def read_or_report(self, ref: str) -> Summary | Tombstone | None:
        """None if there never was such an agent. A lost or unreadable head is reported, and raises."""
        try:
            return read_or_miss(self.agent(ref), self.cache)
        except UnreadableState as error:
            self.report(ref, error)
            raise

    def report(self, ref: str, error: UnreadableState) -> None:
        """Bring an agent to `needs_attention`, in Redis only: the store stays exactly as it is."""
        note = self.agent(ref).seal("note", reason_for(error).encode())
        self.cache.report(ref, note, _card(self.keys, "", 0, []))

    def close(self) -> None:
        self._lifetime.close()


# While a test environment is open, every client in the process uses its backend.
stand_ins: list[Backend] = []


def name_digest(keys: Keys, name: str) -> str:
    return keys.naming.digest(f"agent {name!a}")


def _card(keys: Keys, name: str, started_at_ms: int, tag_digests: list[str]) -> Card:
    sealed = keys.store.seal(name.encode(errors="surrogatepass"), NAME_PLACE)
    return Card(started_at_ms, name_digest(keys, name), sealed, tag_digests)


def rest_of(head: Manifest | Summary) -> Rest:
    """What Redis has to know of an agent that is as its head says."""
    state = "running" if head.pinned else head.state
    wake_at_ms = head.wake_at_ms if state in ("hibernated", "paused") else None
    return Rest(
        state, wake_at_ms, head.listens, head.inbox_seen, head.version.tag, bool(head.reason or head.exported)
    )


def has_redis_server(settings: Settings) -> bool:
    return bool(settings.redis_url or embedded.find_server())


def has_redis_to_read(settings: Settings) -> bool:
    """One is named, or this folder has had a private one."""
    return bool(settings.redis_url) or (has_redis_server(settings) and (HOME / "redis").exists())


def require_redis_server(settings: Settings) -> None:
    if not has_redis_server(settings):
        raise RedisUnavailable(f"This needs a Redis server, and none is on PATH: {embedded.HOW_TO_INSTALL}.")


def open_backend(settings: Settings | None = None) -> Backend:
    if stand_ins:
        return replace(stand_ins[-1], _lifetime=ExitStack())
    settings = settings or load_settings()
    store = open_store(settings.store_url)
    with ExitStack() as lifetime:
        redis, url = open_redis(settings, lifetime)
        keys = unlock(settings, store, read_only=False)
        assert keys is not None
        return Backend(settings, store, keys, redis, open_cache(redis, keys), url, lifetime.pop_all())


def open_redis(settings: Settings, lifetime: ExitStack) -> tuple[Redis, str]:
    """With its URL, unless it is in this process."""
    if settings.redis_url:
        url = settings.redis_url.get_secret_value()
    elif program := embedded.find_server():
        url = embedded.private_redis(HOME.absolute(), program, lifetime)
    else:
        _say_in_process()
        return embedded.in_process_redis(HOME.absolute()), ""
    redis = connection.connect(url)
    lifetime.callback(redis.close)
    with connection.reporting():
        redis.ping()
    return redis, url


def open_cache(redis: Redis, keys: Keys) -> Cache:
    # A namespace for each store, so that one which is replaced does not inherit the last one's timers.
    return Cache(redis, keys.naming.digest("")[:8])


@functools.cache
def _say_in_process() -> None:
    log.warning(
        "no_redis",
        "hibernate: no redis-server on PATH, so agents run in one process on fakeredis (still crash-safe).",
    )
