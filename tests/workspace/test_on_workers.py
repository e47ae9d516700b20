"""Workspaces on real workers, which are killed, frozen and cut off."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from hibernate.testing.harness.polling import eventually
from support.site import reaches, stop

DIARY = """
    import subprocess

    @hibernate.tool(effect="idempotent")
    def append(path, line):
        subprocess.run(f"echo {line} >> {path}", shell=True, check=True)
        if line == "die":
            die_once()
        if line == "freeze":
            die_once(how=signal.SIGSTOP)

    @hibernate.tool(effect="read")
    def fill(files, count, size):
        for number in range(count):
            (files.path / f"file-{number}").write_bytes(os.urandom(size))

    @hibernate.agent
    async def diary(first="page"):
        files = hibernate.Workspace()
        page = os.path.join(files.path, first)
        hibernate.publish(page=page)
        while (line := await hibernate.receive("line")) != "end":
            await (append(page, line) if isinstance(line, str) else fill(files, *line))
        return open(page).read().split()
"""


@pytest.fixture
def folder(site, monkeypatch):
    monkeypatch.setenv("HIBERNATE_WORKSPACE_FOLDER", str(site.folder / "workspaces"))
    site.write(DIARY)
    return site.folder / "workspaces"


def send(handle, *lines):
    for line in lines:
        handle.signal("line", line)


def has_line(handle, text):
    return any(one.size >= len(text) for one in handle.files()) and handle.status().state == "hibernated"


def test_files_and_locals_agree_after_a_kill_and_the_loss_of_redis(
    any_site, folder, redis_server, monkeypatch
):
    handle = any_site.client.start("diary")
    send(handle, "a", (40, 2**20), "die", "b")
    any_site.crash()
    assert len(list(folder.iterdir())) == 1
    monkeypatch.setenv("HIBERNATE_WORKSPACE_FOLDER", str(any_site.folder / "elsewhere"))
    monkeypatch.setenv("TMPDIR", str(any_site.folder))
    worker = any_site.worker()
    eventually(lambda: handle.status().state == "hibernated" and not handle.status().unread_signals)
    assert list(folder.iterdir()) == []
    stop(worker)
    redis_server.client.flushall()
    any_site.worker()
    send(handle, "end")
    assert handle.result(timeout=60) == ["a", "die", "b"]
    assert sum(one.size for one in handle.files()) == 40 * 2**20 + 8


def test_a_starting_worker_removes_what_a_killed_one_left_and_no_more(site, folder, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "600")
    alive = site.client.start("diary", queue="other")
    site.worker("--queue", "other")
    send(alive, "a")
    eventually(lambda: has_line(alive, "a\n"))
    (kept,) = folder.iterdir()
    send(site.client.start("diary"), "die")
    site.crash()
    (folder / "hibernate-of-someone-else").mkdir()
    assert len(list(folder.iterdir())) == 3
    site.worker("--queue", "unused")
    eventually(lambda: sorted(folder.iterdir()) == sorted([kept, folder / "hibernate-of-someone-else"]))
    send(alive, "end")
    assert alive.result(timeout=60) == ["a"]


def test_a_frozen_worker_does_not_harm_the_files_of_its_successor(site, folder, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "600")
    handle, frozen = site.client.start("diary"), site.worker()
    send(handle, "a", "freeze")
    eventually(lambda: (site.folder / "death.happened").exists())
    site.worker()
    eventually(lambda: has_line(handle, "a\nfreeze\n"))
    frozen.send_signal(signal.SIGCONT)
    eventually(lambda: "went to another worker" in site.output)
    send(handle, "b", "end")
    assert handle.result(timeout=60) == ["a", "freeze", "b"]
    eventually(lambda: list(folder.iterdir()) == [])


def test_a_fork_gets_its_turn_beside_a_source_that_lingers_or_is_busy(site, folder, monkeypatch):
    monkeypatch.setenv("HIBERNATE_LINGER_SECONDS", "600")
    site.write(
        DIARY
        + """
    @hibernate.tool(effect="read")
    async def work(page, who):
        with open(page, "a") as file:
            file.write(f"{who}\\n")
        await asyncio.sleep(0.05)
        log(who)
        return len(set(logged()))

    @hibernate.agent
    async def busy():
        page = str(hibernate.Workspace().path / "page")
        who, count = await hibernate.receive("line"), 1
        while await work(page, who) < 2:
            count += 1
        return open(page).read().split() == [who] * count
    """
    )
    site.worker()
    source = site.client.start("diary")
    send(source, "a")
    eventually(lambda: has_line(source, "a\n"))
    fork = source.fork(accept_effects=True)
    send(fork, "fork", "end")
    assert fork.result(timeout=60) == ["a", "fork"]
    send(source, "source", "end")
    assert source.result(timeout=60) == ["a", "source"]

    source = site.client.start("busy")
    reaches(source, "hibernated")
    fork = source.fork()
    send(source, "source")
    eventually(lambda: site.ledger)
    send(fork, "fork")
    assert (source.result(timeout=60), fork.result(timeout=60)) == (True, True)
    eventually(lambda: list(folder.iterdir()) == [])


@pytest.mark.parametrize(
    ("setting", "value", "excess"),
    [("HIBERNATE_WORKSPACE_FILES", "10", (10, 1)), ("HIBERNATE_WORKSPACE_MEGABYTES", "1", (2, 500_000))],
)
def test_past_a_limit_it_stops_and_loses_nothing(site, folder, monkeypatch, setting, value, excess):
    monkeypatch.setenv(setting, value)
    handle, worker = site.client.start("diary"), site.worker()
    send(handle, "a", excess, "end")
    reason = reaches(handle, "needs_attention").reason
    assert reason.startswith("unsaveable_files: ") and setting in reason
    assert [one.path for one in handle.files()] == ["page"]
    assert list(folder.iterdir()) == []
    stop(worker)
    monkeypatch.delenv(setting)
    site.worker()
    handle.retry()
    assert handle.result(timeout=60) == ["a"]


def test_a_damaged_file_stops_the_agent_and_is_not_an_error_of_its_tool(site, folder):
    site.write(
        """
        @hibernate.tool(effect="read")
        def read(holder):
            try:
                return len((holder["files"].path / "big").read_bytes())
            except Exception:
                log("caught")

        @hibernate.agent
        async def reader():
            holder = {"files": hibernate.Workspace()}
            (holder["files"].path / "big").write_bytes(os.urandom(300_000))
            await hibernate.receive("line")
            return await read(holder)
        """
    )
    handle = site.client.start("reader")
    site.worker()
    reaches(handle, "hibernated")
    pack = max((site.folder / "store/agents" / handle.ref / "packs").iterdir(), key=os.path.getsize)
    sound = pack.read_bytes()
    pack.write_bytes(sound[:100_000] + bytes(16) + sound[100_016:])
    send(handle, "go")
    assert reaches(handle, "needs_attention").reason.startswith("corrupt: ")
    pack.write_bytes(sound)
    handle.retry()
    assert (handle.result(timeout=60), site.ledger) == (300_000, [])


def test_files_are_sealed_redacted_found_and_erased(site, folder):
    site.write(
        """
        @hibernate.agent
        async def keeper(place):
            files, email = hibernate.Workspace(), f"{place}@" + "example.com"
            if place == "name":
                (files.path / f"for {email}").touch()
            else:  # The address spans two pieces.
                (files.path / "data").write_text("x " * (2**17 - 4) + email + " x" * 1000)
            del email
            await hibernate.receive("line")
        """
    )
    site.worker()
    named, holding = (site.client.start("keeper", place) for place in ("name", "content"))
    for handle in (named, holding):
        reaches(handle, "hibernated")
    assert b"example.com" not in b"".join(site.stored_bytes().values())
    assert "for <EMAIL>" in site.cli("files", named.id).stdout
    assert (
        json.loads(site.cli("files", named.id, "--reveal", "--json").stdout)[0]["path"]
        == "for name@example.com"
    )
    assert site.cli("files", holding.id, "--copy-to", "copy").returncode == 0
    assert "content@example.com" in (site.folder / "copy/data").read_text()
    assert "reveal files" in str(holding.audit())
    for email, left in (("content@example.com", [named.ref]), ("name@example.com", [])):
        done = site.cli("erase", "--subject", email, "--yes")
        assert done.returncode == 0, done.stdout + done.stderr
        assert [path.parent.name for path in site.folder.glob("store/agents/*/key")] == left


def test_dropped_kinds_are_not_stored(site, folder, monkeypatch):
    monkeypatch.setenv("HIBERNATE_REDACT_DROP", "CARD")
    site.write(
        """
        @hibernate.agent
        async def keeper():
            files = hibernate.Workspace()
            (files.path / "text").write_text("Pay with " + "4111 1111 " + "1111 1111" * len([0]))
            await hibernate.receive("line")
            log((files.path / "text").read_text())
            (files.path / ("41111111" + "11111111" * len([0]))).touch()
            await hibernate.receive("line")
        """
    )
    handle = site.client.start("keeper")
    site.worker()
    reaches(handle, "hibernated")
    send(handle, "go")
    assert "HIBERNATE_REDACT_DROP" in reaches(handle, "needs_attention").reason
    assert site.ledger[0].startswith("Pay with <CARD_")


def test_an_export_has_the_files(site, folder, start_redis, monkeypatch):
    handle, worker = site.client.start("diary", id="moved"), site.worker()
    send(handle, "a")
    eventually(lambda: has_line(handle, "a\n"))
    monkeypatch.setenv("HIBERNATE_TRANSFER_KEY", "ab12" * 16)
    assert (done := site.cli("export", "moved", "moved.agent")).returncode == 0, done.stderr
    stop(worker)
    monkeypatch.setenv("HIBERNATE_STORE_URL", str(site.folder / "second"))
    monkeypatch.setenv("HIBERNATE_REDIS_URL", start_redis().url)
    site.worker()
    assert (done := site.cli("import", "moved.agent")).returncode == 0, done.stderr
    for line in ("b", "end"):
        assert site.cli("signal", "moved", "line", json.dumps(line)).returncode == 0
    code = "import hibernate; print(hibernate.Client().get('moved').result(timeout=60))"
    assert site.python("-c", code).stdout == "['a', 'b']\n"


def test_files_that_deny_their_owner_are_saved_and_removed(tmp_path):
    """Root may do anything, so this gives up its rights in a process of its own."""
    program = """if True:
        import os, shutil, tempfile, types
        from hibernate.model.files import Tree
        from hibernate.snapshot.chunks import Chunk
        from hibernate.workspace.claim import Claim
        from hibernate.workspace.folder import Folder
        from hibernate.workspace.scanning import Limits

        class Chunks(dict):
            ref = staticmethod(str)
            def add(self, kind, make, size, children=()):
                self[name := f"{len(self):09}"] = Chunk(make(), tuple(children))
                return name
            def read(self, names):
                return [self[name] for name in names]

        if os.geteuid() == 0:
            os.setuid(65534)
        parent, chunks, trees = tempfile.mkdtemp(dir="/tmp"), Chunks(), [Tree()]
        for change in ("mkdir -p a/b; echo x > a/b/c; chmod 0 a/b/c a/b; chmod 500 a", "true"):
            claim = Claim.take(f"{parent}/own", "")
            folder = Folder(claim, "files", chunks, trees[-1])
            os.system(f"cd {parent}/own/files; {change}")
            list(folder.scan(Limits(10, 10)))
            trees.append(folder.tree)
            print(oct(os.stat(f"{parent}/own/files/a/b").st_mode), folder.tree[1:])
            claim.delete()
        print(trees[1] == trees[2], os.listdir(parent))
        os.rmdir(parent)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=Path("/"))
    assert done.stdout == "0o40000 (4, 2)\n" * 2 + "True []\n", done.stderr


def test_a_process_that_keeps_replacing_files_ends_no_wake(site, folder):
    site.write(
        """
        import subprocess

        CHURN = "while [ ! -e stop ]; do mkdir -p d/e; rm -r d; ln -s x d; rm d; echo y > d; rm d; done"

        @hibernate.tool(effect="read")
        async def step():
            pass

        @hibernate.agent
        async def builder():
            path = hibernate.Workspace().path
            for number in range(300):
                (path / str(number)).touch()
            subprocess.Popen(["timeout", "60", "sh", "-c", CHURN], cwd=path)
            for _ in range(300):
                await step()
            (path / "stop").touch()
            await asyncio.sleep(0.2)
        """
    )
    site.worker()
    site.client.start("builder").result(timeout=60)
    assert "Could not run" not in site.output
