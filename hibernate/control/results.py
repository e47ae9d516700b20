"""Read what an ended agent returned or raised."""

import contextlib
from collections.abc import Callable

from hibernate.errors import AgentCancelled, AgentFailed, AgentNotFound, CodeChanged, WrongState
from hibernate.model.head import Head
from hibernate.model.manifest import ENDED
from hibernate.model.outcome import Outcome
from hibernate.snapshot.chunks import Content, Ref
from hibernate.snapshot.parcels import open_single
from hibernate.storage.backend import Backend
from hibernate.storage.packs import Packs
from hibernate.storage.stored_agent import StoredAgent


def read_outcome(stored: StoredAgent, head: Head, adopt: Callable[[Ref], Ref] = lambda ref: ref) -> Outcome:
    """Return an ended agent's result or error.

    `adopt` is given the ref of each history and artifact in it, and returns the ref to use instead.
    """
    manifest = head.manifest
    where = f" after {manifest.location}" if manifest.location else ""
    if manifest.state == "cancelled":
        return Outcome(error=AgentCancelled(f"`{manifest.agent}` was cancelled{where}, so it has no result."))
    assert manifest.outcome is not None
    parcel = open_single(Packs(stored, head.packs).ref(manifest.outcome))
    parcel = parcel._replace(refs=tuple(map(adopt, parcel.refs)))
    if manifest.state == "completed":
        return Outcome(*parcel.unwrap())
    failure = AgentFailed(f"`{manifest.agent}` failed{where} with {manifest.reason}")
    with contextlib.suppress(CodeChanged):  # This process need not have the exception's class.
        failure.__cause__ = Outcome(*parcel.unwrap()).error
    return Outcome(error=failure)


def outcome_of_child(backend: Backend, parent: str, id: str) -> Outcome | None:
    """Return a child's outcome for its parent, or None if the child has not ended."""
    stored = backend.agent(backend.keys.ref(id))
    current = stored.read_head()
    if current is None:
        return Outcome(error=AgentNotFound(f"The child {id!r} is no longer in the store."))
    if current.manifest.state in ENDED:
        return read_outcome(stored, current.head, _in_memory)
    if current.manifest.parent != parent:
        return Outcome(
            error=WrongState(
                f"Another agent or a client started {id!r}, so this one will not hear of its end. "
                "Spawn it with an id of its own, or have it send a signal."
            )
        )
    return None


def _in_memory(ref: Ref) -> Ref:
    """Read a child's chunk, and all that it needs, into memory.

    A chunk belongs to one agent, so the parent will save a copy. Reading it only then would block its loop.
    """
    data, children = ref.read()
    return Ref(ref.kind, Content(data, tuple(map(_in_memory, children))))
