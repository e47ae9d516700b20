"""What a soak runs: scripts that plan cases, each an agent and what the world sends it."""

import os
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from hibernate.api.agents import Agent
from hibernate.api.boundaries import Duration, check_name, to_seconds
from hibernate.errors import BadArgument
from hibernate.timing import Window

Action = Literal["start", "signal", "ask", "approve", "deny", "resolve"]


@dataclass(frozen=True)
class Step:
    """One thing that the world sends a case's agent."""

    case: int
    number: int
    seconds: float  # Since the soak began.
    action: Action
    name: Any = None  # The signal's or request's name. For a start, the agent or its name.
    value: Any = None


class Case:
    """One agent's part in a soak. Its methods only plan: each step is sent when its time comes."""

    def __init__(self, number: int, seed: int, span: timedelta) -> None:
        self.number, self.span = number, span
        self.random = random.Random(f"{seed} case {number}")
        # From another generator, so that reading them does not change what `random` gives.
        digits = random.Random(f"{seed} person {number}")
        self.email = f"customer.{digits.getrandbits(32):08x}@example.com"
        self.phone = f"+1 {digits.randrange(201, 990)} 555 {digits.randrange(10_000):04}"
        self._id = f"case-{number}"
        self._seconds = 0.0
        self._steps: list[Step] = []
        self._planted = [self.email, self.phone]
        self._seen: Callable[[Any], Sequence[Any]] | None = None

    def wait(self, duration: Duration) -> None:
        """Let time pass before the next step."""
        self._seconds += to_seconds(duration, "The duration for case.wait()")

    def start(
        self,
        agent: Agent[..., Any] | str,
        /,
        *args: Any,
        kwargs: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> None:
        """Start the case's agent, with the arguments that `Client.start` takes. This is its first step."""
        if self._steps:
            raise BadArgument("A case starts one agent, as its first step. Give another its own script.")
        if not isinstance(agent, Agent | str):
            raise BadArgument(f"case.start() takes an @hibernate.agent or its name, not {agent!r:.80}.")
        self._id = self._id if id is None else check_name(id, "An agent's id")
        self._steps.append(Step(self.number, 0, self._seconds, "start", agent, (args, dict(kwargs or {}))))

    def signal(self, name: str, value: Any = None) -> None:
        """Send the agent a signal."""
        self._add("signal", check_name(name, "A signal's name"), value)

    def ask(self, name: str, value: Any = None) -> None:
        """Send the agent a request, and hold the next steps until it replies."""
        self._add("ask", check_name(name, "A request's name"), value)

    def approve(self) -> None:
        """Approve the next call that asks for approval, as soon as there is one."""
        self._add("approve")

    def deny(self) -> None:
        """Deny the next call that asks for approval, as soon as there is one."""
        self._add("deny")

    def resolve(self, result: Any) -> None:
        """Answer the next `escalate`, as soon as there is one."""
        self._add("resolve", value=result)

    def plant(self, value: str) -> str:
        """Mark another personal value that must never be stored or logged in the clear, and return it."""
        if not isinstance(value, str) or not 8 <= len(value.encode()) <= LONGEST_PLANTED:
            raise BadArgument(
                f"case.plant() takes text of 8 to {LONGEST_PLANTED} bytes: a shorter one turns up by chance."
            )
        self._planted.append(value)
        return value

    def check_signals(self, seen: Callable[[Any], Sequence[Any]]) -> None:
        """Check that the agent receives the signals that were sent, in order.

        `seen(result)` lists the values that it received.
        """
        if not callable(seen):
            raise BadArgument(
                f"case.check_signals() takes a function of the agent's result, not {seen!r:.80}."
            )
        self._seen = seen

    def _add(self, action: Action, name: str | None = None, value: Any = None) -> None:
        if not self._steps:
            raise BadArgument(f"Call case.start() before case.{action}().")
        self._steps.append(Step(self.number, len(self._steps), self._seconds, action, name, value))


LONGEST_PLANTED = 200
Script = Callable[[Case], None]


@dataclass(frozen=True)
class Scenario:
    """The agents that a soak runs, and how it runs them. The cases take the scripts in turn."""

    scripts: Sequence[Script]
    mocks: Mapping[Any, Callable[..., Any]] = field(default_factory=dict, kw_only=True)
    real: Collection[Any] = field(default=(), kw_only=True)  # The effects that may run with no mock.
    modules: Sequence[str] = field(default=(), kw_only=True)  # For workers to import, beside the scenario's.
    deploy: str | Path | None = field(default=None, kw_only=True)  # First on Python's path from half-way.
    nightly: Window | bool = field(default=False, kw_only=True)  # True: from 14 to 22 hours into each day.
    growth: float = field(default=1.5, kw_only=True)  # Of storage and Redis, from the middle to the end.
    may_fail: bool = field(default=False, kw_only=True)  # Otherwise an agent that fails is a violation.

    def __post_init__(self) -> None:
        if not (isinstance(self.scripts, Sequence) and self.scripts and all(map(callable, self.scripts))):
            raise BadArgument("Scenario() takes a list of functions, each of which plans a case.")
        names = self.modules
        if isinstance(names, str) or not (
            isinstance(names, Collection) and all(isinstance(one, str) for one in names)
        ):
            raise BadArgument(f"modules= takes a list of names, as in ['billing'], not {names!r:.80}.")
        if self.deploy is not None and not os.path.isdir(str(self.deploy)):
            raise BadArgument(f"deploy= takes the folder of the new code. No folder is {self.deploy}.")
        if not isinstance(self.nightly, Window | bool):
            raise BadArgument('nightly= takes True, or a window: hibernate.Window("22:00-06:00", "UTC").')
        if not (isinstance(self.growth, int | float) and self.growth >= 1):
            raise BadArgument(f"growth= is a ratio, 1 or more, not {self.growth!r}.")
        if not (isinstance(self.mocks, Mapping) and all(map(callable, self.mocks.values()))):
            raise BadArgument("mocks= maps each tool, or its name, to a function.")
        if isinstance(self.real, str) or not isinstance(self.real, Collection):
            raise BadArgument(f"real= takes a list of tools or their names, not {self.real!r:.80}.")
