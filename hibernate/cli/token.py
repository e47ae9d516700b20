"""`hibernate token`: create, list and revoke the tokens for the console and the HTTP API."""

import contextlib
from typing import Annotated, Any, Literal

import typer

from hibernate.api.boundaries import to_seconds
from hibernate.cli.fleet_view import show_table
from hibernate.cli.output import Json, print_json, say, say_line
from hibernate.cli.targets import empty_store
from hibernate.client.fleet import open_fleet
from hibernate.control.tokens import create_token, has_expired, read_tokens, revoke_token
from hibernate.model.tokens import Role, Token
from hibernate.settings import load_settings
from hibernate.storage.backend import open_backend
from hibernate.text import to_duration
from hibernate.timing import to_datetime

commands = typer.Typer()


@commands.command()
def token(
    action: Annotated[Literal["create", "ls", "revoke"], typer.Argument(metavar="create|ls|revoke")],
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Its name, which the audit gives as `by`.")
    ] = None,
    role: Annotated[Role | None, typer.Option(help="What it may do.")] = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Limit it to these agents. Repeat for more.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="AGE", help="How long it lasts, such as 12h or 90d.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Create, list or revoke the tokens for the console and the HTTP API. Needs both keys."""
    if (name is None) != (action == "ls"):
        raise typer.BadParameter("`create` and `revoke` take a name, and `ls` takes none.")
    if (role is None) == (action == "create") or (action != "create" and (agent or expires)):
        raise typer.BadParameter("`create` needs --role. Only it takes --role, --agent and --expires.")
    seconds = None if expires is None else to_seconds(to_duration(expires), "--expires")
    if name is not None and role is None:
        _revoke(name)
        print_json({"revoked": name}) if as_json else say_line(f"Revoked {name}.")
        return
    with contextlib.closing(open_backend()) as backend:
        if name is None or role is None:
            _show(sorted(read_tokens(backend).values(), key=lambda one: one.name), as_json)
        else:
            secret = create_token(backend, name, role, agent or [], seconds)
            print_json({"name": name, "token": secret}) if as_json else print(secret)
            say("Keep this token now. It cannot be shown again.", on_stderr=True)


def _revoke(name: str) -> None:
    """Revoke a token even while Redis is down, since the console then still takes tokens."""
    with open_fleet(settings := load_settings()) as fleet:
        if fleet is None:
            raise empty_store(settings)
        revoke_token(fleet.store, fleet.keys, fleet.backend.cache if fleet.backend else None, name)


def _show(tokens: list[Token], as_json: bool) -> None:
    rows = list(map(_to_json, tokens))
    if as_json:
        print_json(rows)
    elif rows:
        show_table(["NAME", "ROLE", "CREATED", "EXPIRES", "AGENTS"], list(map(_cells, rows)))
    else:
        say("There are no tokens.")


def _to_json(token: Token) -> dict[str, Any]:
    return token.model_dump(include={"name", "role", "agents"}) | {
        "created_at": to_datetime(token.created_at_ms).isoformat(),
        "expires_at": token.expires_at_ms and to_datetime(token.expires_at_ms).isoformat(),
        "expired": has_expired(token),
    }


def _cells(row: dict[str, Any]) -> list[str]:
    expires = "expired" if row["expired"] else f"{row['expires_at'][:19]}Z" if row["expires_at"] else "never"
    return [
        row["name"],
        row["role"],
        f"{row['created_at'][:19]}Z",
        expires,
        ", ".join(row["agents"]) or "all",
    ]
