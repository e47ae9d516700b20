"""Test agents with no server and no waiting. With pytest, ask for the `hibernate_env` fixture."""

from hibernate.testing.environment import Environment
from hibernate.testing.errors import CrashNeverHappened, NeverIdle

__all__ = ["CrashNeverHappened", "Environment", "NeverIdle"]
