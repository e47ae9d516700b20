"""The daily window of nightly hibernation."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from hibernate.errors import BadArgument
from hibernate.timing.moments import FIRST_YEAR, check_year, to_utc
from hibernate.timing.zones import find_zone, first_reached

MAX_PREVIEW = 10_000

_MAX_LENGTH = 100
_TIME = r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]"
# Any dash or the minus sign: editors and chat programs swap them in for the hyphen.
_HOURS = re.compile(rf"\s*({_TIME})\s*[-\u2010-\u2015\u2212]\s*({_TIME}|24:00)\s*")
_FORM = 'Write HH:MM-HH:MM on the 24-hour clock, such as "22:00-06:00".'
_DAY = timedelta(days=1)


class Span(NamedTuple):
    """One day's window, in the window's zone. It includes its start and not its end.

    Python compares and subtracts datetimes of one zone by the wall clock, so convert to UTC first.
    """

    start: datetime
    end: datetime


@dataclass(frozen=True, init=False)
class Window:
    """The same hours every day, such as "22:00-06:00", in a time zone.

    It opens and closes when the clock first reaches each time, or jumps over it. If that would leave
    nothing of it, it opens at the jump and lasts as long as on other days.
    """

    hours: str
    tz: str
    _opens: time = field(repr=False, compare=False)
    _length: timedelta = field(repr=False, compare=False)
    _zone: ZoneInfo = field(repr=False, compare=False)

    def __init__(self, hours: str, tz: str | ZoneInfo) -> None:
        opens, closes = _parse(hours)
        length = (datetime.combine(date.min, closes) - datetime.combine(date.min, opens)) % _DAY
        object.__setattr__(self, "hours", f"{opens:%H:%M}-{closes:%H:%M}")
        object.__setattr__(self, "_opens", opens)
        object.__setattr__(self, "_length", length)
        object.__setattr__(self, "_zone", find_zone(tz))
        object.__setattr__(self, "tz", self._zone.key)

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.hours, self.tz)

    def spans(self, after: datetime) -> Iterator[Span]:
        """Yield each span that ends strictly after an aware moment, in order. The first may be under way."""
        moment = to_utc(after, "The moment given to spans()")
        return (span for span in self._spans_around(moment) if span.end > moment)

    def preview(self, count: int, start: date | datetime | None = None) -> list[Span]:
        """Return the next `count` spans that begin at or after `start`.

        `start` is an aware moment, or a date for its midnight in the window's zone. The default is now.
        """
        if isinstance(count, bool) or not isinstance(count, int) or not 1 <= count <= MAX_PREVIEW:
            raise BadArgument(f"A preview's count must be a whole number from 1 to {MAX_PREVIEW:,}.")
        moment = self._to_moment(start)
        ahead = (span for span in self._spans_around(moment) if span.start >= moment)
        return list(itertools.islice(ahead, count))

    def _to_moment(self, start: date | datetime | None) -> datetime:
        what = "A preview's start"
        if start is None:
            return datetime.now(UTC)
        if isinstance(start, datetime):
            return to_utc(start, what)
        if not isinstance(start, date):
            raise BadArgument(f"{what} must be a date or an aware datetime, not {type(start).__name__}.")
        check_year(start.year, what)
        return self._midnight(start)

    def _spans_around(self, moment: datetime) -> Iterator[Span]:
        # Yesterday's may be under way, and a skipped date puts yesterday two days back.
        day = moment.astimezone(self._zone).date() - 2 * _DAY
        while True:
            check_year(max(day.year, FIRST_YEAR), "A window")
            if span := self._span_on(day):
                yield span
            day += _DAY

    def _span_on(self, day: date) -> Span | None:
        opens = datetime.combine(day, self._opens)
        start, end = first_reached(opens, self._zone), first_reached(opens + self._length, self._zone)
        if start == end:
            if self._midnight(day) == self._midnight(day + _DAY):
                return None  # The zone crossed the date line and had no such day.
            end = start + self._length
        return Span(start.astimezone(self._zone), end.astimezone(self._zone))

    def _midnight(self, day: date) -> datetime:
        return first_reached(datetime.combine(day, time.min), self._zone)


def _parse(hours: str) -> tuple[time, time]:
    if not isinstance(hours, str):
        raise BadArgument(f"A window must be a string, not {type(hours).__name__}. {_FORM}")
    if len(hours) > _MAX_LENGTH:
        raise BadArgument(f"A string of {len(hours)} characters is not a window. {_FORM}")
    if not (match := _HOURS.fullmatch(hours)):
        raise BadArgument(f"{hours!r} is not a window. {_FORM}")
    opens, closes = (time(int(text[:-3]) % 24, int(text[-2:])) for text in match.groups())
    if opens == closes:
        raise BadArgument(
            f"The window {hours!r} starts and ends at the same time of day, so it would never open "
            "or never close. Give two different times."
        )
    return opens, closes
