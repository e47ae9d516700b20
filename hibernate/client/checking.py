"""Find the agents that would not wake on the code in this process. Writes nothing, not even to Redis."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hibernate.client.fleet import Fleet
from hibernate.errors import CorruptState, SavedByNewerCode, UnreadableState
from hibernate.runtime.backend import name_digest
from hibernate.runtime.privacy import redact_without_vault
from hibernate.runtime.registry import known_agent
from hibernate.runtime.rehearsal import Rehearsal
from hibernate.runtime.storage.chunk_set import Cached, ChunkSet
from hibernate.runtime.storage.losses import read_or_miss, reason_for
from hibernate.runtime.storage.stored_agent import CurrentHead, StoredAgent, agent_refs
from hibernate.runtime.storage.working_copy import newer_manifest
from hibernate.snapshot.manifest import ENDED, Manifest
from hibernate.store.cache import Cache
from hibernate.store.index import UNSURE, IndexIsShort, Query


@dataclass(frozen=True)
class Scope:
    agent: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    queues: Collection[str] = ()

    def has(self, manifest: Manifest) -> bool:
        return (
            manifest.state not in ENDED
            and self.agent in (None, manifest.agent)
            and self.tags.items() <= manifest.tags.items()
            and (not self.queues or manifest.queue in self.queues)
        )


class Verdict(NamedTuple):
    """What the agents of one group share."""

    agent: str | None  # None if its head cannot be read.
    location: str | None
    waits_for: str
    replays: bool  # It is under the journal, whose drift shows only when its code runs.
    reason: str | None  # Why it would not wake, redacted.


class Checker:
    def __init__(self, fleet: Fleet, scope: Scope, *, deep: bool = False) -> None:
        self._fleet, self._scope, self._deep = fleet, scope, deep
        self._cache = fleet.backend.cache if fleet.backend else None
        self._redact = functools.cache(redact_without_vault)
        self._redis_knows_all = False

    def refs(self) -> list[str]:
        """Of every agent that may be in scope."""
        keys, scope = self._fleet.keys, self._scope
        if cache := self._cache:
            name = None if scope.agent is None else name_digest(keys, scope.agent)
            query = Query(name_digest=name, tag_digests=keys.tag_digests(scope.tags))
            with contextlib.suppress(IndexIsShort):
                entries = cache.index.search(query, cache.identity())
                refs = [one.ref for one in entries if one.mark == UNSURE or one.state not in ENDED]
                self._redis_knows_all = True
                return sorted(refs)
        return list(agent_refs(self._fleet.store))

    def verdicts(self, refs: Sequence[str]) -> Iterator[tuple[str, Verdict | None]]:
        """None for one that has ended, or is out of scope."""
        return self._fleet.map(lambda ref: (ref, self._judge(self._fleet.agent(ref))), refs)

    def _judge(self, stored: StoredAgent) -> Verdict | None:
        try:
            if (head := stored.read_head()) is None:
                read_or_miss(stored, self._cache)
                return None
        except UnreadableState as error:  # Its ref would keep it from being grouped.
            return Verdict(None, None, "unknown", False, reason_for(error).replace(stored.ref, "REF"))
        if not self._scope.has(head.manifest):
            return None
        (working,) = self._cache.read(stored.ref, ["manifest"]) if self._cache else [None]
        newer = newer_manifest(stored, working, head.manifest)
        # As a worker does, this falls back on the store's copy if Redis's is not whole.
        for manifest in filter(None, (newer if newer and newer.state not in ENDED else None, head.manifest)):
            try:
                return self._describe(manifest, self._reason(stored, head, manifest))
            except CorruptState as error:
                damage = reason_for(error).replace(stored.ref, "REF")
        if stored.read_summary_or_tombstone()[1] != head.etag:  # It has moved on, or was erased, meanwhile.
            return self._judge(stored)
        return self._describe(head.manifest, damage)

    def _reason(self, stored: StoredAgent, head: CurrentHead, manifest: Manifest) -> str | None:
        cache = self._cache
        chunks = ChunkSet(stored, head.head.packs, "", _InRedis(cache, stored.ref) if cache else None)
        try:
            if (agent := known_agent(manifest.agent, manifest.module)) is None:
                return (
                    f"unknown_agent: No agent here is named {manifest.agent!r}. Name its module too, or "
                    f"leave it out with --queue or --agent. After a rename, give it name={manifest.agent!r}."
                )
            if cache and self._redis_knows_all:
                inbox = cache.inbox(stored.ref)
            else:
                inbox = stored.count_messages(manifest.inbox_seen)
            Rehearsal(chunks, manifest, deep=self._deep).run(agent, inbox)
        except CorruptState:
            raise
        except SavedByNewerCode as error:
            return f"newer_version: {error}"
        except UnreadableState as error:
            return reason_for(error)
        return None

    def _describe(self, manifest: Manifest, reason: str | None) -> Verdict:
        replays = any("." in slot for slot in (*manifest.calls, *manifest.waits))
        reason = reason and self._redact(reason)
        return Verdict(manifest.agent, manifest.location, _waits_for(manifest), replays, reason)


class _InRedis(Cached):
    def __init__(self, cache: Cache, ref: str) -> None:
        self._cache, self._ref = cache, ref

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        found = zip(names, self._cache.read(self._ref, names) if names else (), strict=True)
        return {name: sealed for name, sealed in found if sealed}


def _waits_for(manifest: Manifest) -> str:
    """Without the names of signals or children, which may differ for each agent, and may be personal."""
    waits = (wait for wait in manifest.waits.values() if not wait.approval)
    kinds = {"a child" if wait.child else "a signal" if wait.signals else "a timer" for wait in waits}
    kinds.update(f"{'approval of ' * call.needs_approval}`{call.tool}`" for call in manifest.calls.values())
    return ", ".join(sorted(kinds)) or "a worker"
