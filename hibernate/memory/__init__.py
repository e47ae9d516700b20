"""State that is too large to save at every step."""

from hibernate.memory.artifact import Artifact
from hibernate.memory.briefings import briefing
from hibernate.memory.history import History
from hibernate.memory.plan import Decision, Plan, Proposal, Task

__all__ = ["Artifact", "Decision", "History", "Plan", "Proposal", "Task", "briefing"]
