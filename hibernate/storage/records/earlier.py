"""Show what is stored redacted, after putting whatever an earlier detector made through today's."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from hibernate.model.audit import AuditEvent
from hibernate.model.head import Head, RedactedBy, Summary
from hibernate.model.stop_codes import keeping_code
from hibernate.redact.again import Again
from hibernate.snapshot.chunks import number_of
from hibernate.snapshot.redaction_policy import new_again, this_detector
from hibernate.storage.records.short_text import SHORT_VALUE
from hibernate.storage.records.trail import FREE_TEXT

Fields = dict[str, Any]

# The fields of a record, a frame or a call that hold the agent's values or were redacted as text.
_VALUES = (
    *("tags", "published", "arguments", "results", "unread_signals", "result", "error", "traceback"),
    *("entries", "name", "file", "awaiting", "source", "locals", "progress"),
)
_NESTED = ("stack", "tasks", "pending_calls")
_ARGUMENT_NAME = re.compile(r"([^=]{1,200})=")


def redacted_by_after(before: Head | None) -> RedactedBy:
    """Return what to say, in the head that follows `before`, of who has redacted the agent's chunks."""
    if before and before.redacted_by.detector == this_detector():
        return before.redacted_by
    return RedactedBy(this_detector(), before.manifest.chunk_count + 1 if before else 0)


def is_all_current(by: RedactedBy) -> bool:
    """Tell whether today's detector has redacted all of an agent. A flush carries some old texts over."""
    return by == RedactedBy(this_detector(), 0)


def are_current(by: RedactedBy, records: Iterable[str]) -> bool:
    """Tell whether today's detector made all of these records of states and of histories."""
    return by.detector == this_detector() and all(number_of(name) >= by.since for name in records)


def comparable_record(record: Fields, again: Again) -> Fields:
    """Return a record redacted again, but for what comes from the code. Give it to `again.shown` next."""
    places = list(_places(record := _copied(record)))
    # One walk over it all, so that a value which one part shows to be personal is hidden in every part.
    redacted = again.comparable([[[fields[name]]] for fields, name in places])
    for (fields, name), ((value,),) in zip(places, redacted, strict=True):
        fields[name] = value
    return record


def _copied(fields: Fields) -> Fields:
    return fields | {name: list(map(_copied, fields[name])) for name in _NESTED if name in fields}


def _places(fields: Fields) -> Iterator[tuple[Fields, str]]:
    for name, value in fields.items():
        if name in _VALUES:
            yield fields, name
        for inner in value if name in _NESTED else ():
            yield from _places(inner)


def shown_summary(summary: Summary) -> Summary:
    """Return a summary to show, and not to store. Its trail and its sleep sites are left as they are."""
    if is_all_current(summary.redacted_by):
        return summary
    again, ending = new_again(), summary.ending
    redact = again.redact
    changes = {
        "published": redact(summary.published),
        "calls": [
            call.model_copy(update={"arguments": arguments_again(call.arguments, again)})
            for call in summary.calls
        ],
        "interrupts": {id: redact(value) for id, value in summary.interrupts.items()},
        "id": redact(summary.id),
        "reason": summary.reason and keeping_code(summary.reason, redact),
        "waiting_for": list(map(redact, summary.waiting_for)),
        "journal": redact(summary.journal),
        "ending": ending and ending._replace(names=list(map(redact, ending.names))),
        "checkpoints": [
            mark.model_copy(update={"milestones": list(map(redact, mark.milestones))})
            if mark.milestones
            else mark
            for mark in summary.checkpoints
        ],
    }
    return summary.model_copy(update=changes)


def shown_text(by: RedactedBy, text: str) -> str:
    """Return one of an agent's redacted texts as it is to be shown."""
    return text if is_all_current(by) else keeping_code(text, new_again().redact)


def shown_events(by: RedactedBy, events: list[AuditEvent]) -> list[AuditEvent]:
    """Return the events of a redacted trail as they are to be shown."""
    if is_all_current(by):
        return events
    again = new_again()

    def shown(name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if name == "arguments":
            return arguments_again(value, again)
        return keeping_code(value, again.redact) if name in (*FREE_TEXT, "result", "message") else value

    return [
        event._replace(details={name: shown(name, value) for name, value in event.details.items()})
        for event in events
    ]


def arguments_again(line: str, again: Again) -> str:
    """Redact again a line that `in_short` has made, judging each value by its argument's name."""
    arguments, position = list[tuple[str, str]](), 0
    while found := _ARGUMENT_NAME.match(line, position):
        written = _first_value(line[found.end() :])
        arguments.append((found[1], written))
        position = found.end() + len(written) + len(", ")
    values = {name: _parsed(written) for name, written in arguments}
    if len(values) < len(arguments):
        return str(again.redact(line))
    texts = [
        f"{name}={written if new == values[old] else _rewritten(written, new)}"
        for (old, written), (name, new) in zip(arguments, again.redact(values).items(), strict=True)
    ]
    return ", ".join(filter(None, [*texts, again.redact(line[position:])]))


def _first_value(text: str) -> str:
    """Return the JSON at the start of a text, or as much as `in_short` keeps of a value that it cuts."""
    text = text[: SHORT_VALUE + len(", ")]
    try:
        end = json.JSONDecoder().raw_decode(text)[1]
    except ValueError:
        return text[:SHORT_VALUE]
    return text[: end if end <= SHORT_VALUE and text[end : end + 2] in ("", ", ") else SHORT_VALUE]


def _parsed(written: str) -> Any:
    try:
        return json.loads(written)
    except ValueError:
        return written.removeprefix('"')


def _rewritten(written: str, value: Any) -> str:
    try:
        json.loads(written)
    except ValueError:
        return '"' * written.startswith('"') + str(value)
    return json.dumps(value, ensure_ascii=False)
