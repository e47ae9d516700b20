"""Check datetimes, and convert them exactly to and from the epoch milliseconds that timers use."""

from datetime import UTC, datetime, timedelta

from hibernate.errors import BadArgument

# A year short of datetime's own range, so that a step to another zone or day cannot overflow.
FIRST_YEAR, LAST_YEAR = 2, 9998

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MIN_MILLISECONDS = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND
_MAX_MILLISECONDS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND


def to_milliseconds(moment: datetime, what: str) -> int:
    """Return the milliseconds since the epoch, rounded up so that a timer never fires early.

    `what` names the moment in an error message.
    """
    _check_aware(moment, what)
    milliseconds = -((_EPOCH - moment) // _MILLISECOND)
    if not _MIN_MILLISECONDS <= milliseconds <= _MAX_MILLISECONDS:
        # It could be stored, but never shown again.
        raise BadArgument(f"{what} must be within the years 1 to 9999 in UTC. Use a nearer time.")
    return milliseconds


def to_datetime(milliseconds: int) -> datetime:
    """Return the moment that many milliseconds after the epoch, in UTC."""
    if not _MIN_MILLISECONDS <= milliseconds <= _MAX_MILLISECONDS:
        raise BadArgument("The time is outside the years 1 to 9999. Give milliseconds since 1970.")
    return _EPOCH + milliseconds * _MILLISECOND


def to_utc(moment: datetime, what: str) -> datetime:
    """Check a caller's moment, and return it in UTC. In other zones, Python compares by the wall clock."""
    _check_aware(moment, what)
    check_year(moment.year, what)
    return moment.astimezone(UTC)


def check_year(year: int, what: str) -> None:
    if not FIRST_YEAR <= year <= LAST_YEAR:
        raise BadArgument(
            f"{what} must be within the years {FIRST_YEAR} to {LAST_YEAR}, not in {year}. Use a nearer date."
        )


def _check_aware(moment: object, what: str) -> None:
    if not isinstance(moment, datetime):
        raise BadArgument(
            f"{what} must be a datetime, not {type(moment).__name__}. "
            "Make one and add a tzinfo, as in datetime(2030, 1, 31, 9, tzinfo=UTC)."
        )
    if moment.utcoffset() is None:
        raise BadArgument(
            f"{what} is a naive datetime, a different moment in each time zone: "
            'add a tzinfo, such as tzinfo=UTC or tzinfo=ZoneInfo("America/New_York").'
        )
