"""The messages in an agent's inbox: signals and orders."""

import secrets
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pydantic import Field

from hibernate.model.documents import Document
from hibernate.model.number_ranges import Ranges


class SignalsBefore(NamedTuple):
    """The earlier messages that Redis knew to be signals when a message was sent."""

    after: int
    up_to: int
    but: list[int]

    def numbers(self, *, since: int) -> Iterator[int]:
        every = range(max(self.after + 1, since), self.up_to + 1)
        return (number for number in every if number not in self.but)


class Message(Document):
    """The first line of an inbox object, which its value follows. All kinds but signals are *orders*."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))  # Lets a sender know its own.
    kind: Literal[
        "signal",
        "retry",
        "resolve",
        "approve",
        "deny",
        "wake",
        "pause",
        "resume",
        "cancel",
        "kill",
        "child",
        "drop",
    ]
    name: str = ""  # The signal's name, the id of the child that has ended (if known), or that of a call,
    attempt: int = 0  # and which of its attempts.
    not_done: bool = False  # The answer about that attempt is that it had no effect.
    drops: int = 0  # The number of a signal that a retry discards.
    numbers: Ranges = []  # Of the signals that a drop discards.
    same_run: tuple[str, list[str]] | None = None  # The doubted run that a retry confirms.
    at_ms: int | None = None  # When a wake was sent, or when a pause ends.
    known: list[tuple[str, str]] = []  # Values in it that its sender knows to be personal, with their kinds.
    by: str | None = None  # This and the next two are for the trail.
    reason: str | None = None
    sent_ms: int | None = None
    trace: str | None = None  # Of its sender.
    signals_before: SignalsBefore | None = None  # So that a search for orders can pass over them.
