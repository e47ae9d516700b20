"""Keep a tally of an agent's effects, so that a briefing reads only the end of the audit trail.

A tally counts the old effects, and has the events of the others: the newest, and any that may still change.
"""

import contextlib
import json
from collections import Counter
from typing import NamedTuple

from hibernate.errors import CorruptState
from hibernate.model.audit import AuditEvent, TallyMark, Trail
from hibernate.model.head import Head
from hibernate.model.manifest import Manifest
from hibernate.snapshot.chunks import Sink
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.records.effects import NOTE_WRITES, MadeEffect, effects_in
from hibernate.storage.records.history import to_json
from hibernate.storage.records.trail import read_own_audit_events

MOST_LISTED = 200
_MOST_KEPT = 256  # A few more than are listed, since a rollback may compensate some.
_EVENTS_PER_TALLY = 256


class Tally(NamedTuple):
    """An agent's effects up to some point in its trail, apart from writes to notes."""

    older: dict[str, int]  # By tool: the effects whose events are left out.
    events: list[tuple[int, AuditEvent]]  # Each with its position in the trail.

    def effects(self) -> list[MadeEffect]:
        """Return the effects that stand, oldest first, but for those in `older`."""
        return effects_in(event for _, event in self.events)

    def counts(self) -> dict[str, int]:
        """Return how many effects each tool has made in all."""
        return dict(Counter(self.older) + Counter(effect.tool for effect in self.effects()))

    def returned(self) -> set[str]:
        """Return the ids of the calls that are known to have ended well."""
        return {event.details["call"] for _, event in self.events if event.event == "returned"}


def read_tally(chunks: ChunkSet, mark: TallyMark, trail: Trail) -> Tally:
    """Return the tally as of the trail's end, given an earlier one. This blocks."""
    older, rows = json.loads(bytes(chunks.read([mark.chunk])[0].data)) if mark.chunk else ({}, [])
    # A model need not be warned of writes to notes, and they would crowd out a refund.
    new = [
        (position, event)
        for position, event in enumerate(read_own_audit_events(chunks, trail, skip=mark.length), mark.length)
        if "effect" in event.details and event.details["tool"] not in NOTE_WRITES
    ]
    tally = Tally(older, [*((position, AuditEvent(*event)) for position, event in rows), *new])
    undone = {event.details["undoes"] for _, event in new if "undoes" in event.details}
    if older and undone:
        known = {event.details["call"] for _, event in tally.events}
        if not known.issuperset(undone) or len(tally.effects()) < MOST_LISTED:
            return read_tally(chunks, TallyMark(), trail)  # A rollback has reached what was only counted.
    return tally


def next_tally(sink: Sink, chunks: ChunkSet, before: Head | None, manifest: Manifest) -> TallyMark:
    """Return the tally for the head that follows `before`. Now and then that is a new one. This blocks."""
    mark, length = before.tally if before else TallyMark(), manifest.trail.length
    if before and before.manifest.trail.length // _EVENTS_PER_TALLY < length // _EVENTS_PER_TALLY:
        with contextlib.suppress(CorruptState):  # A damaged trail must not keep the agent from being saved.
            tally = read_tally(chunks, mark, manifest.trail)
            if not tally.events or tally.events[-1][0] < mark.length:
                return TallyMark(length, mark.chunk)
            data = to_json(_shortened(tally, manifest))
            return TallyMark(length, sink.add("tally", lambda: data, len(data)))
    return mark


def _shortened(tally: Tally, manifest: Manifest) -> Tally:
    """Return the tally with a count in place of each old effect that only a rollback can change."""
    calls, effects = list(manifest.all_calls()), tally.effects()
    # An open call may have more events, and its end may take the effects inside it off the list.
    since = min((call.inner_since for call in calls if call.inner_since is not None), default=None)
    listed = {effect.call_id for effect in effects}
    listed.update(event.details["call"] for _, event in tally.events if "undoes" in event.details)
    kept = listed.intersection(call.id for call in calls)
    kept.update(event.details["call"] for at, event in tally.events if since is not None and at >= since)
    settled = [effect for effect in effects if effect.call_id not in kept]
    kept.update(effect.call_id for effect in settled[-_MOST_KEPT:])
    older = Counter(tally.older) + Counter(effect.tool for effect in settled[:-_MOST_KEPT])
    return Tally(dict(older), [(at, event) for at, event in tally.events if event.details["call"] in kept])
