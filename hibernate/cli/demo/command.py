"""The options of `hibernate demo`."""

from pathlib import Path
from typing import Annotated

import typer

from hibernate.cli.console import Port
from hibernate.cli.demo.console import run_console_demo
from hibernate.cli.demo.conversations import run_conversations
from hibernate.cli.demo.dispute import run_dispute
from hibernate.cli.output import Json
from hibernate.console.addresses import Address

commands = typer.Typer()


@commands.command()
def demo(
    conversations: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.jsonl", help="Replay these OpenAI-format conversations instead, one a line."
        ),
    ] = None,
    console: Annotated[
        bool, typer.Option("--console", help="Serve the web console instead, on a few hundred agents.")
    ] = False,
    port: Port = Address.port,
    as_json: Json = False,
) -> None:
    """Kill a worker in the middle of a refund, and watch the agent go on without repeating it."""
    if console and (conversations or as_json):
        raise typer.BadParameter("--console goes only with --port.")
    if console:
        run_console_demo(port)
        return
    passed = run_conversations(conversations, as_json) if conversations else run_dispute(as_json)
    raise typer.Exit(0 if passed else 1)
