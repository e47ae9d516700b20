"""Usage: python tests/golden/make.py, on Python 3.11 with the `dev` extra, and with redis-server on PATH.

This replaces the folder of the present format, unless that format is released.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from make_features import make_features
from making import HERE, command, folder_for, installation, reaches, waits_for, working

import hibernate
from hibernate.model.documents import FORMAT

LAST_RELEASED = 1
EXAMPLES = {
    "pydantic_ai": ("complaint", "My kettle leaks."),
    "openai_agents": ("complaint", "My kettle leaks."),
    "langgraph": ("dispute", "Please refund order 1042."),
    "adk": ("support", "ada@example.com"),
}


def make_basics(target):
    with installation(HERE / "app.py", target) as client:
        with working():
            client.start("rich", id="rich", tags={"team": "billing"}).signal("early", "unread")
            reaches(client.get("rich"), "hibernated")
            reaches(client.start("journalled", id="journalled"), "hibernated")
            reaches(client.start("stopped", id="stopped"), "needs_attention")
            reaches(client.start("echo", hibernate.Artifact([1]), id="completed"), "completed")
            reaches(client.start("echo", ValueError("no"), id="failed"), "failed")
            for name in ("parent", "booker", "planner"):
                reaches(client.start(name, id=name), "hibernated")
            client.get("kid").pause()
            client.get("kid").signal("go", "keyed", dedupe_key="key")
            reaches(client.get("kid"), "paused")
            client.add_nightly("22:00-06:00", tz="Europe/Paris", agent="nobody")
            reaches(client.start("timer", id="timer"), "hibernated")
        client.start("echo", "waited", id="unstarted")
        command("export", "completed", target / "completed.hibernate")


def make_branches(target):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, HERE / "branches.py"], cwd=folder, check=True)
        shutil.copytree(Path(folder) / "branches", target)


def make_workspaces(target):
    with installation(HERE / "workspaces.py", target) as client:
        with working():
            waits_for(client.start("analyst", id="analyst"), "go")
        command("export", "analyst", target / "analyst.hibernate", "--copy")


def make_upgraded(target):
    """A store that began in format 1: one agent is still in it, the index is whole, and the keys are new."""
    with folder_for(HERE / "effects.py", target, begun_as=HERE / "format-1/effects"):
        with hibernate.Client() as client, working():
            client.get("timed").pause()
            reaches(client.get("timed"), "paused")
        command("erase", "--subject", "nobody@example.com", "--yes")
        command("rotate-keys")


def make_logs(target):
    with installation(HERE / "logs.py", target) as client, working():
        waits_for(client.start("contract", id="contract"), "resume")
        for name in ("signature", "visit"):
            waits_for(client.start(name, id=name), "go")


def make_example(framework, target):
    with installation(HERE.parents[1] / f"examples/{framework}_refunds.py", target) as client, working():
        case = client.start(*EXAMPLES[framework], id="case")
        if framework == "adk":
            case.signal("message", "Please refund order 1042.")
        reaches(case, "hibernated")


def copy_hibernate(folder):
    """Have workers run a copy, so that no saved traceback has the checkout's path."""
    shutil.copytree(HERE.parents[1] / "hibernate", folder / "hibernate")
    for package in ("redact", "scheduler", "workers"):
        shutil.copytree(HERE.parents[1] / package, folder / "hibernate" / package)
    os.environ["PYTHONPATH"] = str(folder)


def main():
    if FORMAT <= LAST_RELEASED:
        sys.exit(f"Format {FORMAT} is released, so its folder is never made again.")
    if sys.version_info[:2] != (3, 11):
        sys.exit("Run this on Python 3.11. The tests expect its bytecode in the sleepers that hold any.")
    for name in [name for name in os.environ if name.startswith("HIBERNATE_")]:
        del os.environ[name]
    os.environ["LOGNAME"] = "golden"  # The audit has the process's user.
    with tempfile.TemporaryDirectory() as folder:
        copy_hibernate(Path(folder) / "code")
        made = Path(folder) / "made"
        make_basics(made)
        make_features(made / "features")
        make_branches(made / "branches")
        make_workspaces(made / "workspaces")
        make_upgraded(made / "upgraded")
        make_logs(made / "logs")
        for framework in EXAMPLES:
            make_example(framework, made / framework)
        shutil.rmtree(target := HERE / f"format-{FORMAT}", ignore_errors=True)
        shutil.copytree(made, target)


if __name__ == "__main__":
    main()
