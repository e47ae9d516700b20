"""The entry point for code outside agents."""

import builtins
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Self, TypedDict, TypeVar, TypeVarTuple, Unpack, overload
from zoneinfo import ZoneInfo

from hibernate.api.agents import Agent
from hibernate.api.approvals import ApprovalRequest
from hibernate.api.boundaries import Duration, check_name, check_tags
from hibernate.capture.arguments import Start
from hibernate.client.approvals import list_approvals
from hibernate.client.fleet import Fleet
from hibernate.client.handle import Handle
from hibernate.client.list_row import handle_of
from hibernate.client.listing import Filter, find_refs
from hibernate.client.nightly import DEFAULT_SPREAD_SECONDS, NightlyRule, add_rule, list_rules, remove_rule
from hibernate.client.reuse import IfEnded, check_if_ended, start_or_reuse
from hibernate.client.schedules import Schedule, Timing, change_schedule, define_schedule, list_schedules
from hibernate.control.schedule import Overlap
from hibernate.control.start import IfExists, StartOptions, start_agent
from hibernate.errors import BadArgument
from hibernate.snapshot.redaction_policy import policy
from hibernate.storage.backend import Backend, open_backend
from hibernate.timing import Window

T = TypeVar("T")
Ts = TypeVarTuple("Ts")  # An agent's positional arguments, which type checkers compare with those given.


class StartKeywords(TypedDict, total=False):
    id: str | None
    tags: Mapping[str, str] | None
    queue: str | None
    if_exists: IfExists
    if_ended: IfEnded
    dedupe_key: str | None


def start_on(
    backend: Backend,
    agent: Any,
    start: Start,
    options: StartOptions,
    if_ended: IfEnded,
    dedupe_key: str | None,
) -> Handle[Any]:
    """Start an agent as `Client.start` does."""
    check_if_ended(if_ended, options.id, dedupe_key)
    backend.check_pairing()
    if dedupe_key is not None:
        return Handle(backend, start_or_reuse(backend, agent, start, options, dedupe_key))
    return Handle(backend, start_agent(backend, agent, start, options, enqueue=True))


class Client:
    """Starts and finds agents, using the HIBERNATE_* settings. It is safe to share between threads."""

    def __init__(self) -> None:
        policy()
        self._backend = open_backend()

    @overload
    def start(
        self,
        agent: Callable[[*Ts], Coroutine[Any, Any, T]],
        /,
        *args: *Ts,
        kwargs: None = ...,
        **options: Unpack[StartKeywords],
    ) -> Handle[T]: ...
    @overload
    def start(
        self, agent: Agent[..., T], /, *args: Any, kwargs: Mapping[str, Any], **options: Unpack[StartKeywords]
    ) -> Handle[T]: ...
    @overload
    def start(
        self,
        agent: str,
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = ...,
        **options: Unpack[StartKeywords],
    ) -> Handle[Any]: ...
    def start(  # type: ignore[misc]
        self,
        agent: Any,
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        id: str | None = None,
        tags: Mapping[str, str] | None = None,
        queue: str | None = None,
        if_exists: IfExists = "compare",
        if_ended: IfEnded = "keep",
        dedupe_key: str | None = None,
    ) -> Handle[Any]:
        """Start an agent on any worker of its queue.

        Starting an id again with equal arguments gives the agent that has it. With other arguments it
        raises `Conflict`, unless `if_exists` is "attach". With `if_ended="new"`, the id of an agent that has
        ended starts another, once for each `dedupe_key`.
        """
        start, options = Start(args, dict(kwargs or {})), StartOptions(id, tags, queue, if_exists=if_exists)
        return start_on(self._backend, agent, start, options, if_ended, dedupe_key)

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

    def approvals(self, limit: int | None = 100) -> builtins.list[ApprovalRequest]:
        """Return the oldest calls that wait for approval, across all agents. `limit=None` returns all."""
        if not (limit is None or (type(limit) is int and limit > 0)):
            raise BadArgument(f"limit= must be a whole number from 1 up, or None, not {limit!r:.80}.")
        return list(list_approvals(self._backend, limit))

    def schedule(
        self,
        id: str,
        agent: Agent[..., Any] | str,
        /,
        *args: Any,
        cron: str,
        tz: str | ZoneInfo = "UTC",
        overlap: Overlap = "skip",
        catch_up: Duration | None = None,
        kwargs: Mapping[str, Any] | None = None,
        tags: Mapping[str, str] | None = None,
        queue: str | None = None,
    ) -> Schedule:
        """Start an agent at each firing of `cron`. Calling this again with the same id replaces the schedule.

        `overlap` says what a firing does while the last one's agent has not ended. A firing that is later
        than `catch_up` is skipped.
        """
        self._backend.check_pairing()
        start, timing = Start(args, dict(kwargs or {})), Timing(cron, tz, overlap, catch_up)
        return define_schedule(self._backend, id, agent, start, timing, StartOptions(None, tags, queue))

    def schedules(self) -> builtins.list[Schedule]:
        """Return every schedule, with its next and last firings and those that were skipped."""
        return list_schedules(self._backend)

    def pause_schedule(self, id: str) -> None:
        """Let a schedule fire no more until `resume_schedule`."""
        change_schedule(self._backend, id, "pause")

    def resume_schedule(self, id: str) -> None:
        """Let a paused schedule fire again, from now on."""
        change_schedule(self._backend, id, "resume")

    def trigger_schedule(self, id: str) -> None:
        """Add one firing now, even if the schedule is paused."""
        change_schedule(self._backend, id, "trigger")

    def remove_schedule(self, id: str) -> None:
        """Remove a schedule. The agents that it has started go on."""
        change_schedule(self._backend, id, "remove")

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
