"""Start agents, and talk to them from outside."""

from hibernate.client.client import Client
from hibernate.client.handle import Handle
from hibernate.client.status import Checkpoint, PendingCall, Status

__all__ = ["Checkpoint", "Client", "Handle", "PendingCall", "Status"]
