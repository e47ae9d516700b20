"""Sort what a search found into what is erased, and what is left for the operator to decide."""

from collections.abc import Collection
from dataclasses import dataclass, field

from hibernate.control.erasure.erase import Keep, is_removed, own_children
from hibernate.control.erasure.match import Finding, examine
from hibernate.control.erasure.search import Search
from hibernate.redact.subject import Match
from hibernate.storage.backend import Backend
from hibernate.storage.logs.writers import logs_of
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.subject_index import group_members, join_group

HOLDS_OTHERS = "it also holds other people's values of this kind"
_BELONGS = "it goes with an agent of theirs"


@dataclass
class Plan:
    """The refs that an erasure takes, and those that it leaves."""

    erase: list[str] = field(default_factory=list)  # These are erased.
    detached: list[str] = field(default_factory=list)
    # This and the next two give the reason for each ref.
    possible: dict[str, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)
    unsearched: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Choices:
    """What the operator has decided."""

    confirmed: Collection[str] = ()  # The refs of the possible matches that are the person's.
    shared: Collection[str] = ()  # The refs of the shared matches that are to be erased all the same.
    takes_detached: bool = False
    keep: Keep = "audit"


class Planner:
    """Plans one person's erasure, and keeps its choices in the index so that it can be run again."""

    def __init__(self, backend: Backend, search: Search, choices: Choices) -> None:
        self._backend, self._search, self._choices = backend, search, choices
        value = search.subject.email or search.subject.value
        self._chosen, self._spared = f"erasure of {value}", f"spared by the erasure of {value}"
        self._examined: dict[str, Finding] = {}

    def plan(self, erased: Collection[str] = ()) -> Plan:
        """Return the plan as things stand. `erased` has the refs that this command has already stopped."""
        backend, plan = self._backend, Plan()
        chosen = dict.fromkeys([*erased, *group_members(backend.store, backend.keys, self._chosen)])
        plan.erase += chosen
        for ref, finding in self._search.findings.items():
            if ref not in chosen:
                self._place_match(plan, ref, finding)
        for ref in group_members(backend.store, backend.keys, self._spared):
            if ref not in plan.erase:
                self._place_shared(plan, ref, f"{_BELONGS}, but is shared")
        self._add_dependents(plan)
        for listed in (plan.possible, plan.shared, plan.unsearched):
            for ref in set(plan.erase).intersection(listed):
                del listed[ref]
        plan.possible = {ref: why for ref, why in plan.possible.items() if ref not in plan.shared}
        plan.erase = [ref for ref in plan.erase if ref in chosen or not self._is_removed(ref)]
        return plan

    def remember(self, plan: Plan, refs: Collection[str]) -> None:
        """Record in the index that `refs` were chosen, and which shared children and logs were spared.

        Call this before `refs` are erased. Without their keys, no later search could find either.
        """
        for ref in refs:
            join_group(self._backend.agent(ref), self._chosen)
        for ref in plan.shared.keys() - self._search.findings.keys():
            join_group(self._backend.agent(ref), self._spared)
            purge_remains(self._backend.agent(ref))  # It may have been erased meanwhile.

    def _place_match(self, plan: Plan, ref: str, finding: Finding) -> None:
        choices = self._choices
        is_theirs = finding.named is Match.CERTAIN or bool(finding.named and ref in choices.confirmed)
        is_shared = finding.has_others and not is_theirs
        if not finding.match:
            plan.unsearched[ref] = finding.unreadable or ""
        elif finding.match is not Match.CERTAIN and ref not in (*choices.confirmed, *choices.shared):
            also = f"; {HOLDS_OTHERS}" * (is_shared and not finding.named)
            plan.possible[ref] = finding.match.reason + also
        elif is_shared:
            self._place_shared(plan, ref, _why_shared(finding))
        else:
            plan.erase.append(ref)

    def _place_shared(self, plan: Plan, ref: str, reason: str) -> None:
        if ref in self._choices.shared:
            plan.erase.append(ref)
        else:
            plan.shared.setdefault(ref, reason)

    def _add_dependents(self, plan: Plan) -> None:
        """Add the children, threads and sessions of the agents that are to be erased."""
        backend, seen = self._backend, set(plan.erase)
        gone = set[str]()  # Children that were erased earlier, which may have been detached.
        for ref in plan.erase:  # The list grows meanwhile.
            for child in own_children(backend, ref):
                if child not in seen:
                    seen.add(child)
                    self._place_dependent(plan, child, may_be_detached=ref in gone)
                    if is_removed(backend.agent(child), "record"):
                        gone.add(child)
        logs = logs_of(backend, plan.erase)
        for ref in set(logs.own).difference(plan.erase):
            self._place_dependent(plan, ref)
        for ref in set(logs.shared).difference(plan.erase):
            self._place_shared(plan, ref, f"{_BELONGS}, but others created or wrote it too")

    def _place_dependent(self, plan: Plan, ref: str, *, may_be_detached: bool = False) -> None:
        findings = self._search.findings
        if ref not in self._examined:
            kinds = {kind for one in plan.erase if one in findings for kind in findings[one].kinds}
            self._examined[ref] = examine(self._backend, ref, self._search.subject, kinds)
        finding = self._examined[ref]
        if (finding.is_detached or may_be_detached) and not self._choices.takes_detached:
            plan.detached += [] if ref in findings else [ref]
        elif finding.named is not Match.CERTAIN and (finding.has_others or finding.is_damaged):
            self._place_shared(plan, ref, f"{_BELONGS}, but {_why_shared(finding)}")
        else:
            plan.erase.append(ref)

    def _is_removed(self, ref: str) -> bool:
        return is_removed(self._backend.agent(ref), self._choices.keep)


def _why_shared(finding: Finding) -> str:
    return f"{finding.unreadable}, and it may hold other people" if finding.unreadable else HOLDS_OTHERS
