"""Which effects stand between a checkpoint and now, by the trail."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hibernate.snapshot.manifest import Call, Deed, Manifest
from hibernate.timing import to_datetime

_NOTE_WRITES = ("notes.put", "notes.delete")
_NOTE_REFUSALS = ("Conflict", "EmbedderFailed", "EmbedderChanged")


@dataclass(frozen=True)
class MadeEffect:
    """A call that took effect or, if it never returned, may have."""

    call_id: str
    tool: str
    key: str
    at: datetime
    arguments: str  # Redacted and shortened.
    can_compensate: bool
    _undo: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.tool}({self.arguments}) at {self.at:%Y-%m-%d %H:%M:%S} UTC, key {self.key}"


def effects_since(
    then: Manifest, deeds: Iterable[Deed], unsettled: Iterable[Call], now_ms: int
) -> list[MadeEffect]:
    """Oldest first. `deeds`: all that came after `then`. An effect and its compensation cancel out."""
    open_calls = [*then.calls.values(), *(then.raised.get(slot) for slot in then.again)]
    standing = {
        call.id: _may_have(call, then.boundary_ms)
        for call in open_calls
        if call and call.effect == "idempotent" and call.attempt
    }
    standing = {effect.call_id: effect for effect in effects_in(deeds, standing)}
    return list((standing | {call.id: _may_have(call, now_ms) for call in unsettled}).values())


def effects_in(deeds: Iterable[Deed], before: Mapping[str, MadeEffect] | None = None) -> list[MadeEffect]:
    """`before`: by call, those that stood before the first deed."""
    standing = dict(before or {})
    for at_ms, event, details in deeds:
        if "effect" not in details:
            continue
        if undone := details.get("undoes"):
            if event == "returned":
                standing.pop(undone, None)
        elif _leaves_an_effect(event, details["effect"], details.get("attempt", 0)) and not _was_refused(
            details
        ):
            earlier, undo = standing.pop(details["call"], None), details.get("undo")
            arguments = details.get("arguments") or (earlier.arguments if earlier else "")
            standing[details["call"]] = MadeEffect(
                details["call"],
                details["tool"],
                details["key"],
                to_datetime(at_ms),
                arguments,
                bool(undo),
                undo,
            )
        else:
            standing.pop(details["call"], None)
    return list(standing.values())


def _may_have(call: Call, at_ms: int) -> MadeEffect:
    return MadeEffect(call.id, call.tool, call.key, to_datetime(at_ms), call.shown, can_compensate=False)


def _was_refused(details: Mapping[str, Any]) -> bool:
    """These errors come before a note is written. They say nothing of an earlier attempt."""
    is_first_write = details.get("tool") in _NOTE_WRITES and details.get("attempt") == 1
    return is_first_write and details.get("error") in _NOTE_REFUSALS


def _leaves_an_effect(event: str, effect: str, attempt: int) -> bool:
    """An exception from a `once` tool is its word that nothing happened. No other tool gives that."""
    if event in ("attempt", "found_done", "returned"):
        return True
    return effect == "idempotent" and attempt > (event == "attempt_withdrawn")
