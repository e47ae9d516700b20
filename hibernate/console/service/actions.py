"""The actions on agents. Each is the body of a route of the API, and what a page's form is turned into."""

import uuid
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from hibernate.api.boundaries import MAX_NAME_LENGTH
from hibernate.api.tools import NOT_DONE
from hibernate.capture.arguments import Start as Arguments
from hibernate.client.audit import read_audit
from hibernate.client.client import start_on
from hibernate.client.handle import Handle
from hibernate.client.many import NOT_FOR_IT, for_each, refuse_unless_paused, to_end
from hibernate.client.records import checkpoint_named
from hibernate.client.repair import Consent, effect_to_json, preview_rollback
from hibernate.client.reuse import IfEnded
from hibernate.console.access import OPERATORS
from hibernate.console.problems import Problem, redacted_text
from hibernate.console.service.agent import Agent, Fields, find_by_ref
from hibernate.console.service.visit import Visit
from hibernate.control.erasure.erase import exists
from hibernate.control.redelivery import SignalPolicy
from hibernate.control.schedule import SCHEDULE_AGENT, holder_id
from hibernate.control.start import IfExists, StartOptions
from hibernate.errors import AgentFinished, AgentNotFound, BadArgument, ToolFailed
from hibernate.model.outcome import Outcome
from hibernate.storage.stored_agent import is_ref

