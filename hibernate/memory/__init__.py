"""What an agent keeps for weeks: histories, artifacts, plans, notes and briefings."""

from hibernate.memory.artifact import Artifact
from hibernate.memory.briefings import briefing
from hibernate.memory.history import History
from hibernate.memory.notes import Notes
from hibernate.memory.plan import Plan
from hibernate.memory.recall_model import LocalEmbedder

__all__ = ["Artifact", "History", "LocalEmbedder", "Notes", "Plan", "briefing"]
