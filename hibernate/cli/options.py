"""Arguments and options that several commands share."""

import re
import sys
from typing import Annotated

import typer

from hibernate.api.boundaries import check_name
from hibernate.client.listing import Filter
from hibernate.errors import BadArgument

_FILTERS = "Filters"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}

AgentId = Annotated[str, typer.Argument(metavar="ID", help="The agent's id, or its ref.")]
By = Annotated[
    str | None, typer.Option("--by", metavar="WHO", help="The name for the audit, if not this user's.")
]


def _filter(name: str, metavar: str, help: str) -> object:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=_FILTERS)


InState = Annotated[str | None, _filter("--state", "STATE", "Agents in this state, such as hibernated.")]
OfAgent = Annotated[str | None, _filter("--agent", "NAME", "Agents with this name.")]
Tagged = Annotated[list[str] | None, _filter("--tag", "K=V", "Agents with this tag. Repeat for more.")]
OlderThan = Annotated[
    str | None, _filter("--older-than", "AGE", "Started longer ago than this, as in 15m or 7d.")
]
NewerThan = Annotated[str | None, _filter("--newer-than", "AGE", "Started more recently than this.")]
WithReason = Annotated[
    str | None, _filter("--reason", "TEXT", "With this in their reason, such as code_changed.")
]


def check_by(by: str | None) -> str | None:
    """Check the value of `--by`, if it was given, and return it."""
    return None if by is None else check_name(by, "--by")


def to_filter(
    state: str | None,
    agent: str | None,
    tags: list[str] | None,
    older_than: str | None,
    newer_than: str | None,
    reason: str | None,
) -> Filter:
    """Build a filter from the values of the filter options."""
    ages = (None if age is None else round(to_duration(age) * 1000) for age in (older_than, newer_than))
    return Filter(state, agent, to_tags(tags or []), next(ages), next(ages), reason)


def to_duration(text: str) -> float:
    """Convert text such as `15m` or `7d` to seconds."""
    if not (found := re.fullmatch(r"(\d{1,10}(?:\.\d{1,6})?) ?([smhdw])", text.strip())):
        raise BadArgument(
            f"A duration is a number and a unit, as in 90s, 15m, 2h, 7d or 3w, not {text!r:.80}."
        )
    return float(found[1]) * _UNIT_SECONDS[found[2]]


def to_tags(pairs: list[str]) -> dict[str, str]:
    """Convert the `KEY=VALUE` texts of `--tag` options to a dict."""
    tags: dict[str, str] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not (key and value):
            raise BadArgument(f"--tag takes KEY=VALUE, not {pair!r:.80}.")
        if tags.setdefault(key, value) != value:
            raise BadArgument(f"No agent has two values for the tag {key!r:.80}. Give one.")
    return tags


def refuse_options(words: list[str]) -> None:
    """Reject any word that looks like an option, unless it is a negative number or follows `--`."""
    for word in words:
        is_escaped = "--" in sys.argv and word in sys.argv[sys.argv.index("--") + 1 :]
        if re.match(r"-\D", word) and not is_escaped:
            raise typer.BadParameter(f"There is no option {word!r:.80}.")
