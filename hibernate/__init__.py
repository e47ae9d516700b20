"""Ordinary async agents that sleep for weeks, survive crashes and wake on the same line.

Importing this package loads only the errors. The first use of any other public name imports the runtime.
"""

import importlib
from typing import TYPE_CHECKING

from hibernate import checkout, interrupts  # noqa: F401  Each takes effect by being imported.
from hibernate.errors import (
    AgentCancelled,
    AgentFailed,
    AgentFinished,
    AgentNotFound,
    BadArgument,
    BadSetting,
    Cancelled,
    CodeChanged,
    Conflict,
    CorruptState,
    Denied,
    EffectsCrossed,
    EmbedderChanged,
    EmbedderFailed,
    HibernateError,
    IllegalMove,
    InboxFull,
    MissingExtra,
    MissingKey,
    NeedsAttention,
    NeverAwaited,
    NotInAgent,
    NotResumable,
    OutcomeUnknown,
    OverBudget,
    RedisFull,
    RedisUnavailable,
    RequestFailed,
    ResultTimeout,
    SignalTimeout,
    StoreUnavailable,
    SummaryFailed,
    ToolFailed,
    ToolTimeout,
    Unavailable,
    UnreadableState,
    UnsafeSetup,
    UnsaveableState,
    WrongKey,
    WrongState,
)

if TYPE_CHECKING:
    from hibernate.api.agents import add_package, agent, resumable
    from hibernate.api.approvals import Approval, ApprovalRequest
    from hibernate.api.boundaries import Signal, checkpoint, receive, receive_any, sleep, sleep_until
    from hibernate.api.limits import Limit
    from hibernate.api.resources import resource
    from hibernate.api.restarts import Restart, restart
    from hibernate.api.retries import Retry, RetryAfter
    from hibernate.api.tools import NOT_DONE, current_call, tool
    from hibernate.client import AsyncClient, AsyncHandle, Client, Handle
    from hibernate.memory import Artifact, History, Notes, Plan, briefing
    from hibernate.runtime.handlers.approvals import escalate
    from hibernate.runtime.handlers.children import spawn
    from hibernate.runtime.handlers.requests import receive_request
    from hibernate.runtime.state.context import emit, now, publish
    from hibernate.timing import Cron, Window
    from hibernate.workers.local import run
    from hibernate.workspace.handle import Workspace

__all__ = [
    "NOT_DONE",
    "AgentCancelled",
    "AgentFailed",
    "AgentFinished",
    "AgentNotFound",
    "Approval",
    "ApprovalRequest",
    "Artifact",
    "AsyncClient",
    "AsyncHandle",
    "BadArgument",
    "BadSetting",
    "Cancelled",
    "Client",
    "CodeChanged",
    "Conflict",
    "CorruptState",
    "Cron",
    "Denied",
    "EffectsCrossed",
    "EmbedderChanged",
    "EmbedderFailed",
    "Handle",
    "HibernateError",
    "History",
    "IllegalMove",
    "InboxFull",
    "Limit",
    "MissingExtra",
    "MissingKey",
    "NeedsAttention",
    "NeverAwaited",
    "NotInAgent",
    "NotResumable",
    "Notes",
    "OutcomeUnknown",
    "OverBudget",
    "Plan",
    "RedisFull",
    "RedisUnavailable",
    "RequestFailed",
    "Restart",
    "ResultTimeout",
    "Retry",
    "RetryAfter",
    "Signal",
    "SignalTimeout",
    "StoreUnavailable",
    "SummaryFailed",
    "ToolFailed",
    "ToolTimeout",
    "Unavailable",
    "UnreadableState",
    "UnsafeSetup",
    "UnsaveableState",
    "Window",
    "Workspace",
    "WrongKey",
    "WrongState",
    "add_package",
    "agent",
    "briefing",
    "checkpoint",
    "current_call",
    "emit",
    "escalate",
    "now",
    "publish",
    "receive",
    "receive_any",
    "receive_request",
    "resource",
    "restart",
    "resumable",
    "run",
    "sleep",
    "sleep_until",
    "spawn",
    "tool",
]

# The same imports as those above for type checkers.
_LAZY_NAMES = {
    "hibernate.api.agents": ("add_package", "agent", "resumable"),
    "hibernate.api.approvals": ("Approval", "ApprovalRequest"),
    "hibernate.api.boundaries": ("Signal", "checkpoint", "receive", "receive_any", "sleep", "sleep_until"),
    "hibernate.api.limits": ("Limit",),
    "hibernate.api.resources": ("resource",),
    "hibernate.api.restarts": ("Restart", "restart"),
    "hibernate.api.retries": ("Retry", "RetryAfter"),
    "hibernate.api.tools": ("NOT_DONE", "current_call", "tool"),
    "hibernate.client": ("AsyncClient", "AsyncHandle", "Client", "Handle"),
    "hibernate.memory": ("Artifact", "History", "Notes", "Plan", "briefing"),
    "hibernate.runtime.handlers.approvals": ("escalate",),
    "hibernate.runtime.handlers.children": ("spawn",),
    "hibernate.runtime.handlers.requests": ("receive_request",),
    "hibernate.runtime.state.context": ("emit", "now", "publish"),
    "hibernate.timing": ("Cron", "Window"),
    "hibernate.workers.local": ("run",),
    "hibernate.workspace.handle": ("Workspace",),
}
# These work as attributes with no import of their own, as in `hibernate.memory.LocalEmbedder`.
_LAZY_PACKAGES = ("client", "memory", "redact", "timing", "workers")


def _import_runtime() -> None:
    """Import the whole runtime, and bind every public name.

    It is all or nothing, so that a process which has defined an agent also has the built-in tools
    registered, and imports none of the runtime in the middle of a wake.
    """
    found = {
        name: getattr(importlib.import_module(module), name)
        for module, names in _LAZY_NAMES.items()
        for name in names
    }
    for name, value in found.items():
        globals().setdefault(name, value)  # A test may have set one already.


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_LAZY_PACKAGES})


if not TYPE_CHECKING:  # Type checkers would accept any misspelt name if they saw this.

    def __getattr__(name: str) -> object:
        if name in _LAZY_PACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _import_runtime()
        return globals()[name]
