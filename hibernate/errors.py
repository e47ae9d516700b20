"""Every error that hibernate raises. Messages name the cause and the remedy."""

from collections.abc import Sequence
from typing import Any


class HibernateError(Exception):
    """The root of all hibernate errors."""


class Cancelled(BaseException):
    """Raised in an agent at its next boundary after `cancel()`. Clean-up may still await tools."""

    number = 0  # Its position among the cancels that the agent has been sent.


class BadSetting(HibernateError):
    """A HIBERNATE_* variable is missing or cannot be used."""


class MissingKey(BadSetting):
    """The store key or the vault key is not set."""


class WrongKey(BadSetting):
    """A key is not this store's, or a rotation has replaced it."""


class UnsafeSetup(BadSetting):
    """Redis or the store is set up in a way that could repeat an effect or lose an agent."""


class MissingExtra(HibernateError, ImportError):
    """An adapter's framework is not installed, or not in a version that the adapter supports."""


class Unavailable(HibernateError):
    """A server did not answer, or refused. Trying again later may work."""


class RedisUnavailable(Unavailable):
    """Redis did not answer, or refused a command."""


class RedisFull(RedisUnavailable):
    """Redis has reached its `maxmemory`."""


class StoreUnavailable(Unavailable):
    """The store did not answer, or refused a request."""


class BadArgument(HibernateError, ValueError):
    """The caller passed a value that cannot be used."""


class OverBudget(BadArgument):
    """The parts of a window or a briefing that cannot be left out exceed its token budget."""


class IllegalMove(BadArgument):
    """A plan does not allow this stage, or this change to a review. Nothing was changed."""


class SummaryFailed(HibernateError):
    """A window's summariser raised, or gave no usable summary. The history is unchanged."""


class NotResumable(HibernateError):
    """A function cannot be an @agent or @resumable as it is written."""


class NotInAgent(HibernateError):
    """Something that needs a running agent or tool was used outside one."""


class NeverAwaited(HibernateError):
    """A call of a tool, a wait or a resumable function was never awaited, so it was not made."""


class UnsaveableState(HibernateError):
    """A value that is still needed cannot be saved."""


class UnreadableState(HibernateError):
    """Saved state cannot be loaded. It is left unchanged in the store."""

    code = "unreadable"  # The stop code of an agent that this error stops.


class NewerFormat(UnreadableState):
    """A later version of hibernate stored this state, so it is left for a process of that version."""

    code = "newer_format"


class CorruptState(UnreadableState):
    """Stored bytes are missing, changed, or belong somewhere else."""

    code = "corrupt"


class CodeChanged(UnreadableState):
    """The code that is loaded does not fit what was saved."""

    code = "code_changed"


class SavedByNewerCode(CodeChanged):
    """A later `version=` of the agent saved this state, so it is left for a worker with that version."""


class AgentNotFound(HibernateError):
    """No agent has this id."""


class AgentFinished(HibernateError):
    """The agent has ended, so it takes no more signals."""


class AgentFailed(HibernateError):
    """The agent ended with an exception."""


class AgentCancelled(AgentFailed):
    """The agent was cancelled, so it has no result."""


class InboxFull(HibernateError):
    """The agent has reached its limit of unread signals (HIBERNATE_INBOX_LIMIT)."""


class NeedsAttention(HibernateError):
    """The agent has stopped for a person, because it could continue only by guessing."""


class WrongState(HibernateError):
    """The action does not apply to the agent as it is now."""


class Conflict(WrongState):
    """Someone else has given another answer, or made another change, first."""


class EffectsCrossed(WrongState):
    """A rollback or fork would forget effects that were made. Nothing was changed."""

    def __init__(self, message: str, effects: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.effects = list(effects)


class Denied(HibernateError):
    """A person refused a call that needs approval, so it was not made."""

    def __init__(self, message: str, by: str | None = None, reason: str | None = None) -> None:
        super().__init__(message)
        self.by, self.reason = by, reason


class ResultTimeout(HibernateError, TimeoutError):
    """The agent did not end, or did not reply, before the timeout. Nothing is cancelled."""


class SignalTimeout(HibernateError, TimeoutError):
    """No signal came in time."""


class ToolTimeout(HibernateError, TimeoutError):
    """A tool ran past its timeout on its last attempt. For a `once` tool, `reconcile` found no effect."""


class ToolFailed(HibernateError):
    """A tool failed in a way that has no exception of its own to pass on."""


class RequestFailed(HibernateError):
    """An agent failed a request with a text, or with an error that this process cannot load."""


class OutcomeUnknown(HibernateError):
    """A write to notes, outside an agent's own code, could not be confirmed. It may have been made."""


class EmbedderFailed(HibernateError):
    """The embedder raised, cannot be loaded, or gave something other than vectors. No note was changed."""


class EmbedderChanged(EmbedderFailed):
    """The embedder's vectors have another dimension than those of the stored notes."""


class BadExport(HibernateError):
    """A file is not an export, is damaged, or is sealed under another key."""
