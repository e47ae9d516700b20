"""Turn a cron line, as people type it, into the five fields that cronsim reads."""

import re
from datetime import datetime

from cronsim import CronSim, CronSimError

from hibernate.errors import BadArgument

# This is long enough to list every value of every field.
_MAX_LENGTH = 1000
_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# Each field's name, its values, and the longest step that it allows.
_FIELDS = [
    ("minute", "0-59", 60),
    ("hour", "0-23", 24),
    ("day of the month", "1-31, L or LW", 31),
    ("month", "1-12 or JAN-DEC", 12),
    ("day of the week", "0-7 or SUN-SAT", 7),
]
_FORM = 'Write five fields (minute, hour, day, month, weekday), such as "30 9 * * MON-FRI".'


def normalize(expr: str) -> str:
    """Check a line's type and length, and return it with single spaces between its fields."""
    if not isinstance(expr, str):
        raise BadArgument(f"A cron line must be a string, not {type(expr).__name__}. {_FORM}")
    if len(expr) > _MAX_LENGTH:
        raise BadArgument(f"A cron line may have {_MAX_LENGTH} characters, not {len(expr)}. {_FORM}")
    return " ".join(expr.split())


def to_fields(expr: str) -> list[str]:
    """Return the five fields of a line or alias. Each is valid, but together they may match no date."""
    if expr.startswith("@") and expr.lower() not in _ALIASES:
        raise BadArgument(f"The cron line {expr!r} is not a known alias. Use one of {', '.join(_ALIASES)}.")
    fields = _ALIASES.get(expr.lower(), expr).upper().split()
    if len(fields) == 6:
        # Quartz reads seconds first, croniter seconds last, AWS a year last: any choice misreads someone's.
        raise BadArgument(
            f"The cron line {expr!r} has 6 fields, but seconds, years and commands are not supported. "
            f"{_FORM} To wait less than a minute, use sleep()."
        )
    if len(fields) != 5:
        raise BadArgument(f"The cron line {expr!r} needs 5 fields and has {len(fields)}. {_FORM}")
    # cronsim's SUN is always 0, which would make SAT-SUN run backwards.
    fields[4] = re.sub(r"\b(MON|TUE|WED|THU|FRI|SAT|[1-7])-(SUN|0)\b", r"\1-7", fields[4])
    for index, field in enumerate(fields):
        _check_field(expr, index, field)
    return fields


def _check_field(expr: str, index: int, field: str) -> None:
    name, values, longest_step = _FIELDS[index]
    alone = ["*"] * len(_FIELDS)
    alone[index] = field
    try:
        CronSim(" ".join(alone), datetime.min)
    except CronSimError:
        raise BadArgument(
            f"The cron line {expr!r} has a bad {name}, {field!r}. "
            f"Use {values}; or *, a list (a,b), a rising range (a-b) or a step (*/n)."
        ) from None
    # Cron would take */90 to mean every hour, and say nothing.
    if any(int(step) > longest_step for step in re.findall(r"/([0-9]+)", field)):
        raise BadArgument(
            f"The cron line {expr!r} has a step of more than {longest_step} in its {name}, "
            "which cron cannot follow. Use a shorter step, or sleep() in a loop."
        )
