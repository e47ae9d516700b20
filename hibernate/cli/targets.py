"""Carry out one action on the agents that ids or filters name, and report on it."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from hibernate.api.boundaries import check_name
from hibernate.cli import options
from hibernate.cli.output import Json, is_confirmed, print_error, print_json, say, say_line, tracking
from hibernate.client import Handle
from hibernate.client.handle import not_found
from hibernate.client.listing import Filter, find_refs, to_filter
from hibernate.client.many import NOT_FOR_IT, Action, for_each
from hibernate.client.records import find_agent
from hibernate.errors import AgentNotFound, BadArgument, BadSetting, HibernateError
from hibernate.keys.keyring import check_keys
from hibernate.settings import Settings, load_settings
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import Backend, has_redis_server, has_redis_to_read, open_backend
from hibernate.store.objects.url import open_store
from hibernate.text import counted

Ids = Annotated[
    list[str] | None, typer.Argument(metavar="[ID]...", help="Ids or refs, or else give filters.")
]

NO_WORKER_HERE = "HIBERNATE_REDIS_URL is not set, so workers that run elsewhere would not hear of this."
_REPEAT_WARNING = "A signal that is sent again reaches those twice, unless both had the same --dedupe-key."


@dataclass(frozen=True)
class Selection:
    """The options that choose agents. `with_filters` adds its fields to a command."""

    state: options.InState = None
    agent: options.OfAgent = None
    tag: options.Tagged = None
    older_than: options.OlderThan = None
    newer_than: options.NewerThan = None
    reason: options.WithReason = None
    every: Annotated[bool, typer.Option("--all", help="Every agent.", rich_help_panel="Filters")] = False
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and change nothing.")] = False
    as_json: Json = False

    @property
    def filter(self) -> Filter | None:
        """The filter that the options describe, or None if neither a filter nor `--all` was given."""
        wanted = to_filter(self.state, self.agent, self.tag, self.older_than, self.newer_than, self.reason)
        if "" in (self.agent, self.reason):  # An unset shell variable must not select every agent.
            raise BadArgument("A filter is empty. Give it a value, or leave it out.")
        return wanted if self.every or wanted != Filter() else None


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of `Selection` as options, and pass them as its first argument."""
    own, shared = (list(inspect.signature(one).parameters.values()) for one in (command, Selection))

    @functools.wraps(command)
    def run(**values: Any) -> None:
        command(Selection(**{one.name: values.pop(one.name) for one in shared}), **values)

    run.__signature__ = inspect.Signature([*own[1:], *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in (*own[1:], *shared)}
    return run


def empty_store(settings: Settings) -> BadSetting:
    """Return the error for a command that has found nothing in the store."""
    return BadSetting(f"There is nothing in the store {settings.store_url}. Check HIBERNATE_STORE_URL.")


def reaches_no_worker(settings: Settings) -> bool:
    """Tell whether a store is set but no Redis is, so that a new private Redis would be started."""
    is_private = has_redis_server(settings) and not has_redis_to_read(settings)
    return is_private and "store_url" in settings.model_fields_set


@contextlib.contextmanager
def existing_backend() -> Iterator[Backend]:
    """Open an existing installation. It creates none, so a command in the wrong folder leaves no files."""
    settings = load_settings()
    if check_keys(settings, open_store(settings.store_url)) is None:
        raise AgentNotFound(f"The store {settings.store_url} holds no agents. Check HIBERNATE_STORE_URL.")
    if reaches_no_worker(settings):
        raise BadSetting(f"{NO_WORKER_HERE} Set it, or run this in the workers' folder.")
    policy()
    with contextlib.closing(open_backend(settings)) as backend:
        yield backend


def find_handle(backend: Backend, id: str) -> Handle[Any]:
    """Return the handle of the agent with this id or ref, or raise `AgentNotFound`."""
    stored = find_agent(backend.store, backend.keys, check_name(id, "An agent's id"))
    if (current := stored.read_head()) is None:
        raise not_found(id, stored, backend.cache)
    return Handle(backend, current.manifest.id)


def act(
    selection: Selection, ids: Sequence[str] | None, done: str, action: Action, *, asks: str = ""
) -> None:
    """Apply `action` to the agents that the ids or the filters choose, and print a report.

    `done` is the report's verb, such as "Paused". If `asks` is a verb, such as "Cancel", the user has to
    confirm an action on agents that filters chose.
    """
    wanted = selection.filter
    if bool(ids) == bool(wanted):
        raise typer.BadParameter("Give either agents' ids, or filters such as --agent NAME (or --all).")
    with existing_backend() as backend:
        named = (find_handle(backend, id).ref for id in ids or ())
        refs = list(dict.fromkeys(find_refs(backend, wanted) if wanted else named))
        if selection.dry_run:
            _show_dry_run(refs, selection.as_json)
            return
        if asks and wanted and refs and not is_confirmed(f"{asks} {counted(len(refs), 'agent')}?"):
            raise BadArgument("Nothing was done. Answer y, or pass --yes.")

        def on_interrupt(count: int) -> None:
            say(
                f"Interrupted after {count:,} of {counted(len(refs), 'agent')}. {_REPEAT_WARNING}",
                on_stderr=True,
            )

        watch = functools.partial(tracking, doing="Working")
        errors = for_each(backend, refs, action, watch=watch, on_interrupt=on_interrupt)
    if len(refs) == 1 and errors and not wanted:
        raise errors[refs[0]]
    skipped = [ref for ref in errors if wanted and isinstance(errors[ref], NOT_FOR_IT)]
    _report(done, refs, errors, skipped, selection.as_json)


def _show_dry_run(refs: list[str], as_json: bool) -> None:
    if as_json:
        return print_json({"dry_run": True, "agents": refs})
    for line in (*refs, f"Nothing was done to {counted(len(refs), 'agent')}: this was a dry run."):
        say_line(line)
    return None


def _report(
    done: str, refs: list[str], errors: dict[str, HibernateError], skipped: list[str], as_json: bool
) -> None:
    """Print what was done, skipped and failed. Exit with code 1 if anything failed."""
    failed = {ref: errors[ref] for ref in errors.keys() - set(skipped)}
    if as_json:
        print_json(
            {
                "dry_run": False,
                "agents": [ref for ref in refs if ref not in errors],
                "skipped": {ref: str(errors[ref]) for ref in skipped},
                "failed": {ref: str(error) for ref, error in failed.items()},
            }
        )
    else:
        for ref, error in failed.items():
            print_error(type(error)(f"Agent {ref}: {error}"))
        others = f" Skipped {len(skipped):,} in another state." if skipped else ""
        say_line(f"{done} {counted(len(refs) - len(errors), 'agent')}.{others}")
    if failed:
        raise typer.Exit(1)
