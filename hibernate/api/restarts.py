"""Begin an agent again at the top of today's code: from inside it, or from an upgrade."""

import inspect
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Boundary, Request
from hibernate.errors import BadArgument
from hibernate.frames.upgrades import Departure


class Restart(Departure):
    """What an upgrade returns to move a sleeper to the top of `agent`, with these arguments.

    If the sleeper has made effects since it began, it stops instead, unless `accept_effects` is set.
    """

    def __init__(
        self,
        agent: Agent[..., Any],
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        accept_effects: bool = False,
    ) -> None:
        if not (isinstance(agent, Agent) and agent.entry.holds(agent)):
            raise BadArgument(f"A restart takes a function under @hibernate.agent, not {agent!r:.80}.")
        self.agent, self.args, self.kwargs = agent, args, dict(kwargs or {})
        self.accept_effects = accept_effects
        try:
            inspect.signature(agent).bind(*self.args, **self.kwargs)
        except TypeError as error:
            raise TypeError(f"{agent.entry.name}(): {error}") from None


class Restarting(BaseException):
    """Raised by `restart` to leave the agent's blocks, as a `return` would."""

    def __init__(self, restart: Restart) -> None:
        super().__init__()
        self.restart = restart


@dataclass
class RestartRequest(Request):
    """A request to begin again."""

    restart: Restart

    @property
    def name(self) -> str:
        return "restart"


def restart(
    agent: Agent[..., Any], /, *args: Any, kwargs: Mapping[str, Any] | None = None
) -> Coroutine[Any, Any, NoReturn]:
    """Begin again at the top of `agent`, with the same id, inbox, published values and children.

    Clean-up runs and other tasks are cancelled, as after a `return`. It raises `WrongState` while an effect
    is under way or unsettled, and in any task but the main one.
    """
    return Boundary(RestartRequest(Restart(agent, *args, kwargs=kwargs)))


def restart_in(error: BaseException | None) -> Restart | None:
    """Return the restart that this exception stands for. A `TaskGroup` puts it in a group of its own."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error.restart if isinstance(error, Restarting) else None
