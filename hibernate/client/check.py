"""Find the agents that would not wake on the code in this process. It writes nothing, even to Redis."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hibernate.api.registry import known_agent
from hibernate.client.fleet import Fleet
from hibernate.errors import CorruptState, SavedByNewerCode, UnreadableState
from hibernate.model.manifest import ENDED, Manifest
from hibernate.runtime.dry_run import DryRun
from hibernate.snapshot.redaction_policy import redact_without_vault
from hibernate.storage.backend import name_digest
from hibernate.storage.chunk_set import Cached, ChunkSet
from hibernate.storage.lost_heads import read_or_miss, reason_for
from hibernate.storage.packs import WholePacks
from hibernate.storage.stored_agent import agent_refs, newer_manifest
from hibernate.store.redis.cache import Cache
from hibernate.store.redis.index import UNSURE, IndexIsShort, Query

_PEEKS_AT_ONCE = 64


@dataclass(frozen=True)
class Scope:
    """The agents to check. Those that have ended are never in scope."""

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
    """Where an agent waits, and whether it would wake. Agents with equal verdicts are shown together."""

    agent: str | None  # None if its head cannot be read.
    location: str | None
    waits_for: str
    replays: bool  # It would replay a journal, whose drift shows only when its code runs.
    reason: str | None  # Why it would not wake, redacted. None if it would.
    journal: str | None = None  # What has put it on the journal, redacted.


@dataclass
class _InRedis(Cached):
    """An agent's working copy in Redis, as a source of chunks."""

    cache: Cache | None
    ref: str
    inbox: int
    names: set[str]

    def read(self, names: Sequence[str]) -> dict[str, bytes]:
        held = [name for name in names if name in self.names]
        found = self.cache.read(self.ref, held) if self.cache and held else []
        return {name: sealed for name, sealed in zip(held, found, strict=True) if sealed}


class Checker:
    """Loads sleeping agents on this process's code, without running them."""

    def __init__(self, fleet: Fleet, scope: Scope, *, deep: bool = False) -> None:
        self._fleet, self._scope, self._deep = fleet, scope, deep
        self._cache = fleet.backend.cache if fleet.backend else None
        self._redact = functools.cache(redact_without_vault)
        self._index_is_complete = False

    def refs(self) -> list[str]:
        """Return the ref of every agent that may be in scope, from the index or else from the store."""
        keys, scope = self._fleet.keys, self._scope
        if cache := self._cache:
            name = None if scope.agent is None else name_digest(keys, scope.agent)
            query = Query(name_digest=name, tag_digests=keys.tag_digests(scope.tags))
            with contextlib.suppress(IndexIsShort):
                entries = cache.index.search(query, cache.identity())
                refs = [one.ref for one in entries if one.mark == UNSURE or one.state not in ENDED]
                self._index_is_complete = True
                return sorted(refs)
        return list(agent_refs(self._fleet.store))

    def verdicts(self, refs: Sequence[str]) -> Iterator[tuple[str, Verdict | None]]:
        """Yield each ref with its verdict, which is None if the agent has ended or is out of scope."""
        return self._fleet.map(lambda redis: (redis.ref, self._check_one(redis)), self._in_redis(refs))

    def _in_redis(self, refs: Sequence[str]) -> Iterator[_InRedis]:
        for start in range(0, len(refs), _PEEKS_AT_ONCE):
            batch = refs[start : start + _PEEKS_AT_ONCE]
            peeks = self._cache.peek(batch) if self._cache else [(0, set[str]())] * len(batch)
            yield from (_InRedis(self._cache, ref, *peek) for ref, peek in zip(batch, peeks, strict=True))

    def _check_one(self, redis: _InRedis) -> Verdict | None:
        stored = self._fleet.agent(redis.ref)
        try:
            if (head := stored.read_head(or_log=True)) is None:
                read_or_miss(stored, self._cache)
                return None
        except UnreadableState as error:  # The ref is masked, so that equal errors form one group.
            return Verdict(None, None, "unknown", False, reason_for(error).replace(stored.ref, "REF"))
        if not self._scope.has(head.manifest):
            return None
        newer = newer_manifest(stored, redis.read(["manifest"]).get("manifest"), head.manifest)
        chunks = ChunkSet(stored, [], "", redis, head.head.copies)
        chunks.packs = WholePacks(stored, head.head.packs)
        # As a worker does, this falls back on the store's copy if Redis's is not whole.
        for manifest in filter(None, (newer if newer and newer.state not in ENDED else None, head.manifest)):
            try:
                return self._describe(manifest, self._reason(chunks, manifest, redis.inbox))
            except CorruptState as error:
                damage = reason_for(error).replace(stored.ref, "REF")
        if stored.read_summary_or_tombstone()[1] != head.etag:  # It has moved on, or was erased, meanwhile.
            return self._check_one(next(self._in_redis([stored.ref])))
        return self._describe(head.manifest, damage)

    def _reason(self, chunks: ChunkSet, manifest: Manifest, inbox: int) -> str | None:
        """Return why the agent would not wake from this manifest, or None if it would."""
        try:
            if (agent := known_agent(manifest.agent, manifest.module)) is None:
                return (
                    f"unknown_agent: No agent here is named {manifest.agent!r}. Name its module too, or "
                    f"leave it out with --queue or --agent. After a rename, give it name={manifest.agent!r}."
                )
            if not self._index_is_complete:
                inbox = chunks.stored.inbox.count(manifest.inbox_seen)
            DryRun(chunks, manifest, deep=self._deep).run(agent, inbox)
        except CorruptState:
            raise
        except SavedByNewerCode as error:
            return f"newer_version: {error}"
        except UnreadableState as error:
            return reason_for(error)
        return None

    def _describe(self, manifest: Manifest, reason: str | None) -> Verdict:
        journal = manifest.why_on_journal and self._redact(manifest.why_on_journal)
        reason = reason and self._redact(reason)
        return Verdict(
            manifest.agent, manifest.location, _waits_for(manifest), bool(journal), reason, journal
        )


def _waits_for(manifest: Manifest) -> str:
    """Describe what the agent waits for.

    Names of signals and children are left out, since they may differ for each agent and may be personal.
    """
    waits = (wait for wait in manifest.waits.values() if not wait.call)
    kinds = {"a child" if wait.child else "a signal" if wait.signals else "a timer" for wait in waits}
    kinds.update(["a timer"] * bool(manifest.timer_ms))
    kinds.update(f"{'approval of ' * call.needs_approval}`{call.tool}`" for call in manifest.calls.values())
    return ", ".join(sorted(kinds)) or ("its own tasks" if manifest.state == "hibernated" else "a worker")
