"""The errors with which the test environment fails a test."""

from hibernate.errors import AgentFailed, HibernateError, UnsaveableState


class NeverIdle(HibernateError):
    """Agents were still running when the environment's `timeout` had passed."""


class CrashNeverHappened(HibernateError):
    """No agent came to the point that `crash()` named, so the test has not tested recovery."""


class FailedToSave(UnsaveableState, AgentFailed):
    """An agent ended with `UnsaveableState`. This is an `AgentFailed` too, as `result()` promises."""
