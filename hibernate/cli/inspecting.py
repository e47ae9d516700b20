"""Show an agent's record in a terminal."""

import json
from typing import Annotated, Any

import typer

from hibernate.cli.output import Json, print_json, say
from hibernate.client.records import read_record, reveal_record
from hibernate.runtime.boundaries import check_name
from hibernate.settings import load_settings

_VALUE_WIDTH = 300

commands = typer.Typer()


@commands.command()
def inspect(
    id: Annotated[str, typer.Argument(help="The agent's id, or its ref.")],
    full: Annotated[bool, typer.Option("--full", help="Do not shorten long values.")] = False,
    reveal: Annotated[
        bool,
        typer.Option("--reveal", help="Show the values behind the tokens. Needs the vault key; audited."),
    ] = False,
    by: Annotated[str | None, typer.Option(metavar="WHO", help="For the audit, if not this user.")] = None,
    as_json: Json = False,
) -> None:
    """Show an agent's stack, locals and pending calls, redacted. Needs only the store key."""
    if by is not None and not reveal:
        raise typer.BadParameter("--by goes only with --reveal.")
    settings, by = load_settings(), None if by is None else check_name(by, "--by")
    record = reveal_record(settings, id, by) if reveal else read_record(settings, id)
    if as_json:
        print_json(record)
    else:
        show_record(record, full=full)


def show_record(record: dict[str, Any], *, full: bool = False) -> None:
    def values(named: object, indent: str) -> None:
        for name, value in named.items() if isinstance(named, dict) else ():
            text = json.dumps(value, ensure_ascii=False)
            if len(text) > _VALUE_WIDTH and not full:
                text = f"{text[:_VALUE_WIDTH]}... ({len(text):,} characters; --full shows all)"
            say(indent, (name, "cyan"), " = ", text)

    say((record["agent"], "bold"), f" {record['id']}: ", (record["state"], "bold"))
    for label, text in (
        ("reason", record["reason"]),
        ("waiting for", ", ".join(record["waiting_for"])),
        ("wakes at", record["wake_at"]),
        ("tags", ", ".join(f"{key}={value}" for key, value in record["tags"].items())),
        ("milestones", ", ".join(record["milestones"])),
        ("values are withheld", "; ".join(record["withheld"])),
    ):
        if text:
            say(f"  {label}: {text}")
    values(record["arguments"], "  ")
    for frame in record["stack"]:
        where = f"  {frame['file']}:{frame['line']}  await {frame['awaiting']}" if frame["line"] else ""
        say("  in ", (frame["function"], "bold"), (where, "dim"))
        values(frame["locals"], "    ")
    for call in record["pending_calls"]:
        details = f"  {call['effect']}, attempt {call['attempt']}, id {call['id']}, key {call['key']}"
        say("  calling ", (call["tool"], "bold"), (details, "dim"))
        values(call["arguments"], "    ")
        values(call["progress"] is not None and {"(progress)": call["progress"]}, "    ")
    for label, entries in (("journal", record["results"]), ("unread signals", record["unread_signals"])):
        if entries:
            say("  ", (label, "bold"))
        for entry in entries:
            is_result = entries is record["results"] and isinstance(entry, dict) and "of" in entry
            values({entry["of"]: entry["error"] or entry["result"]} if is_result else entry, "    ")
    if record["state"] == "completed":
        values({"result": record["result"]}, "  ")
    if record["traceback"]:
        say(record["traceback"].rstrip())
    for entry in record["audit"]:
        say((f"  {entry['at']}  {entry['action']} by {entry['by']}", "dim"))
