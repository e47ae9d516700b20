"""The lease holder's copy of an agent: committed to Redis at each boundary, and flushed to the store."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from hibernate import log, observing
from hibernate.errors import CorruptState, RedisFull, RedisUnavailable, Unavailable
from hibernate.model.manifest import ENDED, Manifest, Published, Version
from hibernate.runtime.process.host import Host, backoff
from hibernate.runtime.process.leases import Lease, LeaseLost
from hibernate.runtime.state.group_commit import GroupCommit, InOrder
from hibernate.runtime.state.redis_copy import RedisCopy
from hibernate.snapshot.chunks import number_of
from hibernate.snapshot.parcels import Parcel, bundle, open_single
from hibernate.snapshot.skeleton import Draft
from hibernate.snapshot.snapshots import Saved, Snapshots
from hibernate.storage.chunk_set import ChunkSet, Pending
from hibernate.storage.flush import Flush
from hibernate.storage.gc import Cleaner
from hibernate.storage.records.record import Recorder
from hibernate.storage.records.source import RecordSource
from hibernate.storage.records.trail import extended
from hibernate.storage.stored_agent import CurrentHead, StoredAgent, newer_manifest
from hibernate.store.redis.commit import Commit, Rest, Verdict

_QUICK_BYTES = 2**17  # Up to this much is sealed on the event loop.
_BULK_BYTES = 4 * 2**20  # More than this goes straight to the store.
_FLUSH_SOON_BYTES, _FLUSH_NOW_BYTES = 8 * 2**20, 32 * 2**20
_LAST_TRY_SECONDS = 2
_LATER_SECONDS = 0.05
_BYTES_OF_ANY_AGENT = 64_000


class WorkingCopy:
    """An agent's manifest and chunks in memory.

    Change `manifest` and add chunks on the event loop. Then `commit` or `flush` saves all of it.
    """

    def __init__(
        self,
        host: Host,
        lease: Lease,
        stored: StoredAgent,
        head: CurrentHead,
        record_source: Callable[[], RecordSource | None],
    ) -> None:
        """Read the copy from Redis or the store, which blocks. Flushes ask `record_source` what to record."""
        self.host, self._lease, self._grant = host, lease, lease.grant
        self.stored, self.head = stored, head
        self._redis = RedisCopy(host.cache, self._grant)
        self.chunks = ChunkSet(stored, head.head.packs, self._grant.lease, self._redis, head.head.copies)
        self.snapshots = Snapshots()
        self.manifest, self._saved = self._from_redis() or self._from_head()
        self.chunks.count = self.manifest.chunk_count
        self.unflushed_since = None if self.manifest.version == head.manifest.version else time.monotonic()
        self.record_source = record_source
        self.recorder = Recorder(self.chunks, head.head)
        self._version = self._last_sent = self._flushed = 0
        self._tidy_at = 64
        self._unfinished: tuple[Flush, int] | None = None  # With its version.
        self.has_shown = False  # A person may have acted on something that it did since the last flush began.
        self.to_publish: dict[str, Parcel] = {}  # Since the last boundary. Any thread may add to it.
        self.is_resting_unflushed = False  # While it is hibernated, its commits say so to readers.
        self.commit_due_at = math.inf
        # Roughly the most memory that it has taken, since a frame may still hold a discarded result.
        self.estimated_bytes = 0
        self._flush_lock = asyncio.Lock()
        self._flushes: set[asyncio.Task[None]] = set()
        self.calls_in_flight: set[str] = set()  # They have begun, and the manifest lacks their outcomes.
        self.group = GroupCommit(self._commit_now, self._count_open)
        self.intents = InOrder()  # So that effects begin in the order of their calls.
        self.asking_limits = asyncio.Lock()
        self._may_be_listed = bool(head.manifest.asking_since_ms)
        self.has_many_tasks: Callable[[], bool] = lambda: False  # If so, its boundaries share commits.
        self.passing_on = asyncio.Lock()  # Held while a cancel is sent to the agent's children.
        # The last holder did not let go, and may be only frozen.
        self.may_have_rival = bool(self._grant.crashes) or "running" in (
            head.manifest.state,
            self.manifest.state,
        )
        self.cleaner = Cleaner(stored, self.chunks.packs, host.threads, may_have_orphans=self.may_have_rival)

    @property
    def saved(self) -> Saved:
        """The snapshot that was loaded. Damage is raised only here, so a damaged agent still obeys orders."""
        if isinstance(self._saved, CorruptState):
            raise self._saved
        return self._saved

    def _from_head(self) -> tuple[Manifest, Saved | CorruptState]:
        manifest = self.head.manifest.clone()
        try:
            return manifest, self.snapshots.read(self.chunks, manifest.snapshot)
        except CorruptState as damage:
            return manifest, damage

    def _from_redis(self) -> tuple[Manifest, Saved] | None:
        flushed = self.head.manifest
        manifest = newer_manifest(self.stored, self._grant.manifest, flushed)
        if manifest is None or manifest.state in ENDED:
            return None
        try:
            self._take_unflushed(manifest.chunks())
            saved = self.snapshots.read(self.chunks, manifest.snapshot)
            self._take_unflushed(set(self.snapshots.uses))
        except CorruptState:
            log.warning(
                "redis_copy_damaged",
                "Redis's copy of agent %(ref)s is incomplete or damaged; using the store's.",
                ref=self.stored.ref,
            )
            self.chunks.forget(list(self.chunks.pending))
            return None
        intents = {(call.id, call.begin_by_ms) for call in flushed.calls.values()}
        for call in manifest.calls.values():
            # An effect waits for its intent to reach the head. One that is not there never began, and now
            # never will: this worker replaces the head before it acts, which fences the last one out.
            if call.effect != "read" and call.begin_by_ms and (call.id, call.begin_by_ms) not in intents:
                call.begin_by_ms, call.attempt = None, call.attempt - 1
        return manifest, saved

    def _take_unflushed(self, names: set[str]) -> None:
        first = self.head.manifest.chunk_count
        while wanted := [
            name for name in names if number_of(name) >= first and name not in self.chunks.pending
        ]:
            found, names = self._redis.read(wanted), set()
            for name in wanted:
                sealed = found.get(name, b"")
                data, children = self.stored.open_chunk(name, sealed)
                self.chunks.hold(Pending(name, children, len(data), sealed))
                self._redis.offer(name, sealed, children, came_from_it=True)
                names.update(children)

    def add(self, kind: str, parcel: Parcel) -> str:
        """Keep a value as a chunk of this kind, and return the chunk's name."""
        return self.chunks.keep(bundle(kind, [parcel]))

    async def read(self, name: str) -> Parcel:
        return await self.host.io(open_single, self.chunks.ref(name))

    def note(self, event: str, *, at_ms: int | None = None, **details: Any) -> None:
        """Add an entry to the audit trail. It is saved with the next commit."""
        at_ms = at_ms or self.host.clock.now_ms()
        self.manifest.trail = extended(self.manifest.trail, self.chunks, at_ms, event, **details)

    def replace_snapshot(self, draft: Draft) -> None:
        self.manifest.snapshot = self.snapshots.save(self.chunks, draft)
        self.manifest.ended_waits = {}
        self.save_published()
        self._estimate_memory()

    def save_published(self) -> None:
        """Put what the agent has published since its last boundary in the manifest."""
        for name in list(self.to_publish):
            value = Published(self.add("published", self.to_publish.pop(name)))
            self.manifest.published, self.has_shown = self.manifest.published | {name: value}, True

    @property
    def is_ahead(self) -> bool:
        """True if there are changes that the store lacks."""
        return bool(self.unflushed_since or self.chunks.pending)

    def store_lag_seconds(self) -> float:
        """Return the age of the oldest change that the store lacks. Any thread may call this."""
        return time.monotonic() - since if (since := self.unflushed_since) else 0

    def seconds_to_flush(self) -> float:
        if self.unflushed_since is None:
            return math.inf
        return self.unflushed_since + self.host.settings.store_lag_seconds - time.monotonic()

    @property
    def should_flush_soon(self) -> bool:
        return self.chunks.pending_bytes > _FLUSH_SOON_BYTES

    @property
    def may_rest_unflushed(self) -> bool:
        """True if the agent is back at the head's wait, and has done nothing that anyone could act on.

        Losing Redis then only makes it take its signals again, and repeat its reads.
        """
        now, then = self.manifest, self.head.manifest
        is_back = then.state == "hibernated" and (now.waiting_for, now.location) == (
            then.waiting_for,
            then.location,
        )
        asks = now.calls or then.calls or now.interrupts or then.interrupts
        is_due = self.has_shown or self._flush_lock.locked() or self._needs_the_store()
        return is_back and not (asks or is_due or then.pinned or then.reason)

    def unwanted_in_redis(self) -> set[str]:
        return self._redis.take_dropped()

    async def commit(self) -> None:
        """Save all changes to Redis or, where Redis will not do, to the store."""
        await (self.group.join() if self._is_crowded() else self._commit_now())

    async def _commit_now(self) -> None:
        if not await self._commit_to_redis():
            await self.flush()

    def _is_crowded(self) -> bool:
        return self.has_many_tasks() or self.group.is_busy

    def _count_open(self) -> int:
        return len(self.manifest.calls) + len(self.manifest.waits) + len(self.manifest.raised)

    async def commit_without_waiting(self) -> None:
        """Send a commit, which then outlives this process. The next commit makes sure that it landed."""
        if (
            not (self._needs_the_store() or self._is_crowded())
            and sum(chunk.size for chunk in self._redis.unsent.values()) <= _QUICK_BYTES
        ):
            with contextlib.suppress(RedisUnavailable):
                await self._send()
                return
        await self.commit()

    def commit_later(self) -> None:
        """Leave a change to the next commit, which the supervisor makes if none comes soon."""
        self.commit_due_at = time.monotonic() + _LATER_SECONDS

    def commit_blocking(self) -> None:
        """Commit without yielding to the loop, for an async tool's `save_progress`, which is not awaited."""
        verdict: Verdict | None = Verdict.GAP
        while verdict is Verdict.GAP and self.manifest.state not in ENDED:
            commit, verdict = self._prepare(), None
            try:
                verdict = self.host.cache.commit(commit)
            finally:
                self._hear(commit, verdict)
        self._raise_if_lost()
        # A tool that never yields to the loop would otherwise keep its progress from the store.
        if (self.host.backend.in_process or self.seconds_to_flush() <= 0) and not self._flush_lock.locked():
            for _ in range(2 if self._unfinished else 1):
                with self._observing_flush():
                    self._confirm(self._next_flush().run())

    def _needs_the_store(self) -> bool:
        # A Redis in this process dies with it. An end needs its record, which only this worker can make.
        if self.host.backend.in_process or self.manifest.state in ENDED:
            return True
        is_bulk = sum(chunk.weight for chunk in self._redis.unsent.values()) > _BULK_BYTES
        return is_bulk or self.chunks.pending_bytes > _FLUSH_NOW_BYTES

    async def _commit_to_redis(self) -> bool:
        """Commit to Redis, waiting out an outage. Return False if the changes need a flush instead."""
        pauses = None
        while not self._needs_the_store():
            unsealed = [chunk for chunk in self._redis.unsent.values() if callable(chunk.body)]
            if sum(chunk.size for chunk in unsealed) > _QUICK_BYTES:
                await self.host.io(self._seal, unsealed)
                for chunk in unsealed:
                    self.chunks.weigh(chunk)
                continue
            try:
                if await (await self._send()).verdict() is Verdict.SAVED:
                    return True
            except RedisFull:
                break
            except RedisUnavailable as error:
                pauses = pauses or backoff(error)
                await asyncio.sleep(next(pauses))
        return False

    async def _send(self) -> Commit:
        commit = self._prepare()
        await self.host.commits.send(commit, functools.partial(self._hear, commit))
        return commit

    def _seal(self, chunks: list[Pending]) -> None:
        for chunk in chunks:
            chunk.body = chunk.sealed(self.stored)

    def _prepare(self) -> Commit:
        self._next_version()
        if len(self.chunks.pending) > self._tidy_at and not self._unfinished:
            self._tidy()
        for chunk in self._redis.unsent.values():
            chunk.body = chunk.sealed(self.stored)
            self.chunks.weigh(chunk)
        after, self._last_sent = self._last_sent, self._version
        manifest = self.stored.seal("manifest", self.manifest.to_bytes())
        chunks, dropped = self._redis.take_changes()
        observing.wrote("redis", len(manifest) + sum(map(len, chunks.values())))
        return Commit(self._grant, self._version, after, manifest, chunks, dropped, self._rest())

    def _rest(self) -> Rest | None:
        manifest = self.manifest
        self.is_resting_unflushed &= manifest.state == "hibernated"
        if not self.is_resting_unflushed:
            return None
        return Rest(manifest.inbox_seen, manifest.listens, manifest.wake_at_ms)

    def _hear(self, commit: Commit, verdict: Verdict | None) -> None:
        if verdict is Verdict.LEASE_LOST:
            self._lease.update(None)
        elif verdict is not Verdict.SAVED:
            self._last_sent = 0
            self._redis.send_again(self.chunks.pending.values(), commit.dropped)

    def _next_version(self) -> None:
        self._raise_if_lost()
        self._version, self.commit_due_at = self._version + 1, math.inf
        manifest = self.manifest
        manifest.version = Version(self._grant.lease, self._version)
        manifest.base, manifest.chunk_count = self.head.manifest.version, self.chunks.count
        self.unflushed_since = self.unflushed_since or time.monotonic()
        self._estimate_memory()

    def _estimate_memory(self) -> None:
        size = _BYTES_OF_ANY_AGENT + self.snapshots.estimated_bytes + self.chunks.pending_bytes
        self.estimated_bytes = max(self.estimated_bytes, size)

    def _roots(self) -> list[str]:
        return [*self.manifest.chunks(), *self.snapshots.uses]

    def _tidy(self) -> None:
        """Forget the unflushed chunks that nothing needs. Most chunks are replaced before any flush."""
        needed = self.chunks.pending_under([*self._roots(), *self.chunks.in_use()])
        garbage = self.chunks.pending.keys() - needed
        self.chunks.forget(garbage)
        self._redis.drop(garbage)
        self._tidy_at = 2 * len(needed) + 64

    async def flush(self, *, is_committed: bool = False, skips_redis: bool = False) -> None:
        """Save all changes to the store.

        `is_committed` says that Redis has all that a crash must not lose. `skips_redis` leaves it to the
        head's conditional PUT to find that another worker has taken over.
        """
        # Shielded: abandoning a head's PUT would leave this worker not knowing the ETag.
        self._flushes.add(
            flushing := asyncio.create_task(self._flush(self._version, is_committed, skips_redis))
        )
        flushing.add_done_callback(self._flushes.discard)
        await asyncio.shield(flushing)

    def abandon_flushes(self) -> None:
        """Stop waiting for the store. A PUT may still land, as a frozen worker's may."""
        for flushing in self._flushes:
            flushing.cancel()

    async def try_to_commit(self) -> bool:
        """Make one short try at a commit to Redis, whatever its size, and tell whether it was saved."""
        with contextlib.suppress(RedisUnavailable, TimeoutError):
            async with asyncio.timeout(_LAST_TRY_SECONDS):
                while (verdict := await (await self._send()).verdict()) is Verdict.GAP:
                    pass
                return verdict is Verdict.SAVED
        return False

    async def try_to_flush(self) -> None:
        """Make one short try at a flush without Redis. The conditional PUT protects any later holder."""
        if self._unfinished is None:  # Otherwise the store is failing, or a thread still has that flush.
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_LAST_TRY_SECONDS):
                    self._confirm(await self.host.try_io(self._next_flush().run))

    async def _flush(self, asked_at: int, is_committed: bool, skips_redis: bool) -> None:
        async with self._flush_lock:
            while self._flushed <= asked_at:  # Otherwise a flush made while this one queued has it all.
                is_done = skips_redis or (is_committed and self._redis_has_all())
                if is_instead_of_redis := not (is_done or await self._commit_to_redis()):
                    await self.check_lease()
                with self._observing_flush():
                    self._confirm(await self.host.io(self._next_flush().run))
                # Not left for the next commit: this copy may be what filled Redis.
                if is_instead_of_redis and (unwanted := self.unwanted_in_redis()):
                    await self.host.io(self.host.cache.drop_chunks, self._grant, unwanted)

    @contextlib.contextmanager
    def _observing_flush(self) -> Iterator[None]:
        since, before = self.unflushed_since or time.monotonic(), self.head.head.packs
        with observing.observe("flush") as activity:
            yield
            if activity:
                old, head = {pack.name for pack in before}, self.head.head
                size = sum(pack.size + pack.index_size for pack in head.packs if pack.name not in old)
                activity.note(
                    generation=head.generation, pack_bytes=size, lag_seconds=time.monotonic() - since
                )

    def _redis_has_all(self) -> bool:
        return not (
            self.commit_due_at < math.inf or self._redis.unsent or self._needs_the_store() or self._lease.lost
        )

    def _next_flush(self) -> Flush:
        """Return the flush to run.

        One that failed comes first, as the next record and vault build on its own.
        """
        if self._unfinished is None:
            self._next_version()
            self.has_shown = False
            source = self.record_source() if self.host.wants_record(self.head, self.manifest) else None
            parts = self.chunks, self.manifest, self.snapshots.uses, self.head, self.recorder, source
            keep, now_ms = self.host.settings.keep_snapshots, self.host.clock.now_ms()
            self._unfinished = Flush(*parts, keep_snapshots=keep, now_ms=now_ms), self._version
        return self._unfinished[0]

    def _confirm(self, head: CurrentHead | None) -> None:
        """Take in the head that a flush wrote, or raise `LeaseLost` if another writer came first."""
        if head is None:
            self.give_up_lease()
        assert self._unfinished is not None
        (flush, version), self._unfinished = self._unfinished, None
        self.head, self._flushed = head, version
        self.chunks.packs.relist(head.head.packs)
        self.chunks.forget(flush.settles)
        self._redis.need_not_send(flush.settles)
        self._redis.keep_only(self.chunks.pending, self._roots())
        self.manifest.milestones = self.manifest.milestones[len(flush.milestones) :]
        for slot, saved in head.manifest.calls.items():
            if (call := self.manifest.calls.get(slot)) and call.id == saved.id:
                call.shown, call.unwithheld = saved.shown, saved.unwithheld
        self.unflushed_since = time.monotonic() if self._version > version or self.chunks.pending else None
        self.cleaner.after_flush(head.head, collected=flush.collects, signals_to_cut=flush.signals_to_cut)

    async def list_approvals(self) -> None:
        """Bring Redis's index of the agents that wait for approval up to date."""
        since_ms = self.manifest.asking_since_ms
        if since_ms or self._may_be_listed:
            self._may_be_listed = bool(since_ms)
            await self.host.io(
                self.host.cache.approvals.set, self.stored.ref, since_ms, lease=self._grant.lease
            )

    async def check_lease(self) -> None:
        """Renew the lease, or raise `LeaseLost`."""
        (news,) = await self.host.io(self.host.leases.renew, [self._grant])
        self._lease.update(news)
        self._raise_if_lost()

    def check_lease_blocking(self) -> None:
        """Renew the lease from any thread, or raise `LeaseLost`. The wake learns of a loss by itself."""
        if self._lease.lost or self.host.leases.renew([self._grant]) == [None]:
            raise LeaseLost

    def give_up_lease(self) -> NoReturn:
        """Raise `LeaseLost`, and end the wake without saving."""
        self._lease.update(None)
        raise LeaseLost

    def _raise_if_lost(self) -> None:
        if self._lease.lost:
            raise LeaseLost
