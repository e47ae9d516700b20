"""The entry point for code outside agents."""

import builtins
from collections.abc import Mapping
from typing import Any, Self, TypeVar, overload
from zoneinfo import ZoneInfo

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Duration, check_name, check_tags
from hibernate.capture.arguments import Start
from hibernate.client.fleet import Fleet
from hibernate.client.handle import Handle
from hibernate.client.list_row import handle_of
from hibernate.client.listing import Filter, find_refs
from hibernate.client.nightly import DEFAULT_SPREAD_SECONDS, NightlyRule, add_rule, list_rules, remove_rule
from hibernate.control.start import IfExists, StartOptions, start_agent
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import open_backend
from hibernate.timing import Window

T = TypeVar("T")


class Client:
    """Starts and finds agents, using the HIBERNATE_* settings. It is safe to share between threads."""

    def __init__(self) -> None:
        policy()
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
        queue: str | None = ...,
        if_exists: IfExists = ...,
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
        queue: str | None = ...,
        if_exists: IfExists = ...,
    ) -> Handle[Any]: ...
    def start(
        self,
        agent: Agent[..., Any] | str,
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        id: str | None = None,
        tags: Mapping[str, str] | None = None,
        queue: str | None = None,
        if_exists: IfExists = "compare",
    ) -> Handle[Any]:
        """Start an agent on any worker of its queue.

        Starting an id again with equal arguments gives the agent that has it. With other arguments it
        raises `Conflict`, unless `if_exists` is "attach".
        """
        start, options = Start(args, dict(kwargs or {})), StartOptions(id, tags, queue, if_exists=if_exists)
        self._backend.check_pairing()
        return Handle(self._backend, start_agent(self._backend, agent, start, options, enqueue=True))

    def get(self, id: str) -> Handle[Any]:
        """Return the handle of the agent with this id. Raise `AgentNotFound` if there is none."""
        handle: Handle[Any] = Handle(self._backend, check_name(id, "An agent's id"))
        handle.status()
        return handle

    def list(
        self, *, state: str | None = None, agent: str | None = None, tags: Mapping[str, str] | None = None
    ) -> builtins.list[Handle[Any]]:
        """Return the agents that match every filter given, newest first.

        An agent whose head is lost or unreadable is in `needs_attention`, and has its ref as its id.
        """
        name = None if agent is None else check_name(agent, "An agent's name")
        refs = find_refs(self._backend, Filter(state, name, check_tags(tags)))
        return list(Fleet.of(self._backend).map(lambda ref: handle_of(self._backend, ref), refs))

    def add_nightly(
        self,
        hours: str,
        *,
        tz: str | ZoneInfo,
        agent: Agent[..., Any] | str | None = None,
        tags: Mapping[str, str] | None = None,
        spread: Duration = DEFAULT_SPREAD_SECONDS,
    ) -> NightlyRule:
        """Keep matching agents asleep each day in `hours` ("22:00-06:00"), then wake them over `spread`."""
        name = agent.entry.name if isinstance(agent, Agent) else agent
        return add_rule(self._backend, Window(hours, tz), name, tags, spread)

    def list_nightly(self) -> builtins.list[NightlyRule]:
        """Return the installation's nightly rules."""
        return list_rules(self._backend)

    def remove_nightly(self, id: str) -> None:
        """Remove a nightly rule. The agents that only this rule keeps asleep wake at once."""
        remove_rule(self._backend, check_name(id, "A rule's id"))

    def close(self) -> None:
        """Close the connections. The client's handles cannot be used afterwards."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
