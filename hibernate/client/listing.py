"""Find agents by state, name, tags and age: in Redis's index or, while that is incomplete, in the store."""

import functools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args

from hibernate.client.fleet import Fleet
from hibernate.client.list_row import ListRow, read_row
from hibernate.control.schedule import SCHEDULE_AGENT
from hibernate.errors import BadArgument, UnreadableState
from hibernate.model.head import Summary
from hibernate.model.manifest import State
from hibernate.model.stop_codes import StopCode
from hibernate.storage.backend import Backend, name_digest
from hibernate.storage.lost_heads import read_or_miss
from hibernate.storage.sleep_sites import index_sites
from hibernate.storage.stored_agent import agent_refs
from hibernate.store.redis.index import STORED, UNRESOLVED, UNSURE, Entry, IndexIsShort, Query, place_of
from hibernate.text import to_duration, to_tags

CURSOR = "^[0-9]{14}-[0-9a-f]{32}$"
_CODES = frozenset(StopCode)


@dataclass(frozen=True)
class Filter:
    """The conditions that an agent has to meet. Those left at their defaults match every agent."""

    state: str | None = None
    agent: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    older_than_ms: int | None = None  # Both ages count from the agent's start.
    newer_than_ms: int | None = None
    reason: str | None = None  # Text in its redacted reason, such as the code that begins it.
    site: str | None = None  # The digest of an await at which it sleeps, or `UNRESOLVED`.

    def __post_init__(self) -> None:
        if self.state not in (None, STORED, *get_args(State)):
            raise BadArgument(f"A state is one of {', '.join(get_args(State))}, not {self.state!r:.80}.")

    def has_reason(self, reason: str) -> bool:
        """Tell whether a reason matches. A stop code matches only at the start, as others may mention it."""
        return (
            reason.startswith(f"{self.reason}:") if self.reason in _CODES else (self.reason or "") in reason
        )


def to_filter(
    state: str | None,
    agent: str | None,
    tags: list[str] | None,
    older_than: str | None,
    newer_than: str | None,
    reason: str | None,
) -> Filter:
    """Build a filter from the values of the filter options."""
    ages = (None if age is None else round(to_duration(age) * 1000) for age in (older_than, newer_than))
    return Filter(state, agent, to_tags(tags or []), next(ages), next(ages), reason)


def find_refs(backend: Backend, wanted: Filter) -> Iterator[str]:
    """Yield the refs of the agents that match the filter, newest first."""
    return Search(Fleet.of(backend), wanted).refs()


class Search:
    """One search, newest first. An agent whose head cannot be read counts as `needs_attention`."""

    def __init__(
        self,
        fleet: Fleet,
        wanted: Filter,
        *,
        after: str | None = None,
        scan: bool = False,
        with_logs: bool = False,
    ) -> None:
        """Prepare a search that begins after the index position `after`.

        With `scan`, it reads every head and not the index. With `with_logs`, it also finds threads and
        sessions.
        """
        self._fleet, self._wanted, self._scan = fleet, wanted, scan
        self._tags = frozenset(fleet.keys.tag_digests(wanted.tags))
        now_ms = fleet.backend.cache.now_ms() if fleet.backend else time.time_ns() // 10**6
        older, newer = wanted.older_than_ms, wanted.newer_than_ms
        before = None if older is None else place_of(now_ms - older)
        # A command for every agent must not cancel the schedules too, so theirs are found only by name.
        self._hidden = None if wanted.agent else Query(name_digest=name_digest(fleet.keys, SCHEDULE_AGENT))
        self._query = Query(
            state=wanted.state,
            name_digest=None if wanted.agent is None else name_digest(fleet.keys, wanted.agent),
            tag_digests=self._tags,
            has_reason=bool(wanted.reason),
            site=wanted.site,
            with_logs=with_logs and wanted.state in (None, STORED, "needs_attention"),
            before=min(filter(None, [before, after]), default=None),
            # An agent whose start is unknown has the time 0, and must match no filter on age.
            since=None
            if older is newer is None
            else place_of(1 if newer is None else max(now_ms - newer, 1)),
        )

    def refs(self) -> Iterator[str]:
        """Yield the matching refs. It reads a head only where the index cannot decide."""
        return self._fleet.map(
            lambda entry: entry.ref if self._is_sure(entry) or self._match(entry) else None, self._entries()
        )

    def rows(self, *, whole: bool = False) -> Iterator[ListRow]:
        """Yield the matching rows. With `whole`, they have exact ids if there is a vault key."""
        return self._fleet.map(functools.partial(self._match, whole=whole), self._entries())

    def _is_sure(self, entry: Entry) -> bool:
        """Tell whether the index entry alone proves a match."""
        knows_state = entry.mark != UNSURE or self._wanted.state is None
        return knows_state and entry.shows(self._tags) and not (self._wanted.reason or self._wanted.site)

    def _match(self, entry: Entry, *, whole: bool = False) -> ListRow | None:
        row, wanted = read_row(self._fleet, entry, whole=whole), self._wanted
        if (
            row
            and wanted.state in (None, row.state)
            and wanted.has_reason(row.current.reason or "")
            and (wanted.site is None or self._has_site(row, wanted.site))
            and (self._tags.issubset(row.summary.tag_digests) if row.summary else entry.shows(self._tags))
        ):
            return row
        return None

    def _has_site(self, row: ListRow, site: str) -> bool:
        states = ("needs_attention", "failed") if site == UNRESOLVED else ("hibernated",)
        summary = row.summary if row.state in states else None
        return summary is not None and site in index_sites(self._fleet.keys, summary)

    def _entries(self) -> Iterator[Entry]:
        """Yield the entries that may match. If the index proves incomplete, the store gives the rest."""
        query, backend = self._query, self._fleet.backend
        if backend and not self._scan:
            try:
                for entry in backend.cache.index.search(query, backend.cache.identity()):
                    if not (self._hidden and self._hidden.fits(entry)):
                        yield entry
                    query = query._replace(before=entry.place)
                return
            except IndexIsShort:
                pass
        refs = self._fleet.progress(list(agent_refs(self._fleet.store)))
        yield from sorted(self._fleet.map(functools.partial(self._from_store, query), refs), reverse=True)

    def _from_store(self, query: Query, ref: str) -> Entry | None:
        """Build an entry from an agent's head, or return None if the agent cannot match."""
        cache = self._fleet.backend.cache if self._fleet.backend else None
        try:
            summary = read_or_miss(self._fleet.agent(ref), cache)
        except UnreadableState:
            entry = (cache and cache.index.entry(ref)) or Entry(place_of(0, ref))
            read_row(self._fleet, entry)  # This reports the damage, even if the agent is not shown.
            return entry._replace(mark=UNSURE) if query.fits(entry) else None
        if not isinstance(summary, Summary) or (summary.is_log and not query.with_logs):
            return None
        if summary.is_log and self._scan and (backend := self._fleet.backend):
            backend.track(ref)  # Its writer may not have reached Redis.
        if self._wanted.agent not in (None, summary.agent) or (
            self._hidden and summary.agent == SCHEDULE_AGENT
        ):
            return None
        entry = Entry(place_of(summary.started_at_ms, ref))
        return entry if query.spans(entry) and self._tags.issubset(summary.tag_digests) else None
