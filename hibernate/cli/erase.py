"""`hibernate erase`: find the agents and notes, show them, ask, and erase them."""

import contextlib
from typing import Annotated

import typer

from hibernate.api.boundaries import check_name
from hibernate.cli.erasure_report import Report, Row, describe
from hibernate.cli.options import By, check_by
from hibernate.cli.output import Json, is_confirmed, one_line, print_json, progress, say, tracking
from hibernate.client.handle import not_found
from hibernate.client.records import find_agent
from hibernate.control.erasure.erase import (
    Keep,
    begin_removal,
    descendants,
    exists,
    finish_removal,
    has_kept_record,
    is_removed,
    logs_called,
    what_to_keep,
)
from hibernate.control.erasure.nightly_rules import erase_rules, find_rules
from hibernate.control.erasure.notes import NoteSearch
from hibernate.control.erasure.plan import Choices, Plan, Planner
from hibernate.control.erasure.search import Search, share_before, visit
from hibernate.errors import BadArgument
from hibernate.keys.keyring import check_keys
from hibernate.redact.subject import Subject
from hibernate.settings import load_settings
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import Backend, open_backend
from hibernate.storage.logs.writers import logs_of
from hibernate.storage.stored_agent import agent_refs, is_ref
from hibernate.store.objects.url import open_store

commands = typer.Typer()


