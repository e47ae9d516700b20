"""`hibernate nightly`: add, preview, list and remove rules."""

import dataclasses
from datetime import date, datetime

from hibernate.cli.options import to_tags
from hibernate.cli.output import print_json, say, say_line
from hibernate.client import Client, NightlyRule
from hibernate.client.nightly import audit_reveal, read_reveals, redacted_rule
from hibernate.errors import BadArgument
from hibernate.timing import Window, to_datetime


def preview(window: Window, count: int, start: str | None, as_json: bool) -> None:
    spans = window.preview(count, None if start is None else _to_moment(start.strip()))
    if as_json:
        print_json([{"start": span.start.isoformat(), "end": span.end.isoformat()} for span in spans])
    else:
        for span in spans:
            say(f"{span.start:%a %Y-%m-%d %H:%M %Z} to {span.end:%a %Y-%m-%d %H:%M %Z}")


def add(window: Window, agent: str | None, tags: list[str], spread: float, as_json: bool) -> None:
    pairs = to_tags(tags)
    with Client() as client:
        rule = client.add_nightly(window.hours, tz=window.tz, agent=agent, tags=pairs, spread=spread)
    if as_json:
        print_json(dataclasses.asdict(rule))
    else:
        _show(rule)


def show_all(reveal: bool, by: str | None, as_json: bool) -> None:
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


def remove(id: str, as_json: bool) -> None:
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
    try:
        return date.fromisoformat(text) if len(text) <= len("2026-03-07") else datetime.fromisoformat(text)
    except ValueError:
        raise BadArgument(
            f"--from takes a date such as 2026-03-07, or a time such as 2026-03-07T12:00Z, not {text!r:.80}."
        ) from None
