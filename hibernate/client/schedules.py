"""Add, change and read schedules. Each change is a signal to the agent that holds the schedule."""

import secrets
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, NamedTuple, get_args
from zoneinfo import ZoneInfo

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Duration, check_name, check_tags, to_seconds
from hibernate.capture.arguments import Start
from hibernate.capture.equality import equality_digest
from hibernate.client.fleet import Fleet
from hibernate.client.list_row import handle_of
from hibernate.client.listing import Filter, find_refs
from hibernate.client.published import read_published
from hibernate.client.repair import move_to_queue
from hibernate.client.reuse import start_or_reuse
from hibernate.control.schedule import (
    COMMAND,
    SCHEDULE_AGENT,
    Action,
    Command,
    Definition,
    Overlap,
    ScheduleState,
    firing_id,
    holder_id,
)
from hibernate.control.send import send_signal, subjects_in
from hibernate.control.start import StartOptions, name_of, named_arguments, queue_of, start_agent
from hibernate.errors import BadArgument, UnsaveableState
from hibernate.model.manifest import ENDED
from hibernate.runtime.handlers.schedules import hold_schedule
from hibernate.snapshot.parcels import Parcel, wrap_whole
from hibernate.snapshot.pickling import CannotSave
from hibernate.snapshot.redaction_policy import redact_without_vault, swap_for
from hibernate.storage.backend import Backend
from hibernate.storage.stored_agent import StoredAgent
from hibernate.timing import Cron, to_datetime

_LONGEST_ID = 900  # The ids of its agents are longer.
_MOST_ARGUMENT_BYTES = 2**20


class SkippedFiring(NamedTuple):
    """A firing that started no agent."""

    at: datetime
    reason: str  # "overlap", "late", "paused" or "replaced".


@dataclass(frozen=True)
class Schedule:
    """A schedule, as `Client.schedules` returns it."""

    id: str
    agent: str
    cron: str
    tz: str
    overlap: Overlap
    paused: bool
    next_at: datetime | None  # It is in the past while a firing waits for a worker, or for the agent before.
    last_at: datetime | None
    last_agent_id: str | None
    skipped: int  # How many firings in all,
    last_skipped: tuple[SkippedFiring, ...]  # and the last ten of them.
    problem: str | None  # Why it cannot start its agent.


class Timing(NamedTuple):
    """When a schedule fires, and what becomes of a firing that is held up."""

    cron: str
    tz: str | ZoneInfo
    overlap: Overlap
    catch_up: Duration | None


def define_schedule(
    backend: Backend,
    id: str,
    agent: Agent[..., Any] | str,
    start: Start,
    timing: Timing,
    options: StartOptions,
) -> Schedule:
    """Add a schedule or replace its definition. An equal definition changes nothing."""
    if len(check_name(id, "A schedule's id")) > _LONGEST_ID:
        raise BadArgument(f"A schedule's id has at most {_LONGEST_ID} characters, not {len(id)}.")
    if timing.overlap not in get_args(Overlap):
        raise BadArgument(f'overlap= must be "skip", "queue" or "allow", not {timing.overlap!r:.80}.')
    catch_up = None if timing.catch_up is None else to_seconds(timing.catch_up, "catch_up=")
    if catch_up is not None and catch_up < 1:
        raise BadArgument(
            f"catch_up= must be at least a second, or None for no limit, not {timing.catch_up!r}."
        )
    cron, name, tags = Cron(timing.cron, timing.tz), name_of(agent), check_tags(options.tags)
    named = [named_arguments(agent, start), tags]
    known = subjects_in(named)
    definition = Definition(
        agent=name,
        cron=cron.expr,
        tz=cron.tz,
        overlap=timing.overlap,
        catch_up_ms=None if catch_up is None else round(catch_up * 1000),
        queue=queue_of(backend, options),
        digest=backend.keys.naming.digest(equality_digest((start.args, start.kwargs, tags))),
    )
    try:
        values = start.args, start.kwargs, tags, list(known)
        arguments = wrap_whole(values, _MOST_ARGUMENT_BYTES, swap_for(named)).to_bytes()
    except CannotSave as problem:
        raise UnsaveableState(f"The arguments of the schedule cannot be saved: {problem}.") from None
    stored = _holder(backend, id)
    if (state := _read_state(backend, stored)) is None:
        own = Start((id,), {}), StartOptions(holder_id(id), queue=definition.queue)
        if stored.read_summary():  # It was cancelled, as any agent can be.
            start_or_reuse(backend, hold_schedule, *own, secrets.token_hex(8))
        else:
            start_agent(backend, hold_schedule, *own, enqueue=True)
    elif (summary := stored.read_summary()) and summary.queue != definition.queue:
        move_to_queue(backend, stored, definition.queue)
    if state is None or state.definition != definition:
        command = _command(backend, "define", definition)
        send_signal(backend, stored, COMMAND, (command.to_bytes(), arguments), known=known)
        state = (state or ScheduleState()).after(command)
    return _describe(id, state)


