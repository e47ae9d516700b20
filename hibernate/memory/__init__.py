"""State that is too large to save at every step."""

from hibernate.memory.artifact import Artifact
from hibernate.memory.history import History

__all__ = ["Artifact", "History"]
