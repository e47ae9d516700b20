"""Find personal data, and make records in which stable tokens stand for it."""

from hibernate.redact.annotations import Personal
from hibernate.redact.detection import detect
from hibernate.redact.rules import Rules

__all__ = ["Personal", "Rules", "detect"]
