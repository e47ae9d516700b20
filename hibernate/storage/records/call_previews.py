"""Keep a short, redacted preview of each call's arguments and outcome, for the redacted audit trail.

The values stay in the worker's memory until the next flush, which stores them only redacted. So they add
nothing to a commit or to the vault, and a crash loses those since the last flush.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from hibernate.model.audit import AuditEvent
from hibernate.model.outcome import Outcome
from hibernate.redact.plain import Walk, with_dicts
from hibernate.redact.redactor import Redactor
from hibernate.redact.tokens import without_numbers
from hibernate.redact.trees import Marker, Plain
from hibernate.snapshot.dump import under_its_name
from hibernate.snapshot.pickling import Shared
from hibernate.snapshot.redaction_policy import UNOPENED
from hibernate.storage.records.short_text import cut, in_short

Previews = dict[str, dict[str, Any]]  # By `key_of`: the details to add to an event.

_SHOWN_CHARACTERS, _FIRST_ITEMS = 240, 3
_MOST_VALUES, _MOST_CHARACTERS = 500, 8000  # Of one call's arguments, or of its outcome.
# So that a tight loop stays quick, calls past these since the last flush keep only short texts, or no values.
_CHARACTERS_PER_FLUSH, _FEW_CHARACTERS, _VALUES_PER_FLUSH = 64_000, 200, 2000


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
        self._characters = self._values = 0
        self._durations: Previews = {}  # Of the calls whose values are not kept.

    def add(
        self,
        event: AuditEvent,
        arguments: Mapping[str, Any],
        outcome: Outcome,
        duration_ms: int | None,
        shared: Shared,
    ) -> None:
        """Copy a call's values at once, since the agent may go on to change them."""
        if self._values >= _VALUES_PER_FLUSH:
            self._durations[key_of(event)] = {} if duration_ms is None else {"duration_ms": duration_ms}
            return
        has_raised = outcome.error is not None
        value = outcome.error if has_raised else under_its_name(event.details["tool"], outcome.value)
        is_named = not has_raised and value is not outcome.value
        allowed = _MOST_CHARACTERS if self._characters < _CHARACTERS_PER_FLUSH else _FEW_CHARACTERS
        walks = _ShortWalk(allowed, shared), _ShortWalk(allowed, shared)
        trees = walks[0].visit(arguments, 0), walks[1].visit(value, 0)
        self._characters += sum(walk.characters for walk in walks)
        self._values += sum(_MOST_VALUES - walk.values_left for walk in walks)
        # A part that was left out may be all that shows a word elsewhere to be personal.
        is_whole = all(walk.is_whole for walk in walks)
        copies = [with_dicts(tree if is_whole else _without_texts(tree)) for tree in trees]
        self._calls[key_of(event)] = _Call(copies[0], copies[1], has_raised, is_named, duration_ms)

    def previews(self, redactor_for: Callable[[object], Redactor]) -> Previews:
        """Redact the values, and only then shorten them. This blocks."""
        if not self._calls:
            return self._durations
        values = [[call.arguments, call.outcome] for call in self._calls.values()]
        redacted = redactor_for(values).record(values)
        pairs = redacted if isinstance(redacted, list) else []  # A walk that failed has withheld them all.
        return self._durations | {
            key: _preview(call, *map(_with_short_lists, pair))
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


def _without_texts(tree: Plain) -> Plain:
    if isinstance(tree, tuple):
        return tuple((key, _without_texts(item)) for key, item in tree)
    if isinstance(tree, list):
        return list(map(_without_texts, tree))
    is_text = isinstance(tree, str) and not isinstance(tree, Marker)
    return Marker(f"<{len(str(tree)):,} characters>") if is_text else tree


def _with_short_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_short_lists(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    rest = len(value) - _FIRST_ITEMS
    if rest > 1:
        return [*map(_with_short_lists, value[:_FIRST_ITEMS]), f"<{rest:,} more>"]
    return list(map(_with_short_lists, value))


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


class _ShortWalk(Walk):
    """A walk that copies little. It keeps a text whole or not at all, since a cut could hide a value."""

    def __init__(self, characters: int, shared: Shared) -> None:
        super().__init__(UNOPENED)
        self._resources = {id(value): name for name, value in shared.items()}
        self._allowed, self.values_left = characters, _MOST_VALUES
        self.characters, self.is_whole = 0, True

    def visit(self, value: Any, depth: int) -> Plain:
        cls, self.values_left = type(value), self.values_left - 1
        if id(value) in self._resources:  # A resource may hold credentials.
            return Marker(f"<{json.loads(self._resources[id(value)])[0]}>")
        if issubclass(cls, str):
            if (length := str.__len__(value)) > max(self._allowed - self.characters, 100):
                return Marker(f"<{length:,} characters>")
            self.characters += length
        elif issubclass(cls, dict | list | tuple | set | frozenset):
            base = next(one for one in (dict, list, tuple, set, frozenset) if issubclass(cls, one))
            length = base.__len__(value)
            self.is_whole &= length <= self.values_left
            if cls in (list, tuple) and length > self.values_left > _FIRST_ITEMS:
                first = [self.visit(item, depth + 1) for item in value[:_FIRST_ITEMS]]
                return [*first, Marker(f"<{length - _FIRST_ITEMS:,} more>")]
            if length > max(self.values_left, 0):
                return Marker(f"<{cls.__name__}: {length:,} items>")
        return super().visit(value, depth)

    def _container(self, value: Any, depth: int) -> Plain:
        self._items_left = 0  # So that any other long container is shown by its size too.
        if self.values_left < 0:
            self.is_whole = False
            return Marker(f"<{type(value).__name__}>")
        return super()._container(value, depth)
