"""Load the compiled regular expressions that format 1 saved under the names of hibernate's own.

`re.compile` caches its results, so a user's pattern can be the very object that a module of ours holds.
Format 1 took such a pattern for a sentinel, and saved it as that module's global. Those that a user might
well have written too are listed here as they were, so that they load, and keep their fingerprints,
whatever has become of the globals.
"""

import re
from types import ModuleType
from typing import Any

from hibernate.snapshot.modules import find_attribute, find_module

_PATTERNS = {
    "hibernate.client.watching": {"_CURSOR": r"[0-9]{1,18}-[0-9]{1,18}"},
    "hibernate.memory.tokens": {"_PART_OF_A_WORD": r"\S{0,80}\s"},
    "hibernate.redact.annotations": {"KIND": r"[A-Z][A-Z0-9_]{0,31}"},
    "hibernate.redact.answers": {"_WORD": r"[A-Za-z]+"},
    "hibernate.redact.characters": {"_NON_ASCII": r"[^\x00-\x7f]+"},
    "hibernate.redact.detection": {"_JSON_OPENING": r'\s*+[\[{"]'},
    "hibernate.redact.dropping": {"_DIGIT": r"\d"},
    "hibernate.redact.embedded": {"_OPENING": r'\s*[\[{"]'},
    "hibernate.redact.field_values": {"_LETTERS": r"[A-Za-z]{2,}"},
    "hibernate.redact.finders.checks": {
        "_LETTERS": r"[A-Za-z]+",
        "_NOT_DIGIT": r"\D",
        "_YEAR": r"19[5-9]\d|20[0-4]\d",
    },
    "hibernate.redact.finders.tables": {"_LINE": r"[^\n]+"},
    "hibernate.redact.layouts": {"_LONG_NUMBER": r"\d{4,}"},
    "hibernate.redact.repeats": {"_NAME_PART": r"[^\W\d_]{3,}", "_NUMBER_AFTER": r"[.,:/-]\d"},
    "hibernate.redact.rules": {"KIND": r"[A-Z][A-Z0-9_]{0,31}"},
    "hibernate.redact.vault": {"_NAME_PART": r"[^\W\d_]{2,}", "_NUMBER_AFTER": r"[.:/-]\d"},
    "hibernate.runtime.storage.stored_agent": {"_REF": r"[0-9a-f]{32}"},
    # These come last, as the release gave their names to the patterns that several modules held.
    "hibernate.redact.finders.addresses": {"_LETTERS": r"[A-Za-z]+"},
    "hibernate.redact.tokens": {"KIND": r"[A-Z][A-Z0-9_]{0,31}"},
}
STAND_IN_MODULES = {name: ModuleType(name) for name in _PATTERNS}
_HOMES = {
    (text, re.UNICODE): (STAND_IN_MODULES[module], name)
    for module, names in _PATTERNS.items()
    for name, text in names.items()
}


def format_1_home(pattern: re.Pattern[Any]) -> tuple[ModuleType, str] | None:
    """Return the module and the name by which format 1 fingerprinted this pattern, if it is listed."""
    return _HOMES.get((pattern.pattern, re.RegexFlag(pattern.flags)))


def find_saved_module(name: str, was_script: bool) -> ModuleType:
    """Return the module that a pickle names, or an empty one in place of a listed module that is gone."""
    try:
        return find_module(name, was_script)
    except ModuleNotFoundError:
        if name not in _PATTERNS:
            raise
        return STAND_IN_MODULES[name]


def find_saved_attribute(module: object, name: str) -> Any:
    """Return the global that a pickle names, or the listed pattern that had its name."""
    pattern = _PATTERNS.get(getattr(module, "__name__", ""), {}).get(name)
    return re.compile(pattern) if pattern else find_attribute(module, name)
