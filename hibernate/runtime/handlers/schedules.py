"""The built-in agent that holds one schedule, and starts an agent at each of its firings.

Being an agent, a schedule is sealed, survives the loss of Redis, and is found by an erasure. Its sleepers
wait in `hold_schedule`, so edit that function only as a user may edit an agent.
"""

from hibernate import log
from hibernate.api.agents import agent
from hibernate.api.boundaries import receive
from hibernate.api.tools import tool
from hibernate.capture.arguments import Start
from hibernate.control.schedule import COMMAND, SCHEDULE_AGENT, Command, Firing, ScheduleState, firing_id
from hibernate.control.start import StartOptions, start_agent
from hibernate.errors import (
    BadArgument,
    CodeChanged,
    CorruptState,
    SignalTimeout,
    UnsaveableState,
    WrongState,
)
from hibernate.model.head import Summary
from hibernate.model.manifest import ENDED
from hibernate.runtime.process.host import Host
from hibernate.runtime.state.context import current_copy, now, publish
from hibernate.snapshot.parcels import Parcel
from hibernate.snapshot.redaction_policy import without_dropped

Saved = tuple[bytes, bytes]  # A state or a command as JSON, and the pickled arguments and tags.

_SOONEST_LOOK_SECONDS, _LATEST_LOOK_SECONDS = 1, 300


@agent(name=SCHEDULE_AGENT, on_error=["retry", "retry", "escalate"])
async def hold_schedule(id: str) -> None:
    saved = ScheduleState().to_bytes(), b""
    while True:
        publish(state=saved[0])
        try:
            command = await receive(COMMAND, timeout=_seconds_to_wait(saved[0]))
        except SignalTimeout:
            command = None
        saved = await _act(id, saved, command)


def _seconds_to_wait(data: bytes) -> float | None:
    state = ScheduleState.from_bytes(data)
    if (firing := state.upcoming) is None:
        return None
    seconds = firing.at_ms / 1000 - now().timestamp()
    if seconds <= 0 and state.is_held:  # Nothing tells it when the agent before has ended.
        return min(max(-seconds / 10, _SOONEST_LOOK_SECONDS), _LATEST_LOOK_SECONDS)
    return seconds


@tool(effect="idempotent", name="schedule.act")
async def _act(id: str, saved: Saved, sent: Saved | None) -> Saved:
    host = current_copy.get().host
    return await host.io(_step, host, id, saved, sent)


def _step(host: Host, id: str, saved: Saved, sent: Saved | None) -> Saved:
    """Start the agents that are due, or those that were due before a command, and then obey that."""
    state, arguments = ScheduleState.from_bytes(saved[0]), saved[1]
    if sent is None:
        _fire_until(host, id, state, arguments, host.cache.now_ms())
        return state.to_bytes(), arguments
    command = Command.from_bytes(sent[0])
    if command.action == "define":
        _fire_until(host, id, state, arguments, command.at_ms)
    state = state.after(command)
    state.is_held = False
    if command.action == "trigger":  # Before the next command, which may be a pause.
        _fire_until(host, id, state, arguments, command.at_ms)
    return state.to_bytes(), (sent[1] or arguments) if state.definition else b""


def _fire_until(host: Host, id: str, state: ScheduleState, arguments: bytes, until_ms: int) -> None:
    state.is_held, state.problem = False, None
    while not state.is_held and (firing := state.upcoming) and firing.at_ms <= until_ms:
        try:
            _fire(host, id, state, arguments, firing)
        except (BadArgument, CodeChanged, CorruptState, UnsaveableState, WrongState) as error:
            # The firing stays due, so that mending the cause loses none.
            state.is_held, state.problem = True, without_dropped(f"{type(error).__name__}: {error}")
            log.error("schedule_failed", "Schedule %(ref)s cannot start its agent: %(error)s.", error=error)


def _fire(host: Host, id: str, state: ScheduleState, arguments: bytes, firing: Firing) -> None:
    backend, definition, agent_id = host.backend, state.definition, firing_id(id, firing)
    assert definition is not None
    if backend.read_or_report(ref := backend.keys.ref(agent_id)):  # A crash came just after its start.
        backend.track(ref, enqueue=host.enqueues)
        return state.pass_by(firing)
    if definition.overlap != "allow" and state.last and _is_alive(host, firing_id(id, state.last)):
        if definition.overlap == "skip":
            return state.pass_by(firing, skipped_as="overlap")
        state.is_held = True
    is_late = definition.catch_up_ms and host.clock.now_ms() > firing.at_ms + definition.catch_up_ms
    if is_late:
        state.is_held = False
        state.pass_by(firing, skipped_as="late")
    elif not state.is_held:
        args, kwargs, tags, known = Parcel.from_bytes(arguments).unwrap()
        options = StartOptions(agent_id, tags, definition.queue, known=known, if_exists="attach")
        start_agent(backend, definition.agent, Start(args, kwargs), options, enqueue=True)
        state.pass_by(firing)
    return None


def _is_alive(host: Host, agent_id: str) -> bool:
    found = host.backend.read_or_report(host.backend.keys.ref(agent_id))
    return isinstance(found, Summary) and found.state not in ENDED
