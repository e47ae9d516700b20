"""`hibernate export` and `hibernate import`."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from hibernate.cli.options import AgentId, By, check_by
from hibernate.cli.output import Json, print_json, progress, say_line
from hibernate.client.export import Exported, export_agent
from hibernate.client.handle import not_found
from hibernate.client.import_agent import Imported, import_agent
from hibernate.keys.keyring import check_keys
from hibernate.settings import load_settings
from hibernate.storage.backend import open_backend, require_redis_server
from hibernate.store.objects.url import open_store
from hibernate.text import counted

commands = typer.Typer()


@commands.command()
def export(
    id: AgentId,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.", readable=False)],
    copy: Annotated[
        bool, typer.Option("--copy", help="Let the agent go on here. The one in the file is paused instead.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Write an agent to a sealed file, and pause it here so that it does not run in two places.

    HIBERNATE_TRANSFER_KEY seals the file or, if that is not set, the vault key.
    """
    settings, by = load_settings(), check_by(by)
    require_redis_server(settings)  # With no server, a process that runs the agent would miss the pause.
    if check_keys(settings, open_store(settings.store_url)) is None:
        raise not_found(id)
    with contextlib.closing(open_backend(settings)) as backend, progress() as advance:
        done = export_agent(backend, id, file, copy=copy, replace=force, by=by, progress=advance)
    if as_json:
        print_json(dataclasses.asdict(done))
    else:
        _show_exported(done)


@commands.command("import")
def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file from `hibernate export`.", readable=False)
    ],
    by: By = None,
    as_json: Json = False,
) -> None:
    """Add an exported agent to this installation. Run it again if it is cut off.

    It opens with HIBERNATE_TRANSFER_KEY, or the vault key. Whoever has that key can make workers run code.
    """
    settings, by = load_settings(), check_by(by)
    with progress() as advance:
        done = import_agent(settings, file, by=by, progress=advance)
    if as_json:
        print_json(dataclasses.asdict(done))
    else:
        _show_imported(done)


def _show_exported(done: Exported) -> None:
    say_line(
        "Exported ",
        (done.agent, "bold"),
        f" to {done.file}: {decimal(done.bytes)}, under {done.sealed_under}.",
    )
    if done.paused == "original":
        say_line(
            ("It is paused here. ", "bold"),
            f"Once it is imported, send its signals there and run `hibernate erase {done.ref}` here. "
            "Resume it here only if the file will never be imported.",
        )
    elif done.paused:
        say_line("It goes on here, and the copy arrives paused. Resuming that would repeat its effects.")
    if done.parent:
        say_line(f"Its parent {done.parent} is not in the file, and hears of its end only if it moves too.")
    if done.children:
        say_line(
            f"Not in the file: {counted(len(done.children), 'child', 'children')}. Export each that it needs:"
        )
        for ref in done.children:
            say_line(ref, indent=2)
    if done.unindexed:
        what = counted(done.unindexed, "value")
        say_line(f"There, `erase --subject` will not find it by {what} that only its signals had.")


def _show_imported(done: Imported) -> None:
    say_line(
        "Imported ",
        (done.agent, "bold"),
        f" {done.id} as {done.ref}: {done.state}, on the queue {done.queue}.",
    )
    if done.state == "paused":
        say_line(f"Once it runs nowhere else, `hibernate resume {done.ref}` lets it go on.")
    if done.missing_parent:
        say_line("Its parent is not here yet.")
    if done.missing_children:
        say_line(f"Not here yet: {counted(len(done.missing_children), 'child', 'children')} that it started.")
