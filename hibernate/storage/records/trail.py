"""Extend, redact and read an agent's audit trail.

Its newest events are in the manifest, and the others in a chain of chunks. Each of those chunks has a
redacted record, and the summary has the newest events redacted.
"""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

from hibernate.errors import CorruptState
from hibernate.model.audit import UNWITHHELD, AuditEvent, Trail
from hibernate.model.stop_codes import keeping_code
from hibernate.snapshot.chunks import Sink, kind_of
from hibernate.snapshot.compression import Bytes
from hibernate.storage.chunk_set import ChunkSet, Pending
from hibernate.storage.packs import Packs
from hibernate.storage.records.call_previews import Previews, key_of
from hibernate.storage.records.history import record_of, to_json
from hibernate.storage.stored_agent import StoredAgent

TRAIL = "trail"
_PER_CHUNK = 16  # Every commit carries those that are in no chunk yet.
_MOST_FOLLOWED_PACK_BY_PACK = 1024
FREE_TEXT = ("name", "reason", "waiting_for")  # All else comes from the code, or is redacted already.


def extended(trail: Trail, sink: Sink, at_ms: int, event: str, **details: Any) -> Trail:
    """Return the trail with one more event. Once there are enough new events, they move into a chunk."""
    audit_event = AuditEvent(
        at_ms, event, {name: value for name, value in details.items() if value not in (None, "")}
    )
    newest = (*trail.newest, audit_event)
    if len(newest) < _PER_CHUNK:
        return Trail(trail.older, newest, trail.length + 1)
    data, needs = to_json(newest), (trail.older, *(one.details.get("undo") for one in newest))
    return Trail(sink.add(TRAIL, lambda: data, len(data), filter(None, needs)), (), trail.length + 1)


def redacted(trail: Trail, redact: Callable[[str], str], previews: Previews) -> Trail:
    """Return the trail for a summary: its newest events redacted, and a link to the older ones' record."""
    return Trail(
        trail.older and record_of(trail.older), _redacted(trail.newest, redact, previews), trail.length
    )


def record_of_trail_chunk(
    chunks: ChunkSet, chunk: Pending, redact: Callable[[str], str], previews: Previews
) -> Pending:
    """Return the redacted record of one of the trail's chunks."""
    data = to_json(_redacted(_parse_events(chunk.opened(chunks.stored).data), redact, previews))
    older = tuple(record_of(name) for name in chunk.children if kind_of(name) == TRAIL)
    return Pending(record_of(chunk.name), older, len(data), lambda: data)


def read_audit_events(
    stored: StoredAgent, packs: Packs, trail: Trail, *, skip: int = 0, stop: int | None = None
) -> list[AuditEvent]:
    """Return the trail's events after the first `skip` and before position `stop`, oldest first. This blocks.

    It follows the chain in the packs' indexes, so that neighbouring chunks share a request.
    """
    wanted = trail.length - skip
    count = wanted if stop is None else max(stop - skip, 0)
    if wanted <= len(trail.newest):
        return list(trail.newest[len(trail.newest) - wanted :])[:count]
    if wanted > _MOST_FOLLOWED_PACK_BY_PACK:
        packs.indexes(packs.listed)  # All at once is then quicker.
    names, name = list[str](), trail.older
    while name and len(trail.newest) + len(names) * _PER_CHUNK < wanted:
        if (slot := packs.slot(name)) is None:
            raise stored.gone(f"packs' chunk {name}")
        names.append(name)
        name = next((child for child in slot.children if kind_of(child) == kind_of(name)), None)
    surplus = max(len(trail.newest) + len(names) * _PER_CHUNK - wanted, 0)
    chunks = packs.read(names[::-1][: math.ceil((surplus + count) / _PER_CHUNK)])
    older = [audit_event for chunk in chunks for audit_event in _parse_events(chunk.data)]
    return [*older, *trail.newest][surplus : surplus + count]


def read_own_audit_events(chunks: ChunkSet, trail: Trail, *, skip: int = 0) -> list[AuditEvent]:
    """Return the events after the first `skip`, though the newest chunks may not be in the store yet.

    This blocks.
    """
    newest, older = trail.newest, trail.older
    while older and (chunk := chunks.pending.get(older)):
        newest = (*_parse_events(chunk.opened(chunks.stored).data), *newest)
        older = next((child for child in chunk.children if kind_of(child) == TRAIL), None)
    while True:
        listed = chunks.packs.listed
        try:
            return read_audit_events(
                chunks.stored, chunks.packs, Trail(older, newest, trail.length), skip=skip
            )
        except CorruptState:  # A flush may have moved what this was reading.
            if chunks.packs.listed is listed:
                raise


def _parse_events(data: Bytes) -> list[AuditEvent]:
    return list(map(AuditEvent._make, json.loads(bytes(data))))


def _redacted(
    audit_events: Iterable[AuditEvent], redact: Callable[[str], str], previews: Previews
) -> tuple[AuditEvent, ...]:
    def shown(event: AuditEvent) -> AuditEvent:
        details = event.details | {
            name: keeping_code(event.details[name], redact) for name in FREE_TEXT if name in event.details
        }
        details.pop(UNWITHHELD, None)
        preview = previews.get(key_of(event), {})
        return event._replace(details=details | preview | details)  # Its own details come first, and win.

    return tuple(map(shown, audit_events))
