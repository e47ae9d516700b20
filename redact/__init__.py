"""Find personal data, and make records in which stable tokens stand for it."""

from hibernate.redact.annotations import Personal
from hibernate.redact.detection import detect
from hibernate.redact.redactor import Redactor
from hibernate.redact.rules import Rules
from hibernate.redact.spans import Span

__all__ = ["Personal", "Redactor", "Rules", "Span", "detect"]
