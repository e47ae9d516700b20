"""Test agents with no server and no waiting. With pytest, ask for the `hibernate_env` fixture."""

from hibernate.testing.environment import Environment
from hibernate.testing.errors import CrashNeverHappened, NeverIdle
from hibernate.testing.soak.scenario import Case, Scenario

__all__ = ["Case", "CrashNeverHappened", "Environment", "NeverIdle", "Scenario"]
