"""What only the runtime can tell a briefing: the time, the last sleep, and the effects already made."""

from collections import Counter
from datetime import datetime, timedelta
from typing import TypedDict

from hibernate.redact.tokens import fill_in, token_ranges
from hibernate.runtime.presence import current_copy, now
from hibernate.runtime.storage.effects import MadeEffect, effects_in
from hibernate.runtime.storage.record import read_vault
from hibernate.runtime.storage.trail import read_own_deeds
from hibernate.runtime.storage.working_copy import WorkingCopy
from hibernate.runtime.tools import tool
from hibernate.snapshot.manifest import Absence, Manifest
from hibernate.timing import to_datetime

_MOST_EFFECTS = 200
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_WOKEN_BY = {
    "timer": "its timer",
    "wake": "an operator, before the timer",
    "signal": 'the signal "{}"',
    "timeout": 'a timeout, as "{}" did not come',
    "child": 'the end of the child agent "{}"',
    "approval": "the approval of {}",
    "denial": "the denial of {}",
    "cancel": "a request to cancel",
}
_INTERRUPTED_BY = {
    "running": "a crash",
    "paused": "a pause",
    "needs_attention": "a stop for a person's attention",
}


class Situation(TypedDict):
    now: datetime
    absences: list[str]
    effects: list[str]  # The newest, oldest first.
    calls: dict[str, int]  # How many effects each tool has made in all.


@tool(effect="read", name="memory.briefing")
async def situation() -> Situation:
    """A tool, so that code which runs again under the journal gets the same briefing."""
    if (copy := current_copy.get(None)) is None:
        return Situation(now=now(), absences=[], effects=[], calls={})
    manifest = copy.manifest.clone()
    effects, calls = await copy.host.io(_effects, copy, manifest)
    return Situation(now=now(), absences=_absences(manifest), effects=effects, calls=calls)


def _absences(manifest: Manifest) -> list[str]:
    def how_long(absence: Absence) -> str:
        length = timedelta(milliseconds=absence.until_ms - absence.since_ms)
        return f"{duration(length)}, until {moment(to_datetime(absence.until_ms))}"

    lines = []
    if slept := manifest.slept:
        lines.append(
            f"Last slept for {how_long(slept)}. Woken by {_WOKEN_BY[slept.cause].format(slept.name)}."
        )
    if gap := manifest.interrupted:
        cause = _INTERRUPTED_BY.get(gap.cause)
        lines.append(
            f"Interrupted by {cause} for {how_long(gap)}." if cause else f"Held for {how_long(gap)}."
        )
    return lines


def _effects(copy: WorkingCopy, manifest: Manifest) -> tuple[list[str], dict[str, int]]:
    """Blocks."""
    deeds = read_own_deeds(copy.chunks, manifest.trail)
    returned = {details["call"] for _, event, details in deeds if event == "returned"}
    # Keeping its own memory is nothing that a model has to be warned of, and would crowd out a refund.
    made = [effect for effect in effects_in(deeds) if effect.tool not in ("notes.put", "notes.delete")]
    newest = made[-_MOST_EFFECTS:]
    has_tokens = any(token_ranges(effect.arguments) for effect in newest)
    values = read_vault(copy.chunks, copy.head.head.vault) if has_tokens else {}

    def line(effect: MadeEffect) -> str:
        doubt = "" if effect.call_id in returned else "(outcome unknown) "
        return f"{moment(effect.at)}: {doubt}{effect.tool}({fill_in(effect.arguments, values)})"

    return list(map(line, newest)), dict(Counter(effect.tool for effect in made))


def moment(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M} UTC"


def duration(length: timedelta) -> str:
    """In its largest unit and the next."""
    seconds, parts = round(max(length.total_seconds(), 0)), list[tuple[int, str]]()
    for unit, size in _UNITS:
        number, seconds = divmod(seconds, size)
        if number or parts:
            parts.append((number, unit))
    words = (f"{number} {unit}{'s' * (number > 1)}" for number, unit in parts[:2] if number)
    return " ".join(words) or "under a second"
