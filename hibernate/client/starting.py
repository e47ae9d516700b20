"""Create an agent in the store."""

import inspect
import secrets
import uuid
from collections.abc import Mapping
from typing import Any

from hibernate.errors import BadArgument, WrongState
from hibernate.runtime.agents import Agent
from hibernate.runtime.backend import Backend
from hibernate.runtime.boundaries import check_name
from hibernate.runtime.record import Recorder
from hibernate.runtime.stack import Start, dump_value
from hibernate.runtime.stored_agent import StoredAgent, chunk_name
from hibernate.snapshot.manifest import Manifest, Version
from hibernate.snapshot.pickling import CannotSave, dumps


def start_agent(
    backend: Backend,
    agent: Agent[..., Any] | str,
    start: Start,
    id: str | None,
    tags: Mapping[str, str] | None,
    *,
    enqueue: bool,
) -> str:
    """Gives the agent's id. If that id exists already, its agent is left as it is."""
    id = str(uuid.uuid4()) if id is None else check_name(id, "An agent's id")
    if not isinstance(agent, Agent | str):
        raise BadArgument(
            f"{getattr(agent, '__name__', agent)!r} is not an agent. Start a function (not a bound method) "
            "whose topmost decorator is @hibernate.agent."
        )
    name = check_name(agent, "An agent's name") if isinstance(agent, str) else agent.entry.name
    stored = backend.agent(backend.keys.ref(id))
    summary = stored.read_summary()
    if summary is None:
        manifest = Manifest(
            id=id,
            agent=name,
            module=None if isinstance(agent, str) else agent.entry.module,
            queue=backend.settings.queue,
            tags={
                check_name(key, "A tag"): check_name(value, "A tag's value")
                for key, value in (tags or {}).items()
            },
            version=Version(lease=secrets.token_hex(8), number=0),
            snapshot="",
        )
        if not _create(stored, manifest, start, _named_arguments(agent, start)):
            summary = stored.read_summary()
    if summary and summary.agent != name:
        raise WrongState(
            f"This id belongs to a `{summary.agent}` agent, so `{name}` cannot have it. Use another id."
        )
    backend.track(stored.ref, enqueue=enqueue)
    return id


def _named_arguments(agent: Agent[..., Any] | str, start: Start) -> dict[str, Any]:
    if isinstance(agent, str):
        return {f"argument {number}": value for number, value in enumerate(start.args, 1)} | start.kwargs
    if not agent.entry.holds(agent):
        raise BadArgument(
            f"Another agent named `{agent.entry.name}` was defined after this one. Give each its own name=."
        )
    try:
        return inspect.signature(agent).bind(*start.args, **start.kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{agent.entry.name}(): {error}") from None


def _create(stored: StoredAgent, manifest: Manifest, start: Start, arguments: dict[str, Any]) -> bool:
    """False if a racing start created the agent first."""
    try:
        snapshot = dumps(start)
    except CannotSave:
        for name, value in arguments.items():
            dump_value(value, f"The argument `{name}` of `{manifest.agent}`")
        raise
    stored.create_key()
    chunks: dict[str, bytes] = {}

    def add(kind: str, data: bytes) -> str:
        name = chunk_name(kind)
        chunks[name] = stored.seal(name, data)
        return name

    manifest.snapshot = add("snapshot", snapshot)
    recorder = Recorder(None)
    recorder.write(manifest, add, arguments=arguments)
    return stored.write(stored.prepare_flush(manifest, chunks, None, recorder.redact)) is not None
