"""Each command and each `import` loads what it needs, and nothing slow besides."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import hibernate
from hibernate.cli.app import app
from hibernate.cli.command_list import COMMANDS

# These run in new interpreters, since the tests' forked processes have everything imported already.
REPORT_AT_EXIT = (
    "import atexit, json, sys; atexit.register(lambda: print(json.dumps([*sys.modules]), file=sys.stderr))\n"
)
MAIN = "from hibernate.cli import main; main()"
OPTIONAL = ("numpy", "fakeredis", "boto3", "botocore", "pytest", "hibernate.testing", "hibernate.contrib")
RUNTIME = ("redis", "rq", "hibernate.settings", "hibernate.memory", "hibernate.runtime", "hibernate.client")


def loaded_by(code, *arguments, folder=None):
    # With -P, the current folder is not on the path, as it is not for the installed command.
    command = [sys.executable, "-P", "-c", REPORT_AT_EXIT + code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=folder)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stderr.splitlines()[-1]))


@pytest.mark.parametrize(("argument", "own"), [("--help", set()), ("keygen", {"hibernate.cli.keygen"})])
def test_help_and_keygen_load_no_runtime_and_no_other_command(argument, own):
    loaded = loaded_by(MAIN, argument)
    assert not loaded.intersection([*OPTIONAL, *RUNTIME])
    assert loaded & {f"hibernate.cli.{one.module}" for one in COMMANDS.values()} == own


def test_only_the_demo_and_the_soak_load_optional_libraries_or_test_code():
    modules = {one.module for name, one in COMMANDS.items() if name not in ("demo", "soak")}
    loaded = loaded_by("\n".join(f"import hibernate.cli.{module}" for module in modules))
    assert not loaded.intersection(OPTIONAL)


def test_the_list_of_commands_has_the_summary_of_each():
    commands = get_command(app).commands
    assert {name: one.help.split("\n\n")[0] for name, one in commands.items()} == {
        name: one.summary for name, one in COMMANDS.items()
    }


def test_a_file_in_the_current_folder_does_not_replace_a_library(tmp_path):
    for name in ("redis", "pydantic", "rq"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('replaced')")
    assert "redis.client" in loaded_by(MAIN, "worker", "--help", folder=tmp_path)


def test_the_package_loads_no_runtime_until_a_name_needs_it():
    code = """
import hibernate
hibernate.AgentNotFound
assert {*hibernate.__all__, "memory"} <= set(dir(hibernate))
assert not hasattr(hibernate, "agnet")
"""
    assert not loaded_by(code).intersection([*OPTIONAL, *RUNTIME])


def test_a_star_import_and_public_packages_work_with_nothing_imported_before():
    loaded = loaded_by("import hibernate; hibernate.redact.Rules\nfrom hibernate import *\nagent, run, Notes")
    assert not loaded.intersection(OPTIONAL)


def test_type_checkers_see_the_same_names():
    tree = ast.parse(Path(hibernate.__file__).read_text())
    (block,) = (one for one in tree.body if ast.unparse(one).startswith("if TYPE_CHECKING"))
    seen = {one.module: tuple(alias.name for alias in one.names) for one in block.body}
    assert seen == hibernate._LAZY_NAMES


WHOLE_RUNTIME = {"hibernate.runtime.wake", "hibernate.workers.jobs", "hibernate.memory.note_calls"}


@pytest.mark.parametrize(
    "code", ["from hibernate import agent", "import hibernate.cli.worker", "import hibernate.cli.check"]
)
def test_what_loads_saved_state_has_the_whole_runtime_first(code):
    assert loaded_by(code) >= WHOLE_RUNTIME


def test_a_stock_rq_worker_has_the_whole_runtime_before_it_forks(site):
    assert loaded_by("import hibernate.store.rq_config") >= WHOLE_RUNTIME


def test_a_wake_imports_none_of_the_runtime(site):
    site.write("""
        import sys

        def ours():
            return sorted(name for name in list(sys.modules) if name.startswith("hibernate"))

        BEFORE = ours()

        @hibernate.tool
        def imported_since():
            return sorted(set(ours()) - set(BEFORE))

        @hibernate.agent
        async def look():
            history = hibernate.History(["hello"])
            await hibernate.Notes("look").put("key", "value")
            await hibernate.sleep(0.01)
            return await imported_since(), len(history)
    """)
    with subprocess.Popen([sys.executable, "-m", "hibernate", "worker", "app"], cwd=site.folder) as worker:
        try:
            assert site.client.start("look").result(timeout=120) == ([], 1)
        finally:
            worker.kill()
