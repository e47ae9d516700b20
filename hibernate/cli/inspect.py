"""`hibernate inspect`, `hibernate checkpoints` and `hibernate diff`."""

from typing import Annotated

import typer

from hibernate.cli.checkpoint_view import show_checkpoints, show_difference
from hibernate.cli.options import AgentId, By, check_by
from hibernate.cli.output import Json, print_json
from hibernate.cli.record_view import ENTRIES_SHOWN, show_record
from hibernate.client.overview import read_log
from hibernate.client.records import read_checkpoints, read_difference, read_record, reveal_record
from hibernate.settings import load_settings

commands = typer.Typer()

_CHECKPOINT = "A checkpoint's number, or a milestone's name."
Full = Annotated[bool, typer.Option("--full", help="Shorten no value, history or list.")]


@commands.command()
def inspect(
    id: AgentId,
    at: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help=f"{_CHECKPOINT} Otherwise the latest.")
    ] = None,
    full: Full = False,
    reveal: Annotated[
        bool,
        typer.Option("--reveal", help="Show the values behind the tokens. Needs the vault key; audited."),
    ] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Show an agent's stack, locals, history, calls and sizes, redacted. Needs only the store key."""
    if by is not None and not reveal:
        raise typer.BadParameter("--by goes only with --reveal.")
    settings, by = load_settings(), check_by(by)
    newest = None if full or as_json else ENTRIES_SHOWN
    if reveal:
        record = reveal_record(settings, id, by, at=at, newest=newest)
    else:
        record = read_record(settings, id, at=at, newest=newest)
    if as_json:
        print_json(record | {"log": read_log(settings, id, exact=reveal)} if full else record)
    else:
        show_record(record, full=full)


@commands.command()
def checkpoints(id: AgentId, as_json: Json = False) -> None:
    """List the snapshots that the store keeps of an agent, oldest first. Needs only the store key."""
    (print_json if as_json else show_checkpoints)(read_checkpoints(load_settings(), id))


@commands.command()
def diff(
    id: AgentId,
    before: Annotated[str, typer.Argument(metavar="A", help=_CHECKPOINT)],
    after: Annotated[
        str, typer.Argument(metavar="B", help="Another checkpoint. `hibernate checkpoints` lists them.")
    ],
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Show what changed in an agent from checkpoint A to B, redacted. Needs only the store key."""
    difference = read_difference(load_settings(), id, before, after)
    if as_json:
        print_json(difference)
    else:
        show_difference(difference, full=full)
