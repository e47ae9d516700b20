"""Read and change the schedules and the nightly rules that a caller may reach."""

import dataclasses
from typing import Any, Literal

from pydantic import Field

from hibernate.capture.arguments import Start
from hibernate.client import Schedule
from hibernate.client.display_names import without_long_numbers
from hibernate.client.nightly import (
    DEFAULT_SPREAD_SECONDS,
    add_rule,
    audit_reveal,
    list_rules,
    redacted_rule,
    remove_rule,
)
from hibernate.client.schedules import (
    Timing,
    change_schedule,
    define_schedule,
    list_schedules,
    read_schedule,
    schedule_to_json,
)
from hibernate.console.problems import Problem
from hibernate.console.service.actions import Body, Name
from hibernate.console.service.agent import Fields
from hibernate.console.service.visit import Visit
from hibernate.control.schedule import SCHEDULE_AGENT, Overlap, holder_id
from hibernate.control.start import StartOptions
from hibernate.errors import BadArgument
from hibernate.storage.stored_agent import is_ref
from hibernate.text import to_duration
from hibernate.timing import Window

Change = Literal["pause", "resume", "trigger", "remove"]


def schedules(visit: Visit) -> list[Fields]:
    return [_to_json(visit, one) for one in list_schedules(visit.backend) if visit.caller.reaches(one.agent)]


def _to_json(visit: Visit, schedule: Schedule) -> Fields:
    keys = visit.backend.keys
    last_ref = schedule.last_agent_id and keys.ref(schedule.last_agent_id)
    found = schedule_to_json(schedule)
    masked = {"id": without_long_numbers(found["id"])}
    if last_id := found["last_agent_id"]:
        masked["last_agent_id"] = f"{masked['id']}@{last_id.rpartition('@')[2]}"
    return found | masked | {"ref": keys.ref(holder_id(schedule.id)), "last_agent_ref": last_ref}


def change(
    visit: Visit, id: str, action: Change, *, by_ref: bool = False, dedupe_key: str | None = None
) -> None:
    """Pause, resume, trigger or remove the schedule with this id or ref."""
    backend = visit.backend
    found = None if by_ref else read_schedule(backend, backend.keys.ref(holder_id(id)))
    if not (found := found or (read_schedule(backend, id) if is_ref(id) else None)):
        raise Problem(404, "No schedule has this id or ref.")
    visit.caller.require_agent(found.agent)
    change_schedule(backend, found.id, action, dedupe_key and f"{action} {dedupe_key}", visit.caller.name)


class NewSchedule(Body):
    id: Name = Field(description="A schedule that has this id is replaced.")
    agent: Name
    cron: Name
    tz: Name = "UTC"
    args: list[Any] = Field(default_factory=list)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    tags: dict[str, str] = Field(default_factory=dict)
    queue: Name | None = None
    overlap: Overlap = "skip"
    catch_up: Name | None = Field(None, description="Skip a firing that is later than this, as in 2h.")

    def apply(self, visit: Visit) -> Fields:
        backend = visit.backend
        visit.caller.require_agent(self.agent)
        if self.agent == SCHEDULE_AGENT:
            raise BadArgument("That name is kept for schedules.")
        if replaced := read_schedule(backend, backend.keys.ref(holder_id(self.id))):
            visit.caller.require_agent(replaced.agent)
        timing = Timing(
            self.cron, self.tz, self.overlap, to_duration(self.catch_up) if self.catch_up else None
        )
        start, options = Start(tuple(self.args), self.kwargs), StartOptions(None, self.tags, self.queue)
        backend.check_pairing()
        return _to_json(visit, define_schedule(backend, self.id, self.agent, start, timing, options))


def rules(visit: Visit, *, reveal: bool = False) -> list[Fields]:
    """Return the nightly rules that can hold the caller's agents."""
    visit.check_reveal(reveal)
    found = [one for one in list_rules(visit.backend) if one.agent is None or visit.caller.reaches(one.agent)]
    if reveal and any(rule.tags for rule in found):
        audit_reveal(visit.backend, visit.caller.name)
    return [dataclasses.asdict(rule if reveal else redacted_rule(rule)) for rule in found]


def drop_rule(visit: Visit, id: str) -> None:
    if not (rule := next((one for one in list_rules(visit.backend) if one.id == id), None)):
        raise Problem(404, "No nightly rule has this id.")
    visit.caller.require_agent(rule.agent)
    remove_rule(visit.backend, id)


class NewRule(Body):
    hours: Name = Field(description="Such as 22:00-06:00.")
    tz: Name
    agent: Name | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    spread_seconds: float = DEFAULT_SPREAD_SECONDS

    def apply(self, visit: Visit) -> Fields:
        visit.caller.require_agent(self.agent)
        rule = add_rule(
            visit.backend, Window(self.hours, self.tz), self.agent, self.tags, self.spread_seconds
        )
        return dataclasses.asdict(redacted_rule(rule))
