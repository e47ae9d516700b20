"""Carry out a restart: one that the agent's code asks for, or one that an upgrade returns."""

import inspect
from typing import NamedTuple

from hibernate.api.agents import Agent
from hibernate.api.restarts import Restart, Restarting, RestartRequest
from hibernate.capture.arguments import Start
from hibernate.capture.call_keys import derive
from hibernate.capture.cut import Cut
from hibernate.capture.saved_tasks import SavedTask
from hibernate.capture.stack import Snapshot
from hibernate.control.restart import begin_again, refuse_unsafe_restart
from hibernate.errors import CodeChanged, UnsaveableState, WrongState
from hibernate.frames import SavedFrame
from hibernate.frames.upgrades import Departing
from hibernate.model import transitions
from hibernate.model.manifest import Manifest, State
from hibernate.model.outcome import Outcome
from hibernate.runtime.boundary.context import BoundaryContext
from hibernate.runtime.boundary.pending import PendingBoundary
from hibernate.runtime.files.working_files import WorkingFiles
from hibernate.runtime.state.journal_entries import entries_in
from hibernate.runtime.state.working_copy import WorkingCopy
from hibernate.snapshot.chunks import read_all
from hibernate.snapshot.dump import dump_value
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.records.source import RecordSource
from hibernate.storage.records.trail import read_own_audit_events


class Plan(NamedTuple):
    """A restart, with the signals that the sleeper had taken but that its saved locals know nothing of."""

    restart: Restart
    signals: list[tuple[str, int]]
    cancels_seen: int  # Any later cancel is raised in the new code.


async def answer_restart(
    context: BoundaryContext, pending: PendingBoundary, request: RestartRequest
) -> Outcome:
    """Save and return the exception that `restart()` raises: `Restarting`, or why it is refused.

    The agent begins again once that exception has ended its code.
    """
    error: BaseException
    try:
        _refuse_if_busy(context, pending)
        # A copy, so that clean-up changes the new arguments neither with a wake in between nor without one.
        parcel = dump_value(request.restart, "An argument of restart()")
        error = Restarting(await context.unwrap(parcel))
    except (WrongState, UnsaveableState) as refusal:
        error = refusal.with_traceback(None)
    return context.checkpointer.settle(pending, Outcome(error=error), binding=True)


def _refuse_if_busy(context: BoundaryContext, pending: PendingBoundary) -> None:
    if getattr(pending.task, "serial", 1):
        raise WrongState(
            "restart() works only in the agent's main task. Return from this task, and call it there."
        )
    manifest = context.copy.manifest
    tools = [other.request.name for other in context.boundaries.values() if other.has_effect]
    tools += [call.tool for call in manifest.all_calls() if call.has_effect and call.is_unsettled]
    if tools:
        raise WrongState(
            f"The agent cannot restart while `{tools[0]}` is under way or unsettled. Await that call first."
        )


def restart_advice(main: SavedFrame) -> str:
    """Return a sentence with the upgrade that would move this sleeper to the top of its agent."""
    agent = main.function
    if not isinstance(agent, Agent):
        return ""
    passed, named = [agent.__name__], []
    for name, parameter in inspect.signature(agent).parameters.items():
        value = f'old["{name}"]' if name in main.locals else "..."
        if parameter.kind is parameter.KEYWORD_ONLY:
            named.append(f'"{name}": {value}')
        elif parameter.kind is not parameter.VAR_KEYWORD:
            passed.append("*" * (parameter.kind is parameter.VAR_POSITIONAL) + value)
    passed += [f"kwargs={{{', '.join(named)}}}"] if named else []
    upgrade = agent.upgrades.advice(main.version)
    return f" Or, to begin at the top, {upgrade} return `hibernate.Restart({', '.join(passed)})`."


def plan_restart(departing: Departing, manifest: Manifest, chunks: ChunkSet) -> Plan:
    """Check the `Restart` that an upgrade returned, or raise `CodeChanged`. This blocks."""
    restart, saved = departing.departure, departing.saved
    assert isinstance(restart, Restart)
    segments = read_all(list(map(chunks.ref, manifest.journal)), at_once=16)
    entries = [entry for content in segments for entry in entries_in(content) if entry.binding]
    signals = [entry.signal for entry in entries if entry.signal]
    if isinstance(saved, Cut):
        boundaries = (row.progress.boundary for _, row in saved.rows() if type(row) is SavedTask)
        signals += [one.signal for one in boundaries if one and one.outcome and one.signal]
    if (signals and not all(entry.signal for entry in entries)) or _holds_signal(saved, manifest, chunks):
        raise CodeChanged(
            "Its upgrade returns a Restart, but it has taken a signal that its saved locals know nothing of. "
            "Let the old code run on until it has saved its stack again."
        )
    refuse_unsafe_restart(manifest, chunks, accept_effects=restart.accept_effects)
    try:
        dump_value(restart, "An argument of the Restart that its upgrade returns")
    except UnsaveableState as error:
        raise CodeChanged(f"{error} Mend the upgrade.") from None
    # The clean-up after a cancel is given up with the old code, but the cancel stands.
    return Plan(restart, signals, manifest.cancels - manifest.winding_down)


def _holds_signal(saved: object, manifest: Manifest, chunks: ChunkSet) -> bool:
    """Tell whether the snapshot was taken between the end of a `receive` and the line after it."""
    if not (isinstance(saved, Snapshot) and saved.outcome):
        return False
    events = read_own_audit_events(chunks, manifest.trail, skip=max(manifest.trail.length - 256, 0))
    ends = [one.event for one in events if one.event in ("signal", "returned", "raised", "waiting")]
    return ends[-1:] == ["signal"]


def restart_agent(copy: WorkingCopy, files: WorkingFiles, plan: Plan, *, by: str | None = None) -> State:
    """Put the agent at the top of its new code. It goes on from there in its next wake."""
    manifest, agent, start = copy.manifest, plan.restart.agent, Start(plan.restart.args, plan.restart.kwargs)
    seed = derive(manifest.seed or copy.stored.key.digest("seed"), "restart")
    copy.save_published()
    copy.snapshots = begin_again(manifest, copy.chunks, agent, start, seed)
    if files.is_used:
        files.note_snapshot(is_restart=True)
    copy.chunks.forget_refs_but(copy.snapshots.uses)
    copy.record_source = lambda: RecordSource(arguments=start.named(agent))
    for name, number in plan.signals:
        manifest.unread[name] = sorted({*manifest.unread.get(name, ()), number})
    manifest.cancels_raised, manifest.winding_down = plan.cancels_seen, plan.cancels_seen < manifest.cancels
    copy.note("restarted", agent=manifest.agent, by=by)
    transitions.forget_failures(manifest)
    return "ready"
