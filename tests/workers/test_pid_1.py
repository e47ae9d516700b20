"""A worker as a container's entry point, in a PID namespace that the test makes."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from hibernate.testing.harness.polling import eventually
from support.site import WORKER

UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
APP = """
import subprocess

@hibernate.tool
def orphan():
    # The shell ends at once, and leaves its child to PID 1.
    subprocess.run("(until test -e released; do sleep 0.05; done) &", shell=True)
    return subprocess.run("exit 7", shell=True).returncode

@hibernate.tool
def endless():
    log("begun")
    time.sleep(3600)

@hibernate.agent
async def main(tool):
    return await (orphan() if tool == "orphan" else endless())
"""


@pytest.fixture
def start(site):
    """Starts a worker, and returns the process that exits as it does, and its PID 1."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("PID namespaces cannot be made here")

    def start(source, *options):
        site.write(source)
        outer = site.spawn(*UNSHARE, "setsid", sys.executable, *WORKER, *options)
        (first,) = eventually(psutil.Process(outer.pid).children)
        return outer, first

    return start


@pytest.mark.parametrize("processes", ["1", "2"])
def test_orphans_are_reaped_and_sigterm_stops_it_cleanly(site, start, processes):
    outer, first = start(APP, "--processes", processes)
    eventually(lambda: site.output.count("Worker ready") == int(processes))
    before = first.children()
    assert site.client.start("main", "orphan").result(timeout=60) == 7
    (orphan,) = set(first.children()).difference(before)
    (site.folder / "released").touch()
    eventually(lambda: not psutil.pid_exists(orphan.pid))
    first.terminate()
    assert outer.wait(timeout=60) == 0


def test_sigterm_ends_it_while_it_starts(site, start):
    outer, first = start("log('importing'); time.sleep(3600)")
    eventually(lambda: site.ledger)
    first.terminate()
    assert outer.wait(timeout=60) == 128 + signal.SIGTERM


def test_a_signal_to_its_group_counts_once_and_a_second_stops_it_at_once(site, start):
    outer, first = start(APP)
    site.client.start("main", "endless")
    eventually(lambda: site.ledger)
    assert [child for child in first.children() if os.getpgid(child.pid) == first.pid] == []
    os.killpg(first.pid, signal.SIGTERM)
    eventually(lambda: "Stopping" in site.output)
    assert outer.poll() is None
    first.terminate()
    assert outer.wait(timeout=60) == 128 + signal.SIGTERM


def test_it_exits_with_the_commands_code(site, start):
    outer, _ = start("while not os.path.exists('released'): time.sleep(0.05)")
    (site.folder / "released").touch()
    assert outer.wait(timeout=60) == 1 and "There is no @hibernate.agent" in site.output
