"""The entries of an agent's audit trail."""

from typing import Any, NamedTuple

from hibernate.model.documents import Document


class AuditEvent(NamedTuple):
    """An entry of the trail."""

    at_ms: int
    event: str
    details: dict[str, Any]


class Trail(NamedTuple):
    """All that has happened to an agent. Immutable."""

    older: str | None = None  # A chunk, which links to the one before it.
    newest: tuple[AuditEvent, ...] = ()
    length: int = 0


class Action(Document):
    """An entry of the audit."""

    action: str
    by: str
    at_ms: int
