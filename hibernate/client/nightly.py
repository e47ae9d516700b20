"""Add, list and remove the rules of nightly hibernation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hibernate.api.boundaries import Duration, check_name, check_tags, to_seconds
from hibernate.client.display_names import without_long_numbers
from hibernate.control.nightly import change_rules, read_rules
from hibernate.errors import BadArgument
from hibernate.model.audit import Action
from hibernate.model.nightly import NightlyEntry
from hibernate.snapshot.redaction_policy import new_redactor
from hibernate.storage.backend import Backend
from hibernate.storage.records.audit import add_action, read_actions
from hibernate.storage.stored_agent import StoredAgent
from hibernate.timing import Window

DEFAULT_SPREAD_SECONDS = 60
_LONGEST_SPREAD_SECONDS = 6 * 3600


@dataclass(frozen=True)
class NightlyRule:
    """A rule that keeps matching agents asleep between two times of each day."""

    id: str
    hours: str
    tz: str
    agent: str | None
    tags: dict[str, str]
    spread_seconds: float


def add_rule(
    backend: Backend, window: Window, agent: str | None, tags: Mapping[str, str] | None, spread: Duration
) -> NightlyRule:
    """Save a rule and return it. Adding the same rule again changes only its spread."""
    entry = NightlyEntry(
        hours=window.hours,
        tz=window.tz,
        agent=None if agent is None else check_name(agent, "An agent's name"),
        tags=check_tags(tags),
        spread_seconds=to_seconds(spread, "The spread"),
    )
    if entry.spread_seconds > _LONGEST_SPREAD_SECONDS:
        raise BadArgument(f"The spread may be 6 hours at most, not {entry.spread_seconds:,.0f} seconds.")
    # The same rule gets the same id, so a deploy script can add it every time.
    identity = entry.hours, entry.tz, entry.agent, sorted(entry.tags.items())
    id = backend.keys.naming.digest(ascii(identity))[:8]
    change_rules(backend, lambda rules: rules.update({id: entry}))
    return NightlyRule(id, **dict(entry))


def list_rules(backend: Backend) -> list[NightlyRule]:
    return [NightlyRule(id, **dict(entry)) for id, entry in read_rules(backend)[0].rules.items()]


def redacted_rule(rule: NightlyRule) -> NightlyRule:
    """Return the rule with its tags redacted, as those in an agent's record are."""
    return replace(rule, tags=redacted_tags(rule.tags))


def redacted_tags(tags: Mapping[str, str]) -> dict[str, str]:
    shown = new_redactor().record(dict(tags))
    pairs = shown.items() if isinstance(shown, dict) else [(shown, shown)]  # All of it may be withheld.
    return {str(key): without_long_numbers(str(value)) for key, value in pairs}


def audit_reveal(backend: Backend, by: str | None) -> None:
    """Record that someone has seen the rules' exact tags."""
    add_action(_audit_of_rules(backend), "reveal", by)


def read_reveals(backend: Backend) -> list[Action]:
    """Return the record of who has seen the rules' exact tags."""
    return read_actions(_audit_of_rules(backend))


def _audit_of_rules(backend: Backend) -> StoredAgent:
    """Return a stand-in agent whose folder holds the rules' audit, since they belong to no agent."""
    stored = backend.agent("rules")
    stored.folder = "rules"
    return stored


def remove_rule(backend: Backend, id: str) -> None:
    def remove(rules: dict[str, NightlyEntry]) -> None:
        if rules.pop(id, None) is None:
            raise BadArgument(f"No nightly rule has the id {id!r:.80}. `hibernate nightly list` shows them.")

    change_rules(backend, remove)
