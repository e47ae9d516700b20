"""`hibernate start`, and the commands that act on one agent or many: signal, wake, pause and so on."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel, ConfigDict, ValidationError

from hibernate.api.boundaries import check_name, check_queue, check_tags
from hibernate.cli.json_input import read_json, read_json_lines
from hibernate.cli.options import By, refuse_options
from hibernate.cli.output import Json, print_json, say, say_line, tracking
from hibernate.cli.targets import NO_WORKER_HERE, Ids, Selection, act, reaches_no_worker, with_filters
from hibernate.client import Client, Handle
from hibernate.client.many import refuse_unless_paused, to_end
from hibernate.client.reuse import IfEnded
from hibernate.control.start import IfExists
from hibernate.errors import BadArgument
from hibernate.json_text import parse_json
from hibernate.settings import load_settings
from hibernate.text import to_tags

commands = typer.Typer()

_Lines = Annotated[
    Path | None,
    typer.Option("--jsonl", metavar="FILE", help="Read one from each line of this file; - is stdin."),
]


class _Start(BaseModel):
    """One start, from the command line or from a line of `--jsonl`."""

    model_config = ConfigDict(extra="forbid", strict=True)

    id: str | None = None
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    tags: dict[str, str] = {}


# Unknown options are let through, or the argument -5 would be taken for one. `refuse_options` checks them.
@commands.command(context_settings={"ignore_unknown_options": True})
def start(
    agent: Annotated[str, typer.Argument(metavar="NAME", help="The agent's name, as its worker knows it.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[JSON]...", help="""Its arguments, such as 42 or '"text"'."""),
    ] = None,
    id: Annotated[
        str | None, typer.Option(help="Its id. Repeating a start with the same id gives the same agent.")
    ] = None,
    if_exists: Annotated[
        IfExists, typer.Option(help="With attach, a taken id gives its agent whatever the arguments.")
    ] = "compare",
    if_ended: Annotated[
        IfEnded, typer.Option(help="With new, the id of an agent that has ended starts another.")
    ] = "keep",
    dedupe_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="With --if-ended new: makes it safe to run this again.")
    ] = None,
    kwargs: Annotated[str, typer.Option(metavar="JSON", help="An object of keyword arguments.")] = "{}",
    tag: Annotated[
        list[str] | None, typer.Option(metavar="K=V", help="A tag for the agent. Repeat for more.")
    ] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its queue, if not HIBERNATE_QUEUE.")
    ] = None,
    lines: _Lines = None,
    as_json: Json = False,
) -> None:
    """Start an agent, and print its id. Each line of --jsonl is an object with id, args, kwargs and tags."""
    refuse_options([agent, *(arguments or ())])
    if lines and (arguments or id is not None or kwargs != "{}"):
        raise typer.BadParameter("With --jsonl, the lines give the ids and the arguments.")
    tags, queue = check_tags(to_tags(tag or [])), queue if queue is None else check_queue(queue)
    if lines:
        starts: list[_Start] = read_json_lines(lines, _to_start)
        _refuse_clashes(starts)
    else:
        args = [parse_json(text, f"Argument {number}") for number, text in enumerate(arguments or (), 1)]
        starts = [_to_start({"id": id, "args": args, "kwargs": parse_json(kwargs, "--kwargs")}, "This")]
    started = []
    if reaches_no_worker(load_settings()):
        say(NO_WORKER_HERE, on_stderr=True)
    try:
        with Client() as client:
            for one in tracking(starts, "Starting"):
                handle = client.start(
                    agent,
                    *one.args,
                    kwargs=one.kwargs,
                    id=one.id,
                    tags=tags | one.tags,
                    queue=queue,
                    if_exists=if_exists,
                    if_ended=if_ended,
                    dedupe_key=dedupe_key,
                )
                started.append({"id": handle.id, "ref": handle.ref})
    finally:  # The ids are printed last, so that a closed pipe cannot stop a start.
        if 0 < len(started) < len(starts):
            say(f"Only the first {len(started):,} of {len(starts):,} were started.", on_stderr=True)
        if as_json and started:
            print_json(started if lines else started[0])
        for fields in () if as_json else started:
            say_line(fields["id"])


@commands.command(context_settings={"ignore_unknown_options": True})
@with_filters
def signal(
    selection: Selection,
    words: Annotated[
        list[str],
        typer.Argument(metavar="[ID] NAME [JSON]", help="Leave the id out if filters choose the agents."),
    ],
    file: Annotated[Path | None, typer.Option(metavar="FILE", help="The value, as JSON; - is stdin.")] = None,
    lines: _Lines = None,
    dedupe_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Makes it safe to run this command again.")
    ] = None,
) -> None:
    """Send a value to `receive(NAME)`."""
    refuse_options(words)
    ids, rest = ([], words) if selection.filter else (words[:1], words[1:])
    if not rest or len(rest[1:]) + bool(file) + bool(lines) > 1:
        raise typer.BadParameter(
            "Give an id or filters, a name, and at most one of JSON, --file and --jsonl."
        )
    name = check_name(rest[0], "A signal's name")
    if lines:
        values = read_json_lines(lines)
    else:
        values = [read_json(file) if file else parse_json(rest[1], "The value") if rest[1:] else None]

    def send(handle: Handle[Any]) -> None:
        for number, value in enumerate(values, 1):
            key = f"{dedupe_key} {number}" if dedupe_key and lines else dedupe_key
            handle.signal(name, value, dedupe_key=key)

    act(selection, ids, "Signalled", send)


@commands.command()
@with_filters
def wake(selection: Selection, ids: Ids = None, by: By = None) -> None:
    """End the `sleep` or `sleep_until` that agents are in."""
    act(selection, ids, "Sent a wake to", lambda handle: handle.wake(by=by))


@commands.command()
@with_filters
def pause(
    selection: Selection,
    ids: Ids = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A duration such as 2h, or 2027-01-04T09:00Z.")
    ] = None,
    by: By = None,
) -> None:
    """Stop agents at their next boundary, until `resume`. Their signals queue."""
    end = None if until is None else to_end(until)
    act(selection, ids, "Paused", lambda handle: handle.pause(end, by=by))


@commands.command()
@with_filters
def resume(selection: Selection, ids: Ids = None, by: By = None) -> None:
    """End a pause."""

    def end_pause(handle: Handle[Any]) -> None:
        if not ids:
            refuse_unless_paused(handle)
        handle.resume(by=by)

    act(selection, ids, "Resumed", end_pause)


@commands.command()
@with_filters
def cancel(
    selection: Selection,
    ids: Ids = None,
    force: Annotated[bool, typer.Option("--force", help="End them at once, with no clean-up.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even with filters.")] = False,
    by: By = None,
) -> None:
    """Raise `Cancelled` at agents' next boundary, and in their children."""
    asks = "" if yes else "Cancel"
    act(selection, ids, "Cancelled", lambda handle: handle.cancel(force=force, by=by), asks=asks)


