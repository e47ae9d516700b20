"""Find when a cron line fires. cronsim finds the wall-clock times, and this module handles clock changes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from hibernate.errors import BadArgument
from hibernate.timing.cron_lines import normalize, to_fields
from hibernate.timing.moments import LAST_YEAR, to_utc
from hibernate.timing.zones import find_zone, first_reached, occurrences

# The rarest date, 29 February on a given weekday, comes at least every 40 years.
_SEARCH_YEARS = 50


@dataclass(frozen=True, init=False)
class Cron:
    """A five-field cron line, or an alias such as "@daily", in a time zone.

    At clock changes it does as Debian's cron. A line whose minute or hour starts with `*` fires whenever
    the clock matches. Any other fires once for each time that it names: the first time round if that time
    is repeated, and as the clock jumps if it is skipped.
    """

    expr: str
    tz: str
    _fields: tuple[str, ...] = field(repr=False, compare=False)
    _zone: ZoneInfo = field(repr=False, compare=False)

    def __init__(self, expr: str, tz: str | ZoneInfo = "UTC") -> None:
        object.__setattr__(self, "expr", normalize(expr))
        object.__setattr__(self, "_fields", tuple(to_fields(self.expr)))
        object.__setattr__(self, "_zone", find_zone(tz))
        object.__setattr__(self, "tz", self._zone.key)
        if self._search(datetime.now(UTC)) is None:
            raise BadArgument(
                f"The cron line {self.expr!r} never fires in {self.tz}: no such date and time exists. "
                "Check its day against its month; L is the last day of any month."
            )

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        # Snapshots outlive releases, so they hold only what the user wrote.
        return type(self), (self.expr, self.tz)

    def next_after(self, moment: datetime) -> datetime:
        """Return the first firing strictly after an aware moment, in UTC."""
        firing = self._search(to_utc(moment, "The moment given to next_after()"))
        if firing is None:
            raise BadArgument(
                f"{self!r} does not fire in the {_SEARCH_YEARS} years after {moment.isoformat()}, "
                f"or not by the end of {LAST_YEAR}. Use a nearer date."
            )
        return firing

    def _search(self, moment: datetime) -> datetime | None:
        """Return the first firing after a moment in UTC, or None if the search finds none."""
        # cronsim's own handling of zones gives a firing in the past when asked in a repeated hour.
        follows_clock = any(field.startswith("*") for field in self._fields[:2])
        # Should the clock be about to go back, times that it has passed will come again.
        start = moment.astimezone(self._zone).replace(fold=1)
        setback = start.astimezone(UTC) - moment
        ahead: list[datetime] = []
        for wall in self._matches(start.replace(tzinfo=None) - setback):
            firings = occurrences(wall, self._zone) if follows_clock else [first_reached(wall, self._zone)]
            ahead += [firing for firing in firings if firing > moment]
            # A later time may first occur before this one is repeated, but not before this one first occurs.
            if firings and firings[0] > moment:
                break
        return min(ahead, default=None)

    def _matches(self, after: datetime) -> Iterator[datetime]:
        """Yield the naive times that fit the line, up to a limit, since the zone may skip them all."""
        last_year = min(after.year + _SEARCH_YEARS, LAST_YEAR)
        try:
            for wall in CronSim(" ".join(self._fields), after):
                if wall.year > last_year:
                    return
                yield wall
        except (CronSimError, OverflowError):  # The month never has that day, or the calendar has ended.
            return
