"""Open the store and Redis that the settings name."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from redis import Redis

from hibernate import log
from hibernate.errors import BadSetting, NewerFormat, RedisUnavailable, UnreadableState
from hibernate.keys.keyring import Keys, unlock
from hibernate.model.head import NO_QUEUE, Summary, Tombstone
from hibernate.model.manifest import ENDED, Manifest
from hibernate.settings import HOME, Settings, load_settings
from hibernate.storage.lost_heads import LostHead, read_or_miss, reason_for
from hibernate.storage.pairing import Pairing
from hibernate.storage.simulation import Simulation
from hibernate.storage.sleep_sites import index_sites
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.objects.interface import Store
from hibernate.store.objects.url import open_store
from hibernate.store.redis import connection, embedded
from hibernate.store.redis.cache import Cache, Release
from hibernate.store.redis.index import Card, site_words
from hibernate.store.redis.pairing import PairingKeys

NAME_PLACE = "index/name"


class Load(NamedTuple):
    """What one worker process is doing."""

    in_memory: int = 0
    running: int = 0  # Those that have one of its places.
    wakes: int = 0  # Since it started.
    store_lag_seconds: float = 0  # The age of its oldest change that the store lacks.


@dataclass
class Backend:
    """An open installation: its settings, store, keys and Redis."""

    settings: Settings
    store: Store
    keys: Keys
    redis: Redis
    cache: Cache
    redis_url: str = field(repr=False)  # Empty if Redis is in this process.
    _lifetime: ExitStack
    pairing: Pairing | None = None  # A test environment, which makes its own store and Redis, needs none.
    simulation: Simulation | None = None  # Only a test environment has one.
    store_problem: str | None = None  # Why this worker cannot use the store, for its heartbeat.
    load: Callable[[], Load] = Load  # A worker sets it, for its heartbeat and its metrics.

    @property
    def in_process(self) -> bool:
        """True if Redis is a stand-in that other processes cannot see, and that dies with this one."""
        return not self.redis_url

    @property
    def refusal(self) -> BadSetting | None:
        """The reason why this process has to stop, if it lacks a new key or the store has another Redis."""
        return self.keys.refusal or (self.pairing.refusal if self.pairing else None)

    def raise_if_refused(self) -> None:
        if refusal := self.refusal:
            raise type(refusal)(*refusal.args)

    def check_pairing(self) -> None:
        """Raise `BadSetting` if the store has moved to another Redis. Call this before a client's change."""
        if self.pairing:
            self.pairing.check()

    def serving(self) -> AbstractContextManager[None]:
        """Return a context manager for the time in which this process runs agents on the store."""
        return self.pairing.serving() if self.pairing else nullcontext()

    def agent(self, ref: str) -> StoredAgent:
        return StoredAgent(self.store, self.keys, ref)

    def track(self, ref: str, *, enqueue: bool = True) -> None:
        """Tell Redis what the store knows of an agent. This needs only the store key."""
        try:
            summary = self.read_or_report(ref)
        except LostHead:
            return
        except NewerFormat:
            self._track_newer(ref, enqueue)
            return
        if isinstance(summary, Tombstone):
            self.cache.forget(ref)
        elif summary and summary.is_log:
            self._track_log(ref, summary)
        elif summary:
            rest, is_closed = (
                release_of(summary)._replace(sites=site_words(index_sites(self.keys, summary))),
                summary.state in ENDED and not (summary.ending or summary.pinned),
            )
            if rest.state == "hibernated" and summary.is_in_line:
                rest = rest._replace(state="running")  # If Redis has forgotten it, it has to join again.
            inbox = rest.seen if is_closed else self.agent(ref).inbox.count(rest.seen)
            card = _card(self.keys, summary.agent, summary.started_at_ms, summary.tag_digests)
            self.cache.track(ref, rest, queue=summary.queue, inbox=inbox, enqueue=enqueue, card=card)
            if since_ms := summary.asking_since_ms:
                self.cache.approvals.set(ref, since_ms)

    def _track_log(self, ref: str, summary: Summary) -> None:
        """List a framework's thread or session in the index alone, so that no worker is ever given it."""
        if self.cache.state(ref):  # It was reported as damaged, and has been mended.
            self.cache.forget(ref)
        card = _card(self.keys, summary.agent, summary.started_at_ms, summary.tag_digests)
        card = card._replace(is_log=True)
        self.cache.track(ref, Release("completed"), queue=NO_QUEUE, inbox=0, enqueue=False, card=card)

    def _track_newer(self, ref: str, enqueue: bool) -> None:
        """Queue an agent in a newer format for a newer worker, since only that can tell what it waits for."""
        stored = self.agent(ref)
        outline = stored.read_outline()
        if outline is None or outline.emptied is not None or outline.queue == NO_QUEUE:
            self.cache.forget(ref)
            return
        card = _card(self.keys, outline.agent, outline.started_at_ms, outline.tag_digests)
        queue, inbox = outline.queue or self.settings.queue, stored.inbox.count(self.cache.inbox(ref))
        self.cache.track(
            ref, Release("ready", has_reason=True), queue=queue, inbox=inbox, enqueue=enqueue, card=card
        )

    def read_or_report(self, ref: str) -> Summary | Tombstone | None:
        """Return an agent's summary or tombstone, or None if there never was such an agent.

        A lost or unreadable head is reported, and its error is raised.
        """
        try:
            return read_or_miss(self.agent(ref), self.cache)
        except UnreadableState as error:
            self.report(ref, error)
            raise

    def report(self, ref: str, error: UnreadableState) -> None:
        """Bring an agent to `needs_attention`, in Redis only: the store stays exactly as it is."""
        if isinstance(error, NewerFormat):  # A newer release can read it, so it is not damaged.
            return
        note = self.agent(ref).seal("note", reason_for(error).encode())
        self.cache.report(ref, note, _card(self.keys, "", 0, []))

    def close(self) -> None:
        self._lifetime.close()


