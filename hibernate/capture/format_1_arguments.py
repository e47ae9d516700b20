"""Find what an agent of format 1 was started with, as far as its retained snapshots still show."""

import dis
from collections.abc import Hashable
from types import CodeType
from typing import Any

from hibernate.api.agents import Agent
from hibernate.capture.arguments import Start
from hibernate.capture.stack import Snapshot
from hibernate.capture.start_arguments import Arguments, Parameter, digest_arguments, parameters_of
from hibernate.errors import CodeChanged
from hibernate.frames import values_in
from hibernate.model.head import Head
from hibernate.model.manifest import Manifest
from hibernate.snapshot.snapshots import Snapshots
from hibernate.storage.packs import Packs
from hibernate.storage.stored_agent import StoredAgent

_IMMUTABLE_MODULES = ("builtins", "datetime", "decimal", "fractions", "uuid")


def recover_arguments(stored: StoredAgent, head: Head, agent: Agent[..., Any] | None) -> Arguments | None:
    """Return the digests of the arguments, or None if nothing stored proves what they were. It blocks."""
    state = _oldest_state(stored, head)
    parameters = None if agent is None else parameters_of(agent)
    if isinstance(state, Start):
        defaults = {one.name: one.default for one in parameters or ()}
        if state.layout:
            parameters = [Parameter(name, kind, defaults.get(name)) for name, kind in state.layout]
        return digest_arguments(state, state.named(None)).model_copy(update={"parameters": parameters})
    if parameters == []:
        return Arguments(args=[], kwargs={}, parameters=[])
    if agent is None or parameters is None or state is None or state.frames[0].version != agent.version:
        return None
    # A parameter still holds its argument if the code never assigns to it, and the value cannot change.
    values, names = values_in(state.frames[0].locals), {one.name for one in parameters}
    if names & _assigned_in(agent.__wrapped__.__code__) or not names <= values.keys():
        return None
    if not all(_is_immutable(values[name]) for name in names):
        return None
    start = Start((), {name: values[name] for name in names})
    return digest_arguments(start, start.kwargs).model_copy(update={"parameters": parameters})


def _oldest_state(stored: StoredAgent, head: Head) -> Start | Snapshot | None:
    """Load the oldest retained snapshot, or return None if this process cannot."""
    packs, snapshots = Packs(stored, head.packs), Snapshots()
    (root,) = packs.read([head.retained[0].root])
    saved = snapshots.read(packs, Manifest.from_bytes(bytes(root.data)).snapshot)
    if saved.needs.shared:  # Only a worker opens resources.
        return None
    try:
        state: Start | Snapshot = snapshots.load(packs, saved, snapshots.read_values(packs, saved), {})
    except CodeChanged:
        return None
    return state


def _assigned_in(code: CodeType) -> set[str]:
    """Return the variables that the code, or any function nested in it, assigns or deletes."""
    names = set[str]()
    for one in dis.get_instructions(code):
        if one.opname.startswith(("STORE_FAST", "STORE_DEREF", "DELETE_FAST", "DELETE_DEREF")):
            both = one.argval if isinstance(one.argval, tuple) else (one.argval,)
            names.update(both[:1] if one.opname.endswith("LOAD_FAST") else both)
    return names.union(*(_assigned_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    return (
        isinstance(value, Hashable) and type(value).__module__ in _IMMUTABLE_MODULES and not callable(value)
    )
