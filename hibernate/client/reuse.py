"""Start an agent with `if_ended="new"`, which reuses the id of one that has ended.

Each dedupe key starts or finds at most one agent. The manifest has the key that began the present one, and
the store has a marker for each other key that has been used.
"""

import contextlib
from typing import Any, Literal, get_args

from hibernate.api.agents import Agent
from hibernate.api.boundaries import check_name
from hibernate.capture.arguments import Start
from hibernate.capture.call_keys import derive
from hibernate.client.repair import repair
from hibernate.control.refusals import EXPORTED_AWAY
from hibernate.control.restart import begin_again
from hibernate.control.start import (
    StartOptions,
    new_manifest,
    queue_of,
    save_arguments,
    source_of_start,
    start_agent,
)
from hibernate.control.unread import present_ending, unread_numbers
from hibernate.errors import BadArgument, WrongState
from hibernate.model.manifest import ENDED, Manifest
from hibernate.storage.backend import Backend
from hibernate.storage.chunk_set import ChunkSet
from hibernate.storage.flush import Flush
from hibernate.storage.parallel import at_once
from hibernate.storage.purge import purge_remains
from hibernate.storage.records.record import Recorder
from hibernate.storage.records.trail import extended
from hibernate.storage.stored_agent import CurrentHead, StoredAgent
from hibernate.store.redis.leasing import Grant

IfEnded = Literal["keep", "new"]


class _Changed(Exception):
    """The agent is no longer as it was when its id was found to be free."""


def check_if_ended(if_ended: IfEnded, id: str | None, dedupe_key: str | None) -> None:
    if if_ended not in get_args(IfEnded):
        raise BadArgument(f'if_ended= must be "keep" or "new", not {if_ended!r:.80}.')
    if if_ended == "new" and (id is None or dedupe_key is None):
        raise BadArgument(
            'if_ended="new" needs id= and dedupe_key=, so that a start which is sent twice starts one agent.'
        )
    if if_ended == "keep" and dedupe_key is not None:
        raise BadArgument(
            'dedupe_key= goes only with if_ended="new". Otherwise the id alone dedupes a start.'
        )


def start_or_reuse(
    backend: Backend, agent: Agent[..., Any] | str, start: Start, options: StartOptions, dedupe_key: str
) -> str:
    """Start an agent unless this key has been used, or the id's agent is still alive. Return the id."""
    id = check_name(options.id or "", "An agent's id")
    stored = backend.agent(backend.keys.ref(id))
    key = backend.keys.naming.digest(ascii(("start", id, check_name(dedupe_key, "A dedupe_key"))))
    options = options._replace(start_key=key)
    while True:
        current = stored.read_head()  # Before the marker, which is written before a head forgets its key.
        if current and (current.manifest.start_key == key or stored.inbox.has_marker(key)):
            break
        if not (current and current.manifest.state in ENDED):
            start_agent(backend, agent, start, options, enqueue=True)
            _mark(stored, key)
            return id
        with contextlib.suppress(_Changed):
            _reuse(backend, stored, current, agent, start, options)
            break
    backend.track(stored.ref)
    return id


def _reuse(
    backend: Backend,
    stored: StoredAgent,
    seen: CurrentHead,
    agent: Agent[..., Any] | str,
    start: Start,
    options: StartOptions,
) -> None:
    unread: list[int] = []

    def prepare(current: CurrentHead) -> Flush:
        old = current.manifest
        if old.state not in ENDED or old.reuses != seen.manifest.reuses:
            raise _Changed
        _refuse_if_unfinished(old)
        new, ending = new_manifest(backend, old.id, agent, options), present_ending(stored, old)
        chunks = ChunkSet(stored, current.head.packs, new.version.lease)
        chunks.count, new.inbox_seen, new.reuses = old.chunk_count, ending.inbox, old.reuses + 1
        new.trail, new.restarts, new.reused_after = old.trail, old.restarts, ending.inbox
        unread[:] = unread_numbers(stored, old, ending.inbox) if ending.unread else []
        source = source_of_start(agent, start, new, options)
        seed = derive(old.seed or stored.key.digest("seed"), "reuse", options.start_key)
        snapshots = begin_again(new, chunks, agent, start, seed)
        save_arguments(new, chunks, agent, start, source, None)
        new.trail = extended(
            new.trail, chunks, new.started_at_ms, "started", unread=ending.unread or None, by=options.by
        )
        if old.start_key:
            _mark(stored, old.start_key)
        parts = chunks, new, snapshots.uses, current, Recorder(chunks, current.head), source
        return Flush(*parts, keep_snapshots=1, now_ms=new.started_at_ms)

    def before_swap(grant: Grant) -> None:
        backend.cache.move_to_queue(grant, queue_of(backend, options))
        at_once(stored.inbox.free_dedupe_key, unread)  # So that the sender can send it to the new agent.

    repair(backend, stored, prepare, before_swap)


def _refuse_if_unfinished(old: Manifest) -> None:
    if old.exported:
        raise WrongState(EXPORTED_AWAY)
    if old.state == "failed":
        raise WrongState("The agent with this id has failed, so the id cannot be reused. Retry it first.")
    if old.parent:
        raise WrongState(
            "The agent with this id is a child, whose parent may ask for its result. Use another id."
        )
    for call in old.all_calls():
        if call.is_unsettled:
            raise WrongState(
                f"The agent with this id ended while `{call.tool}` (key {call.key}) may have been taking "
                "effect, so the id cannot be reused. Use another id."
            )


def _mark(stored: StoredAgent, key: str) -> None:
    stored.inbox.add_marker(key)
    purge_remains(stored)  # It may have been erased meanwhile.