_overrides: list[Backend] = []


@contextmanager
def override_backend(backend: Backend) -> Iterator[None]:
    """Make this whole process use `backend`, whatever the settings say, until the block ends.

    This is a seam for `hibernate.testing`. If blocks overlap, the one that began last applies.
    """
    _overrides.append(backend)
    try:
        yield
    finally:
        _overrides[:] = [other for other in _overrides if other is not backend]


def backend_override() -> Backend | None:
    """Return the backend that a test environment or a soak has put in place of the settings', if any."""
    return next(reversed(_overrides), None)


def name_digest(keys: Keys, name: str) -> str:
    """Return the keyed hash by which Redis's index knows an agent's name."""
    return keys.naming.digest(f"agent {name!a}")


def _card(keys: Keys, name: str, started_at_ms: int, tag_digests: list[str]) -> Card:
    """Return an agent's entry for Redis's index."""
    sealed = keys.store.seal(name.encode(errors="surrogatepass"), NAME_PLACE)
    return Card(started_at_ms, name_digest(keys, name), sealed, tag_digests)


def release_of(head: Manifest | Summary) -> Release:
    """Return what Redis has to know of an agent that is as its head says."""
    state = "running" if head.pinned else head.state
    wake_at_ms = head.wake_at_ms if state in ("hibernated", "paused") else None
    alerts = bool(head.ending and (head.ending.unread or state == "failed"))
    seen = head.ending.inbox if head.ending else head.inbox_seen
    has_reason = bool(head.reason or head.exported or alerts)
    return Release(state, wake_at_ms, head.listens, seen, head.version.tag, has_reason, alerts)


def has_redis_server(settings: Settings) -> bool:
    """Tell whether a Redis is named, or a server is installed from which to start a private one."""
    return bool(settings.redis_url or embedded.find_server())


def has_redis_to_read(settings: Settings) -> bool:
    """Tell whether a Redis is named, or this folder has had a private one."""
    return bool(settings.redis_url) or (has_redis_server(settings) and (HOME / "redis").exists())


def require_redis_server(settings: Settings) -> None:
    if not has_redis_server(settings):
        raise RedisUnavailable(f"This needs a Redis server, and none is on PATH: {embedded.HOW_TO_INSTALL}.")


def open_backend(
    settings: Settings | None = None, preflight: Callable[[Backend], None] | None = None
) -> Backend:
    """Open the store and Redis, and pair them if they are new.

    `preflight` may refuse the servers, before either is tied to the other.
    """
    if override := backend_override():
        return replace(override, _lifetime=ExitStack())
    settings = settings or load_settings()
    store = open_store(settings.store_url)
    with ExitStack() as lifetime:
        redis, url = open_redis(settings, lifetime)
        keys = unlock(settings, store, read_only=False)
        assert keys is not None
        backend = Backend(settings, store, keys, redis, open_cache(redis, keys), url, lifetime)
        if preflight:
            preflight(backend)
        backend.pairing = open_pairing(settings, store, keys, backend.cache, in_process=backend.in_process)
        backend.check_pairing()
        return replace(backend, _lifetime=lifetime.pop_all())


def open_pairing(
    settings: Settings, store: Store, keys: Keys, cache: Cache, *, in_process: bool = False
) -> Pairing:
    fingerprints = keys.installation.store.fingerprints
    return Pairing(settings, store, PairingKeys(cache.scripts), fingerprints, in_process=in_process)


def refuse_second_store(settings: Settings, store: Store, keys: Keys) -> None:
    """Raise `BadSetting` if the named Redis answers and belongs to another store.

    This is for code that needs no Redis itself.
    """
    if settings.redis_url:
        with ExitStack() as lifetime, suppress(RedisUnavailable):
            cache = open_cache(open_redis(settings, lifetime)[0], keys)
            open_pairing(settings, store, keys, cache).refuse_second_store()


def open_to_read(settings: Settings, store: Store, keys: Keys, lifetime: ExitStack) -> Backend | None:
    """Return a backend that claims nothing, or None if there is no Redis that goes with this store."""
    if not has_redis_to_read(settings):
        return None
    try:
        redis, url = open_redis(settings, lifetime)
        backend = Backend(settings, store, keys, redis, open_cache(redis, keys), url, lifetime)
        if (mismatch := open_pairing(settings, store, keys, backend.cache).mismatch()) is None:
            return backend
        say_store_only(mismatch)
    except RedisUnavailable as error:
        say_store_only(error)
    return None


def say_store_only(error: RedisUnavailable | BadSetting) -> None:
    """Warn that Redis cannot be used, so that only the store is read."""
    log.warning("store_only", "%(why)s Showing what the store has.", why=str(error), error=error)


def open_redis(settings: Settings, lifetime: ExitStack) -> tuple[Redis, str]:
    """Connect to Redis, and return the client and its URL. The URL is empty if Redis is in this process."""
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
    return Cache(redis, cache_namespace(keys))


def cache_namespace(keys: Keys) -> str:
    """Return the store's namespace in Redis. With its own, a new store inherits no earlier one's timers."""
    return keys.naming.digest("")[:8]


@functools.cache
def _say_in_process() -> None:
    log.warning(
        "no_redis",
        "hibernate: no redis-server on PATH, so agents run in one process on fakeredis (still crash-safe).",
    )
