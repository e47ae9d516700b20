"""State that is too large to save at every step."""

from hibernate.memory.artifact import Artifact
from hibernate.memory.history import History
from hibernate.memory.note_values import Match, Note
from hibernate.memory.notes import Notes
from hibernate.memory.recall_model import LocalEmbedder

__all__ = ["Artifact", "History", "LocalEmbedder", "Match", "Note", "Notes"]
