"""Find every agent and log that holds a person: by the index where that is complete, or else by a scan."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from hibernate.control.erasure.erase import exists, logs_called, read_even_if_damaged
from hibernate.control.erasure.match import Finding, emails_held, examine, is_in_redis, search
from hibernate.errors import UnreadableState
from hibernate.model.head import Tombstone
from hibernate.redact.subject import Match, Subject
from hibernate.storage.backend import Backend
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.email_index import as_known, has_every_email, mark_index
from hibernate.storage.records.subject_index import add_missing_subjects, find_holders, listed_digests
from hibernate.storage.stored_agent import StoredAgent, agent_refs
from hibernate.store.objects.folder import FolderStore
from hibernate.store.redis.unflushed import refs_with_unflushed

T = TypeVar("T")
Progress = Callable[[str, int, int], None]

_THREADS, _BATCH = 16, 256
# Until so long after the last write in format 1, an older version may still be running.
_QUIET_MS = 24 * 3600 * 1000


@dataclass
class Searched:
    """How a search was made, for its report."""

    scanned: int | None = None  # How many agents and logs were read, if there was a scan.
    why_scanned: str | None = None
    in_redis: int = 0  # How many had events or unflushed state there.


class Search:
    """A search for one person, which keeps only the matches in memory."""

    def __init__(self, backend: Backend, subject: Subject) -> None:
        self._backend, self.subject = backend, subject
        self.findings: dict[str, Finding] = {}
        self.searched = Searched()

    def run(self, progress: Progress, *, scan: bool, may_write: bool) -> None:
        """Search, with a scan if `scan` is set or the index is not enough.

        With `may_write`, a scan mends the index.
        """
        store, keys = self._backend.store, self._backend.keys
        if scan:
            self.searched.why_scanned = "--scan was given"
        elif not self.subject.email:
            self.searched.why_scanned = "the index is complete only for emails"
        elif self.subject.is_allowed(self.subject.email):
            self.searched.why_scanned = "the rules allow this email"
        elif not has_every_email(store, keys):
            self.searched.why_scanned = "an earlier version indexed less"
        if self.searched.why_scanned:
            reindexes = may_write and bool(self.subject.email) and not keys.installation.indexes_every_email
            self._scan(progress, reindexes)
        self.catch_up()

    def catch_up(self) -> None:
        """Add what the index and Redis have now."""
        backend, subject, value = self._backend, self.subject, self.subject.email or self.subject.value
        # Redis first: an agent is in the index before it leaves Redis's list.
        live = sorted(refs_with_unflushed(backend.cache.scripts))
        self.searched.in_redis = max(self.searched.in_redis, len(live))
        holding = [
            ref
            for ref, holds in visit(backend, live, lambda ref: is_in_redis(backend, ref, subject))
            if holds
        ]
        indexed = set(find_holders(backend.store, backend.keys, value))
        named = {*logs_called(backend, subject.value)}
        named.update(ref for ref in [backend.keys.ref(subject.value)] if exists(backend.agent(ref)))
        # One that could not be read may only have been starting, so it is examined again.
        unread = [ref for ref, finding in self.findings.items() if not finding.match]
        for ref in unread:
            del self.findings[ref]
        refs = sorted(indexed.union(holding, named, unread))
        for ref, finding in visit(backend, refs, lambda ref: examine(backend, ref, subject)):
            if ref in named:
                finding.match = finding.named = Match.CERTAIN
            elif ref in indexed and (finding.unreadable or not finding.match):
                self._trust_the_index(backend.agent(ref), finding)
            self._keep(ref, finding)

    def _trust_the_index(self, stored: StoredAgent, finding: Finding) -> None:
        """Set the match of an agent that the index names, but whose state does not show the subject.

        The state may be unreadable, may be gone, or may no longer hold the subject.
        """
        if isinstance(read_even_if_damaged(stored)[0], Tombstone):  # Its removal was cut off.
            finding.match = Match.CERTAIN
        elif finding.unreadable:
            finding.match = max(finding.match, self.subject.unverified_match)
            finding.has_others |= len(listed_digests(stored)) > 1
        else:
            finding.match = Match.ONCE_HELD

    def _keep(self, ref: str, finding: Finding | None) -> None:
        if finding and (finding.match or finding.unreadable):
            self.findings[ref] = finding

    def _scan(self, progress: Progress, reindexes: bool) -> None:
        backend, count, is_whole = self._backend, 0, True

        def read(ref: str) -> tuple[Finding | None, bool]:
            return search(backend, ref, self.subject), reindexes and _reindex(backend, ref)

        for ref, (finding, is_indexed) in visit(backend, agent_refs(backend.store), read):
            count, is_whole = count + 1, is_whole and is_indexed
            self._keep(ref, finding)
            progress("Searching", *share_before(ref))
        self.searched.scanned = count
        if reindexes:
            mark_index(backend.store, is_whole=is_whole)


def visit(backend: Backend, refs: Iterable[str], read: Callable[[str], T]) -> Iterator[tuple[str, T]]:
    """Yield each ref with the result of `read`.

    Threads hide a server's latency, but only slow a folder down.
    """
    refs = iter(refs)
    with ThreadPoolExecutor(1 if isinstance(backend.store, FolderStore) else _THREADS) as threads:
        while batch := list(itertools.islice(refs, _BATCH)):
            yield from zip(batch, threads.map(read, batch), strict=True)


def share_before(ref: str) -> tuple[int, int]:
    """Return how far a scan is at this ref, as a part and a whole.

    Refs are hashes, and are listed in order.
    """
    return int(ref[:4], 16), 16**4


def _reindex(backend: Backend, ref: str) -> bool:
    """Index the agent's emails. Return False if the index may still lack one of them, now or later."""
    stored = backend.agent(ref)
    try:
        if add_missing_subjects(stored, as_known(emails_held(backend, ref))):
            purge_remains(stored)  # It may have been erased meanwhile.
        written_ms = stored.written_in_format_1_at_ms()
    except UnreadableState:
        return False
    return written_ms is None or written_ms + _QUIET_MS < time.time() * 1000
