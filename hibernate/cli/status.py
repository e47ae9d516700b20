"""`hibernate status`, `hibernate log` and `hibernate tail`."""

import json
import time
from typing import Annotated, Any

import typer

from hibernate.cli.options import AgentId, By, check_by
from hibernate.cli.output import Json, as_pairs, print_json, say_line
from hibernate.cli.targets import existing_backend, find_handle
from hibernate.client.overview import read_log, read_status, redacted_status
from hibernate.client.redacted_events import RedactedEvents
from hibernate.client.redacting import revealed
from hibernate.model.manifest import ENDED
from hibernate.settings import load_settings
from hibernate.storage.records.audit import add_action

commands = typer.Typer()

_POLL_SECONDS = 0.25
_SUBJECTS = ("tool", "name", "waiting_for")  # An entry's first such field is printed with no label.


@commands.command()
def status(id: AgentId, as_json: Json = False) -> None:
    """Show an agent's state, what it waits for and its pending calls, redacted. Needs only the store key."""
    found = read_status(load_settings(), id)
    if as_json:
        return print_json(found)
    say_line((found["agent"], "bold"), f" {found['id']}: ", (found["state"], "bold"))
    for label, text in (
        ("reason", found["reason"]),
        ("stalled", "It has reached no boundary for a long time." * found["stalled"]),
        ("at", found["location"]),
        ("on the journal", found["journal"]),
        ("waiting for", ", ".join(found["waiting_for"])),
        ("published", as_pairs(found["published"])),
        ("wakes at", found["wake_at"] and _format_time(found["wake_at"])),
        ("started", _format_time(found["started_at"])),
        ("ref", found["ref"]),
    ):
        if text:
            say_line(f"{label}: {text}", indent=2)
    for interrupt in found["interrupts"]:
        say_line(f"interrupt {interrupt['id']}: ", (interrupt["value"], "yellow"), indent=2)
    for call in found["pending_calls"]:
        needs = "approve or deny" if call["needs_approval"] else "resolve" if call["unknown"] else ""
        doing = (f"waits for {needs}", "yellow") if needs else f"attempt {call['attempt']}"
        say_line(f"call {call['id']}: ", (call["tool"], "bold"), f"({call['arguments']}), ", doing, indent=2)
        say_line((f"{call['effect']}, key {call['key']}", "dim"), indent=4)
    return None


@commands.command()
def log(
    id: AgentId,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest entries.")] = None,
    as_json: Json = False,
) -> None:
    """Show an agent's calls, attempts, wakes and crashes, and who decided what. Needs only the store key."""
    entries = read_log(load_settings(), id)[-(last or 0) :]
    if as_json:
        return print_json(entries)
    for entry in entries:
        at, event, by = (entry.pop(name) for name in ("at", "event", "by"))
        subject = next((entry.pop(name) for name in _SUBJECTS if name in entry), "")
        subject += f"({entry.pop('arguments')})" if "arguments" in entry else ""
        details = "  ".join(
            f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in entry.items()
        )
        who = f"by {by}" if by else ""
        said = "".join(f" {text}" for text in (subject, who) if text)
        say_line((_format_time(at), "dim"), "  ", (event, "bold"), said, (f"  {details}".rstrip(), "dim"))
    return None


@commands.command()
def tail(
    id: AgentId,
    follow: Annotated[bool, typer.Option(help="Go on until the agent ends.")] = True,
    reveal: Annotated[bool, typer.Option("--reveal", help="Do not redact events. Audited.")] = False,
    by: By = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Follow the events that an agent emits, redacted, and the changes of its state. Needs both keys."""
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        stored, cursor, shown = backend.agent(handle.ref), None, None
        if reveal:
            add_action(stored, "reveal events", check_by(by))
        redacted = RedactedEvents(backend, stored)
        while True:
            # The status is read first, so that an agent which it shows as ended has no events to come.
            found = redacted_status(backend.settings, backend.cache, stored, id)
            events = (
                handle.events(cursor, follow=False)
                if reveal
                else redacted.read(found["state"], is_last=not follow)
            )
            for name, value, cursor in events:
                _print(
                    {"event": name, "value": revealed(value) if reveal else value, "cursor": cursor}, as_json
                )
            state = {name: found[name] for name in ("state", "reason", "waiting_for")}
            if state != shown:
                _print(shown := state, as_json)
            if not follow or found["state"] in ENDED:
                return
            time.sleep(_POLL_SECONDS)


def _print(line: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(line))
    elif "event" in line:
        say_line((line["event"], "cyan"), " ", json.dumps(line["value"], ensure_ascii=False))
    else:
        why = line["reason"] or ", ".join(line["waiting_for"])
        say_line((f"[{line['state']}]", "bold"), f" {why}".rstrip())
    print(end="", flush=True)


def _format_time(iso: str) -> str:
    return f"{iso[:19].replace('T', ' ')}Z"
