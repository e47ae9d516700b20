"""`hibernate signals` and `hibernate drop-signals`."""

import dataclasses
from typing import Annotated

import typer

from hibernate.cli.options import AgentId, By
from hibernate.cli.output import Json, print_json, say_line
from hibernate.cli.targets import existing_backend, find_handle
from hibernate.cli.value_view import View
from hibernate.text import counted

commands = typer.Typer()

_Name = Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only the signals with this name.")]


@commands.command()
def signals(
    id: AgentId,
    name: _Name = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Show at most this many.")] = 100,
    full: Annotated[bool, typer.Option("--full", help="Shorten no value.")] = False,
    reveal: Annotated[bool, typer.Option("--reveal", help="Do not redact them. Audited.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """List the signals that an agent has not received, redacted, oldest first. Needs both keys."""
    if by is not None and not reveal:
        raise typer.BadParameter("--by goes only with --reveal.")
    with existing_backend() as backend:
        found = find_handle(backend, id).signals(name, limit=limit + 1, reveal=reveal, by=by)
    if as_json:
        print_json({"signals": list(map(dataclasses.asdict, found[:limit])), "more": len(found) > limit})
        return
    view = View(full=full)
    for signal in found[:limit]:
        say_line((f"{signal.number:>6}  ", "dim"), (signal.name, "cyan"), " ", view.text(signal.value))
    if len(found) > limit:
        say_line(("There are more. A higher --limit shows them.", "dim"))
    elif not found:
        say_line("It has no unread signals" + " with that name" * bool(name) + ".")
    view.finish()


@commands.command("drop-signals")
def drop_signals(
    id: AgentId,
    name: _Name = None,
    number: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="The signal that `signals` lists under this number. Repeat for more."),
    ] = None,
    everything: Annotated[bool, typer.Option("--everything", help="All of its unread signals.")] = False,
    by: By = None,
    reason: Annotated[str | None, typer.Option(metavar="WHY", help="The reason, for the audit.")] = None,
    as_json: Json = False,
) -> None:
    """Discard unread signals, so that the agent never receives them."""
    if (name is not None) + bool(number) + everything != 1:
        raise typer.BadParameter("Give one of --name, --number and --everything.")
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        count = handle.drop_signals(name, numbers=number or None, everything=everything, by=by, reason=reason)
    if as_json:
        print_json({"ref": handle.ref, "dropped": count})
    else:
        say_line(f"Dropped {counted(count, 'signal')}.")
