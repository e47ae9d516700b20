"""Find time zones by name, and the moments at which their clocks show a given time."""

import bisect
import difflib
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from hibernate.errors import BadArgument

_MAX_NAME_LENGTH = 64
# Requiring capitals keeps out "localtime" and "right/UTC", which differ from worker to worker.
_NAME = re.compile(r"[A-Z][\w+-]*(/[A-Z][\w+-]*)*", re.ASCII)
_REMEDY = 'Use an IANA name, such as "America/New_York" or "UTC".'
_SECOND = timedelta(seconds=1)


def find_zone(tz: str | ZoneInfo) -> ZoneInfo:
    """Return the zone with this name. A `ZoneInfo` is looked up by name too, as another worker would."""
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


def occurrences(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """Return the moments at which the clock shows a naive time, in UTC and in order: one, two or none."""
    first, second = _readings(wall, zone)
    if first > second:
        return []
    return [first] if first == second else [first, second]


def first_reached(wall: datetime, zone: ZoneInfo) -> datetime:
    """Return the moment, in UTC, at which the clock first shows a naive time or jumps over it.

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
    """Return a naive time in UTC by the offset before a clock change, and by the offset after it.

    For a time that is skipped, the first is later than the second (PEP 495).
    """
    before, after = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return before, after
