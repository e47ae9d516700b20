"""Deny a call whose approval has timed out. A person's answer and this denial exclude each other."""

from hibernate.control.send import post
from hibernate.model.messages import Message
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent

DECISION = "decision"  # The dedupe key of every answer to a request for approval.


def deny_as_late(backend: Backend, stored: StoredAgent, call_id: str) -> None:
    """Send the denial, unless the call has an answer already."""
    order = Message(kind="deny", name=call_id, by="timeout", reason="No one answered in time.")
    post(backend, stored, order, dedupe_key=DECISION)
