"""The test environment's host, which is production's without its threads and round trips."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from hibernate.api.resources import Pool, Resource
from hibernate.model.manifest import Manifest
from hibernate.runtime.process.clock import Clock
from hibernate.runtime.process.host import Host
from hibernate.storage.backend import Backend, cache_namespace
from hibernate.storage.gc import FLUSHES_PER_PRUNING
from hibernate.storage.stored_agent import CurrentHead
from hibernate.store.redis.cache import Cache, Release
from hibernate.store.redis.commit import Commit, Verdict
from hibernate.store.redis.commit_pipeline import CommitPipeline, Listener
from hibernate.store.redis.leasing import Grant

P = ParamSpec("P")
T = TypeVar("T")


class HeldCommits(CommitPipeline):
    """A pipeline that holds commits back until `deliver` is called.

    Nearly every wake flushes and ends before anyone could look, and then Redis never needs them.
    """

    def __init__(self, cache: Cache) -> None:
        super().__init__(cache, "")
        self._deliver_to = cache
        self._held: dict[str, list[tuple[Commit, Listener]]] = {}  # By lease.

    async def send(self, commit: Commit, listener: Listener) -> None:
        self._held.setdefault(commit.grant.lease, []).append((commit, listener))
        commit.answer(Verdict.SAVED)

    def deliver(self) -> None:
        """Send Redis all the commits that are held."""
        held, self._held = self._held, {}
        for commits in held.values():
            for commit, listener in commits:
                listener(self._deliver_to.commit(commit))

    def discard(self, lease: str) -> None:
        """Drop the commits of a wake that has ended."""
        self._held.pop(lease, None)


class KeptLeases(Cache):
    """A cache that keeps the lease of an agent which left only to be restored from its snapshot.

    A real worker would have run on with that agent, and so would have kept the lease too.
    """

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend.redis, cache_namespace(backend.keys))
        self._kept: dict[str, Grant] = {}  # By ref.

    def release(self, grant: Grant, rest: Release, **options: Any) -> None:
        is_in_store = options.get("cache_ms") is not None
        if (
            is_in_store
            and rest.state == "ready"
            and not (rest.wake_at_ms or grant.crashes or grant.handbacks)
        ):
            self._kept[grant.ref] = grant
        else:
            super().release(grant, rest, **options)

    def take_kept(self, ref: str) -> Grant | None:
        """Return a new grant for an agent whose lease was kept, or None if it was not.

        The lease gets a new name, since each wake numbers its versions from the start.
        """
        if (grant := self._kept.pop(ref, None)) is None:
            return None
        redis, (_, control, work) = self.scripts.redis, self.scripts.keys(ref)
        holder, inbox, urgent = redis.hmget(control, "lease", "inbox", "urgent")
        if holder != grant.lease.encode():  # It was erased meanwhile.
            return None
        redis.hset(control, "lease", lease := secrets.token_hex(8))
        redis.delete(work)
        return replace(
            grant,
            lease=lease,
            inbox=int(inbox or 0),
            urgent=int(urgent or 0),
            waited_ms=0,
            manifest=b"",
            chunks={},
        )


class WatchedPool(Pool):
    """A pool that knows which tasks are asking it for an async resource."""

    def __init__(self) -> None:
        super().__init__()
        self.askers: set[asyncio.Task[Any] | None] = set()

    async def get_async(self, resource: Resource[Any]) -> Any:
        self.askers.add(task := asyncio.current_task())
        try:
            return await super().get_async(resource)
        finally:
            self.askers.discard(task)


class VirtualHost(Host):
    """A host that unloads each agent at every snapshot, so that a test goes on only from what was saved."""

    leaves_at_every_snapshot = True
    shortest_sleep_seconds = 60  # The clock skips through those without being asked.
    cache: KeptLeases
    commits: HeldCommits
    resources: WatchedPool

    def __init__(self, backend: Backend, clock: Clock) -> None:
        # With a URL it commits to Redis as in production, and not straight to the store.
        super().__init__(replace(backend, redis_url="fakeredis://"), clock, enqueues=False, name=None)
        self.cache, self.commits = KeptLeases(backend), HeldCommits(backend.cache)
        self.resources = WatchedPool()

    def wants_record(self, head: CurrentHead, manifest: Manifest) -> bool:
        """Skip the record where the agent leaves only to be restored, as a worker would not flush there."""
        prunes = (head.head.generation + 1) % FLUSHES_PER_PRUNING == 0  # That needs a record.
        return prunes or manifest.state != "ready" or manifest.restarts != head.manifest.restarts

    async def io(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function on the loop itself, since the store and Redis are in memory."""
        await asyncio.sleep(0)
        return function(*args, **kwargs)
