"""`hibernate nightly`: add, preview, list and remove rules."""

import dataclasses
from datetime import date, datetime
from typing import Annotated

import typer

from hibernate.cli.options import By, check_by
from hibernate.cli.output import Json, print_json, say, say_line
from hibernate.client import Client, NightlyRule
from hibernate.client.nightly import DEFAULT_SPREAD_SECONDS, audit_reveal, read_reveals, redacted_rule
from hibernate.errors import BadArgument
from hibernate.text import to_tags
from hibernate.timing import Window, to_datetime

commands = typer.Typer()


@commands.command()
def nightly(
    window: Annotated[
        str, typer.Argument(metavar="HH:MM-HH:MM | list | remove", help="The hours, such as 22:00-06:00.")
    ],
    id: Annotated[str | None, typer.Argument(help="The id of the rule to remove.")] = None,
    tz: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone, such as America/New_York or UTC.")
    ] = None,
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
            return _remove(id, as_json)
        return _list(reveal, check_by(by), as_json)
    if tz is None:
        raise typer.BadParameter("Give the window's time zone, as in --tz America/New_York.")
    if preview is not None:
        return _preview(Window(window, tz), preview, start, as_json)
    if start is not None:
        raise typer.BadParameter("--from goes only with --preview. A rule holds from when it is added.")
    return _add(Window(window, tz), agent, tag or [], spread, as_json)


def _preview(window: Window, count: int, start: str | None, as_json: bool) -> None:
    spans = window.preview(count, None if start is None else _to_moment(start.strip()))
    if as_json:
        print_json([{"start": span.start.isoformat(), "end": span.end.isoformat()} for span in spans])
    else:
        for span in spans:
            say(f"{span.start:%a %Y-%m-%d %H:%M %Z} to {span.end:%a %Y-%m-%d %H:%M %Z}")


def _add(window: Window, agent: str | None, tags: list[str], spread: float, as_json: bool) -> None:
    pairs = to_tags(tags)
    with Client() as client:
        rule = client.add_nightly(window.hours, tz=window.tz, agent=agent, tags=pairs, spread=spread)
    if as_json:
        print_json(dataclasses.asdict(rule))
    else:
        _show(rule)


def _list(reveal: bool, by: str | None, as_json: bool) -> None:
    with Client() as client:
        rules = client.list_nightly()
        if not reveal:
            rules = list(map(redacted_rule, rules))
        elif any(rule.tags for rule in rules):
            audit_reveal(client._backend, by)
        reveals = [] if as_json else read_reveals(client._backend)
    if as_json:
        print_json([dataclasses.asdict(rule) for rule in rules])
    elif not rules:
        say("There are no nightly rules.")
    for rule in () if as_json else rules:
        _show(rule)
    for action in reveals:
        say_line(
            (
                f"Tags were revealed by {action.by} at {to_datetime(action.at_ms):%Y-%m-%d %H:%M:%S} UTC.",
                "dim",
            )
        )


def _remove(id: str, as_json: bool) -> None:
    with Client() as client:
        client.remove_nightly(id)
    if as_json:
        print_json({"removed": id})
    else:
        say(f"Removed rule {id}. The agents that only it kept asleep wake now.")


def _show(rule: NightlyRule) -> None:
    tags = " and ".join(f"{key}={value}" for key, value in rule.tags.items())
    who = ("all agents" if rule.agent is None else f"`{rule.agent}` agents") + (tags and f" tagged {tags}")
    say((rule.id, "bold"), f"  {rule.hours} {rule.tz}, for {who}, waking over {rule.spread_seconds:g} s")


def _to_moment(text: str) -> date | datetime:
    """Convert the value of `--from` to a date or a time."""
    try:
        return date.fromisoformat(text) if len(text) <= len("2026-03-07") else datetime.fromisoformat(text)
    except ValueError:
        raise BadArgument(
            f"--from takes a date such as 2026-03-07, or a time such as 2026-03-07T12:00Z, not {text!r:.80}."
        ) from None