MOST_AT_ONCE = 1000

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Ref = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Shown = Annotated[
    list[Name] | None,
    Field(description="The `call_id` of each effect in the preview. Any other effect then refuses this."),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Start(Body):
    agent: Name
    args: list[Any] = Field(default_factory=list)
    kwargs: dict[str, Any] = Field(default_factory=dict)
    id: Name | None = Field(None, description="Repeating a start with the same id gives the same agent.")
    tags: dict[str, str] = Field(default_factory=dict)
    queue: Name | None = None
    if_exists: IfExists = "compare"
    if_ended: IfEnded = "keep"
    dedupe_key: Name | None = None

    def apply(self, visit: Visit) -> tuple[Fields, bool]:
        """Return the agent's names, and whether its id was free."""
        visit.caller.require_agent(self.agent)
        if self.agent == SCHEDULE_AGENT:
            raise BadArgument("That name is kept for schedules.")
        _check_new_id(visit, self.id)
        backend, summary = visit.backend, None
        if self.id and (summary := (stored := backend.agent(backend.keys.ref(self.id))).read_summary()):
            visit.caller.require_agent(summary.agent)
            visit.about = stored
        options = StartOptions(self.id, self.tags, self.queue, if_exists=self.if_exists, by=visit.caller.name)
        start = Arguments(tuple(self.args), self.kwargs)
        handle = start_on(backend, self.agent, start, options, self.if_ended, self.dedupe_key)
        now = backend.agent(handle.ref).read_summary() if summary else None
        is_new = summary is None or (now is not None and now.reuses != summary.reuses)
        return _names(visit, handle, is_chosen=self.id is not None), is_new


def id_for_key(visit: Visit, *about: str) -> str:
    """Return the id of a new agent that has none, so that a repeat of an `Idempotency-Key` finds the same."""
    return str(uuid.UUID(visit.backend.keys.naming.digest(ascii(("key", visit.caller.name, about)))[:32]))


def _check_new_id(visit: Visit, id: str | None) -> None:
    """Refuse an id with which a new agent would get what is sent to a schedule, or to another agent's ref."""
    if id and id.startswith(holder_id("")):
        raise BadArgument("That id is kept for schedules.")
    if id and is_ref(id) and exists(visit.backend.agent(id)):
        raise BadArgument("That id is another agent's ref. Use another id.")


def _names(visit: Visit, handle: Handle[Any], *, is_chosen: bool) -> Fields:
    """Return a new agent's id and ref. An id that the caller chose is redacted, as in any other answer."""
    if is_chosen and visit.caller.role != "send":
        return {"id": find_by_ref(visit, handle.ref).summary.id, "ref": handle.ref}
    return {"id": handle.id, "ref": handle.ref}


class Order(Body):
    """An action that may go to one agent or to many."""

    done: ClassVar[str]

    def send(self, agent: Agent) -> None:
        raise NotImplementedError


class Signal(Order):
    done = "Signalled"
    name: Name
    value: Any = None
    dedupe_key: Name | None = None

    def send(self, agent: Agent) -> None:
        refuse_schedule(agent)
        agent.handle._signal(self.name, self.value, self.dedupe_key, agent.caller.name)


def refuse_schedule(agent: Agent) -> None:
    """Refuse a message to the agent that holds a schedule, since it takes its signals for commands."""
    if agent.summary.agent == SCHEDULE_AGENT:
        raise BadArgument("This agent holds a schedule. Change the schedule instead.")


class Wake(Order):
    done = "Sent a wake to"

    def send(self, agent: Agent) -> None:
        agent.handle.wake(by=agent.caller.name)


class Pause(Order):
    done = "Paused"
    until: Name | None = Field(None, description="A duration such as 2h, or a time with its zone.")

    def send(self, agent: Agent) -> None:
        agent.handle.pause(None if self.until is None else to_end(self.until), by=agent.caller.name)


class Resume(Order):
    done = "Resumed"

    def send(self, agent: Agent) -> None:
        agent.handle.resume(by=agent.caller.name)


class Cancel(Order):
    done = "Cancelled"
    force: bool = False

    def send(self, agent: Agent) -> None:
        refuse_schedule(agent)
        agent.handle.cancel(force=self.force, by=agent.caller.name)


class Retry(Order):
    done = "Retried"
    drop_signal: bool = False
    same_run: bool = False

    def send(self, agent: Agent) -> None:
        agent.handle.retry(drop_signal=self.drop_signal, same_run=self.same_run, by=agent.caller.name)


OrderName = Literal["signal", "wake", "pause", "resume", "cancel", "retry"]
ORDERS: dict[str, type[Order]] = {one.__name__.lower(): one for one in Order.__subclasses__()}


class Bulk(Body):
    action: OrderName
    refs: list[Ref] = Field(max_length=MOST_AT_ONCE, description="From a listing. No other agent is touched.")
    as_of: int | None = Field(
        None, description="The listing's `as_of`. An agent that has since reused an id is then left alone."
    )
    options: dict[str, Any] = Field(
        default_factory=dict,
        description="The action's own body or, for a signal, name, value and dedupe_key.",
    )

    def apply(self, visit: Visit) -> Fields:
        order, refs = ORDERS[self.action].model_validate(self.options), list(dict.fromkeys(self.refs))
        if isinstance(order, Pause) and order.until:
            to_end(order.until)
        backend, caller = visit.backend, visit.caller
        for summary in visit.fleet.map(
            lambda ref: backend.agent(ref).read_summary(), refs if caller.agents else ()
        ):
            caller.require_agent(summary.agent)

        def send(handle: Handle[Any]) -> None:
            try:
                agent = find_by_ref(Visit(backend, caller), handle.ref)
            except Problem as problem:
                raise AgentNotFound(problem.detail) from None
            if self.as_of is not None and agent.summary.reuses and agent.summary.started_at_ms >= self.as_of:
                raise AgentFinished("It has ended, and a new agent has its id.")
            if isinstance(order, Resume):
                refuse_unless_paused(handle)
            order.send(agent)

        errors = for_each(backend, refs, send)
        texts = {ref: redacted_text(str(error), backend.agent(ref)) for ref, error in errors.items()}
        return {
            "agents": [ref for ref in refs if ref not in errors],
            "skipped": {ref: text for ref, text in texts.items() if isinstance(errors[ref], NOT_FOR_IT)},
            "failed": {ref: text for ref, text in texts.items() if not isinstance(errors[ref], NOT_FOR_IT)},
        }


class Decision(Body):
    reason: Name | None = None

    def apply(self, agent: Agent, call: str, *, approves: bool) -> Fields:
        decide = agent.handle.approve if approves else agent.handle.deny
        decide(call, by=agent.caller.name, reason=self.reason)
        return {"ref": agent.ref, "call": call, "answer": "approved" if approves else "denied"}


class Resolution(Body):
    """Give one of `result`, `error` and `not_done`."""

    result: Any = None
    error: Name | None = None
    not_done: bool = False
    attempt: int | None = Field(
        None, description="The attempt that you looked into. A later one refuses this."
    )
    reason: Name | None = None

    @model_validator(mode="after")
    def _has_one_answer(self) -> Self:
        if ("result" in self.model_fields_set) + (self.error is not None) + self.not_done != 1:
            raise ValueError("give one of result, error and not_done")
        return self

    def apply(self, agent: Agent, call: str) -> Fields:
        if agent.caller.role not in OPERATORS and not _is_escalation(agent, call):
            agent.caller.require(OPERATORS, "Resolving anything but an escalation")
        value = NOT_DONE if self.not_done else self.result
        outcome = Outcome(value) if self.error is None else Outcome(error=ToolFailed(self.error))
        agent.handle._resolve(call, outcome, agent.caller.name, self.reason, self.attempt)
        return {"ref": agent.ref, "call": call, "answer": "resolved"}


def is_escalation(tool: str, effect: str, attempt: int) -> bool:
    """Tell whether a call that waits for `resolve` is an `escalate`, and not a tool with that name."""
    return (tool, effect, attempt) == ("escalate", "read", 0)


def _is_escalation(agent: Agent, id: str) -> bool:
    if call := next((one for one in agent.summary.calls if one.id == id), None):
        return is_escalation(call.tool, call.effect, call.attempt)
    return any(one.event == "escalated" and one.details.get("call") == id for one in read_audit(agent.stored))


class DropSignals(Body):
    """Give one of `name`, `numbers` and `everything`."""

    name: Name | None = None
    numbers: list[int] | None = None
    everything: bool = False
    reason: Name | None = None

    def apply(self, agent: Agent) -> Fields:
        refuse_schedule(agent)
        count = agent.handle.drop_signals(
            self.name,
            numbers=self.numbers,
            everything=self.everything,
            by=agent.caller.name,
            reason=self.reason,
        )
        return {"ref": agent.ref, "dropped": count}


def preview(agent: Agent, checkpoint: int | str | None) -> Fields:
    """Return the effects and signals that a rollback or a fork would cross. This changes nothing."""
    plan = preview_rollback(agent.visit.backend, agent.stored, _place(agent, checkpoint))
    return {
        "checkpoint": plan.mark.number,
        "effects": [effect_to_json(effect, compensate=False) for effect in plan.effects],
        "signals": sum(event.event == "signal" for event in plan.audit_events),
    }


def _place(agent: Agent, checkpoint: int | str | None) -> int | str | None:
    return checkpoint_named(agent.handle, checkpoint) if isinstance(checkpoint, str) else checkpoint


class Rollback(Body):
    to: int | Name = Field(description="A checkpoint's number, or a milestone's name.")
    accept_effects: bool = False
    compensate: bool = False
    signals: SignalPolicy | None = None
    shown: Shown = None
    reason: Name | None = None

    def apply(self, agent: Agent) -> Fields:
        consent, to = (
            Consent(self.accept_effects, self.compensate, self.signals, self.shown),
            _place(agent, self.to),
        )
        assert to is not None
        effects = agent.handle._roll_back(to, consent, agent.caller.name, self.reason)
        return {"ref": agent.ref, "effects": [effect_to_json(one, self.compensate) for one in effects]}


class Fork(Body):
    id: Name | None = Field(None, description="The copy's id. With one, repeating the fork changes nothing.")
    at: int | Name | None = Field(None, description="The checkpoint to copy, if not the latest.")
    accept_effects: bool = False
    shown: Shown = None
    reason: Name | None = None

    def apply(self, agent: Agent) -> Fields:
        refuse_schedule(agent)
        _check_new_id(agent.visit, self.id)
        consent, at = Consent(self.accept_effects, False, None, self.shown), _place(agent, self.at)
        copy = agent.handle._fork(self.id, at, consent, agent.caller.name, self.reason)
        return _names(agent.visit, copy, is_chosen=self.id is not None)
