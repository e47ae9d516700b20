"""Create an agent in the store, or find the one that an equal start has created."""

import contextlib
import secrets
import uuid
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, get_args

from hibernate.api.agents import Agent
from hibernate.api.boundaries import check_name, check_queue, check_tags
from hibernate.api.registry import known_agent
from hibernate.capture.arguments import Start
from hibernate.capture.format_1_arguments import recover_arguments
from hibernate.capture.stack import dump_start
from hibernate.capture.start_arguments import (
    Arguments,
    difference,
    digest_arguments,
    parameters_of,
    positional_names,
)
from hibernate.capture.versions import versions_of
from hibernate.errors import AgentNotFound, BadArgument, CodeChanged, Conflict, CorruptState, WrongState
from hibernate.model.audit import AuditEvent, Trail
from hibernate.model.head import Tombstone
from hibernate.model.manifest import Manifest, Version
from hibernate.observing import current_trace
from hibernate.redact.annotations import marked
from hibernate.redact.field_names import hint_of
from hibernate.redact.tokens import token_ranges
from hibernate.redact.vault import Known
from hibernate.snapshot.redaction_policy import policy, without_dropped
from hibernate.snapshot.snapshots import Snapshots
from hibernate.storage.backend import Backend
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.flush import Flush
from hibernate.storage.packs import Packs
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.record import Recorder
from hibernate.storage.records.source import RecordSource
from hibernate.storage.stored_agent import StoredAgent

IfExists = Literal["compare", "attach"]
_ATTACH = 'Use another id, or pass if_exists="attach" (--if-exists attach) to get that agent as it is.'


class StartOptions(NamedTuple):
    """How an agent is to be started, apart from its arguments."""

    id: str | None = None
    tags: Mapping[str, str] | None = None
    queue: str | None = None
    parent: StoredAgent | None = None
    detached: bool = False
    known: Known = ()  # Values in its arguments that its parent knows to be personal.
    seed: str = ""  # The seed of its calls' keys, if its parent has derived one.
    if_exists: IfExists = "compare"
    spawn_key: str | None = None  # The idempotency key of the call that spawns it.
    start_key: str = ""  # A digest of its dedupe key.
    by: str | None = None  # For the audit trail.


def check_if_exists(given: IfExists) -> IfExists:
    if given not in get_args(IfExists):
        raise BadArgument(f'if_exists= must be "compare" or "attach", not {given!r:.80}.')
    return given


def start_agent(
    backend: Backend, agent: Agent[..., Any] | str, start: Start, options: StartOptions, *, enqueue: bool
) -> str:
    """Return the agent's id. If that id exists already, its agent is left as it is."""
    check_if_exists(options.if_exists)
    id = str(uuid.uuid4()) if options.id is None else check_name(options.id, "An agent's id")
    name = name_of(agent)
    stored = backend.agent(backend.keys.ref(id))
    # An agent whose head was lost must not start again from scratch.
    summary = None if options.id is None else backend.read_or_report(stored.ref)
    if summary is None:
        if options.id is not None:
            refuse_if_dropped(id)
        manifest = new_manifest(backend, id, agent, options)
        source = source_of_start(agent, start, manifest, options)
        if isinstance(agent, Agent):
            start, manifest.versions = start.meant_for(agent), versions_of([agent])
        if options.parent:  # First, so that no child exists which a cancel cannot find.
            options.parent.add_child(stored.ref)
            # An erasure of the parent may have listed its children already.
            if options.parent.read_summary() is None:
                raise AgentNotFound("This agent has been erased, so it cannot start a child.")
        if not _create(stored, manifest, agent, start, source, options.spawn_key):
            summary, _ = stored.read_summary_or_tombstone()
    if isinstance(summary, Tombstone):
        raise id_taken_error(summary)
    if (
        summary
        and name not in (summary.agent, summary.started_as)
        and known_agent(summary.agent) is not agent
    ):
        raise Conflict(
            f"This id belongs to a `{summary.agent}` agent, so `{name}` cannot have it. Use another id."
        )
    if summary and options.if_exists == "compare":
        _refuse_other_arguments(stored, id, agent, start, options.spawn_key)
    backend.track(stored.ref, enqueue=enqueue)
    return id


def name_of(agent: Agent[..., Any] | str) -> str:
    """Return the name of the agent to start, or raise `BadArgument`."""
    if not isinstance(agent, Agent | str):
        raise BadArgument(
            f"{getattr(agent, '__name__', agent)!r} is not an agent. Start a function (not a bound method) "
            "whose topmost decorator is @hibernate.agent."
        )
    return check_name(agent, "An agent's name") if isinstance(agent, str) else agent.entry.name


def queue_of(backend: Backend, options: StartOptions) -> str:
    return backend.settings.queue if options.queue is None else check_queue(options.queue)


def new_manifest(backend: Backend, id: str, agent: Agent[..., Any] | str, options: StartOptions) -> Manifest:
    """Return the manifest of an agent that starts now, with no snapshot yet."""
    now_ms = backend.cache.now_ms()
    return Manifest(
        id=id,
        agent=name_of(agent),
        module=None if isinstance(agent, str) else agent.entry.module,
        queue=queue_of(backend, options),
        tags=without_dropped(check_tags(options.tags)),
        parent=options.parent.ref if options.parent else None,
        detached=options.detached,
        seed=options.seed,
        start_key=options.start_key,
        started_at_ms=now_ms,
        trace=current_trace(),
        trail=Trail(None, (AuditEvent(now_ms, "started", {"by": options.by} if options.by else {}),), 1),
        version=Version(lease=secrets.token_hex(8), number=0),
        snapshot="",
    )