@commands.command()
@with_filters
def retry(
    selection: Selection,
    ids: Ids = None,
    drop_signal: Annotated[
        bool, typer.Option("--drop-signal", help="Go on without the signal that stopped them.")
    ] = False,
    same_run: Annotated[
        bool,
        typer.Option("--same-run", help="Treat the run whose inputs differed as the one that was saved."),
    ] = False,
    by: By = None,
) -> None:
    """Let agents that have failed or need attention go on from their last boundary, on today's code."""
    act(
        selection,
        ids,
        "Retried",
        lambda handle: handle.retry(drop_signal=drop_signal, same_run=same_run, by=by),
    )


def _refuse_clashes(starts: list[_Start]) -> None:
    """Raise `BadArgument` if two different starts have the same id."""
    firsts: dict[str, _Start] = {}
    for one in starts:
        if one.id is not None and firsts.setdefault(one.id, one) != one:
            raise BadArgument(f"Two different lines have the id {one.id!r:.80}. Give each its own.")


def _to_start(fields: Any, where: str) -> _Start:
    """Validate one start. `where` names it in an error."""
    try:
        found = _Start.model_validate(fields)
        check_tags(found.tags)
        check_name("new" if found.id is None else found.id, "An agent's id")
    except ValidationError as error:
        first = error.errors()[0]
        field = f"`{first['loc'][0]}`: {first['msg']}" if first["loc"] else "It is not an object"
        raise BadArgument(
            f'{where} is not a start like {{"id": "a", "args": [1], "kwargs": {{}}}}. {field}.'
        ) from None
    except BadArgument as error:
        raise BadArgument(f"{where} is not a start. {error}") from None
    return found
