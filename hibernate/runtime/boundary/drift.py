"""Explain why a replay cannot go on, and what to do about it."""

import contextlib
import json
from collections.abc import Mapping

from hibernate.api.boundaries import Request
from hibernate.api.tools import ToolRequest
from hibernate.errors import UnreadableState
from hibernate.model.manifest import Call, Manifest
from hibernate.model.stop_codes import StopCode
from hibernate.redact.annotations import Field
from hibernate.runtime.boundary.pending import Stop
from hibernate.runtime.state.journal_entries import Entry
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.redaction_policy import redact_without_vault, without_dropped

_LONGEST_KEPT, _LONGEST_SHOWN = 2000, 120

Unclaimed = Mapping[str, Entry | Call]  # By slot.


def short_arguments(request: Request) -> dict[str, str] | None:
    """Return a call's arguments as JSON texts. None is cut, since that could hide a value from redaction."""
    if not isinstance(request, ToolRequest):
        return None
    arguments: dict[str, str] = without_dropped(
        {str(name): _as_text(name, value) for name, value in request.named().items()}
    )
    return arguments


def compare(copy: WorkingCopy, unclaimed: Unclaimed, asked: Request | None) -> str:
    """Describe a call that was made before, and what the code did in its place."""
    namesakes = (one for one in unclaimed.values() if asked and _name_of(one) == asked.name)
    missed = next(namesakes, None) or next(iter(unclaimed.values()))
    old = (missed.arguments if isinstance(missed, Entry) else None) or {}
    new = (asked and short_arguments(asked)) or {}
    for arguments in (old, new):  # So that the summary hides what only an argument's name gives away.
        copy.recorder.told.extend(
            copy.recorder.known_in({name: _value(arguments[name]) for name in arguments})
        )
    before = _as_call(_name_of(missed), missed.shown if isinstance(missed, Call) else _listed(old, new))
    others = f" (and {len(unclaimed) - 1:,} more)" * (len(unclaimed) > 1)
    instead = f"came to {_as_call(asked.name, _listed(new, old))} instead" if asked else "ended without it"
    return f"it had called {before}{others}, and this time it {instead}"


def replay_drifted(
    copy: WorkingCopy, unclaimed: Unclaimed, asked: Request | None, *, has_old_reads: bool
) -> Stop:
    """Return the stop for a replay that did not come back for these boundaries."""
    calls = compare(copy, unclaimed, asked)
    if has_old_reads:
        return Stop(
            StopCode.DRIFTED,
            f"The run has drifted: {calls}. The version of hibernate that saved it made such reads anew "
            "on each wake, perhaps with other answers. If that does no harm here, call retry() to do so.",
        )
    if (again := copy.manifest.again) and set(unclaimed).difference(again):
        return Stop(
            StopCode.DRIFTED,
            f"It cannot be retried: perhaps because of the error, {calls}. Roll it back instead.",
        )
    return Stop(
        StopCode.DRIFTED,
        f"The run has drifted: {calls}. Code under the journal runs again on waking, so it must get the time "
        'from hibernate.now(), and other changing values from a tool with effect="read". If a deploy changed '
        "these calls, put them back and call retry().",
    )


def way_back(copy: WorkingCopy) -> str:
    """Return advice that names the latest checkpoint which needs no replay of this journal. This blocks."""
    now, head = copy.manifest, copy.head.head
    for mark in (mark for mark in reversed(head.retained) if not mark.abandoned):
        with contextlib.suppress(UnreadableState):
            then = Manifest.from_bytes(bytes(copy.chunks.packs.read([mark.root])[0].data))
            if not (then.journal or (then.snapshot == now.snapshot and then.again)):
                return f"To go on without that replay, roll back to checkpoint {mark.number}."
    return "No checkpoint is kept from before that replay. If it cannot be retried, cancel it and start anew."


def _name_of(missed: Entry | Call) -> str:
    return missed.tool if isinstance(missed, Call) else missed.name


def _as_text(name: object, value: object) -> str:
    if isinstance(name, Field):
        return f"<{name.kind}>"
    try:
        text = json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        text = str(value) if type(value).__module__ in ("datetime", "decimal", "uuid") else ""
    return text if 0 < len(text) <= _LONGEST_KEPT else f"<{type(value).__name__}>"


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _as_call(name: str, arguments: str) -> str:
    return f"`{name}` with ({arguments})" if arguments else f"`{name}`"


def _listed(arguments: Mapping[str, str], others: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={excerpt(text, others.get(name, ''))}" for name, text in arguments.items())


def excerpt(text: str, other: str) -> str:
    """Return a short text whole. Of a long one, return the part where it begins to differ, redacted."""
    if len(text) <= _LONGEST_SHOWN:
        return text
    text, other = redact_without_vault(text), redact_without_vault(other)
    same = next((index for index, pair in enumerate(zip(text, other, strict=False)) if len(set(pair)) > 1), 0)
    start = max(same - _LONGEST_SHOWN // 2, 0)
    end = start + _LONGEST_SHOWN
    return f"{'...' * bool(start)}{text[start:end]}{'...' * (end < len(text))}"
