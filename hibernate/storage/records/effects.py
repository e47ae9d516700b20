"""Work out from the audit trail which effects a rollback to a checkpoint would cross."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from hibernate.model.audit import AuditEvent
from hibernate.model.manifest import Call, Manifest
from hibernate.timing import to_datetime

NOTE_WRITES = ("notes.put", "notes.delete")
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
    # Set if a `once` call raised, perhaps after acting.
    _unsettled_attempt: int = field(default=0, repr=False)
    _within: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.tool}({self.arguments}) at {self.at:%Y-%m-%d %H:%M:%S} UTC, key {self.key}"


def effects_since(
    then: Manifest,
    earlier: Iterable[AuditEvent],
    events: Iterable[AuditEvent],
    unsettled: Iterable[Call],
    now_ms: int,
) -> list[MadeEffect]:
    """Return the effects since the checkpoint `then` that have not been compensated, oldest first.

    `events` has all that came after `then`. `earlier` has what came before it, from the first effect inside
    a call that was still open. `unsettled` has the calls that may be taking effect now.
    """
    open_calls = open_calls_of(then)
    open_ids = {call.id for call in open_calls}
    earlier = list(earlier)
    for event in reversed(earlier):  # A call ends after those inside it.
        if event.details.get("within") in open_ids:
            open_ids.add(event.details["call"])
    inner = effects_in(event for event in earlier if event.details.get("within") in open_ids)
    standing = {effect.call_id: effect for effect in inner} | {
        call.id: _possible_effect(call, then.boundary_ms)
        for call in open_calls
        if (call.effect == "idempotent" and call.attempt) or (call.effect == "once" and call.begin_by_ms)
    }
    standing = {effect.call_id: effect for effect in effects_in(events, standing)}
    return list((standing | {call.id: _possible_effect(call, now_ms) for call in unsettled}).values())


def open_calls_of(then: Manifest) -> list[Call]:
    """Return the calls that an agent which goes on from this checkpoint makes anew."""
    return [*then.calls.values(), *then.calls_to_retry()]


def effects_in(
    events: Iterable[AuditEvent], before: Mapping[str, MadeEffect] | None = None
) -> list[MadeEffect]:
    """Return the effects that stand after these events. `before` has those that stood before, by call."""
    standing = dict(before or {})
    compensations: set[str] = set()
    inner: dict[str, set[str]] = {}  # By the outer call.
    for effect in standing.values():
        inner.setdefault(effect._within or "", set()).add(effect.call_id)
    for at_ms, kind, details in events:
        if "effect" not in details:
            continue
        call = details["call"]
        if "within" in details:
            inner.setdefault(details["within"], set()).add(call)
        if details.get("undoes") or details.get("within") in compensations:
            compensations.add(call)
            if kind == "returned":
                standing.pop(details.get("undoes", ""), None)
        elif _leaves_an_effect(kind, details) and not _was_refused(details):
            earlier, undo = standing.pop(call, None), details.get("undo")
            is_unsettled = details["effect"] == "once" and kind == "raised"
            standing[call] = MadeEffect(
                call,
                details["tool"],
                details["key"],
                to_datetime(at_ms),
                details.get("arguments") or (earlier.arguments if earlier else ""),
                bool(undo),
                undo,
                details["attempt"] if is_unsettled else 0,
                details.get("within"),
            )
            if undo:
                _drop_inner_effects(standing, inner, call)
        else:
            standing.pop(call, None)
    return list(standing.values())


def _drop_inner_effects(standing: dict[str, MadeEffect], inner: dict[str, set[str]], outer: str) -> None:
    """Drop the effects inside a call, since that call's compensation undoes them too."""
    for call in inner.pop(outer, ()):
        standing.pop(call, None)
        _drop_inner_effects(standing, inner, call)


def _possible_effect(call: Call, at_ms: int) -> MadeEffect:
    """Return the effect that a call which never returned may have had."""
    attempt = call.attempt if call.may_have_acted else 0
    return MadeEffect(
        call.id, call.tool, call.key, to_datetime(at_ms), call.shown, False, None, attempt, call.within
    )


def _was_refused(details: Mapping[str, Any]) -> bool:
    """Tell whether a note's first write failed before it changed anything.

    On a later attempt the same errors prove nothing, since an earlier attempt may have written the note.
    """
    is_first_write = details.get("tool") in NOTE_WRITES and details.get("attempt") == 1
    return is_first_write and details.get("error") in _NOTE_REFUSALS


def _leaves_an_effect(event: str, details: Mapping[str, Any]) -> bool:
    """Tell whether a call may have taken effect, if this is its last event.

    An exception is no proof that nothing happened, unless the runtime found it to be one.
    """
    if event in ("attempt", "found_done", "returned"):
        return True
    if details["effect"] == "once":
        return event in ("raised", "attempt_failed") and "attempt" in details and "not_done" not in details
    return bool(details.get("attempt", 0) > (event == "attempt_withdrawn"))
