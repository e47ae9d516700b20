"""What operators' commands do with a namespace: show its records, verify it, and reseal its head."""

import json
from typing import Any

from hibernate.errors import CorruptState
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.namespace import Current, Namespace, at_once
from hibernate.storage.notes.pages import open_records
from hibernate.storage.notes.transaction import Transaction
from hibernate.timing import to_datetime


def read_records(book: Namespace, now_ms: int) -> list[dict[str, Any]]:
    """Each note that has not expired, redacted, newest first. Needs only the store key."""
    stored, read = book.stored_head(), dict[str, Any]()
    while True:
        secrets = book.open_outline(stored).pages
        names = [name for name in secrets if name not in read]
        for name, page in zip(
            names, at_once(book.store.get, [f"{book.pages_folder}/{name}" for name in names]), strict=True
        ):
            if page:
                read[name] = json.loads(open_records(name, secrets[name], page.data, book.pages_folder))
        if not (missing := secrets.keys() - read):
            break
        earlier, stored = stored, book.stored_head()
        if stored == earlier:
            raise book.gone(f"{book.pages_folder}/{min(missing)}")
    rows = sorted((row for name in secrets for row in read[name]), key=lambda row: -row[1])
    return [
        {
            **record,
            "version": version,
            "saved_at": to_datetime(saved_ms).isoformat(),
            "expires_at": to_datetime(expires_ms).isoformat() if expires_ms else None,
        }
        for version, saved_ms, expires_ms, record in rows
        if not 0 < expires_ms <= now_ms
    ]


def verify_notes(book: Namespace) -> int:
    """Gives the number of its notes, or raises `UnreadableState`. Loads no note's value."""

    def count(current: Current) -> int:
        return sum(len(page.entries) for page in book.contents(current, current.head.pages))

    read_records(book, 0)
    return book.reading(count)


def reseal_head(book: Namespace) -> bool:
    """Under the newest keys. False if it is damaged; its old versions then stay, since one may be sound."""

    def touch(edit: Edit) -> None:
        edit.is_changed = True

    try:
        Transaction(book, touch).apply()
    except CorruptState:
        return False
    book.store.delete_history(book.head_object)
    return True
