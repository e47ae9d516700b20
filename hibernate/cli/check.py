"""`hibernate check`: say, before a deploy, which sleepers would not wake on this code."""

import contextlib
import sys
from collections import defaultdict
from typing import Annotated

import typer

from hibernate.api.boundaries import check_queue
from hibernate.cli.modules import import_agents
from hibernate.cli.options import OfAgent, Tagged
from hibernate.cli.output import Json, print_json, say_line, tracking
from hibernate.cli.targets import empty_store
from hibernate.client.check import Checker, Scope, Verdict
from hibernate.client.fleet import open_fleet
from hibernate.errors import BadArgument
from hibernate.keys.keyring import check_keys
from hibernate.settings import load_settings
from hibernate.snapshot.redaction_policy import policy
from hibernate.text import counted, to_tags

commands = typer.Typer()

Groups = list[tuple[Verdict, list[str]]]  # Each verdict, with the refs of the agents that share it.

_REFS_SHOWN = 3


@commands.command(
    epilog="Exit codes: 0 all would wake, 1 some would not (or an error), 2 wrong usage, 130 interrupted."
)
def check(
    modules: Annotated[
        list[str], typer.Argument(metavar="MODULE...", help="The new code, as `hibernate worker` takes it.")
    ],
    agent: OfAgent = None,
    tag: Tagged = None,
    queue: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Agents on this queue. Repeat for more.", rich_help_panel="Filters"
        ),
    ] = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also load every artifact, history entry and unread signal.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Before a deploy: say which sleepers would not wake on this code, and why. Changes nothing.

    It loads each agent that has not ended, and runs its upgrades. No agent, tool or resource runs.
    It needs both keys. After a fix, `hibernate retry --reason code_changed` releases those that stopped.
    """
    if agent == "":  # An unset shell variable must not widen the check to every agent.
        raise BadArgument("--agent is empty. Give it a value, or leave it out.")
    scope = Scope(agent, to_tags(tag or []), list(map(check_queue, queue or [])))
    with contextlib.redirect_stdout(sys.stderr):  # What the user's code prints is no part of the report.
        import_agents(modules)
        groups = _find_groups(scope, deep)
    (_print_as_json if as_json else _print)(groups)
    raise typer.Exit(1 if any(verdict.reason for verdict, _ in groups) else 0)


def _find_groups(scope: Scope, deep: bool) -> Groups:
    """Check the agents in scope, and group them by verdict.

    The groups that would not wake come last, where the end of a CI log shows them.
    """
    settings, groups = load_settings(), defaultdict[Verdict, list[str]](list)
    policy()
    with open_fleet(settings) as fleet:
        if fleet is None:  # To pass here would hide that CI lacks a setting.
            raise empty_store(settings)
        if not fleet.has_vault_key:
            check_keys(settings, fleet.store)  # This raises an error that names the missing key.
        checker = Checker(fleet, scope, deep=deep)
        verdicts = checker.verdicts(refs := checker.refs())
        for _ in tracking(refs, "Checking"):
            ref, verdict = next(verdicts)
            if verdict:
                groups[verdict].append(ref)
    return sorted(groups.items(), key=lambda group: (bool(group[0].reason), -len(group[1]), str(group[0])))


def _totals(groups: Groups) -> tuple[int, int]:
    """Return how many agents were checked, and how many of them would not wake."""
    return sum(len(refs) for _, refs in groups), sum(len(refs) for verdict, refs in groups if verdict.reason)


def _print_as_json(groups: Groups) -> None:
    total, stuck = _totals(groups)
    rows = [
        {**verdict._asdict(), "wakes": not verdict.reason, "count": len(refs), "refs": refs}
        for verdict, refs in groups
    ]
    print_json({"ok": not stuck, "agents": total, "would_not_wake": stuck, "groups": rows})


def _print(groups: Groups) -> None:
    width = max((len(f"{len(refs):,}") for _, refs in groups), default=0)
    for verdict, refs in groups:
        place = f"{verdict.agent} at {verdict.location or 'its start'}, waiting for {verdict.waits_for}"
        say_line(
            ("stop", "bold red") if verdict.reason else ("wake", "green"),
            f"  {len(refs):>{width},}  {place if verdict.agent else 'unreadable'}",
            (
                " (then replays its journal, which is not checked)"
                * (verdict.replays and not verdict.reason),
                "dim",
            ),
        )
        if verdict.journal and not verdict.reason:
            say_line((verdict.journal, "dim"), indent=width + 8)
        if verdict.reason:
            say_line(verdict.reason, indent=width + 8)
            more = f" and {len(refs) - _REFS_SHOWN:,} more" * (len(refs) > _REFS_SHOWN)
            say_line((", ".join(refs[:_REFS_SHOWN]) + more, "dim"), indent=width + 8)
    total, stuck = _totals(groups)
    if stuck:
        say_line((f"{stuck:,} of {counted(total, 'agent')} would not wake on this code.", "bold red"))
    else:
        say_line(
            (f"{counted(total, 'agent')} checked." + " All would wake on this code." * bool(total), "green")
        )