def source_of_start(
    agent: Agent[..., Any] | str, start: Start, manifest: Manifest, options: StartOptions
) -> RecordSource:
    """Return what a new agent's first record shows, or raise if the agent does not take these arguments."""
    known = [*options.known, *_ids_in(manifest.tags)]
    return RecordSource(arguments=named_arguments(agent, start), known=known)


def save_arguments(
    manifest: Manifest,
    chunks: ChunkSet,
    agent: Agent[..., Any] | str,
    start: Start,
    source: RecordSource,
    spawn_key: str | None,
) -> None:
    """Keep the digests with which a later start is compared, and derive the seed if there is none."""
    parameters = parameters_of(agent) if isinstance(agent, Agent) else None
    arguments = digest_arguments(start, source.arguments or {}, positional_names(parameters))
    arguments.parameters, arguments.spawn_key = parameters, spawn_key
    manifest.arguments = arguments.save(chunks)
    if parameters is not None:
        manifest.seed = manifest.seed or arguments.seed(chunks.stored.keys, manifest)


def _refuse_other_arguments(
    stored: StoredAgent, id: str, agent: Agent[..., Any] | str, start: Start, spawn_key: str | None
) -> None:
    """Raise `Conflict` unless the existing agent was started with the same arguments."""
    if id == spawn_key:
        return
    function = None
    with contextlib.suppress(CodeChanged):  # Several agents in this process have that name.
        function = agent if isinstance(agent, Agent) else known_agent(agent)
    first = _first_arguments(stored, function)
    if first is None:
        raise Conflict(
            f"The agent with the id {id!r:.80} was started by an earlier version of hibernate, and its "
            f"arguments are no longer stored, so they cannot be compared with these. {_ATTACH}"
        )
    if spawn_key and first.spawn_key == spawn_key:  # This very call started it, and a crash cut the call off.
        return
    # For a start by name, what is stored is surer than a namesake in this process.
    parameters = parameters_of(function) if function and (function is agent or not first.parameters) else None
    names = positional_names(parameters or first.parameters)
    named = dict(zip(names, start.args, strict=False)) | start.kwargs
    ways = [((marked(function, named) if function else named) | start.named(None), names)]
    if policy().dropped:  # A value may be dropped by its name, which the first start may have lacked.
        ways.append((start.named(None), []))
    for seen, places in ways:
        later = digest_arguments(start, seen, places).model_copy(update={"parameters": parameters})
        if (found := difference(first, later)) is None:
            return
    raise Conflict(f"The agent with the id {id!r:.80} was started with {found}. {_ATTACH}")


def _first_arguments(stored: StoredAgent, agent: Agent[..., Any] | None) -> Arguments | None:
    """Return the digests of the arguments that the agent was started with, or None if they are lost."""
    while current := stored.read_head():
        try:
            if (name := current.manifest.arguments) is None:
                return recover_arguments(stored, current.head, agent)
            return Arguments.from_bytes(bytes(Packs(stored, current.head.packs).read([name])[0].data))
        except CorruptState:  # A flush may have moved what this was reading.
            if stored.read_summary_or_tombstone()[1] == current.etag:
                raise
    found, _ = stored.read_summary_or_tombstone()
    raise id_taken_error(found) if isinstance(found, Tombstone) else stored.gone("head")


def refuse_if_dropped(id: str) -> None:
    """Raise `BadArgument` if an id contains a value that the redaction rules drop."""
    if (dropper := policy().new_dropper()) and dropper.text(id) != id:
        raise BadArgument(
            "This id contains a kind of value that HIBERNATE_REDACT_DROP forbids keeping. Use another id."
        )


def id_taken_error(tombstone: Tombstone) -> WrongState:
    """Return the error for an id whose agent has expired or been erased."""
    fate = "was erased" if tombstone.erased else "ended and has expired"
    return WrongState(f"This id belonged to an agent that {fate}. It stays taken: use another.")


def _ids_in(tags: Mapping[str, str]) -> Known:
    """Return the values of the tags whose names suggest a user's id.

    They count whatever they look like, so that a tag is a sure way to be found by `erase --subject`.
    """
    ids = (value.strip() for name, value in tags.items() if hint_of(name) == "USER_ID")
    return [(id, "USER_ID") for id in ids if id and not token_ranges(id)]


def named_arguments(agent: Agent[..., Any] | str, start: Start) -> dict[str, Any]:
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


def _create(
    stored: StoredAgent,
    manifest: Manifest,
    agent: Agent[..., Any] | str,
    start: Start,
    source: RecordSource,
    spawn_key: str | None,
) -> bool:
    """Write a new agent's key and first head. Return False if a racing start created the agent first."""
    snapshots, chunks = Snapshots(), ChunkSet(stored, [], manifest.version.lease)
    manifest.snapshot = snapshots.save(
        chunks, dump_start(snapshots, start, manifest.agent, source.arguments or {})
    )
    save_arguments(manifest, chunks, agent, start, source, spawn_key)
    stored.create_key()
    recorder, now_ms = Recorder(chunks, None), manifest.started_at_ms
    if Flush(chunks, manifest, snapshots.uses, None, recorder, source, keep_snapshots=1, now_ms=now_ms).run():
        return True
    if winner := stored.read_head():
        chunks.packs.sweep(winner.head.generation, winner.head.packs)
    else:
        purge_remains(stored)
    return False
