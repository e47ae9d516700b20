"""Answer a call that waits for a person. The first answer is the one that counts."""

from hibernate.api.tools import NOT_DONE
from hibernate.client.audit import read_audit
from hibernate.client.status import PendingCall
from hibernate.control.decisions import DECISION, deny_as_late
from hibernate.control.send import find_answer, keyed_id, post, subjects_in
from hibernate.errors import BadArgument, Conflict, WrongState
from hibernate.model.messages import Message
from hibernate.model.outcome import Outcome
from hibernate.snapshot.dump import dump_resolution
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent
from hibernate.timing import to_datetime

_DONE = {"approve": "approved", "deny": "denied", "resolve": "resolved in another way"}


def decide_call(backend: Backend, stored: StoredAgent, calls: list[PendingCall], order: Message) -> None:
    """Send an approval or a denial. Raise `Conflict` if the call already has the other answer.

    `calls` must be read beforehand. A call that is missing from them then has its answer, if any, in the
    store.
    """
    waiting = [call.id for call in calls if call.needs_approval]
    if order.name not in waiting and not stored.inbox.find_posted(keyed_id(stored, order.name, DECISION)):
        is_unknown = any(call.id == order.name and call.unknown for call in calls)
        raise _not_waiting(order.name, "approved", waiting, " It waits for resolve()." * is_unknown)
    deadline = next((call.deadline for call in calls if call.id == order.name), None)
    if deadline and deadline <= to_datetime(backend.cache.now_ms()):  # No worker has got to it yet.
        deny_as_late(backend, stored, order.name)
    _answer(backend, stored, order, b"", DECISION, order.reason)


def resolve_call(
    backend: Backend,
    stored: StoredAgent,
    calls: list[PendingCall],
    order: Message,
    outcome: Outcome,
    meant: int | None = None,
) -> None:
    """Send the outcome of an escalation, or of a call whose outcome is unknown.

    Raise `WrongState` if no such call is waiting, and `Conflict` if it already has another outcome, or has
    been made again since the attempt that is `meant`.
    """
    call = next((call for call in calls if call.id == order.name), None)
    attempt, may_have_acted = (call.attempt, call.unknown) if call else _last_attempt(stored, order.name)
    if meant not in (None, attempt):
        raise Conflict(
            f"This answer is about attempt {meant} of the call, and its last is attempt {attempt}."
        )
    if not (may_have_acted or find_answer(stored, order.name, attempt)):
        hint = " It waits for approve() or deny()." if call and call.needs_approval else ""
        raise _not_waiting(order.name, "resolved", [one.id for one in calls if one.unknown], hint)
    if outcome.value is NOT_DONE and not attempt and call and call.effect == "read":
        raise BadArgument("An escalation has no call to make again. Give it a result, or an error.")
    order.attempt, order.not_done = attempt, outcome.value is NOT_DONE or outcome.error is not None
    value = dump_resolution(outcome, call.tool if call else "the call")
    _answer(backend, stored, order, value, f"attempt {attempt}", [outcome, order.reason])


def _last_attempt(stored: StoredAgent, call_id: str) -> tuple[int, bool]:
    """Return an ended call's last attempt, and whether that was a `once` call that may have acted."""
    own = [one for one in read_audit(stored) if one.details.get("call") == call_id and "tool" in one.details]
    attempt = max((int(one.details.get("attempt", 0)) for one in own), default=0)
    last = own[-1].details if attempt and own[-1].event == "raised" else {}
    return attempt, last.get("effect") == "once" and "not_done" not in last


def _answer(
    backend: Backend, stored: StoredAgent, order: Message, value: bytes, question: str, said: object
) -> None:
    """Post the answer with `question` as its dedupe key, and raise `Conflict` if another came first.

    `said` holds the values that are indexed for erasure by subject.
    """
    number = post(backend, stored, order, value, dedupe_key=question, subjects=subjects_in(said))
    first = stored.inbox.read(number)
    if (first.message.kind, first.value) != (order.kind, value):
        raise Conflict(
            f"Call {order.name} was already {_DONE[first.message.kind]} by {first.message.by}. "
            "That answer stands."
        )


def _not_waiting(call_id: str, how: str, waiting: list[str], hint: str) -> WrongState:
    return WrongState(
        f"No call {call_id!r:.80} waits to be {how}.{hint} "
        f"Calls that are waiting: {', '.join(waiting) or 'none'}."
    )
