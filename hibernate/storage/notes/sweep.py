"""Delete expired notes from the store, with all that is left of notes that were removed earlier."""

from collections.abc import Callable

from hibernate import log
from hibernate.errors import OutcomeUnknown, StoreUnavailable, UnreadableState
from hibernate.keys.keyring import Keys
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.namespace import Namespace
from hibernate.storage.notes.sweep_markers import due_reminders, is_due, remove_reminder
from hibernate.storage.notes.transaction import Transaction, delete_orphan_pages
from hibernate.store.objects.interface import Store


def sweep(namespace: Namespace, reminder: str, now_ms: int) -> None:
    """Delete a namespace's expired notes.

    `reminder` is deleted last, so an interrupted sweep is made again.
    """

    def drop_expired(edit: Edit) -> None:
        head = edit.head
        pages = [page for page in head.pages if page.expires_ms is not None and page.expires_ms <= now_ms]
        for entry in edit.entries(pages):
            if entry.has_expired(now_ms):
                edit.remove(entry)
                head.swept_ms = now_ms
        if is_due(head.reminder, now_ms):
            head.reminder = ""
        edit.is_changed = True  # Fences out a writer that has added `reminder`, and not yet its head.

    Transaction(namespace, drop_expired).apply()
    delete_leftovers(namespace)
    remove_reminder(namespace.store, reminder)


def delete_leftovers(namespace: Namespace) -> None:
    """Delete unlisted pages and all old versions.

    Old heads hold the only keys of the pages that they listed.
    """
    delete_orphan_pages(namespace, namespace.read_head().head)
    namespace.store.delete_history(f"{namespace.folder}/")


def sweep_all_due(store: Store, keys: Keys, now_ms: int, must_stop: Callable[[], bool]) -> None:
    """Sweep each namespace that has a reminder due. A failure is logged, and does not stop the others."""
    for reminder, ref in due_reminders(store, now_ms):
        if must_stop():
            return
        try:
            sweep(Namespace(store, keys, ref), reminder, now_ms)
        except (UnreadableState, StoreUnavailable, OutcomeUnknown) as error:  # The next turn tries again.
            log.error(
                "sweep_failed", "The notes %(notes)s cannot be swept: %(problem)s", notes=ref, error=error
            )
