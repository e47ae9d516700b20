"""Find and remove the nightly rules that apply only to one person's agents, and so hold their tag."""

import contextlib
from collections.abc import Collection
from typing import NamedTuple

from hibernate.control.erasure.match import match_of_tags
from hibernate.control.nightly import NIGHTLY, change_rules, read_rules
from hibernate.errors import UnreadableState
from hibernate.redact.subject import Match, Subject
from hibernate.storage.backend import Backend


class MatchedRule(NamedTuple):
    """A nightly rule whose tags match the subject."""

    id: str
    ref: str  # The name by which an operator confirms it.
    match: Match


def find_rules(backend: Backend, subject: Subject, confirmed: Collection[str]) -> list[MatchedRule]:
    found = []
    with contextlib.suppress(UnreadableState):  # Damaged rules must not stand in an erasure's way.
        for id, rule in read_rules(backend)[0].rules.items():
            if match := match_of_tags(subject, rule.tags):
                ref = backend.keys.naming.digest(f"\0nightly rule {id}")
                found.append(MatchedRule(id, ref, Match.CERTAIN if ref in confirmed else match))
    return found


def erase_rules(backend: Backend, found: list[MatchedRule]) -> None:
    """Remove the rules that certainly match. Old versions go in any case, since one may name the person."""
    if ids := [rule.id for rule in found if rule.match is Match.CERTAIN]:
        change_rules(backend, lambda rules: [rules.pop(id, None) for id in ids])
    backend.store.delete_history(NIGHTLY)
