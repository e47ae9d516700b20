"""The lease holder's copy of an agent: committed to Redis at each boundary, and flushed to the store."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from hibernate.errors import CorruptState
from hibernate.runtime.host import Host
from hibernate.runtime.leases import Lease, LeaseLost
from hibernate.runtime.stored_agent import Flush, Head, StoredAgent, chunk_name
from hibernate.snapshot.manifest import Manifest, Version

log = logging.getLogger("hibernate")

Redact = Callable[[str], str]


@dataclass(frozen=True)
class _Commit:
    number: int
    manifest: bytes
    chunks: dict[str, bytes]
    dropped: set[str]


def newer_manifest(stored: StoredAgent, sealed: bytes | None, head: Manifest) -> Manifest | None:
    """Redis's manifest, if it is sound and goes further than the head."""
    if sealed:
        try:
            manifest = Manifest.from_bytes(stored.open("manifest", sealed))
        except CorruptState:
            log.warning("Redis's copy of agent %s fails authentication; using the store's.", stored.ref)
        else:
            if manifest.continues(head) and manifest.version != head.version:
                return manifest
    return None


class WorkingCopy:
    """Change `manifest` and `add` chunks on the event loop; then `commit` or `flush` saves all of it."""

    def __init__(self, host: Host, lease: Lease, stored: StoredAgent, head: Head) -> None:
        """Reads from Redis, so call it off the loop."""
        self._host, self._lease, self._grant = host, lease, lease.grant
        self.stored, self.head = stored, head
        self._unflushed: dict[str, bytes] = {}  # Sealed chunks that the store does not have yet,
        self._unsent: set[str] = set()  # and those of them that Redis may not have either.
        self._in_redis = set(self._grant.chunks)
        self._prepared = self._committed = self._flushed = 0
        self._commit_lock, self._flush_lock = asyncio.Lock(), asyncio.Lock()
        self.manifest = self._from_redis() or head.manifest.model_copy(deep=True, update={"places": {}})
        self.unflushed_since = None if self.manifest.version == head.manifest.version else time.monotonic()
        self.update_record: Callable[[], Redact] = lambda: str

    def _from_redis(self) -> Manifest | None:
        manifest = newer_manifest(self.stored, self._grant.manifest, self.head.manifest)
        if manifest is None:
            return None
        names = manifest.chunks().difference(self.head.manifest.places)
        chunks = {name: self._host.cache.read(self._grant.ref, name) or b"" for name in names}
        try:
            for name, sealed in chunks.items():
                self.stored.open(name, sealed)
        except CorruptState:
            log.warning(
                "Redis's copy of agent %s is incomplete or damaged; using the store's.", self._grant.ref
            )
            return None
        self._unflushed = chunks
        intents = {(call.id, call.begin_by_ms) for call in self.head.manifest.calls.values()}
        for call in manifest.calls.values():
            # An effect waits for its intent to reach the head. One that is not there never began, and now
            # never will: this worker replaces the head before it acts, which fences the last one out.
            if call.effect != "read" and call.begin_by_ms and (call.id, call.begin_by_ms) not in intents:
                call.begin_by_ms, call.attempt = None, call.attempt - 1
        return manifest

    def add(self, kind: str, data: bytes) -> str:
        name = chunk_name(kind)
        self._unflushed[name] = self.stored.seal(name, data)
        self._unsent.add(name)
        self.unflushed_since = self.unflushed_since or time.monotonic()
        return name

    async def read(self, name: str) -> bytes:
        if name in self._unflushed:
            return self.stored.open(name, self._unflushed[name])
        return await self._host.io(self._fetch, name, self.head)

    def _fetch(self, name: str, head: Head) -> bytes:
        if name in self._grant.chunks and (sealed := self._host.cache.read(self._grant.ref, name)):
            try:
                return self.stored.open(name, sealed)
            except CorruptState:
                log.warning(
                    "Redis's copy of %s/%s fails authentication; using the store's.", self._grant.ref, name
                )
        return self.stored.read_chunk(name, head.manifest.places[name])

    async def commit(self) -> None:
        if self._host.backend.in_process:  # That Redis dies with the process, so only the store counts.
            return await self.flush()
        asked_at = self._prepared
        async with self._commit_lock:
            if self._committed <= asked_at:  # Otherwise a commit made while this one queued has it all.
                commit = self._prepare()
                self._confirm(commit, await self._host.io(self._send, commit))
        return None

    def commit_blocking(self) -> None:
        """For an async tool's `save_progress`, which is not awaited."""
        if self._host.backend.in_process and not self._flush_lock.locked():
            commit, flush = self._prepare_flush()
            self._confirm(commit, self._send(commit))
            self._confirm_flush(commit, flush, self.stored.write(flush))
        else:
            commit = self._prepare()
            self._confirm(commit, self._send(commit))

    async def flush(self) -> None:
        # Shielded: abandoning a head's PUT would leave this worker not knowing the ETag.
        await asyncio.shield(self._flush(self._prepared))

    async def _flush(self, asked_at: int) -> None:
        async with self._flush_lock:
            if self._flushed <= asked_at:
                commit, flush = self._prepare_flush()
                self._confirm(commit, await self._host.io(self._send, commit))
                self._confirm_flush(commit, flush, await self._host.io(self.stored.write, flush))

    def _prepare_flush(self) -> tuple[_Commit, Flush]:
        redact = self.update_record()
        commit = self._prepare()
        return commit, self.stored.prepare_flush(self.manifest, self._unflushed, self.head, redact)

    def _confirm_flush(self, commit: _Commit, flush: Flush, head: Head | None) -> None:
        if head is None:
            self._lease.update(None)
            raise LeaseLost
        self.head, self._flushed = head, commit.number
        self.unflushed_since = time.monotonic() if self._prepared > commit.number or self._unsent else None
        for name in head.manifest.places:
            self._unflushed.pop(name, None)
        self._host.threads.submit(self.stored.delete_dropped_packs, flush)

    async def check_lease(self) -> None:
        (inbox,) = await self._host.io(
            self._host.cache.renew, [self._grant], lease_ms=self._host.leases.lease_ms
        )
        self._lease.update(inbox)
        if self._lease.lost:
            raise LeaseLost

    def _prepare(self) -> _Commit:
        if self._lease.lost:
            raise LeaseLost
        self._prepared += 1
        self.manifest.version = Version(lease=self._grant.lease, number=self._prepared)
        self.manifest.base = self.head.manifest.version
        self.unflushed_since = self.unflushed_since or time.monotonic()
        names = self.manifest.chunks()
        self._unflushed = {name: sealed for name, sealed in self._unflushed.items() if name in names}
        self._unsent &= names
        self._in_redis |= self._unsent
        chunks = {name: self._unflushed[name] for name in self._unsent}
        return _Commit(
            self._prepared,
            self.stored.seal("manifest", self.manifest.to_bytes()),
            chunks,
            self._in_redis - names,
        )

    def _send(self, commit: _Commit) -> bool:
        return self._host.cache.commit(
            self._grant,
            number=commit.number,
            manifest=commit.manifest,
            chunks=commit.chunks,
            dropped=commit.dropped,
        )

    def _confirm(self, commit: _Commit, accepted: bool) -> None:
        if not accepted:
            self._lease.update(None)
            raise LeaseLost
        self._committed = max(self._committed, commit.number)
        self._unsent.difference_update(commit.chunks)
        self._in_redis -= commit.dropped
