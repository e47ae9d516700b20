"""The tests' forked processes behave as new interpreters do, or the tests that use them would prove less."""

import signal
import sys

import pytest

from support.forking import Launcher

pytestmark = pytest.mark.quick

PROGRAMS = [
    "import os, sys; print(sys.argv, repr(sys.path[0]), os.getcwd(), os.environ['HIBERNATE_QUEUE'], input())",
    "import sys; sys.exit('Refused.')",
    "def divide():\n    1 / 0\ndivide()",
    "raise KeyboardInterrupt",
    "import os; os.kill(os.getpid(), 9)",
    "import atexit, threading; atexit.register(print, 'exit'); threading.Timer(0.1, print, ['late']).start()",
]


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
@pytest.mark.parametrize("how", ["code", "script", "module"])
def test_a_fork_ends_as_a_new_interpreter_does(bare_site, monkeypatch, how, program):
    monkeypatch.setenv("HIBERNATE_QUEUE", "special")
    (bare_site.folder / "program.py").write_text(program)
    target = {"code": ["-c", program], "script": ["program.py"], "module": ["-m", "program"]}[how]
    forked, new = (
        Launcher(is_cold=is_cold).run([sys.executable, "-B", *target, "argument"], input="typed")
        for is_cold in (False, True)
    )
    assert (forked.returncode, forked.stdout) == (new.returncode, new.stdout)
    assert forked.stderr.splitlines()[-1:] == new.stderr.splitlines()[-1:]
    assert "fork_server" not in forked.stderr


def test_a_repeated_command_has_another_hash_seed_and_other_random_numbers(bare_site, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    command, launcher = [sys.executable, "-c", "import random; print(hash('a'), random.random())"], Launcher()
    hashes, numbers = zip(*(launcher.run(command).stdout.split() for _ in range(3)), strict=True)
    assert hashes[0] != hashes[1] != hashes[2] and len(set(numbers)) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="Processes are forked only on Linux.")
def test_a_variable_that_may_be_read_at_import_gets_a_new_interpreter(bare_site, monkeypatch):
    command, launcher = [sys.executable, "-c", "import sys; print('hibernate' in sys.modules)"], Launcher()
    assert launcher.run(command).stdout == "True\n"
    monkeypatch.setenv("TZ", "Asia/Kathmandu")
    assert launcher.run(command).stdout == "False\n"


def test_a_fork_can_be_signalled(bare_site):
    process = bare_site.spawn(sys.executable, "-c", "import time; time.sleep(600)")
    assert process.poll() is None
    process.terminate()
    assert process.wait(timeout=60) == -signal.SIGTERM
