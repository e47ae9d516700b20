"""Arguments and options that several commands share."""

import re
import sys
from typing import Annotated

import typer

from hibernate.api.boundaries import check_name

_FILTERS = "Filters"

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


def refuse_options(words: list[str]) -> None:
    """Reject any word that looks like an option, unless it is a negative number or follows `--`."""
    for word in words:
        is_escaped = "--" in sys.argv and word in sys.argv[sys.argv.index("--") + 1 :]
        if re.match(r"-\D", word) and not is_escaped:
            raise typer.BadParameter(f"There is no option {word!r:.80}.")
