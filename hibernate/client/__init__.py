"""Start agents, and talk to them from outside."""

from hibernate.client.asynchronous import AsyncClient, AsyncHandle
from hibernate.client.audit import AuditEntry
from hibernate.client.client import Client
from hibernate.client.handle import Handle
from hibernate.client.nightly import NightlyRule
from hibernate.client.schedules import Schedule, SkippedFiring
from hibernate.client.signals import UnreadSignal
from hibernate.client.status import Checkpoint, OpenInterrupt, PendingCall, Status

__all__ = [
    "AsyncClient",
    "AsyncHandle",
    "AuditEntry",
    "Checkpoint",
    "Client",
    "Handle",
    "NightlyRule",
    "OpenInterrupt",
    "PendingCall",
    "Schedule",
    "SkippedFiring",
    "Status",
    "UnreadSignal",
]
