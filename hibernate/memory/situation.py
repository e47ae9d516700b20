"""Gather what only the runtime can tell a briefing: the time, the last sleep, and the effects made."""

from datetime import datetime, timedelta
from typing import TypedDict

from hibernate.api.tools import tool
from hibernate.model.audit import TallyMark
from hibernate.model.manifest import TAKEN_BACK, Absence, Manifest
from hibernate.redact.tokens import fill_in, token_ranges
from hibernate.runtime.state.context import current_copy, now
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.storage.records.effect_tally import MOST_LISTED, read_tally
from hibernate.storage.records.effects import MadeEffect, effects_in
from hibernate.storage.records.record import read_vault
from hibernate.timing import to_datetime

_NOT_FOR_A_MODEL = ("<SECRET_", "<CVV_", "<CARD_")  # Code may have given a tool what no model has seen.
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
_WOKEN_BY = {
    "timer": "its timer",
    "wake": "an operator, before the timer",
    "signal": 'the signal "{}"',
    "timeout": 'a timeout, as "{}" did not come',
    "child": 'the end of the child agent "{}"',
    "approval": "the approval of {}",
    "denial": "the denial of {}",
    "retry": "the time to try {} again",
    "limit": "its turn to call {}",
    "cancel": "a request to cancel",
}
_INTERRUPTED_BY = {
    "running": "a crash",
    "paused": "a pause",
    "needs_attention": "a stop for a person's attention",
}


class Situation(TypedDict):
    """The runtime's facts for a briefing."""

    now: datetime
    absences: list[str]
    effects: list[str]  # The newest, oldest first.
    calls: dict[str, int]  # How many effects each tool has made in all.


@tool(effect="read", name="memory.briefing")
async def situation() -> Situation:
    """Return the facts for a briefing. It is a tool so that a replay from the journal gets the same ones."""
    if (copy := current_copy.get(None)) is None:
        return Situation(now=now(), absences=[], effects=[], calls={})
    manifest = copy.manifest.clone()
    effects, calls = await copy.host.io(_effects, copy, manifest, copy.head.head.tally)
    return Situation(now=now(), absences=_absences(manifest), effects=effects, calls=calls)


def _absences(manifest: Manifest) -> list[str]:
    """Return sentences about the agent's origin, its last sleep and its last interruption."""

    def how_long(absence: Absence) -> str:
        length = timedelta(milliseconds=absence.until_ms - absence.since_ms)
        return f"{duration(length)}, until {moment(to_datetime(absence.until_ms))}"

    lines = ["This agent is a fork. Effects made before the fork are not listed."] if manifest.origin else []
    if slept := manifest.slept:
        lines.append(
            f"Last slept for {how_long(slept)}. Woken by {_WOKEN_BY[slept.cause].format(slept.name)}."
        )
    if (gap := manifest.interrupted) and gap.cause == TAKEN_BACK:
        then, when = (moment(to_datetime(at_ms)) for at_ms in (gap.since_ms, gap.until_ms))
        lines.append(f"At {when} it was taken back to how it stood at {then}.")
    elif gap:
        cause = _INTERRUPTED_BY.get(gap.cause)
        lines.append(
            f"Interrupted by {cause} for {how_long(gap)}." if cause else f"Held for {how_long(gap)}."
        )
    return lines


def _effects(copy: WorkingCopy, manifest: Manifest, mark: TallyMark) -> tuple[list[str], dict[str, int]]:
    """Return a line for each of the newest effects, and the number made by each tool. This blocks."""
    tally = read_tally(copy.chunks, mark, manifest.trail)
    newest = effects_in(event.unwithheld() for _, event in tally.events)[-MOST_LISTED:]
    returned = tally.returned()
    has_tokens = any(token_ranges(effect.arguments) for effect in newest)
    values = read_vault(copy.chunks, copy.head.head.vault) if has_tokens else {}
    values = {token: value for token, value in values.items() if not token.startswith(_NOT_FOR_A_MODEL)}

    def line(effect: MadeEffect) -> str:
        doubt = "" if effect.call_id in returned else "(outcome unknown) "
        return f"{moment(effect.at)}: {doubt}{effect.tool}({fill_in(effect.arguments, values)})"

    return list(map(line, newest)), tally.counts()


def moment(when: datetime) -> str:
    """Format a time in UTC, to the minute."""
    return f"{when:%Y-%m-%d %H:%M} UTC"


def duration(length: timedelta) -> str:
    """Format a length of time in its largest unit and the next, such as "2 days 3 hours"."""
    seconds, parts = round(max(length.total_seconds(), 0)), list[tuple[int, str]]()
    for unit, size in _UNITS:
        number, seconds = divmod(seconds, size)
        if number or parts:
            parts.append((number, unit))
    words = (f"{number} {unit}{'s' * (number > 1)}" for number, unit in parts[:2] if number)
    return " ".join(words) or "under a second"
