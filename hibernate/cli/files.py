"""`hibernate files`: list an agent's workspaces, or copy one."""

import stat
from pathlib import Path
from typing import Annotated

import typer

from hibernate.cli.options import AgentId, By, check_by
from hibernate.cli.output import Json, print_json, say, say_line
from hibernate.cli.targets import existing_backend, find_handle
from hibernate.client.redacting import redacting, revealed
from hibernate.storage.records.audit import add_action

commands = typer.Typer()


@commands.command()
def files(
    id: AgentId,
    copy_to: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Copy the real files to this new or empty folder. Audited."),
    ] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="The workspace to copy, if the agent has several.")
    ] = None,
    reveal: Annotated[bool, typer.Option("--reveal", help="Do not redact the names. Audited.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """List the files in an agent's workspaces, with redacted names, or copy them. Needs both keys."""
    if workspace and not copy_to:
        raise typer.BadParameter("--workspace goes only with --copy-to.")
    by = check_by(by)
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        stored, listed = backend.agent(handle.ref), handle.files()
        if reveal or copy_to:
            add_action(stored, "reveal files", by)
        if copy_to:
            folder = str(handle.copy_files(copy_to, workspace=workspace))
            print_json({"copied_to": folder}) if as_json else say_line(f"Copied to {folder}.")
            return
        show = revealed if reveal else redacting(stored)
        rows = [
            {"workspace": one.workspace, "mode": stat.filemode(one.mode), "size": one.size}
            | dict(zip(("path", "target"), show([one.path, one.target]), strict=True))
            for one in listed
        ]
    if as_json:
        print_json(rows)
        return
    for row in rows:
        link = f" -> {row['target']}" if row["target"] else ""
        say_line(f"{row['mode']} {row['size']:>13,} {row['workspace']}/{row['path']}{link}")
    if not rows:
        say("The agent has no files.")
