"""Keep a short, redacted preview of each call's arguments and outcome, for the redacted audit trail.

The values stay in the worker's memory until the next flush, which stores them only redacted. So they add
nothing to a commit or to the vault, and a crash loses those since the last flush.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hibernate.model.audit import AuditEvent
from hibernate.model.outcome import Outcome
from hibernate.redact.plain import Marker, Plain, Walk, with_dicts
from hibernate.redact.redactor import Redactor
from hibernate.redact.tokens import without_numbers
from hibernate.snapshot.dump import under_its_name
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.redaction_policy import UNOPENED
from hibernate.storage.records.short_text import cut, in_short

Previews = dict[str, dict[str, Any]]  # By `key_of`: the details to add to an event.

_SHOWN_CHARACTERS, _FIRST_ITEMS = 240, 3
_MOST_VALUES, _MOST_CHARACTERS = 60, 8000  # Of one call's arguments, or of its outcome.
# Past this much since the last flush, only short texts are kept, so that a tight loop stays quick.
_CHARACTERS_PER_FLUSH, _FEW_CHARACTERS = 64_000, 200


class _Call(NamedTuple):
    arguments: Any
    outcome: Any
    has_raised: bool
    is_named: bool  # Its outcome is under its tool's name.
    duration_ms: int | None


def key_of(event: AuditEvent) -> str:
    return f"{event.event} {event.details.get('call')} {event.details.get('attempt', 0)}"


class UnflushedCalls:
    """Bounded copies of the values of the calls that have ended since the last flush began."""

    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}
        self._characters = 0

    def add(
        self,
        event: AuditEvent,
        arguments: Mapping[str, Any],
        outcome: Outcome,
        duration_ms: int | None,
        shared: Shared,
    ) -> None:
        """Copy a call's values at once, since the agent may go on to change them."""
        has_raised = outcome.error is not None
        value = outcome.error if has_raised else under_its_name(event.details["tool"], outcome.value)
        is_named = not has_raised and value is not outcome.value
        copies = self._copy(arguments, shared), self._copy(value, shared)
        self._calls[key_of(event)] = _Call(*copies, has_raised, is_named, duration_ms)

    def _copy(self, value: object, shared: Shared) -> Any:
        allowed = _MOST_CHARACTERS if self._characters < _CHARACTERS_PER_FLUSH else _FEW_CHARACTERS
        walk = _ShortWalk(allowed, shared)
        copy = with_dicts(walk.visit(value, 0))
        self._characters += walk.characters
        return copy

    def previews(self, redactor_for: Callable[[object], Redactor]) -> Previews:
        """Redact the values, and only then shorten them. This blocks."""
        if not self._calls:
            return {}
        values = [[call.arguments, call.outcome] for call in self._calls.values()]
        redacted = redactor_for(values).record(values)
        pairs = redacted if isinstance(redacted, list) else []  # A walk that failed has withheld them all.
        return {
            key: _preview(call, *pair)
            for (key, call), pair in zip(self._calls.items(), pairs, strict=False)
            if isinstance(pair, list)
        }


def _preview(call: _Call, arguments: Any, outcome: Any) -> dict[str, Any]:
    if call.is_named and isinstance(outcome, dict):
        (outcome,) = outcome.values()
    if call.has_raised:
        parts = outcome.get("args") if isinstance(outcome, dict) else None
        texts = (one if isinstance(one, str) else _as_json(one) for one in parts or ())
        name, text = "message", ", ".join(texts)
    else:
        name, text = "result", _as_json(outcome)
    preview = {
        "arguments": without_numbers(in_short(arguments)),
        name: cut(without_numbers(text), _SHOWN_CHARACTERS),
        "duration_ms": call.duration_ms,
    }
    return {name: item for name, item in preview.items() if item not in (None, "")}


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class _ShortWalk(Walk):
    """A walk that copies little. It keeps a text whole or not at all, since a cut could hide a value."""

    def __init__(self, characters: int, shared: Shared) -> None:
        super().__init__(UNOPENED)
        self._resources = {id(value): name for name, value in shared.items()}
        self._allowed, self._values_left = characters, _MOST_VALUES
        self.characters = 0

    def visit(self, value: Any, depth: int) -> Plain:
        cls, self._values_left = type(value), self._values_left - 1
        if id(value) in self._resources:  # A resource may hold credentials.
            return Marker(f"<{json.loads(self._resources[id(value)])[0]}>")
        if issubclass(cls, str):
            if (length := str.__len__(value)) > max(self._allowed - self.characters, 100):
                return Marker(f"<{length:,} characters>")
            self.characters += length
        elif issubclass(cls, dict | list | tuple | set | frozenset):
            base = next(one for one in (dict, list, tuple, set, frozenset) if issubclass(cls, one))
            length = base.__len__(value)
            if cls in (list, tuple) and length > _FIRST_ITEMS and self._values_left > 0:
                first = [self.visit(item, depth + 1) for item in value[:_FIRST_ITEMS]]
                return [*first, Marker(f"<{length - _FIRST_ITEMS:,} more>")]
            if length > max(self._values_left, 0):
                return Marker(f"<{cls.__name__}: {length:,} items>")
        return super().visit(value, depth)

    def _container(self, value: Any, depth: int) -> Plain:
        self._items_left = 0  # So that any other long container is shown by its size too.
        if self._values_left < 0:
            return Marker(f"<{type(value).__name__}>")
        return super()._container(value, depth)
