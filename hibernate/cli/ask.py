"""`hibernate ask`: send an agent a request, and print its reply."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hibernate.cli.json_input import read_json
from hibernate.cli.options import AgentId, By, check_by, refuse_options
from hibernate.cli.output import Json, one_line, print_json, say, say_line
from hibernate.cli.targets import existing_backend, find_handle
from hibernate.client.redacting import redacting, revealed, show_named
from hibernate.json_text import parse_json
from hibernate.storage.records.audit import add_action
from hibernate.text import to_duration

commands = typer.Typer()


@commands.command(context_settings={"ignore_unknown_options": True})  # Or -5 would be taken for an option.
def ask(
    id: AgentId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What the agent gave `receive_request`.")],
    value: Annotated[str | None, typer.Argument(metavar="[JSON]", help="The request's value.")] = None,
    file: Annotated[Path | None, typer.Option(metavar="FILE", help="The value, as JSON; - is stdin.")] = None,
    timeout: Annotated[str, typer.Option(metavar="AGE", help="How long to wait, such as 90s or 2h.")] = "30s",
    dedupe_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Makes a repeat of this command give the same reply.")
    ] = None,
    reveal: Annotated[bool, typer.Option("--reveal", help="Do not redact the reply. Audited.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Send a value to `receive_request(NAME)`, and print the reply, redacted. Needs both keys."""
    refuse_options([id, name, value or ""])
    if file and value is not None:
        raise typer.BadParameter("Give either JSON or --file.")
    sent = read_json(file) if file else None if value is None else parse_json(value, "The value")
    by, patience = check_by(by), to_duration(timeout)
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        stored, outcome = backend.agent(handle.ref), handle._ask(name, sent, patience, dedupe_key)
        if reveal:
            add_action(stored, "reveal reply", by)
        show = revealed if reveal else redacting(stored)
        error = outcome.error and show(f"{type(outcome.error).__name__}: {outcome.error}")
        reply = show_named(show, name, outcome.value)
    if as_json:
        print_json({"reply": reply, "error": error})
    elif error:
        say(one_line(f"The agent answered with {error}"), on_stderr=True)
    else:
        say_line(json.dumps(reply, ensure_ascii=False))
    raise typer.Exit(1 if error else 0)
