"""Put an agent that exists back at the top of its code, and list the effects that it may then repeat."""

from typing import Any

from hibernate.api.agents import Agent
from hibernate.capture.arguments import Start
from hibernate.capture.stack import dump_start
from hibernate.capture.versions import versions_of
from hibernate.errors import CodeChanged
from hibernate.model.manifest import Manifest
from hibernate.snapshot.snapshots import Snapshots
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.records.effects import effects_in
from hibernate.storage.records.trail import read_own_audit_events

# These fields say how far the agent's code has come. A restart keeps the others, such as the inbox.
_FORGOTTEN = (
    *("snapshot", "journal", "journal_cause", "journal_names", "versions", "location", "timer_ms"),
    *("calls", "waits", "raised", "again", "call_counts", "settled_unseen", "doubted_run", "same_runs"),
    *("spans_sent", "milestones", "slept", "interrupted"),
)
_CANNOT_REPEAT = ("request.reply",)  # A request takes only one reply.


def begin_again(
    manifest: Manifest, chunks: ChunkSet, agent: Agent[..., Any] | str, start: Start, seed: str
) -> Snapshots:
    """Replace all that the agent has of its code by this start, and return the new line of snapshots.

    If it raises `UnsaveableState`, nothing has changed. The next flush drops every older checkpoint.
    """
    name, snapshots = agent if isinstance(agent, str) else agent.entry.name, Snapshots()
    named = start.named(None if isinstance(agent, str) else agent)
    draft = dump_start(snapshots, start if isinstance(agent, str) else start.meant_for(agent), name, named)
    blank = Manifest(id="", agent="", module=None, queue="", tags={}, version=manifest.version, snapshot="")
    for field in _FORGOTTEN:
        setattr(manifest, field, getattr(blank, field))
    manifest.snapshot, manifest.seed = snapshots.save(chunks, draft), seed
    manifest.restarts, manifest.restarted_after = manifest.restarts + 1, manifest.trail.length
    if name != manifest.agent:
        manifest.agent, manifest.started_as = name, manifest.started_as or manifest.agent
    if not isinstance(agent, str):
        manifest.module, manifest.versions = agent.entry.module, versions_of([agent])
    return snapshots


def refuse_unsafe_restart(manifest: Manifest, chunks: ChunkSet, *, accept_effects: bool) -> None:
    """Raise `CodeChanged` if an upgrade's `Restart` would lose track of an effect, or could repeat one."""
    for call in manifest.pending_calls():
        if call.is_unsettled and not call.resolution:
            raise CodeChanged(
                f"Its upgrade returns a Restart, but `{call.tool}` may be taking effect, or its outcome is "
                "unknown. Let the old code finish that call, or resolve it."
            )
    if accept_effects:
        return
    events = read_own_audit_events(chunks, manifest.trail, skip=manifest.restarted_after)
    tools = {one.tool for one in effects_in(events)}.difference(_CANNOT_REPEAT)
    if tools:  # Counts are left out, so that `hibernate check` shows such agents together.
        raise CodeChanged(
            f"Its upgrade returns a Restart, and it has made effects that starting at the top could repeat: "
            f"`{'`, `'.join(sorted(tools))}`. If the new code will not, pass accept_effects=True."
        )
