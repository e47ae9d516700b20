"""Apply an edit to a namespace exactly once: new pages, then the head by conditional PUT, then deletes."""

import contextlib
import itertools
import random
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from hibernate.errors import OutcomeUnknown, StoreUnavailable, UnreadableState
from hibernate.storage.notes.edit import Edit
from hibernate.storage.notes.head import NotesHead
from hibernate.storage.notes.namespace import UNWRITTEN, Current, Moved, Namespace
from hibernate.storage.notes.pages import generation_of
from hibernate.storage.notes.sweep_markers import ensure_reminder
from hibernate.storage.parallel import at_once
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.objects.interface import Stored
from hibernate.timing.backoff import Backoff

T = TypeVar("T")

_MARK_DIGITS, _MARKS_KEPT = 10, 512
_RECEIPTS_EVERY, _ORPHANS_EVERY = 16, 256  # How many generations pass between clean-ups of each.
_UNANSWERED_TRIES = 4
_LONGEST_PAUSE_SECONDS = 0.5
_jitter = random.SystemRandom()  # Forked processes must not pause in step.


class _Sent(NamedTuple, Generic[T]):
    """A head that may have been written.

    Even a refusal can be the answer to a repeat of a PUT that succeeded.
    """

    generation: int
    mark: str
    result: T
    pages: set[str]  # Those that it adds or drops.


class Transaction(Generic[T]):
    """One edit of a namespace. The `edit` function is called again after each lost race."""

    def __init__(self, namespace: Namespace, edit: Callable[[Edit], T]) -> None:
        self._namespace, self._edit = namespace, edit
        self._sent: list[_Sent[T]] = []
        self._unanswered = 0

    def apply(self) -> T:
        """Make the edit, and return its result. After `StoreUnavailable`, it is safe to call this again."""
        for losses in itertools.count():
            began, current = time.monotonic(), self._namespace.read_head()
            if written := self._find_written(current.head):
                return written.result
            try:
                result = self._edit(edit := Edit(self._namespace, current))
            except Moved:
                continue
            if not edit.is_changed:
                return result
            if current.head.generation == 0 and not (current := self._begin(current)).etag:
                continue
            if self._send(current, edit, result):
                return result
            pause = Backoff(time.monotonic() - began, _LONGEST_PAUSE_SECONDS).pause(min(losses, 3))
            time.sleep(_jitter.uniform(0, pause))
        raise AssertionError

    def _begin(self, current: Current) -> Current:
        """Prepare for a first head, so that it is not sealed under a key that a rotation is retiring.

        This writes a placeholder, and then refreshes the keys. A rotation that lists the namespaces after
        that write replaces the placeholder. Any other rotation began before the refresh, which sees its keys.
        """
        namespace = self._namespace
        etag = current.etag or namespace.store.put(namespace.head_object, UNWRITTEN, replacing=None)
        namespace.keys.refresh()
        return current._replace(etag=etag)

    def _send(self, current: Current, edit: Edit, result: T) -> bool:
        """Write the edit's pages and then its head. Return whether the head is known to be written."""
        namespace, head, pages, mark = (
            self._namespace,
            edit.head,
            edit.finish(),
            secrets.token_hex(_MARK_DIGITS // 2),
        )
        head.recent = (head.recent + mark)[-_MARK_DIGITS * _MARKS_KEPT :]
        if head.generation % _RECEIPTS_EVERY == 0:
            self._drop_receipts(head)
        ensure_reminder(namespace.store, namespace.ref, head)
        sealed = namespace.seal_head(head)
        at_once(
            lambda new: namespace.store.put(
                f"{namespace.pages_folder}/{new[0].name}", new[2], replacing=None
            ),
            pages,
        )
        names = {page.name for page in head.pages} ^ {page.name for page in current.head.pages}
        self._sent.append(_Sent(head.generation, mark, result, names))
        try:
            etag = namespace.store.put(namespace.head_object, sealed, replacing=current.etag)
        except StoreUnavailable:  # S3 may also refuse one of two writes that race.
            self._unanswered += 1
            if self._unanswered % _UNANSWERED_TRIES == 0:
                raise
            return False
        if etag:
            namespace.remember(
                Stored(sealed, etag), head, {page.secret: contents for page, contents, _ in pages}
            )
            self._find_written(head)
            if head.generation % _ORPHANS_EVERY == 0:
                with contextlib.suppress(StoreUnavailable):
                    delete_orphan_pages(namespace, head)
        return bool(etag)

    def _find_written(self, head: NotesHead) -> _Sent[T] | None:
        """Return the earlier attempt that `head` shows to have been written, if there is one.

        This also deletes the unlisted pages of every attempt that `head` decides.
        """
        decided = [sent for sent in self._sent if sent.generation <= head.generation]
        with contextlib.suppress(StoreUnavailable):  # Their keys are gone, and a later write deletes them.
            _delete_unlisted(self._namespace, head, set[str]().union(*(sent.pages for sent in decided)))
        for sent in decided:
            from_end = (head.generation - sent.generation + 1) * _MARK_DIGITS
            if head.recent[-from_end:].startswith(sent.mark):
                return sent
        self._sent = [sent for sent in self._sent if sent.generation > head.generation]
        if any(head.generation - sent.generation >= _MARKS_KEPT for sent in decided):
            raise OutcomeUnknown(
                f"Over {_MARKS_KEPT} writes to these notes went by before this one could be confirmed, so it "
                "may or may not have been made. Read the note to find out."
            )
        return None

    def _drop_receipts(self, head: NotesHead) -> None:
        """Drop the receipts of the calls whose agents have saved the result."""
        agents = sorted({receipt.agent for receipt in head.receipts})
        pending = dict(zip(agents, at_once(self._pending, agents), strict=True))
        head.receipts = [
            one for one in head.receipts if (calls := pending[one.agent]) is None or one.call in calls
        ]

    def _pending(self, agent: str) -> set[str] | None:
        try:
            return pending_calls(self._namespace, agent)
        except UnreadableState:  # A backup may mend it.
            return None


def pending_calls(namespace: Namespace, agent: str) -> set[str]:
    """Return the keys of the calls that an agent would make again after a crash."""
    summary = StoredAgent(namespace.store, namespace.keys, agent).read_summary()
    return {call.key for call in summary.calls} if summary else set()


def delete_orphan_pages(namespace: Namespace, head: NotesHead) -> None:
    """Delete the pages that killed writers left. `head` must be one that was written."""
    _delete_unlisted(namespace, head, namespace.store.children(namespace.pages_folder))


def _delete_unlisted(namespace: Namespace, head: NotesHead, names: Iterable[str]) -> None:
    """Delete those of the named pages that neither `head` nor any later head can list.

    A later head can add only pages that are named for a later generation.
    """
    unlisted = set(names).difference(page.name for page in head.pages)
    dead = [name for name in unlisted if (number := generation_of(name)) and number <= head.generation]
    at_once(namespace.store.delete, [f"{namespace.pages_folder}/{name}" for name in dead])
