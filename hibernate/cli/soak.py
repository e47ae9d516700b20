"""`hibernate soak`: check the options, run the soak and print its verdict."""

import contextlib
import math
import os
import shutil
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from hibernate.cli.modules import import_argument, importing
from hibernate.cli.output import Json, print_json, say
from hibernate.errors import BadArgument
from hibernate.settings import HOME
from hibernate.snapshot.redaction_policy import policy
from hibernate.testing.soak.options import DEFAULT_SCENARIO, LEAST_DAYS, MOST_AGENTS, MOST_DAYS, Options

commands = typer.Typer()


class StoreKind(StrEnum):
    minio = "minio"
    folder = "folder"


@commands.command()
def soak(
    days: Annotated[
        float, typer.Option(min=LEAST_DAYS, max=MOST_DAYS, help="How long to run, on the soak's clock.")
    ] = 21,
    agents: Annotated[
        int, typer.Option(min=1, max=MOST_AGENTS, help="How many to start, besides their children.")
    ] = 200,
    seed: Annotated[int, typer.Option(help="Decides the cases and the faults.")] = 1,
    real_time: Annotated[bool, typer.Option("--real-time", help="Skip no idle time.")] = False,
    scenario: Annotated[
        str | None, typer.Option(metavar="MODULE:NAME", help="Your own agents, in place of the default load.")
    ] = None,
    store: Annotated[
        StoreKind | None, typer.Option(help="The store to use. By default MinIO, if it is on PATH.")
    ] = None,
    report: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")] = Path(
        "soak-report.html"
    ),
    folder: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to keep the servers' data and the evidence.")
    ] = HOME / "soaks",
    restart: Annotated[
        bool, typer.Option("--restart", help="Begin again, and do not resume a stopped soak.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run agents for weeks under faults, on servers of its own, and check every promise from outside.

    Stop it with Ctrl-C. The same command then resumes it.
    """
    # These are slow to import, and `--help` does not need them.
    from hibernate.cli.soak_view import show_verdict, showing_progress
    from hibernate.testing.soak.planning import find_scenario, plan_cases, without_servers
    from hibernate.testing.soak.servers import require_redis
    from hibernate.testing.soak.soaking import Soak

    if math.isnan(days):
        raise typer.BadParameter("--days takes a number.")
    _try_writing(report)
    require_redis()
    has_minio = bool(shutil.which("minio"))
    if store == "minio" and not has_minio:
        raise BadArgument(
            "minio is not on PATH. Install it (conda-forge has minio-server), or use --store folder."
        )
    policy()
    # What a scenario prints must not get into the JSON.
    with without_servers(), contextlib.redirect_stdout(sys.stderr):
        kind = store.value if store else "minio" if has_minio else "folder"
        options = Options(days, agents, seed, real_time, _import_scenario(scenario), kind)  # type: ignore[arg-type]
        found = find_scenario(options.scenario)
        cases = plan_cases(found, options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(Soak(options, found, cases, folder)) as session:
        if restart:
            session.forget()
        elif session.has_begun:
            say("Resuming the soak that was stopped. Use --restart to begin again.", on_stderr=True)
        try:
            with contextlib.redirect_stdout(sys.stderr), showing_progress(options) as show:
                verdict = session.carry_out(show, report)
        except KeyboardInterrupt:
            say(f"Stopped. The same command resumes it, from {session.folder}.", on_stderr=True)
            raise typer.Exit(130) from None
    (print_json if as_json else show_verdict)(verdict)
    raise typer.Exit(0 if verdict["ok"] else 1)


def _try_writing(report: Path) -> None:
    """Raise `BadArgument` now if the report cannot be written, and not at the end of a long run."""
    try:
        is_new = not os.path.lexists(report)
        report.open("a").close()
    except OSError as error:
        raise BadArgument(
            f"The report cannot be written to {str(report)!r}: {error.strerror}. "
            "Give --report a file in a folder that exists."
        ) from None
    if is_new:
        report.unlink()


def _import_scenario(argument: str | None) -> str:
    """Import the module of `--scenario`, and return MODULE:NAME in a form that other processes can import."""
    if argument is None:
        return DEFAULT_SCENARIO
    module, _, path = argument.partition(":")
    if not (module and all(part.isidentifier() for part in path.split("."))):
        raise BadArgument(f"--scenario takes MODULE:NAME, as in soaks:refunds, not {argument!r:.80}.")
    with importing(module):
        return f"{import_argument(module)}:{path}"
