"""Send an agent a signal or an order: first to the store, then to Redis."""

import contextlib
from typing import Any

from hibernate.api.boundaries import check_name
from hibernate.errors import AgentFinished, AgentNotFound, CorruptState, InboxFull, WrongState
from hibernate.model.head import Summary
from hibernate.model.manifest import ENDED
from hibernate.model.messages import Message
from hibernate.observing import current_trace
from hibernate.redact.vault import Known
from hibernate.snapshot.dump import dump_message, under_its_name
from hibernate.snapshot.parcels import MAX_MESSAGE_BYTES
from hibernate.snapshot.redaction_policy import UNOPENED, new_redactor
from hibernate.storage.backend import Backend
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.email_index import emails_in_message
from hibernate.storage.records.subject_index import add_subjects
from hibernate.storage.stored_agent import StoredAgent, newer_manifest

EXPORTED_AWAY = (
    "The agent was exported, and is to go on elsewhere. Act on it there or, if the file will never be "
    "imported, resume it by its id."
)
_HARMLESS_AFTER_EXPORT = ("pause", "cancel", "kill", "child")


def send_signal(
    backend: Backend,
    stored: StoredAgent,
    name: str,
    value: Any,
    dedupe_key: str | None = None,
    known: Known = (),
) -> None:
    """Send a signal. `known` has the values in it that the sender knows to be personal."""
    message = Message(kind="signal", name=check_name(name, "A signal's name"), known=list(known))
    key = None if dedupe_key is None else check_name(dedupe_key, "A dedupe_key")
    data = dump_message(name, value, f"The value of the signal {name!r}", MAX_MESSAGE_BYTES)
    subjects = subjects_in([name, under_its_name(name, value)], known)
    post(backend, stored, message, data, dedupe_key=key, subjects=subjects)


def subjects_in(value: object, known: Known = ()) -> Known:
    """Return the subjects in a value.

    The sender indexes them, since no worker may read a message for weeks.
    """
    redactor = new_redactor()
    redactor.learn(known)
    redactor.learn_from(value, UNOPENED)
    return redactor.take_subjects()


def send_wake(backend: Backend, stored: StoredAgent, dedupe_key: str | None = None) -> None:
    post(backend, stored, Message(kind="wake", at_ms=backend.cache.now_ms()), dedupe_key=dedupe_key)


def post(
    backend: Backend,
    stored: StoredAgent,
    message: Message,
    value: bytes = b"",
    *,
    dedupe_key: str | None = None,
    subjects: Known = (),
) -> int:
    """Add a message to an agent's inbox, and tell Redis.

    Return the message's number, or that of the first message with this `dedupe_key`.
    """
    message.trace = current_trace()
    if message.kind != "signal":
        message.sent_ms = backend.cache.now_ms()
    try:
        number = _post(backend, stored, message, value, dedupe_key, subjects)
    except CorruptState:
        if stored.read_summary():
            raise
        number = None
    if number is None:
        # The agent may have been erased just before one of these writes, which must not be left behind.
        purge_remains(stored)
        raise _not_found(stored)
    return number


def keyed_id(stored: StoredAgent, name: str, dedupe_key: str) -> str:
    """Return the id that all messages with this name and dedupe key have."""
    return stored.key.digest(ascii((name, dedupe_key)))


def find_answer(stored: StoredAgent, call_id: str, attempt: int) -> Message | None:
    """Return what `resolve` said of that attempt, whether or not a worker has read it."""
    number = stored.inbox.find_posted(keyed_id(stored, call_id, f"attempt {attempt}"))
    return stored.inbox.read(number).message if number else None


def _not_found(stored: StoredAgent) -> AgentNotFound:
    return AgentNotFound(
        f"The store has no agent with the ref {stored.ref}: it is unknown, expired or erased."
    )


def _post(
    backend: Backend,
    stored: StoredAgent,
    message: Message,
    value: bytes,
    dedupe_key: str | None,
    subjects: Known,
) -> int | None:
    """Do the work of `post`, but return None if the agent was removed meanwhile."""
    announced, summary = backend.cache.inbox(stored.ref), stored.read_summary()
    if summary is None:
        raise _not_found(stored)
    if dedupe_key is not None:
        message.id = keyed_id(stored, message.name, dedupe_key)
    after = max(summary.inbox_seen, announced) if announced else stored.inbox.count(summary.inbox_seen)
    if refusal := _refusal(backend, stored, summary, message, after):
        # A repeat of a message that was accepted is accepted too, since its sender never saw the answer.
        number = None if dedupe_key is None else stored.inbox.find_posted(message.id)
        if number is None:
            raise refusal
    else:
        add_subjects(stored, [*subjects, *emails_in_message(message, value)])
        number = (stored.inbox.post if dedupe_key is None else stored.inbox.post_once)(
            message, value, after=after
        )
    while not backend.cache.deliver(stored.ref, message=number, is_order=message.kind != "signal"):
        backend.track(stored.ref)
        if (summary := stored.read_summary()) is None:
            return None
        if summary.state in ENDED:
            break
    return number


def post_unless_ended(backend: Backend, ref: str, order: Message, dedupe_key: str | None = None) -> None:
    with contextlib.suppress(AgentFinished, AgentNotFound):
        post(backend, backend.agent(ref), order, dedupe_key=dedupe_key)


def _refusal(
    backend: Backend, stored: StoredAgent, summary: Summary, message: Message, last: int
) -> Exception | None:
    """Return the error that refuses this message, if any. `last` is the inbox's last number."""
    if summary.exported and summary.state != "cancelled" and message.kind not in _HARMLESS_AFTER_EXPORT:
        return WrongState(EXPORTED_AWAY)
    if summary.state == "failed" and message.kind == "resolve":  # A retry or a rollback may wait for it.
        return None
    if summary.state == "failed":
        return AgentFinished(
            "The agent has ended as failed, and takes no signal or order until you retry it."
        )
    if summary.state in ENDED:
        what = "takes no more signals. Start one with a new id" if message.kind == "signal" else "stays so"
        return AgentFinished(f"The agent has ended as {summary.state}, and {what}.")
    limit, unread = backend.settings.inbox_limit, summary.unread + last - summary.inbox_seen
    if message.kind != "signal" or unread < limit:
        return None
    # The head may trail a running agent by many signals.
    (working,), current = backend.cache.read(stored.ref, ["manifest"]), stored.read_head()
    if current:
        manifest = newer_manifest(stored, working, current.manifest) or current.manifest
        unread = manifest.unread_count + last - manifest.inbox_seen
    if unread < limit:
        return None
    return InboxFull(
        f"The agent has {unread:,} unread signals, and HIBERNATE_INBOX_LIMIT allows no more. "
        "Nothing was sent. See its status(), and send this again once it has received some."
    )
