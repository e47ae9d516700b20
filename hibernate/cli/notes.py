"""`hibernate notes`: show a namespace's notes, redacted. It needs neither Redis nor the agents' code."""

import time
from typing import Annotated, Any

import typer

from hibernate.api.boundaries import check_name
from hibernate.cli.output import Json, print_json, say, say_line
from hibernate.cli.targets import empty_store
from hibernate.cli.value_view import View, format_time
from hibernate.keys.keyring import unlock
from hibernate.settings import load_settings
from hibernate.storage.notes.maintenance import read_records
from hibernate.storage.notes.namespace import Namespace, namespace_ref
from hibernate.storage.notes.records import shown_note
from hibernate.storage.stored_agent import is_ref
from hibernate.store.objects.url import open_store
from hibernate.text import counted

commands = typer.Typer()


@commands.command()
def notes(
    namespace: Annotated[str, typer.Argument(metavar="NAMESPACE", help="As given to Notes(), or its ref.")],
    category: Annotated[str | None, typer.Option(metavar="NAME", help="Only this category.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Show every note, and shorten no value.")] = False,
    as_json: Json = False,
) -> None:
    """Show a namespace's notes, redacted, newest first. Needs only the store key."""
    settings = load_settings()
    store = open_store(settings.store_url)
    if (keys := unlock(settings, store, read_only=True)) is None:
        raise empty_store(settings)
    opened = Namespace(store, keys, namespace_ref(keys, check_name(namespace, "A namespace")))
    if is_ref(namespace) and not opened.stored_head():
        opened = Namespace(store, keys, namespace)
    records = read_records(opened, time.time_ns() // 10**6)
    found = [shown_note(one) for one in records if category in (None, one["category"])]
    if as_json:
        print_json({"ref": opened.ref, "notes": found})
    else:
        _show(opened.ref, found, View(full=full))


def _show(ref: str, found: list[dict[str, Any]], view: View) -> None:
    say((counted(len(found), "note"), "bold"), (f"  {ref}", "dim"))
    for note in view.some(found, indent=2):
        view.value(str(note["key"]), note["value"], indent=2)
        facts = [f"version {note['version']}", f"saved {format_time(note['saved_at'])}"]
        facts += [f"{name} {note[name]}" for name in ("source", "category") if note[name]]
        facts += [f"expires {format_time(note['expires_at'])}"] if note["expires_at"] else []
        say_line((", ".join(facts), "dim"), indent=4)
    view.finish()
