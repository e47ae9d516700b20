"""Usage: python tests/golden/make.py FOLDER, with redis-server on PATH.

Run it once for each new format. A released format's folder is never made again.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hibernate

HERE = Path(__file__).absolute().parent
EXAMPLES = {
    "pydantic_ai": ("complaint", "My kettle leaks."),
    "openai_agents": ("complaint", "My kettle leaks."),
    "langgraph": ("dispute", "Please refund order 1042."),
    "adk": ("support", "ada@example.com"),
}


def wait_for(case, state):
    while case.status().state != state:
        time.sleep(0.05)


@contextlib.contextmanager
def installation(code, target):
    target.mkdir()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(code, "app.py")
        with contextlib.closing(hibernate.Client()) as client:
            yield client
        # A claim would make each test wait two leases for its own Redis.
        shutil.copytree(".hibernate/store", target / "store", ignore=shutil.ignore_patterns("claim"))
        shutil.copy(".hibernate/keys.json", target / "test-keys.json")


@contextlib.contextmanager
def working():
    with subprocess.Popen([sys.executable, "-m", "hibernate", "worker", "app"]) as worker:
        try:
            yield
            time.sleep(1)
        finally:
            worker.terminate()


target = Path(sys.argv[1]).absolute()
with installation(HERE / "app.py", target) as client:
    with working():
        client.start("rich", id="rich", tags={"team": "billing"}).signal("early", "unread")
        wait_for(client.get("rich"), "hibernated")
        wait_for(client.start("journalled", id="journalled"), "hibernated")
        wait_for(client.start("stopped", id="stopped"), "needs_attention")
        wait_for(client.start("echo", hibernate.Artifact([1]), id="completed"), "completed")
        wait_for(client.start("echo", ValueError("no"), id="failed"), "failed")
        wait_for(client.start("timer", id="timer"), "hibernated")
        wait_for(client.start("parent", id="parent"), "hibernated")
        wait_for(client.start("booker", id="booker"), "hibernated")
        wait_for(client.start("planner", id="planner"), "hibernated")
        client.get("kid").pause()
        client.get("kid").signal("go", "keyed", dedupe_key="key")
        wait_for(client.get("kid"), "paused")
        client.add_nightly("22:00-06:00", tz="Europe/Paris", agent="nobody")
    client.start("echo", "waited", id="unstarted")
    export = [sys.executable, "-m", "hibernate", "export", "completed", target / "completed.hibernate"]
    subprocess.run(export, check=True)

with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, HERE / "branches.py"], cwd=folder, check=True)
    shutil.copytree(Path(folder) / "branches", target / "branches")

for framework, start in EXAMPLES.items():
    example = HERE.parents[1] / f"examples/{framework}_refunds.py"
    with installation(example, target / framework) as client, working():
        case = client.start(*start, id="case")
        if framework == "adk":
            case.signal("message", "Please refund order 1042.")
        wait_for(case, "hibernated")
