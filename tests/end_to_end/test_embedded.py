"""With no settings at all."""

import signal
import stat
import sys
from pathlib import Path

import pytest

from hibernate.testing.harness.polling import eventually
from support.servers import require

SCRIPT = """
@hibernate.tool(effect="read")
async def look():
    if not hibernate.current_call().progress:
        log("looked")
        hibernate.current_call().save_progress(True)
        die_once("in the tool")

@hibernate.tool
def pay():
    log("paid")

@hibernate.agent
async def case():
    await pay()
    await look()
    die_once()
    return await hibernate.receive("go")

if __name__ == "__main__":
    print(hibernate.run(case, id="x"))
"""
SIGNAL = "import hibernate; hibernate.Client().get('x').signal('go', 42)"


@pytest.fixture(params=["redis-server", "fakeredis"])
def mode(request):
    require("redis-server") if request.param == "redis-server" else request.getfixturevalue(
        "no_redis_on_path"
    )
    return request.param


def test_run_survives_a_kill_and_hears_other_processes(bare_site, mode):
    bare_site.write(SCRIPT)
    assert bare_site.python("app.py").returncode == -signal.SIGKILL
    killed = bare_site.python("app.py")
    assert killed.returncode == -signal.SIGKILL
    assert len(killed.stderr.splitlines()) == killed.stderr.count("fakeredis") == (mode == "fakeredis")
    again = bare_site.spawn(sys.executable, "app.py")
    eventually(lambda: "hibernated" in bare_site.cli("inspect", "x").stdout)
    bare_site.python("-c", SIGNAL)
    assert again.wait(timeout=60) == 0
    assert bare_site.output.endswith("42\n")
    assert bare_site.python("app.py").stdout == "42\n"
    assert bare_site.ledger == ["paid", "looked"]
    assert stat.S_IMODE((bare_site.folder / ".hibernate/keys.json").stat().st_mode) == 0o600


def test_processes_share_one_private_redis_which_stops_with_the_last(bare_site, monkeypatch):
    require("redis-server")
    bare_site.folder = bare_site.folder / ("a long folder name " * 8)
    bare_site.folder.mkdir()
    monkeypatch.chdir(bare_site.folder)
    bare_site.write(SCRIPT.replace("die_once(", "str("))
    start = "import hibernate; hibernate.Client().start('case', id='x')"
    racing = [bare_site.spawn(sys.executable, "-c", start) for _ in range(3)]
    worker = bare_site.worker()
    assert [process.wait(timeout=60) for process in racing] == [0, 0, 0]
    bare_site.python("-c", SIGNAL)
    assert (
        bare_site.python("-c", "import hibernate; print(hibernate.Client().get('x').result(60))").stdout
        == "42\n"
    )
    assert bare_site.ledger == ["paid", "looked"]
    socket = Path((bare_site.folder / ".hibernate/redis/socket").read_text())
    assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
    worker.kill()
    eventually(lambda: not socket.parent.exists())


def test_without_redis_the_worker_says_how_to_install_it(bare_site, no_redis_on_path):
    bare_site.write(SCRIPT)
    refused = bare_site.cli("worker", "app")
    assert refused.returncode == 1
    assert "apt install redis-server" in refused.stderr and refused.stderr.count("\n") == 1


def test_keygen_prints_two_keys_that_work(site, monkeypatch):
    keys = dict(line.split("=") for line in site.cli("keygen").stdout.splitlines())
    assert list(keys) == ["HIBERNATE_STORE_KEY", "HIBERNATE_VAULT_KEY"]
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    assert site.client.start("case").status().state == "ready"
    assert not (site.folder / ".hibernate").exists()
