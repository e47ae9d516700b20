"""The entry point for code outside agents."""

import builtins
from collections.abc import Mapping
from typing import Any, Self, TypeVar, overload

from hibernate.client.handle import Handle
from hibernate.client.starting import start_agent
from hibernate.runtime.agents import Agent
from hibernate.runtime.backend import open_backend
from hibernate.runtime.boundaries import check_name
from hibernate.runtime.stack import Start
from hibernate.runtime.storage.stored_agent import agent_refs

T = TypeVar("T")


class Client:
    """Connects with the HIBERNATE_* settings. Safe to share between threads."""

    def __init__(self) -> None:
        self._backend = open_backend()

    @overload
    def start(
        self,
        agent: Agent[..., T],
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = ...,
        id: str | None = ...,
        tags: Mapping[str, str] | None = ...,
    ) -> Handle[T]: ...
    @overload
    def start(
        self,
        agent: str,
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = ...,
        id: str | None = ...,
        tags: Mapping[str, str] | None = ...,
    ) -> Handle[Any]: ...
    def start(
        self,
        agent: Agent[..., Any] | str,
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        id: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> Handle[Any]:
        """Start an agent on any worker. Starting an id again gives the agent that has it."""
        start = Start(args, dict(kwargs or {}))
        return Handle(self._backend, start_agent(self._backend, agent, start, id, tags, enqueue=True))

    def get(self, id: str) -> Handle[Any]:
        """Raises `AgentNotFound` if there is none."""
        handle: Handle[Any] = Handle(self._backend, check_name(id, "An agent's id"))
        handle.status()
        return handle

    def list(
        self, *, state: str | None = None, agent: str | None = None, tags: Mapping[str, str] | None = None
    ) -> builtins.list[Handle[Any]]:
        """The agents that match every filter given. Reads each agent's head."""
        heads = (self._backend.agent(ref).read_head() for ref in agent_refs(self._backend.store))
        handles: builtins.list[Handle[Any]] = [
            Handle(self._backend, head.manifest.id)
            for head in heads
            if head
            and agent in (None, head.manifest.agent)
            and (tags or {}).items() <= head.manifest.tags.items()
        ]
        return [handle for handle in handles if state is None or handle.status().state == state]

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
