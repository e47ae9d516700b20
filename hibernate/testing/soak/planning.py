"""Find the scenario that a soak names, and plan its cases from the seed."""

import contextlib
import functools
import importlib
import inspect
import pkgutil
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from hibernate.api.agents import Agent
from hibernate.api.registry import check_agents, known_agent
from hibernate.api.tools import Tool
from hibernate.errors import BadArgument, HibernateError
from hibernate.testing.environment import Environment
from hibernate.testing.interception import find_tool
from hibernate.testing.soak.options import OVERTIME_MS, Options
from hibernate.testing.soak.scenario import Case, Scenario

_MOST_STEPS = 1_000_000


@contextlib.contextmanager
def without_servers() -> Iterator[None]:
    """Keep a client that a scenario makes, as it is imported or plans, from reaching the user's servers."""
    with Environment():
        yield


def find_scenario(name: str) -> Scenario:
    """Return the scenario that `module:name` stands for.

    The name is that of a scenario, of one script, or of an agent that takes no arguments.
    """
    module, _, path = name.partition(":")
    try:
        found = pkgutil.resolve_name(name)
    except AttributeError as error:
        if error.name != path.rpartition(".")[2]:
            raise
        raise BadArgument(f"--scenario finds no {path!r} in {module!r}. Check the spelling.") from None
    if isinstance(found, Scenario):
        return found
    if isinstance(found, Agent):
        if not _takes(found):
            raise BadArgument(
                f"The agent `{path}` needs arguments. Name a function that gives them instead: "
                f"def script(case): case.start({path}, ...)."
            )
        return Scenario([lambda case: case.start(found), functools.partial(_start_later, found)])
    if isinstance(found, Tool) or not callable(found) or not _takes(found, "case"):
        raise BadArgument(f"--scenario needs a Scenario or a function of one case, and {name} is neither.")
    return Scenario([found])


def plan_cases(scenario: Scenario, options: Options) -> list[Case]:
    """Run the scenario's scripts, and return a case for each agent. Raise `BadArgument` for a bad plan."""
    for module in scenario.modules:
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise BadArgument(
                f"Scenario(modules=) names {module!r:.80}, which cannot be imported: {error!r:.300}."
            ) from None
    # A name in `real` may be that of a framework's tool, or of one that an agent defines as it runs.
    for tool in (*scenario.mocks, *(one for one in scenario.real if not isinstance(one, str))):
        find_tool(tool)
    cases, steps = [], 0
    for number in range(options.agents):
        case = Case(number, options.seed, timedelta(days=options.days))
        _run_script(scenario.scripts[number % len(scenario.scripts)], case)
        if (seconds := case._steps[0].seconds) * 1000 >= options.span_ms + OVERTIME_MS:
            raise BadArgument(
                f"Case {number} would start on day {seconds / 86_400:,.1f}, after the soak has ended. "
                "Give more --days, or wait for a share of case.span."
            )
        cases.append(case)
        if (steps := steps + len(case._steps)) > _MOST_STEPS:
            raise BadArgument(f"The scenario plans over {_MOST_STEPS:,} steps. Use fewer agents or days.")
    (id, count), *_ = Counter(case._id for case in cases).most_common(1)
    if count > 1:
        raise BadArgument(f"{count} cases have the id {id!r:.80}. Put case.number in it.")
    return cases


def _start_later(agent: Agent[..., Any], case: Case) -> None:
    """Start the agent at a random time. Short ones that all began at once would meet no fault."""
    case.wait(case.random.random() * case.span)
    case.start(agent)


def _run_script(script: Any, case: Case) -> None:
    """Have a script plan its case, and check that the case's agent can be started."""
    name = getattr(script, "__name__", "script")
    if isinstance(script, Agent):
        raise BadArgument(f"`{name}` is an agent, not a script. Write: lambda case: case.start({name}, ...).")
    if inspect.iscoroutinefunction(script):
        raise BadArgument(f"`{name}` only plans its case, so make it a plain def.")
    try:
        script(case)
    except HibernateError:
        raise
    except (Exception, SystemExit) as error:
        raise BadArgument(f"`{name}` raised {error!r:.300} while it planned case {case.number}.") from error
    if not case._steps:
        raise BadArgument(f"`{name}` starts no agent. Call case.start() in it.")
    wanted, (args, kwargs) = case._steps[0].name, case._steps[0].value
    if not (agent := known_agent(wanted) if isinstance(wanted, str) else wanted):
        raise BadArgument(
            f"`{name}` starts {wanted!r:.80}, and the agents are: {', '.join(check_agents()) or 'none'}. "
            "Import its module, or name that in Scenario(modules=)."
        )
    try:
        inspect.signature(agent).bind(*args, **kwargs)
    except TypeError as error:
        raise BadArgument(
            f"`{name}` starts `{agent.entry.name}` with the wrong arguments: {error}."
        ) from None


def _takes(function: Any, *args: object) -> bool:
    """Tell whether the function can be called with these arguments."""
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        return False
    return True
