import signal
import subprocess
import sys
from pathlib import Path

import pytest

COMMANDS = [[sys.executable, "-m", "hibernate"], [str(Path(sys.executable).with_name("hibernate"))]]
# Python imports this as it starts. It sends Ctrl-C when the named module is looked for.
INTERRUPTER = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
"""


@pytest.fixture
def interrupted(site, monkeypatch):
    def run(module, *command):
        (site.folder / "sitecustomize.py").write_text(INTERRUPTER.format(module=module))
        monkeypatch.setenv("PYTHONPATH", str(site.folder))
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


@pytest.mark.parametrize("command", COMMANDS, ids=["module", "script"])
@pytest.mark.parametrize(
    "module, code", [("pydantic", -signal.SIGINT), ("typer", -signal.SIGINT), ("app", 130)]
)
def test_ctrl_c_while_the_command_imports_prints_nothing(interrupted, command, module, code):
    done = interrupted(module, *command, "worker", "app")
    assert (done.returncode, done.stderr.strip()) == (code, "")


def test_a_program_that_imports_hibernate_keeps_its_keyboard_interrupt(interrupted):
    assert (
        "KeyboardInterrupt"
        in interrupted("pydantic", sys.executable, "-c", "import hibernate; hibernate.agent").stderr
    )
