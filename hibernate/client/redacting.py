"""Turn values that no record has yet, such as events and unread signals, into JSON for an operator."""

import json
from collections.abc import Callable
from typing import Any

from hibernate.errors import AgentNotFound
from hibernate.redact.plain import to_plain, with_dicts
from hibernate.redact.redactor import Redactor
from hibernate.redact.tokens import without_numbers
from hibernate.redact.vault import Known
from hibernate.snapshot.dump import under_its_name
from hibernate.snapshot.redaction_policy import UNOPENED, new_redactor
from hibernate.storage.packs import Packs
from hibernate.storage.records.record import read_vault
from hibernate.storage.stored_agent import StoredAgent

Show = Callable[[object], Any]


def revealed(value: object) -> Any:
    return with_dicts(to_plain(value, UNOPENED))


def redacting(stored: StoredAgent, known: Known = ()) -> Show:
    """Return a function that redacts a value, using `known` and what the agent's vault knows."""
    redactor = redactor_of(stored)
    redactor.learn(known)
    return showing(redactor)


def redactor_of(stored: StoredAgent) -> Redactor:
    """Return a redactor that knows what the agent's vault does. What it learns is not kept."""
    if (current := stored.read_head(or_log=True)) is None:
        raise AgentNotFound("The agent has been erased.")
    return new_redactor(
        json.dumps(read_vault(Packs(stored, current.head.packs), current.head.vault)).encode()
    )


def showing(redactor: Redactor) -> Show:
    """Return a function that shows tokens without their numbers, which would clash with the agent's own."""
    return lambda value: json.loads(without_numbers(json.dumps(redactor.record(value, UNOPENED))))


def show_named(show: Show, name: str, value: object) -> Any:
    """Show an event's or a signal's value, whose name may be what says that it is personal."""
    shown = show(named := under_its_name(name, value))
    if named is not value and isinstance(shown, dict):
        (shown,) = shown.values()
    return shown
