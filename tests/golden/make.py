"""Usage: python tests/golden/make.py FOLDER, with redis-server on PATH.

Run it once for each new format. A released format's folder is never made again.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hibernate


def wait_for(case, state):
    while case.status().state != state:
        time.sleep(0.05)


target = Path(sys.argv[1]).absolute()
with tempfile.TemporaryDirectory() as folder:
    shutil.copy(Path(__file__).with_name("app.py"), folder)
    os.chdir(folder)
    client = hibernate.Client()
    worker = subprocess.Popen([sys.executable, "-m", "hibernate", "worker", "app"])
    try:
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
        time.sleep(1)
    finally:
        worker.terminate()
        worker.wait()
    client.start("echo", "waited", id="unstarted")
    export = [sys.executable, "-m", "hibernate", "export", "completed", target / "completed.hibernate"]
    target.mkdir()
    subprocess.run(export, check=True)
    shutil.copytree(".hibernate/store", target / "store")
    shutil.copy(".hibernate/keys.json", target / "test-keys.json")