@commands.command()
def erase(
    id: Annotated[str | None, typer.Argument(help="The agent's id, or its ref.")] = None,
    subject: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="Erase all that holds this email, phone number, id or full name."),
    ] = None,
    records: Annotated[
        bool, typer.Option("--records", help="Erase the records that earlier erasures have kept.")
    ] = False,
    scan: Annotated[
        bool, typer.Option("--scan", help="Read all state, even if the index can answer.")
    ] = False,
    confirm: Annotated[
        list[str] | None,
        typer.Option(metavar="REF", help="Also erase this possible match. Repeat for more."),
    ] = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(metavar="REF", help="Also erase all of this shared match. Repeat for more."),
    ] = None,
    children: Annotated[
        bool,
        typer.Option("--children", help="Also erase an agent's descendants, or a subject's detached ones."),
    ] = False,
    keep_record: Annotated[
        bool, typer.Option("--keep-record", help="Keep the redacted record, with whatever detection missed.")
    ] = False,
    everything: Annotated[bool, typer.Option("--everything", help="Also erase the audit.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and change nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Destroy an agent, or all that is stored of a person, for good. Run it again if it is cut off."""
    if (id is not None) + (subject is not None) + records != 1:
        raise typer.BadParameter("Give either an agent's id, --subject VALUE or --records.")
    if subject is None and (scan or confirm or shared):
        raise typer.BadParameter("--scan, --confirm and --shared go only with --subject.")
    if keep_record and (everything or records):
        raise typer.BadParameter("--keep-record goes with neither --everything nor --records.")
    if not all(map(is_ref, [*(confirm or ()), *(shared or ())])):
        raise typer.BadParameter("--confirm and --shared take a ref, as this command lists them.")
    choices = Choices(confirm or (), shared or (), children, what_to_keep(everything, keep_record))
    settings, by = load_settings(), check_by(by)
    person = None if subject is None else Subject(subject, policy().rules)
    if check_keys(settings, open_store(settings.store_url)) is None:
        raise BadArgument(f"The store {settings.store_url} holds no agents. Check HIBERNATE_STORE_URL.")
    with contextlib.closing(open_backend(settings)) as backend:
        erasure: _Erasure
        if person:
            erasure = _OfSubject(backend, choices, person, scan=scan, dry_run=dry_run)
        else:
            erasure = _OfRecords(backend, choices) if id is None else _OfAgent(backend, choices, id)
        report = listed = erasure.report()
        if not as_json or not (dry_run or yes):
            say(report.to_text(), on_stderr=as_json)
        if not dry_run:
            if not yes and report.changes:
                _ask(report, choices.keep)
            report = erasure.run(by, may_take_more=yes or report.changes)
    if as_json:
        print_json({"dry_run": dry_run} | report.to_json())
    else:
        _say_outcome(listed, report, dry_run)
    if left := report.what_is_left():
        verdict = "would not be complete" if dry_run else "is not complete"
        say(f"The erasure {verdict}. Left: {left}.", on_stderr=True)
        for row in report.unsearched:
            say(one_line(f"Not searched:{row}"), on_stderr=True)
        raise typer.Exit(0 if dry_run and not report.unsearched else 1)


class _Erasure:
    """One erasure. Each subclass makes the plan for one way of naming what is to be erased."""

    def __init__(self, backend: Backend, choices: Choices) -> None:
        self._backend, self._choices = backend, choices
        self._plan = Plan()

    def report(self) -> Report:
        """Describe the current plan."""
        return Report.of(self._backend, self._plan, [])

    def run(self, by: str | None, *, may_take_more: bool) -> Report:
        """Carry out the plan, and report what was erased.

        Every agent is stopped before any is removed, or a parent might start its erased child again. With
        `may_take_more`, agents that were started in the meantime are erased too.
        """
        backend, stopped = self._backend, dict[str, Row]()
        while True:
            new = [ref for ref in self._plan.erase if ref not in stopped]
            self._prepare(new)
            for ref in tracking(new, "Stopping"):
                stopped[ref] = describe(backend, ref)
                begin_removal(backend, ref, self._choices.keep, by)
            if not may_take_more:
                break
            self._plan = self._plan_again(list(stopped))  # Until they stopped, they could start others.
            if stopped.keys() >= set(self._plan.erase):
                break
        # Children go first, since a second try can find them only through their parent.
        for ref in tracking(list(reversed(stopped)), "Erasing"):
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


class _OfAgent(_Erasure):
    """The erasure of one agent, with its threads and sessions and, if asked, its descendants."""

    def __init__(self, backend: Backend, choices: Choices, id: str) -> None:
        super().__init__(backend, choices)
        stored = find_agent(backend.store, backend.keys, check_name(id, "An agent's id"))
        if not exists(stored):
            raise not_found(id)
        self._named = list(dict.fromkeys([stored.ref, *logs_called(backend, id)]))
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


class _OfRecords(_Erasure):
    """The erasure of the redacted records that earlier erasures have kept."""

    def __init__(self, backend: Backend, choices: Choices) -> None:
        super().__init__(backend, choices)
        refs = agent_refs(backend.store)
        with progress() as advance:
            for ref, is_left in visit(backend, refs, lambda ref: has_kept_record(backend.agent(ref))):
                self._plan.erase += [ref] * is_left
                advance("Searching", *share_before(ref))


class _OfSubject(_Erasure):
    """The erasure of all the agents, notes and nightly rules that hold one person's value."""

    def __init__(
        self, backend: Backend, choices: Choices, subject: Subject, *, scan: bool, dry_run: bool
    ) -> None:
        super().__init__(backend, choices)
        self._search = Search(backend, subject)
        self._planner = Planner(backend, self._search, choices)
        self._notes = NoteSearch(backend.store, backend.keys, subject, choices.confirmed, choices.shared)
        with progress() as advance:
            self._search.run(advance, scan=scan, may_write=not dry_run)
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


def _say_outcome(listed: Report, report: Report, dry_run: bool) -> None:
    """Print the result, with whatever differs from the list that was shown beforehand."""
    shown = {row.ref for row in listed.agents}
    lines = [f"Also erased:{row}" for row in report.agents if row.ref not in shown]
    if report.changes:
        lines.append("Nothing was erased: this was a dry run." if dry_run else f"Erased {report.in_words()}.")
    if report.refs_left() - listed.refs_left():
        lines += report.lines_of_the_rest()
    if lines:
        say("\n".join(map(one_line, lines)))


def _ask(report: Report, keep: Keep) -> None:
    """Ask for confirmation, and raise `BadArgument` if it is not given."""
    kept = {"record": ", but for the redacted record", "audit": "", "nothing": ", with the audit"}[keep]
    question = f"Erase {report.in_words()}{kept if report.agents else ''}? This cannot be undone."
    if not is_confirmed(question):
        raise BadArgument("Nothing was erased. Answer y, or pass --yes.")
