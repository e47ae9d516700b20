"""The commands that answer or repair one agent: approve, deny, resolve, rollback and fork."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hibernate.api.tools import NOT_DONE
from hibernate.cli.json_input import read_json
from hibernate.cli.options import AgentId, By
from hibernate.cli.output import Json, print_json, say_line
from hibernate.cli.targets import existing_backend, find_handle
from hibernate.client import Handle
from hibernate.client.records import checkpoint_named
from hibernate.client.repair import effect_to_json
from hibernate.control.redelivery import SignalPolicy
from hibernate.json_text import parse_json
from hibernate.text import counted

commands = typer.Typer()

# The call's id is never optional, since a command that is run twice must not answer the next call too.
_CallId = Annotated[str, typer.Argument(metavar="CALL", help="The call's id, from `hibernate status`.")]
_Why = Annotated[str | None, typer.Option("--reason", metavar="WHY", help="The reason, for the audit.")]
_Accept = Annotated[bool, typer.Option("--accept-effects", help="Go on, though effects were made since.")]


@commands.command()
def approve(id: AgentId, call: _CallId, by: By = None, reason: _Why = None, as_json: Json = False) -> None:
    """Let a call that needs approval be made."""
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        handle.approve(call, by=by, reason=reason)
    _print_answer(handle, call, "approved", as_json)


@commands.command()
def deny(id: AgentId, call: _CallId, by: By = None, reason: _Why = None, as_json: Json = False) -> None:
    """Refuse a call that needs approval. The agent gets `Denied`, with the reason."""
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        handle.deny(call, by=by, reason=reason)
    _print_answer(handle, call, "denied", as_json)


@commands.command()
def resolve(
    id: AgentId,
    call: _CallId,
    result: Annotated[str | None, typer.Option(metavar="JSON", help="The call returns this value.")] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read that value from a file; - is stdin.")
    ] = None,
    error: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The call raises ToolFailed with this text.")
    ] = None,
    not_done: Annotated[
        bool, typer.Option("--not-done", help="The call had no effect, so make it again.")
    ] = False,
    by: By = None,
    reason: _Why = None,
    as_json: Json = False,
) -> None:
    """Answer an escalation, or say what became of a call whose outcome is unknown."""
    if sum(one is not None for one in (result, file, error)) + not_done != 1:
        raise typer.BadParameter("Give one of --result, --file, --error and --not-done.")
    answer: dict[str, Any] = {"result": NOT_DONE} if error is None else {"error": error}
    if file or result is not None:
        answer["result"] = read_json(file) if file else parse_json(result or "", "--result")
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        handle.resolve(call, **answer, by=by, reason=reason)
    _print_answer(handle, call, "resolved", as_json)


@commands.command()
def rollback(
    id: AgentId,
    to: Annotated[
        str, typer.Argument(metavar="CHECKPOINT", help="A checkpoint's number, or a milestone's name.")
    ],
    accept_effects: _Accept = False,
    compensate: Annotated[
        bool, typer.Option("--compensate", help="First undo the effects made since, newest first.")
    ] = False,
    signals: Annotated[
        SignalPolicy | None, typer.Option(help="What becomes of the signals that it has received since.")
    ] = None,
    by: By = None,
    reason: _Why = None,
    as_json: Json = False,
) -> None:
    """Make an agent go on from a checkpoint. If effects were made since, it lists them and needs consent."""
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        effects = handle.rollback(
            checkpoint_named(handle, to),
            accept_effects=accept_effects,
            compensate=compensate,
            signals=signals,
            by=by,
            reason=reason,
        )
    if as_json:
        return print_json(
            {"ref": handle.ref, "effects": [effect_to_json(one, compensate) for one in effects]}
        )
    say_line(f"Rolled back to {to}, across {counted(len(effects), 'effect')}.")
    for effect in effects:
        say_line(
            "to be undone: " if compensate and effect.can_compensate else "stands: ", str(effect), indent=2
        )
    return None


@commands.command()
def fork(
    id: AgentId,
    new_id: Annotated[
        str | None, typer.Argument(metavar="[NEW_ID]", help="The copy's id, if not a random one.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="The checkpoint to copy, if not the latest.")
    ] = None,
    accept_effects: _Accept = False,
    by: By = None,
    reason: _Why = None,
    as_json: Json = False,
) -> None:
    """Start a copy of an agent from a checkpoint, and print its id. The original goes on as it was."""
    with existing_backend() as backend:
        handle = find_handle(backend, id)
        place = None if at is None else checkpoint_named(handle, at)
        copy = handle.fork(new_id, at=place, accept_effects=accept_effects, by=by, reason=reason)
    if as_json:
        print_json({"id": copy.id, "ref": copy.ref})
    else:
        say_line(copy.id)


def _print_answer(handle: Handle[Any], call: str, answer: str, as_json: bool) -> None:
    if as_json:
        print_json({"ref": handle.ref, "call": call, "answer": answer})
    else:
        say_line(f"Call {call} is {answer}.")
