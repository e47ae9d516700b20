"""Take expired notes out of the store, with all that is left of notes that went earlier."""

from collections.abc import Callable

from hibernate import log
from hibernate.errors import OutcomeUnknown, StoreUnavailable, UnreadableState
from hibernate.keys.keyring import Keys
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.namespace import Namespace
from hibernate.storage.notes.sweep_markers import due_reminders, is_due, remove_reminder
from hibernate.storage.notes.transaction import Transaction, delete_strays
from hibernate.store.objects.interface import Store


def sweep(book: Namespace, reminder: str, now_ms: int) -> None:
    """`reminder` goes last, so a sweep that is cut off is made again."""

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

    Transaction(book, drop_expired).apply()
    clear_remains(book)
    remove_reminder(book.store, reminder)


def clear_remains(book: Namespace) -> None:
    """Old heads go too, and with them the only keys of the pages that they listed."""
    delete_strays(book, book.read_head().head)
    book.store.delete_history(f"{book.folder}/")


def sweep_all_due(store: Store, keys: Keys, now_ms: int, must_stop: Callable[[], bool]) -> None:
    for reminder, ref in due_reminders(store, now_ms):
        if must_stop():
            return
        try:
            sweep(Namespace(store, keys, ref), reminder, now_ms)
        except (UnreadableState, StoreUnavailable, OutcomeUnknown) as error:  # The next turn tries again.
            log.error(
                "sweep_failed", "The notes %(notes)s cannot be swept: %(problem)s", notes=ref, error=error
            )
