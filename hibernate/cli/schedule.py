"""`hibernate schedule`: add, list, pause, resume, trigger and remove schedules."""

from typing import Annotated, Any, Literal

import typer

from hibernate.cli.fleet_view import show_table
from hibernate.cli.options import refuse_options
from hibernate.cli.output import Json, print_json, say, say_line
from hibernate.client import Client, Schedule
from hibernate.client.schedules import schedule_to_json
from hibernate.control.schedule import Overlap
from hibernate.errors import BadArgument
from hibernate.json_text import parse_json
from hibernate.text import to_duration, to_tags

commands = typer.Typer()

_DONE = {"pause": "Paused", "resume": "Resumed", "trigger": "Triggered", "remove": "Removed"}


# Unknown options are let through, or the argument -5 would be taken for one. `refuse_options` checks them.
@commands.command(context_settings={"ignore_unknown_options": True})
def schedule(
    action: Annotated[
        Literal["add", "ls", "pause", "resume", "trigger", "remove"],
        typer.Argument(metavar="add|ls|pause|resume|trigger|remove"),
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ID] [NAME] [JSON]...", help="Its id and, to add it, the agent and arguments."
        ),
    ] = None,
    cron: Annotated[
        str | None, typer.Option(metavar="LINE", help="When it fires, such as '0 9 * * 1'.")
    ] = None,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="The line's time zone, if not UTC.")] = None,
    overlap: Annotated[
        Overlap | None, typer.Option(help="What a firing does while the last agent lives, if not skip.")
    ] = None,
    catch_up: Annotated[
        str | None, typer.Option(metavar="AGE", help="Skip a firing that is later than this, as in 2h.")
    ] = None,
    kwargs: Annotated[
        str | None, typer.Option(metavar="JSON", help="An object of keyword arguments.")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="K=V", help="A tag for its agents.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Their queue, if not HIBERNATE_QUEUE.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start an agent at each firing of a cron line. Needs both keys."""
    refuse_options(words := words or [])
    if action == "add" and (len(words) < 2 or cron is None):
        raise typer.BadParameter("`add` takes an id, an agent's name and --cron.")
    if action != "add" and (
        len(words) != (action != "ls") or any((cron, tz, overlap, catch_up, kwargs, tag, queue))
    ):
        raise typer.BadParameter(f"`{action}` takes {'nothing' if action == 'ls' else 'one id'} but --json.")
    args = [parse_json(text, f"Argument {number}") for number, text in enumerate(words[2:], 1)]
    if not isinstance(named := parse_json(kwargs or "{}", "--kwargs"), dict):
        raise BadArgument(f"--kwargs takes a JSON object, not {kwargs!r:.80}.")
    late = None if catch_up is None else to_duration(catch_up)
    with Client() as client:
        if action == "ls":
            _show(client.schedules(), as_json)
        elif action == "add":
            options: dict[str, Any] = {"kwargs": named, "tags": to_tags(tag or []), "queue": queue}
            options |= {"cron": cron, "tz": tz or "UTC", "overlap": overlap or "skip", "catch_up": late}
            _show([client.schedule(words[0], words[1], *args, **options)], as_json)
        else:
            getattr(client, f"{action}_schedule")(words[0])
            print_json({_DONE[action].lower(): words[0]}) if as_json else say_line(
                f"{_DONE[action]} {words[0]}."
            )


def _show(schedules: list[Schedule], as_json: bool) -> None:
    rows = list(map(schedule_to_json, schedules))
    if as_json:
        print_json(rows)
    elif rows:
        show_table(["ID", "AGENT", "CRON", "NEXT", "LAST", "DETAIL"], list(map(_cells, rows)))
    else:
        say("There are no schedules.")


def _cells(row: dict[str, Any]) -> list[str]:
    next_at, last_at = (f"{row[name][:16]}Z" if row[name] else "" for name in ("next_at", "last_at"))
    skips = ", ".join(f"{one['at'][:16]}Z ({one['reason']})" for one in row["last_skipped"][-3:])
    detail = row["problem"] or (skips and f"{row['skipped']:,} skipped, lately {skips}")
    return [row["id"], row["agent"], f"{row['cron']} {row['tz']}", next_at or "paused", last_at, detail]
