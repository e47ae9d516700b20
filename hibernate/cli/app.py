"""The list of commands, and the options of those that have no module of their own."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from hibernate.api.boundaries import check_name
from hibernate.cli import check as checking
from hibernate.cli import control as steering
from hibernate.cli import export_import as moving
from hibernate.cli import inspect as inspecting
from hibernate.cli import ls as listing
from hibernate.cli import nightly as nightly_rules
from hibernate.cli import repair as repairing
from hibernate.cli import soak as soaking
from hibernate.cli import status as following
from hibernate.cli import worker as serving
from hibernate.cli.demo import run_conversations, run_dispute
from hibernate.cli.doctor import run_doctor
from hibernate.cli.erase import erase
from hibernate.cli.notes import notes
from hibernate.cli.options import By
from hibernate.cli.output import Json, print_error, print_json
from hibernate.cli.rotate_keys import rotate_keys_command
from hibernate.cli.verify import run_verify
from hibernate.client.nightly import DEFAULT_SPREAD_SECONDS
from hibernate.errors import HibernateError
from hibernate.interrupts import raise_on_ctrl_c
from hibernate.keys.keyring import generate_keys
from hibernate.settings import load_settings
from hibernate.timing import Window

app = typer.Typer(
    help="Async agents that sleep for weeks, survive crashes and wake on the same line.",
    epilog="Exit codes: 0 done, 1 an error or a failed check, 2 wrong usage, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print locals, which may be personal.
)


upkeep = typer.Typer()


@upkeep.command()
def nightly(
    window: Annotated[
        str, typer.Argument(metavar="HH:MM-HH:MM | list | remove", help="The hours, such as 22:00-06:00.")
    ],
    id: Annotated[str | None, typer.Argument(help="The id of the rule to remove.")] = None,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="Such as America/New_York, or UTC.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only agents with this name.")] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="Only agents with this tag. Repeat for more.")
    ] = None,
    spread: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Wake them over this long after the end.")
    ] = DEFAULT_SPREAD_SECONDS,
    preview: Annotated[
        int | None, typer.Option(metavar="N", help="Save nothing, and print the next N windows.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="Preview from this date, and not from now.")
    ] = None,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="With `list`: show tags as they are. Audited.")
    ] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Keep agents asleep each day between two times. `list` shows the rules, and `remove ID` ends one."""
    if (window == "remove") != (id is not None):
        raise typer.BadParameter("Give one window with no spaces in it, or `list`, or `remove ID`.")
    if (reveal and window != "list") or (by is not None and not reveal):
        raise typer.BadParameter("--reveal goes only with `list`, and --by only with --reveal.")
    if window in ("list", "remove"):
        if any(option is not None for option in (tz, agent, tag, preview, start)):
            raise typer.BadParameter(f"`{window}` takes none of the options that describe a rule.")
        if id is not None:
            return nightly_rules.remove(id, as_json)
        return nightly_rules.show_all(reveal, None if by is None else check_name(by, "--by"), as_json)
    if tz is None:
        raise typer.BadParameter("Say whose clock the window goes by, as in --tz America/New_York.")
    if preview is not None:
        return nightly_rules.preview(Window(window, tz), preview, start, as_json)
    if start is not None:
        raise typer.BadParameter("--from goes only with --preview. A rule holds from when it is added.")
    return nightly_rules.add(Window(window, tz), agent, tag or [], spread, as_json)


@upkeep.command()
def keygen(as_json: Json = False) -> None:
    """Print a new store key and vault key. Keep them: nothing stored opens without them."""
    keys = generate_keys()
    if as_json:
        print_json(keys)
    else:
        print("\n".join(f"{name}={value}" for name, value in keys.items()))


upkeep.command("rotate-keys")(rotate_keys_command)


upkeep.command()(erase)
inspecting.commands.command()(notes)


@upkeep.command()
def doctor(as_json: Json = False) -> None:
    """Check Redis, the store and the keys. A worker refuses to start where a check fails."""
    raise typer.Exit(0 if run_doctor(load_settings(), as_json) else 1)


@upkeep.command()
def verify(
    ids: Annotated[list[str] | None, typer.Argument(help="Agents' ids. With none, every agent.")] = None,
    as_json: Json = False,
) -> None:
    """Read and authenticate every retained snapshot, record, signal and note. Changes nothing."""
    raise typer.Exit(0 if run_verify(load_settings(), ids or [], as_json) else 1)


@serving.commands.command()
def demo(
    conversations: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.jsonl", help="Replay these OpenAI-format conversations instead, one a line."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Kill a worker in the middle of a refund, and watch the agent go on without repeating it."""
    passed = run_conversations(conversations, as_json) if conversations else run_dispute(as_json)
    raise typer.Exit(0 if passed else 1)


_PANELS = {
    "Run": (serving.commands, checking.commands, soaking.commands),
    "Look": (listing.commands, following.commands, inspecting.commands),
    "Act on one agent or many": (steering.commands,),
    "Answer, repair or move one agent": (repairing.commands, moving.commands),
    "Look after the installation": (upkeep,),
}
for panel, groups in _PANELS.items():
    for group in groups:
        for command in group.registered_commands:
            command.rich_help_panel = panel
        app.add_typer(group)


def main() -> None:
    sys.path.insert(0, os.getcwd())  # For agents' modules, and HIBERNATE_REDACT_RULES.
    try:
        raise_on_ctrl_c()
        app()
    except KeyboardInterrupt:  # While typer builds the commands.
        sys.exit(130)
    except HibernateError as error:
        print_error(error)
        sys.exit(1)
