"""Find personal data, and make records in which stable tokens stand for it."""

from hibernate.redact.detection import detect
from hibernate.redact.plain import WITHHELD, Marker, to_plain
from hibernate.redact.redactor import JsonValue, Redactor
from hibernate.redact.spans import Span

__all__ = ["WITHHELD", "JsonValue", "Marker", "Redactor", "Span", "detect", "to_plain"]
