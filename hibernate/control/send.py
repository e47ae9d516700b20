"""Send an agent a signal or an order: first to the store, then to Redis."""

import contextlib
from typing import Any, NamedTuple

from hibernate.api.boundaries import check_name, name_of_request
from hibernate.control.line import Line
from hibernate.control.refusals import refusal
from hibernate.errors import AgentFinished, AgentNotFound, CorruptState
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
from hibernate.storage.stored_agent import StoredAgent
from hibernate.store.redis.inboxes import InboxView, Vouch


class SentRequest(NamedTuple):
    """A request that is in an agent's inbox."""

    id: str  # Its reply will have the same.
    number: int


def send_signal(
    backend: Backend,
    stored: StoredAgent,
    name: str,
    value: Any,
    dedupe_key: str | None = None,
    known: Known = (),
    *,
    by: str | None = None,
) -> None:
    """Send a signal. `known` has the values in it that the sender knows to be personal."""
    message = Message(kind="signal", name=check_name(name, "A signal's name"), known=list(known), by=by)
    _send(backend, stored, message, name, value, dedupe_key)


def send_request(
    backend: Backend, stored: StoredAgent, name: str, value: Any, dedupe_key: str | None
) -> SentRequest:
    message = Message(kind="signal", name=name_of_request(name))
    number = _send(backend, stored, message, name, value, dedupe_key)
    return SentRequest(message.id, number)


def _send(
    backend: Backend, stored: StoredAgent, message: Message, name: str, value: Any, dedupe_key: str | None
) -> int:
    key = None if dedupe_key is None else check_name(dedupe_key, "A dedupe_key")
    what = f"The value of the {'signal' if message.name == name else 'request'} {name!r}"
    data = dump_message(name, value, what, MAX_MESSAGE_BYTES)
    subjects = subjects_in([name, under_its_name(name, value)], message.known)
    return post(backend, stored, message, data, dedupe_key=key, subjects=subjects)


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
    line = Line(backend.cache.inboxes, stored, message)
    try:
        number = _post(backend, stored, line, message, value, dedupe_key, subjects)
    except BaseException as error:
        line.leave()
        if not isinstance(error, CorruptState) or stored.read_summary():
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
    posted = stored.inbox.find_posted(keyed_id(stored, call_id, f"attempt {attempt}"))
    return posted.message if posted else None


def _not_found(stored: StoredAgent) -> AgentNotFound:
    return AgentNotFound(
        f"The store has no agent with the ref {stored.ref}: it is unknown, expired or erased."
    )


def _post(
    backend: Backend,
    stored: StoredAgent,
    line: Line,
    message: Message,
    value: bytes,
    dedupe_key: str | None,
    subjects: Known,
) -> int | None:
    """Do the work of `post`, but return None if the agent was removed meanwhile."""
    view = backend.cache.inboxes.look(stored.ref)
    last, vouch, refused = _admit(backend, stored, message, view)
    if dedupe_key is not None:
        message.id = keyed_id(stored, message.name, dedupe_key)
    if refused:
        # A repeat of a message that was accepted is accepted too, since its sender never saw the answer.
        posted = None if dedupe_key is None else stored.inbox.find_posted(message.id)
        if posted is None:
            raise refused
    else:
        # The index outlives the agent's key, so Redis's word is not enough to leave something in it.
        if (
            add_subjects(stored, [*subjects, *emails_in_message(message, value)])
            and not stored.read_summary()
        ):
            return None
        write = stored.inbox.post if dedupe_key is None else stored.inbox.post_once
        posted = write(message, value, after=max(last, line.begin(view)), after_loss=line.after_loss)
    while not backend.cache.inboxes.deliver(
        stored.ref,
        message=posted.number,
        is_order=posted.message.kind != "signal",
        sealed=posted.sealed,
        sender=line.sender,
        vouch=vouch,
    ):
        backend.track(stored.ref)
        if (summary := stored.read_summary()) is None:
            return None
        if summary.state in ENDED:
            break
    return posted.number


def _admit(
    backend: Backend, stored: StoredAgent, message: Message, view: InboxView
) -> tuple[int, Vouch | None, Exception | None]:
    """Return the inbox's last number, what to vouch for to Redis, and any error that refuses the message."""
    is_signal = message.kind == "signal"
    if is_signal and view.is_open and view.last - view.settled < backend.settings.inbox_limit:
        return view.last, None, None
    if (summary := stored.read_summary()) is None:
        raise _not_found(stored)
    seen = summary.inbox_seen
    last = max(seen, view.last) if view.last else stored.inbox.count(seen)
    refused = refusal(backend, stored, summary, message, last)
    return last, Vouch(view.token, seen - summary.unread) if is_signal and not refused else None, refused


def post_unless_ended(backend: Backend, ref: str, order: Message, dedupe_key: str | None = None) -> None:
    with contextlib.suppress(AgentFinished, AgentNotFound):
        post(backend, backend.agent(ref), order, dedupe_key=dedupe_key)
