"""The fixed words that begin an agent's `reason`, by which operators pick agents. They are stored as text."""

import re
from collections.abc import Callable
from enum import StrEnum


class StopCode(StrEnum):
    BAD_SIGNAL = "bad_signal"
    CODE_CHANGED = "code_changed"
    COMPENSATION_FAILED = "compensation_failed"
    CORRUPT = "corrupt"
    CRASHING = "crashing"
    DRIFTED = "drifted"
    ERROR = "error"
    ESCALATED = "escalated"
    EXPORTED = "exported"
    NEWER_FORMAT = "newer_format"
    RETRYING = "retrying"
    UNKNOWN_OUTCOME = "unknown_outcome"
    UNREAD_SIGNALS = "unread_signals"
    UNREADABLE = "unreadable"
    UNSAVEABLE_FILES = "unsaveable_files"
    WAKE_FAILED = "wake_failed"


_OPENING = re.compile(rf"(?:(?:{'|'.join(StopCode)}): )?(?:[A-Za-z]*(?:Error|Exception): )?")


def code_of(reason: str | None) -> str | None:
    """Return the word that begins a reason, which is safe to log. The rest may be personal."""
    return found[0] if (found := re.match("[a-z_]+(?=:)", reason or "")) else None


def keeping_code(reason: str, redact: Callable[[str], str]) -> str:
    """Redact a reason, and keep its code and its error's class even if the rest is withheld."""
    redacted, opening = redact(reason), found[0] if (found := _OPENING.match(reason)) else ""
    return redacted if redacted.startswith(opening) else opening + redact(reason[len(opening) :])
