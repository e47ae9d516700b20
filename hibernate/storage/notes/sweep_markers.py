"""Keep reminders: empty objects whose names say when a namespace next needs a sweep, so nothing scans."""

import re
import secrets
from collections.abc import Iterator

from hibernate.storage.notes.head import NotesHead
from hibernate.store.objects.interface import Store

REMINDERS = "notes-due"

_NAME = re.compile(r"[0-9]{15}-[0-9a-f]{32}-[0-9a-f]{8}")
_LEAST_MS_BETWEEN_SWEEPS = 60_000


def add_reminder(store: Store, ref: str, at_ms: int) -> str:
    """Write a reminder, and return its name.

    A name is never used again, so whoever deletes one reminder cannot delete a later writer's.
    """
    name = f"{at_ms:015}-{ref}-{secrets.token_hex(4)}"
    store.put(f"{REMINDERS}/{name}", b"", replacing=None)
    return name


def remove_reminder(store: Store, name: str) -> None:
    store.delete(f"{REMINDERS}/{name}")
    store.delete_history(f"{REMINDERS}/{name}")


def ensure_reminder(store: Store, ref: str, head: NotesHead) -> None:
    """Give `head` a reminder that is due by the time its first note expires. Call this before writing it."""
    if times := [page.expires_ms for page in head.pages if page.expires_ms is not None]:
        at_ms = max(min(times), head.swept_ms + _LEAST_MS_BETWEEN_SWEEPS)
        if not is_due(head.reminder, at_ms):
            head.reminder = add_reminder(store, ref, at_ms)


def is_due(reminder: str, now_ms: int) -> bool:
    return bool(reminder) and int(reminder.partition("-")[0]) <= now_ms


def due_reminders(store: Store, now_ms: int) -> Iterator[tuple[str, str]]:
    """Yield the name of each reminder that is due, with its namespace's ref."""
    for name in filter(_NAME.fullmatch, store.children(REMINDERS)):
        if not is_due(name, now_ms):
            return
        yield name, name.split("-")[1]
