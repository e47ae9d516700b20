"""State that is too large to save at every step."""

from hibernate.memory.artifact import Artifact
from hibernate.memory.briefings import briefing
from hibernate.memory.history import History
from hibernate.memory.note_values import Match, Note
from hibernate.memory.notes import Notes
from hibernate.memory.plan import Decision, Plan, Proposal, Task
from hibernate.memory.recall_model import LocalEmbedder

__all__ = [
    "Artifact",
    "Decision",
    "History",
    "LocalEmbedder",
    "Match",
    "Note",
    "Notes",
    "Plan",
    "Proposal",
    "Task",
    "briefing",
]
