"""Look at a run from outside: how its cases ended, what it holds, and whether a planted value shows."""

import contextlib
import json
import os
import random
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hibernate.client import Handle
from hibernate.client.audit import read_redacted_audit
from hibernate.client.records import read_record
from hibernate.client.status import Status
from hibernate.errors import AgentFailed, AgentNotFound, HibernateError, Unavailable, UnreadableState
from hibernate.model.head import Tombstone
from hibernate.model.manifest import ENDED
from hibernate.storage.backend import open_cache
from hibernate.testing.harness.ledger import Entry
from hibernate.testing.soak.evidence import as_json
from hibernate.testing.soak.scenario import Case
from hibernate.testing.soak.site import Site
from hibernate.testing.soak.witness import CASE_TAG

_RECORDS_IN_A_SAMPLE = 2
_POLL_SECONDS = 0.05
_YARDSTICK_ADDITIONS = 2_000_000


class Survey:
    """The reader of a run's agents, store and log, which writes what it finds into the evidence."""

    def __init__(self, site: Site, cases: Sequence[Case]) -> None:
        self._site, self._cases, self._evidence = site, cases, site.evidence
        self._cache = open_cache(site.redis.client, site.backend.keys)
        self.ended = {one["case"]: one for one in self._evidence.outcomes.read() if one["state"] in ENDED}
        self._scanned: set[tuple[str, int]] = set()
        self._known = {case._id for case in cases}  # And the children that have been described.
        self._log_read_to, self._patience_seconds = 0, 0.0

    def collect_ends(self, started: Iterable[int]) -> None:
        """Record the outcomes of the cases that have ended, before they expire."""
        for number in set(started) - set(self.ended):
            # Redis only hints at which to look at. The store decides.
            if self._cache.state(self._handle(number).ref) in (*ENDED, None):
                self.describe(number, only_if_ended=True)

    def search_some_records(self, started: set[int]) -> None:
        """Search a few living agents' records for planted values. An ended one's record has no locals."""
        living = sorted(started - set(self.ended))
        for number in random.sample(living, min(len(living), _RECORDS_IN_A_SAMPLE)):
            with contextlib.suppress(AgentNotFound, UnreadableState):  # `describe` tells of these.
                self._search_record(self._cases[number], [])

    def describe_the_rest(self, started: set[int], patience_seconds: float) -> None:
        """Record the state of every case and child that has not ended.

        Timers go on firing meanwhile, so it waits up to `patience_seconds`, in all, for agents to rest again.
        """
        self._patience_seconds = patience_seconds
        for number in sorted(started - set(self.ended)):
            self.describe(number)
        self.collect_children()

    def collect_children(self, state: str | None = None) -> None:
        """Record the children in this state, or all. Nothing else tells of one that no parent awaits."""
        for handle in self._site.client.list(state=state):
            if handle.id not in self._known:
                found = self._describe_child(handle)
                if not (found["state"] == "lost" and self._has_expired(handle)):  # Since it was listed.
                    self._evidence.children.append(**found)
                self._known.add(handle.id)

    def describe(self, number: int, *, only_if_ended: bool = False) -> None:
        """Record a case's state, audit trail and result."""
        case, handle, site = self._cases[number], self._handle(number), self._site
        found: Entry = {"case": number, "agent": case._id, "at_ms": site.shared.now_ms(), "trail": []}
        try:
            found |= _status_entry(status := self._status(handle))
            if only_if_ended and status.state not in ENDED:
                return
            audit = read_redacted_audit(site.backend.agent(handle.ref))
            found["trail"] = [entry.as_json() for entry in audit]
            self._search_record(case, found["trail"])
            if status.state in ENDED:
                found |= self._result(case, handle)
                ends = (entry.at for entry in audit if entry.event == status.state)
                found["ended_ms"] = max((at.timestamp() * 1000 for at in ends), default=found["at_ms"])
        except Unavailable:
            raise
        except HibernateError as error:
            found |= _unreadable(error)
        self._evidence.outcomes.append(**found)
        if only_if_ended or found["state"] in ENDED:
            self.ended[number] = found

    def sample(self, started: int, workers: dict[str, int], keep_ms: float) -> Entry:
        """Record the sizes of Redis, the store and the workers, and the number of agents in each state."""
        redis, now_ms = self._site.redis.client, self._site.shared.now_ms()
        with redis.pipeline(transaction=False) as pipeline:
            for key in redis.scan_iter(count=1000):
                pipeline.memory_usage(key, samples=0)
            redis_bytes = sum(filter(None, pipeline.execute()))
        expired = sum(one["at_ms"] + keep_ms < now_ms for one in self.ended.values())
        sample = {"at_ms": now_ms, "states": self.states(), "kept": started - expired, "workers": workers}
        sample |= {"redis_bytes": redis_bytes, "store_bytes": self.scan(), "yardstick_ms": _yardstick_ms()}
        self._evidence.samples.append(**sample)
        return sample

    def states(self) -> dict[str, int]:
        """Count the agents that Redis lists, children included, by state."""
        states: Counter[str] = Counter()
        for group, count in self._site.redis.client.hgetall(f"{self._cache.scripts.prefix}counts").items():
            if len(words := group.decode().split()) == 3:
                states[words[0]] += int(count)
        return dict(states)

    def scan(self) -> int:
        """Search what is new in the store and the log for planted values. Return the store's size."""
        planted, leaks, size, seen = self._site.planted, self._evidence.leaks, 0, set()
        for folder, _, names in os.walk(self._site.store_folder):
            for path in (os.path.join(folder, name) for name in names):
                with contextlib.suppress(FileNotFoundError):
                    size += (facts := os.stat(path)).st_size
                    seen.add(version := (path, facts.st_mtime_ns))
                    if version not in self._scanned:
                        with open(path, "rb") as file:
                            planted.report(os.fsencode(path) + file.read(), "the store", leaks)
        self._scanned = seen
        with open(self._site.folder / "workers.log", "a+b") as log:
            log.seek(self._log_read_to)
            planted.report(new := log.read(), "the workers' log", leaks)
            self._log_read_to += new.rfind(b"\n") + 1
        return size

    def _status(self, handle: Handle[Any]) -> Status:
        """Return an agent's status, once it is at rest or the patience is used up."""
        while (status := handle.status()).state in ("ready", "running") and self._patience_seconds > 0:
            time.sleep(_POLL_SECONDS)
            self._patience_seconds -= _POLL_SECONDS
        return status

    def _describe_child(self, handle: Handle[Any]) -> Entry:
        found: Entry = {"case": None, "agent": handle.id, "at_ms": self._site.shared.now_ms()}
        try:
            if head := self._site.backend.agent(handle.ref).read_head():
                case = head.manifest.tags.get(CASE_TAG)
                found |= {"case": case and int(case), "is_detached": head.manifest.detached}
            return found | _status_entry(self._status(handle))
        except Unavailable:
            raise
        except HibernateError as error:
            return found | _unreadable(error)

    def _has_expired(self, handle: Handle[Any]) -> bool:
        found, _ = self._site.backend.agent(handle.ref).read_summary_or_tombstone()
        return isinstance(found, Tombstone) and not found.erased

    def _search_record(self, case: Case, trail: list[Entry]) -> None:
        record = json.dumps([read_record(self._site.backend.settings, case._id), trail], ensure_ascii=False)
        self._site.planted.report(
            record.encode(errors="replace"), "the redacted record", self._evidence.leaks
        )

    def _result(self, case: Case, handle: Handle[Any]) -> Entry:
        try:
            result = handle.result(timeout=0)
        except AgentFailed as failure:
            return {"result": {"raised": type(failure.__cause__ or failure).__name__}}
        try:
            seen = case._seen and as_json(list(case._seen(result)))
        except Exception as error:
            seen = [f"check_signals() raised {error!r:.200}"]
        return {"result": as_json(result), "seen": seen}

    def _handle(self, number: int) -> Handle[Any]:
        return Handle(self._site.backend, self._cases[number]._id)


def _status_entry(status: Status) -> Entry:
    wake_at_ms = status.wake_at and round(status.wake_at.timestamp() * 1000)
    found = {"state": status.state, "reason": status.reason, "wake_at_ms": wake_at_ms}
    return found | {"waiting_for": status.waiting_for, "location": status.location}


def _yardstick_ms() -> float:
    """Time some fixed work. With the fleet at rest, that shows how busy the machine is."""
    began = time.monotonic()
    sum(range(_YARDSTICK_ADDITIONS))
    return round(1000 * (time.monotonic() - began), 2)


def _unreadable(error: HibernateError) -> Entry:
    return {"state": "lost" if isinstance(error, AgentNotFound) else "unreadable", "reason": str(error)}
