"""Create an agent in the store."""

import secrets
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from hibernate.errors import AgentNotFound, BadArgument, WrongState
from hibernate.observing import current_trace
from hibernate.redact.fields import hint_of
from hibernate.redact.tokens import token_ranges
from hibernate.redact.vault import Known
from hibernate.runtime.agents import Agent
from hibernate.runtime.arguments import Start
from hibernate.runtime.backend import Backend
from hibernate.runtime.boundaries import check_name, check_queue, check_tags
from hibernate.runtime.call_keys import derive, new_seed
from hibernate.runtime.privacy import policy, without_dropped
from hibernate.runtime.registry import known_agent
from hibernate.runtime.stack import dump_start
from hibernate.runtime.storage.chunk_set import ChunkSet
from hibernate.runtime.storage.flush import Flush
from hibernate.runtime.storage.record import Recorder
from hibernate.runtime.storage.remains import clear_out
from hibernate.runtime.storage.scene import Scene
from hibernate.runtime.storage.stored_agent import StoredAgent
from hibernate.runtime.versions import versions_of
from hibernate.snapshot.fingerprint import fingerprint
from hibernate.snapshot.manifest import Deed, Manifest, Tombstone, Trail, Version
from hibernate.snapshot.snapshots import Snapshots


class Birth(NamedTuple):
    id: str | None = None
    tags: Mapping[str, str] | None = None
    queue: str | None = None
    parent: StoredAgent | None = None
    detached: bool = False
    known: Known = ()  # Values in its arguments that its parent knows to be personal.
    seed: str = ""  # Of its calls' keys, if its parent has derived one.


def start_agent(
    backend: Backend, agent: Agent[..., Any] | str, start: Start, birth: Birth, *, enqueue: bool
) -> str:
    """Gives the agent's id. If that id exists already, its agent is left as it is."""
    id = str(uuid.uuid4()) if birth.id is None else check_name(birth.id, "An agent's id")
    if not isinstance(agent, Agent | str):
        raise BadArgument(
            f"{getattr(agent, '__name__', agent)!r} is not an agent. Start a function (not a bound method) "
            "whose topmost decorator is @hibernate.agent."
        )
    name = check_name(agent, "An agent's name") if isinstance(agent, str) else agent.entry.name
    stored = backend.agent(backend.keys.ref(id))
    # An agent whose head was lost must not start again from scratch.
    summary = None if birth.id is None else backend.read_or_report(stored.ref)
    if summary is None:
        if birth.id is not None:
            refuse_if_dropped(id)
        now_ms = backend.cache.now_ms()
        manifest = Manifest(
            id=id,
            agent=name,
            module=None if isinstance(agent, str) else agent.entry.module,
            queue=backend.settings.queue if birth.queue is None else check_queue(birth.queue),
            tags=without_dropped(check_tags(birth.tags)),
            parent=birth.parent.ref if birth.parent else None,
            detached=birth.detached,
            seed=birth.seed or _seed(backend, id, name, start),
            started_at_ms=now_ms,
            trace=current_trace(),
            trail=Trail(None, (Deed(now_ms, "started", {}),), 1),
            version=Version(lease=secrets.token_hex(8), number=0),
            snapshot="",
        )
        arguments = _named_arguments(agent, start)
        if isinstance(agent, Agent):
            start, manifest.versions = start.meant_for(agent), versions_of([agent])
        if birth.parent:  # First, so that no child exists which a cancel cannot find.
            birth.parent.add_child(stored.ref)
            if birth.parent.read_summary() is None:  # Its eraser may have listed its children already.
                raise AgentNotFound("This agent has been erased, so it starts no child.")
        if not _create(
            stored,
            manifest,
            start,
            Scene(arguments=arguments, known=[*birth.known, *_ids_in(manifest.tags)]),
        ):
            summary, _ = stored.read_summary_or_tombstone()
    if isinstance(summary, Tombstone):
        raise stays_taken(summary)
    if summary and summary.agent != name and known_agent(summary.agent) is not agent:
        raise WrongState(
            f"This id belongs to a `{summary.agent}` agent, so `{name}` cannot have it. Use another id."
        )
    backend.track(stored.ref, enqueue=enqueue)
    return id


def _seed(backend: Backend, id: str, name: str, start: Start) -> str:
    """If a restored backup lacks the agent, the same start then makes its effects under the same keys."""
    try:
        arguments = fingerprint((start.args, start.kwargs), {})
    except RecursionError:
        return new_seed()
    return derive(backend.keys.subject("the seeds of keys"), id, name, arguments)


def refuse_if_dropped(id: str) -> None:
    if (dropper := policy().new_dropper()) and dropper.text(id) != id:
        raise BadArgument("This id holds a kind that HIBERNATE_REDACT_DROP forbids keeping. Use another.")


def stays_taken(tombstone: Tombstone) -> WrongState:
    fate = "was erased" if tombstone.erased else "ended and has expired"
    return WrongState(f"This id belonged to an agent that {fate}. It stays taken: use another.")


def _ids_in(tags: Mapping[str, str]) -> Known:
    """Whatever they look like, so that a tag is a sure way to be found by `erase --subject`."""
    ids = (value.strip() for name, value in tags.items() if hint_of(name) == "USER_ID")
    return [(id, "USER_ID") for id in ids if id and not token_ranges(id)]


def _named_arguments(agent: Agent[..., Any] | str, start: Start) -> dict[str, Any]:
    if isinstance(agent, str):
        return start.named(None)
    if not agent.entry.holds(agent):
        raise BadArgument(
            f"Another agent named `{agent.entry.name}` was defined after this one. Give each its own name=."
        )
    try:
        return start.named(agent)
    except TypeError as error:
        raise TypeError(f"{agent.entry.name}(): {error}") from None


def _create(stored: StoredAgent, manifest: Manifest, start: Start, scene: Scene) -> bool:
    """False if a racing start created the agent first."""
    snapshots, chunks = Snapshots(), ChunkSet(stored, [], manifest.version.lease)
    manifest.snapshot = snapshots.save(
        chunks, dump_start(snapshots, start, manifest.agent, scene.arguments or {})
    )
    stored.create_key()
    recorder, now_ms = Recorder(chunks, None), manifest.started_at_ms
    if Flush(chunks, manifest, snapshots.uses, None, recorder, scene, keep_snapshots=1, now_ms=now_ms).run():
        return True
    if winner := stored.read_head():
        chunks.packs.sweep(winner.head.generation, winner.head.packs)
    else:
        clear_out(stored)
    return False
