"""`hibernate notes`: a namespace's notes, redacted. Needs the store key, and neither Redis nor the code."""

import time
from typing import Annotated, Any

import typer

from hibernate.api.boundaries import check_name
from hibernate.cli.output import Json, counted, print_json, say, say_line
from hibernate.cli.value_view import View, when
from hibernate.errors import BadSetting
from hibernate.keys.keyring import unlock
from hibernate.settings import load_settings
from hibernate.storage.notes.maintenance import read_records
from hibernate.storage.notes.namespace import Namespace, notebook_ref
from hibernate.storage.stored_agent import is_ref
from hibernate.store.objects.interface import open_store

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
        raise BadSetting(f"There is nothing in the store {settings.store_url}. Check HIBERNATE_STORE_URL.")
    book = Namespace(store, keys, notebook_ref(keys, check_name(namespace, "A namespace")))
    if is_ref(namespace) and not book.stored_head():
        book = Namespace(store, keys, namespace)
    found = [
        one for one in read_records(book, time.time_ns() // 10**6) if category in (None, one["category"])
    ]
    if as_json:
        print_json({"ref": book.ref, "notes": found})
    else:
        _show(book.ref, found, View(full=full))


def _show(ref: str, found: list[dict[str, Any]], view: View) -> None:
    say((counted(len(found), "note"), "bold"), (f"  {ref}", "dim"))
    for note in view.some(found, indent=2):
        view.value(str(note["key"]), note["value"], indent=2)
        facts = [f"version {note['version']}", f"saved {when(note['saved_at'])}"]
        facts += [f"{name} {note[name]}" for name in ("source", "category") if note[name]]
        facts += [f"expires {when(note['expires_at'])}"] if note["expires_at"] else []
        say_line((", ".join(facts), "dim"), indent=4)
    view.finish()
