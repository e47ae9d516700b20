"""The stored rules of nightly hibernation."""

from hibernate.model.documents import Document, Model


class NightlyEntry(Model):
    hours: str
    tz: str
    agent: str | None
    tags: dict[str, str]
    spread_seconds: float


class NightlyRules(Document):
    generation: int = 0  # Rises with every change.
    rules: dict[str, NightlyEntry] = {}  # By id.
