"""Erase for an admin: first as a dry run, and then only what that dry run has listed."""

import json
from typing import Self

from pydantic import Field, model_validator

from hibernate.client.erasure import Erasure, OfAgent, OfRecords, OfSubject
from hibernate.client.erasure_report import Report
from hibernate.console.problems import Problem
from hibernate.console.service.actions import Body, Name, Ref
from hibernate.console.service.agent import Fields
from hibernate.console.service.visit import Visit
from hibernate.control.erasure.erase import what_to_keep
from hibernate.control.erasure.plan import Choices
from hibernate.model.head import Summary
from hibernate.redact.subject import Subject
from hibernate.snapshot.redaction_policy import policy


class Erase(Body):
    """Give one of `id`, `ref`, `subject` and `records`. Without `plan`, this is a dry run."""

    id: Name | None = None
    ref: Ref | None = None
    subject: Name | None = Field(None, description="An email address, phone number, id or full name.")
    records: bool = Field(False, description="Erase the records that earlier erasures have kept.")
    scan: bool = False
    confirm: list[Ref] = Field(default_factory=list, description="Possible matches to erase too.")
    shared: list[Ref] = Field(default_factory=list, description="Shared matches to erase too.")
    children: bool = False
    keep_record: bool = False
    everything: bool = False
    plan: Name | None = Field(None, description="The `plan` of the dry run. If it still holds, this erases.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(map(bool, (self.id, self.ref, self.subject, self.records))) != 1:
            raise ValueError("give one of id, ref, subject and records")
        if not self.subject and (self.scan or self.confirm or self.shared):
            raise ValueError("scan, confirm and shared go only with subject")
        if self.keep_record and (self.everything or self.records):
            raise ValueError("keep_record goes with neither everything nor records")
        return self

    def apply(self, visit: Visit) -> Fields:
        """Return the report, with a `plan` that stands for what it lists."""
        if not (self.id or self.ref):
            visit.caller.require_agent(None)
        erasure = self._prepare(visit)
        report = erasure.report()
        # A thread or session goes with its agent, whatever its own name.
        named = [row for row in report.agents if row.state != "stored"] or report.agents
        for row in (*named, *report.left):
            visit.caller.require_agent(row.agent)
        plan = self._digest(visit, report)
        if self.plan is not None:
            if self.plan != plan:
                raise Problem(409, "What this would erase has changed since the dry run. Nothing was erased.")
            visit.backend.check_pairing()
            report = erasure.run(visit.caller.name, _unwatched, may_take_more=report.changes)
        summary = {"erases": report.in_words(), "leaves": report.what_is_left()}
        return {"dry_run": self.plan is None, "plan": plan, **summary, **report.to_json()}

    def _prepare(self, visit: Visit) -> Erasure:
        backend, keep = visit.backend, what_to_keep(self.everything, self.keep_record)
        choices = Choices(self.confirm, self.shared, self.children, keep)
        if self.subject:
            person = Subject(self.subject, policy().rules)
            return OfSubject(backend, choices, _unwatched, person, scan=self.scan, dry_run=self.plan is None)
        if name := self.id or self.ref:
            return OfAgent(backend, choices, name, by_ref=not self.id)
        return OfRecords(backend, choices, _unwatched)

    def _digest(self, visit: Visit, report: Report) -> str:
        refs = sorted(row.ref for row in (*report.agents, *report.rules))
        # So that a new agent which has reused an id is not taken for the one that the dry run listed.
        summaries = (visit.backend.read_or_report(row.ref) for row in report.agents)
        reuses = sorted(one.reuses for one in summaries if isinstance(one, Summary))
        notes = sorted((one.ref, one.whole, sorted(one.keys), sorted(one.sources)) for one in report.notes)
        asked = self.model_dump(exclude={"plan"})
        return visit.backend.keys.subject(json.dumps(["erasure plan", asked, refs, reuses, notes]))


def _unwatched(doing: str, done: int, total: int) -> None:
    """Take an erasure's progress, which no one is shown."""
