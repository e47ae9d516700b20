"""The entries of an agent's audit trail."""

from typing import Any, NamedTuple

from hibernate.model.documents import Document

UNWITHHELD = "unwithheld"  # A detail that the redacted trail leaves out. See `Call.unwithheld`.


class AuditEvent(NamedTuple):
    """One entry of an agent's audit trail."""

    at_ms: int
    event: str
    details: dict[str, Any]

    def unwithheld(self) -> "AuditEvent":
        """Return the event with the text that was withheld from its call's arguments."""
        if UNWITHHELD not in self.details:
            return self
        details = self.details | {"arguments": self.details[UNWITHHELD]}
        del details[UNWITHHELD]
        return self._replace(details=details)


class Trail(NamedTuple):
    """The immutable list of all that has happened to an agent."""

    older: str | None = None  # A chunk, which links to the one before it.
    newest: tuple[AuditEvent, ...] = ()
    length: int = 0


class TallyMark(NamedTuple):
    """The tally of the effects in the first `length` entries of a trail."""

    length: int = 0
    chunk: str = ""  # Empty if there were none.


class Action(Document):
    """An operator's action, such as a reveal, that is stored beside the agent and not in its trail."""

    action: str
    by: str
    at_ms: int
