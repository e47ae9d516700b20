"""Time zones by name, and the moments at which their clocks show a given time."""

import bisect
import difflib
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from hibernate.errors import BadArgument

_MAX_NAME_LENGTH = 64
# The capitals also keep out "localtime" and "right/UTC", which only some workers have, or read alike.
_NAME = re.compile(r"[A-Z][\w+-]*(/[A-Z][\w+-]*)*", re.ASCII)
_REMEDY = 'Use an IANA name, such as "America/New_York" or "UTC".'
_SECOND = timedelta(seconds=1)


def find_zone(tz: str | ZoneInfo) -> ZoneInfo:
    """Goes by name even when given a zone, because the name is all that another worker will have."""
    name = tz.key if isinstance(tz, ZoneInfo) else tz
    if not isinstance(name, str):
        found = "a ZoneInfo with no key" if isinstance(tz, ZoneInfo) else type(tz).__name__
        raise BadArgument(f"A time zone must be a name or a named ZoneInfo, not {found}. {_REMEDY}")
    if len(name) > _MAX_NAME_LENGTH:
        raise BadArgument(f"No time zone has a name of {len(name)} characters. {_REMEDY}")
    name = name.strip()
    if _NAME.fullmatch(name):
        # A folder such as "America" is an OSError, and a file that holds no zone is a ValueError.
        with suppress(ZoneInfoNotFoundError, OSError, ValueError):
            return ZoneInfo(name)
    raise BadArgument(f"There is no time zone called {name!r}. {_suggestion(name)}{_REMEDY}")


def _suggestion(name: str) -> str:
    known = {zone.lower(): zone for zone in available_timezones() if _NAME.fullmatch(zone)}
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.85)
    return f"Did you mean {known[close[0]]!r}? " if close else ""


def showings(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """When the clock shows this naive time, in UTC and in order: once, twice or never."""
    first, second = _readings(wall, zone)
    if first > second:
        return []
    return [first] if first == second else [first, second]


def first_reached(wall: datetime, zone: ZoneInfo) -> datetime:
    """When the clock first shows this naive time, or jumps over it, in UTC.

    A later time is never reached earlier, which keeps firings in order and windows apart.
    """
    first, second = _readings(wall, zone)
    if first <= second:
        return first

    def has_jumped(seconds: int) -> bool:
        return (second + seconds * _SECOND).astimezone(zone).replace(tzinfo=None) > wall

    # zoneinfo does not list its changes, but this one lies between the two readings.
    return second + bisect.bisect_left(range((first - second) // _SECOND), True, key=has_jumped) * _SECOND


def _readings(wall: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """By the offset before a change, and by the one after. A skipped time has them reversed (PEP 495)."""
    before, after = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return before, after
