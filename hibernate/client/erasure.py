"""Plan and carry out an erasure: of one agent, of all that holds a person's value, or of kept records."""

from collections.abc import Iterator

from hibernate.api.boundaries import check_name
from hibernate.client.erasure_report import Report, Row, describe
from hibernate.client.handle import not_found
from hibernate.client.records import find_agent
from hibernate.control.erasure.erase import (
    begin_removal,
    descendants,
    exists,
    finish_removal,
    has_kept_record,
    is_removed,
    logs_called,
)
from hibernate.control.erasure.nightly_rules import erase_rules, find_rules
from hibernate.control.erasure.notes import NoteSearch
from hibernate.control.erasure.plan import Choices, Plan, Planner
from hibernate.control.erasure.search import Progress, Search, share_before, visit
from hibernate.errors import BadArgument
from hibernate.redact.subject import Subject
from hibernate.storage.backend import Backend
from hibernate.storage.logs.writers import logs_of
from hibernate.storage.stored_agent import agent_refs


class Erasure:
    """One erasure. Each subclass makes the plan for one way of naming what is to be erased."""

    def __init__(self, backend: Backend, choices: Choices) -> None:
        self._backend, self._choices = backend, choices
        self._plan = Plan()

    def report(self) -> Report:
        """Describe the current plan."""
        return Report.of(self._backend, self._plan, [])

    def run(self, by: str | None, progress: Progress, *, may_take_more: bool) -> Report:
        """Carry out the plan, and report what was erased.

        Every agent is stopped before any is removed, or a parent might start its erased child again. With
        `may_take_more`, agents that were started in the meantime are erased too.
        """
        backend, stopped = self._backend, dict[str, Row]()
        while True:
            new = [ref for ref in self._plan.erase if ref not in stopped]
            self._prepare(new)
            for ref in _tracking(progress, new, "Stopping"):
                stopped[ref] = describe(backend, ref)
                begin_removal(backend, ref, self._choices.keep, by)
            if not may_take_more:
                break
            self._plan = self._plan_again(list(stopped))  # Until they stopped, they could start others.
            if stopped.keys() >= set(self._plan.erase):
                break
        # Children go first, since a second try can find them only through their parent.
        for ref in _tracking(progress, list(reversed(stopped)), "Erasing"):
            finish_removal(backend, ref)
        self._finish()
        report = self.report()
        report.agents = list(stopped.values())
        return report

    def _plan_again(self, stopped: list[str]) -> Plan:
        """Return an up-to-date plan, now that these agents have been stopped."""
        return self._plan

    def _prepare(self, refs: list[str]) -> None:
        """Do what has to come before these agents are stopped."""

    def _finish(self) -> None:
        """Do what has to come after all the agents are gone."""


class OfAgent(Erasure):
    """The erasure of one agent, with its threads and sessions and, if asked, its descendants."""

    def __init__(self, backend: Backend, choices: Choices, id: str, *, by_ref: bool = False) -> None:
        """With `by_ref`, `id` is a ref, even if another agent has it as its id."""
        super().__init__(backend, choices)
        check_name(id, "An agent's id")
        stored = backend.agent(id) if by_ref else find_agent(backend.store, backend.keys, id)
        if not exists(stored):
            raise not_found(id)
        self._named = list(dict.fromkeys([stored.ref, *([] if by_ref else logs_called(backend, id))]))
        self._plan = self._plan_again([])

    def _plan_again(self, stopped: list[str]) -> Plan:
        backend, keep = self._backend, self._choices.keep
        others = [
            ref for ref in descendants(backend, self._named) if not is_removed(backend.agent(ref), keep)
        ]
        agents, left = (self._named + others, []) if self._choices.takes_detached else (self._named, others)
        # Threads and sessions go first, since format 1 finds them by an id that is lost with the agent's key.
        logs = [ref for ref in logs_of(backend, agents).own if not is_removed(backend.agent(ref), keep)]
        return Plan(list(dict.fromkeys([*logs, *agents])), left)


class OfRecords(Erasure):
    """The erasure of the redacted records that earlier erasures have kept."""

    def __init__(self, backend: Backend, choices: Choices, progress: Progress) -> None:
        super().__init__(backend, choices)
        refs = agent_refs(backend.store)
        for ref, is_left in visit(backend, refs, lambda ref: has_kept_record(backend.agent(ref))):
            self._plan.erase += [ref] * is_left
            progress("Searching", *share_before(ref))


class OfSubject(Erasure):
    """The erasure of all the agents, notes and nightly rules that hold one person's value."""

    def __init__(
        self,
        backend: Backend,
        choices: Choices,
        progress: Progress,
        subject: Subject,
        *,
        scan: bool,
        dry_run: bool,
    ) -> None:
        super().__init__(backend, choices)
        self._search = Search(backend, subject)
        self._planner = Planner(backend, self._search, choices)
        self._notes = NoteSearch(backend.store, backend.keys, subject, choices.confirmed, choices.shared)
        self._search.run(progress, scan=scan, may_write=not dry_run)
        self._plan, self._held = self._planner.plan(), self._notes.find()
        self._rules = find_rules(backend, subject, choices.confirmed)
        self._refuse_unlisted_refs()

    def report(self) -> Report:
        report = Report.of(self._backend, self._plan, self._held, self._rules)
        report.searched, report.namespaces = self._search.searched, self._notes.searched
        return report

    def _refuse_unlisted_refs(self) -> None:
        """Raise `BadArgument` if `--confirm` or `--shared` names a ref that is not among the matches.

        A ref that is gone already is accepted, since a command that was cut off is run again.
        """
        backend, plan = self._backend, self._plan
        listed = {
            *plan.erase,
            *plan.shared,
            *(held.ref for held in self._held),
            *(rule.ref for rule in self._rules),
        }
        for ref in {*self._choices.confirmed, *self._choices.shared} - listed:
            is_namespace = backend.store.get_range(f"notes/{ref}/head", 0, 1) is not None
            if not (is_namespace or is_removed(backend.agent(ref), "record")):
                raise BadArgument(f"{ref} is not among this subject's matches, so nothing was erased.")

    def _plan_again(self, stopped: list[str]) -> Plan:
        self._search.catch_up()
        return self._planner.plan(stopped)

    def _prepare(self, refs: list[str]) -> None:
        self._planner.remember(self._plan, refs)

    def _finish(self) -> None:
        if self._plan.erase or any(held.changes for held in self._held):
            self._held = self._notes.find()  # The agents could write notes until they stopped.
        self._notes.erase(self._held, self._backend.cache.now_ms())
        erase_rules(self._backend, self._rules)


def _tracking(progress: Progress, refs: list[str], doing: str) -> Iterator[str]:
    for done, ref in enumerate(refs):
        progress(doing, done, len(refs))
        yield ref