def change_schedule(
    backend: Backend, id: str, action: Action, dedupe_key: str | None = None, by: str | None = None
) -> None:
    """Pause, resume, trigger or remove a schedule."""
    backend.check_pairing()
    stored = _holder(backend, check_name(id, "A schedule's id"))
    if not ((state := _read_state(backend, stored)) and state.definition):
        raise BadArgument(f"No schedule has the id {id!r:.80}. `hibernate schedule ls` shows them.")
    send_signal(backend, stored, COMMAND, (_command(backend, action).to_bytes(), b""), dedupe_key, by=by)


def list_schedules(backend: Backend) -> list[Schedule]:
    """Return every schedule, in the order of their ids."""
    refs = find_refs(backend, Filter(agent=SCHEDULE_AGENT))
    found = Fleet.of(backend).map(lambda ref: read_schedule(backend, ref), refs)
    return sorted(found, key=lambda schedule: schedule.id)


def read_schedule(backend: Backend, ref: str) -> Schedule | None:
    """Return the schedule that the agent with this ref holds, if it holds one."""
    stored = backend.agent(ref)
    summary = stored.read_summary()
    if not (summary and summary.agent == SCHEDULE_AGENT and (handle := handle_of(backend, ref))):
        return None
    state, status = _read_state(backend, stored), handle.status()
    if not (state and state.definition):
        return None
    if status.state in ("needs_attention", "paused"):
        state.problem = f"Its agent {ref} is {status.state}. {status.reason or ''}".strip()
    return _describe(handle.id.removeprefix(holder_id("")), state)


def schedule_to_json(schedule: Schedule) -> dict[str, Any]:
    """Return a schedule as redacted JSON."""
    fields = {name: _plain(value) for name, value in asdict(schedule).items()}
    texts = {
        name: fields[name] and redact_without_vault(fields[name])
        for name in ("id", "last_agent_id", "problem")
    }
    skipped = [{"at": one.at.isoformat(), "reason": one.reason} for one in schedule.last_skipped]
    return fields | texts | {"last_skipped": skipped}


def _plain(value: object) -> Any:
    return value.isoformat() if isinstance(value, datetime) else value


def _holder(backend: Backend, id: str) -> StoredAgent:
    return backend.agent(backend.keys.ref(holder_id(id)))


def _command(backend: Backend, action: Action, definition: Definition | None = None) -> Command:
    return Command(
        id=secrets.token_hex(4), action=action, at_ms=backend.cache.now_ms(), definition=definition
    )


def _read_state(backend: Backend, stored: StoredAgent) -> ScheduleState | None:
    """Return the state as it is once every command has been obeyed, or None if no agent holds it."""
    if (summary := stored.read_summary()) is None or summary.state in ENDED:
        return None
    published = read_published(backend.cache, stored).get("state")
    state = ScheduleState.from_bytes(published) if published else ScheduleState()
    for command in reversed(list(_commands_after(stored, state.last_command, summary.inbox_seen))):
        state = state.after(command)
    return state


def _commands_after(stored: StoredAgent, last_command: str, seen: int) -> Iterator[Command]:
    """Yield the commands that came after this one, newest first."""
    for number in range(stored.inbox.count(seen), 0, -1):
        item = stored.inbox.read(number)
        if item.message.kind in ("cancel", "kill"):  # Earlier ones were for an agent that has ended.
            return
        if (item.message.kind, item.message.name) == ("signal", COMMAND):
            if not item.value:  # A long one is cut to a stub once it has been obeyed.
                return
            if (command := Command.from_bytes(Parcel.from_bytes(item.value).unwrap()[0])).id == last_command:
                return
            yield command


def _describe(id: str, state: ScheduleState) -> Schedule:
    definition, upcoming, last = state.definition, state.upcoming, state.last
    assert definition is not None
    return Schedule(
        id,
        **definition.model_dump(include={"agent", "cron", "tz", "overlap"}),
        paused=state.is_paused,
        next_at=to_datetime(upcoming.at_ms) if upcoming else None,
        last_at=to_datetime(last.at_ms) if last else None,
        last_agent_id=firing_id(id, last) if last else None,
        skipped=state.skipped,
        last_skipped=tuple(SkippedFiring(to_datetime(at_ms), reason) for at_ms, reason in state.skips),
        problem=state.problem,
    )
