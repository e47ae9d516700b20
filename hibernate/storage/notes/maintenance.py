"""Show a namespace's records, verify it and reseal its head, for operators' commands."""

import json
from typing import Any

from hibernate.errors import CorruptState
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.namespace import Current, Namespace
from hibernate.storage.notes.pages import open_records
from hibernate.storage.notes.transaction import Transaction
from hibernate.storage.parallel import at_once
from hibernate.timing import to_datetime


def read_records(namespace: Namespace, now_ms: int) -> list[dict[str, Any]]:
    """Return the redacted record of each unexpired note, newest first. This needs only the store key."""
    stored, read = namespace.stored_head(), dict[str, Any]()
    while True:
        secrets = namespace.open_outline(stored).pages
        names = [name for name in secrets if name not in read]
        pages = at_once(namespace.store.get, [f"{namespace.pages_folder}/{name}" for name in names])
        for name, page in zip(names, pages, strict=True):
            if page:
                read[name] = json.loads(open_records(name, secrets[name], page.data, namespace.pages_folder))
        if not (missing := secrets.keys() - read):
            break
        earlier, stored = stored, namespace.stored_head()
        if stored == earlier:
            raise namespace.gone(f"{namespace.pages_folder}/{min(missing)}")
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


def verify_notes(namespace: Namespace) -> int:
    """Authenticate every page without loading a note's value, and return the number of notes.

    Raise `UnreadableState` if anything is damaged or missing.
    """

    def count(current: Current) -> int:
        return sum(len(page.entries) for page in namespace.contents(current, current.head.pages))

    read_records(namespace, 0)
    return namespace.reading(count)


def reseal_head(namespace: Namespace) -> bool:
    """Seal the head under the newest keys, and delete its old versions.

    Return False if it is damaged. Its old versions then stay, since one of them may be sound.
    """

    def touch(edit: Edit) -> None:
        edit.is_changed = True

    try:
        Transaction(namespace, touch).apply()
    except CorruptState:
        return False
    namespace.store.delete_history(namespace.head_object)
    return True
