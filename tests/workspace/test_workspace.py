import asyncio
import contextlib
import os
import pathlib
import shutil
import subprocess
from pathlib import Path

import pytest

import hibernate
from hibernate.workspace.folder import Folder
from support.folders import describe
from support.leaving import WAYS, leave_at_every_boundary
from support.library import in_library


@hibernate.tool(effect="idempotent")
def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@hibernate.tool(effect="idempotent")
def shell(files, command):
    return subprocess.run(
        command, shell=True, cwd=files.path, check=True, capture_output=True, text=True
    ).stdout


@hibernate.tool(effect="read")
async def echo(value):
    return value


@hibernate.agent
async def diary():
    files = hibernate.Workspace()
    page = files.path / "page"
    while (line := await hibernate.receive("line")) != "end":
        await append(page, line)
        await hibernate.checkpoint(f"after {line}")
    return page.read_text()


@pytest.fixture
def loads(monkeypatch):
    """Gains an item whenever a workspace is put on disk."""
    names, load = [], Folder.__init__

    def noting(self, claim, name, *rest):
        names.append(name)
        load(self, claim, name, *rest)

    monkeypatch.setattr(Folder, "__init__", noting)
    return names


def send(env, handle, *lines):
    for line in lines:
        handle.signal("line", line)
        env.run_until_idle()


def test_modes_times_and_links_are_kept_and_no_link_is_followed(hibernate_env, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("not the agent's")

    @hibernate.agent
    async def builder():
        files = hibernate.Workspace()
        await shell(
            files, f"mkdir -p bin empty; echo 'echo hi' > bin/run; chmod 750 bin/run; ln -s {outside} out"
        )
        await shell(files, "touch -t 200102030405 old; ln -s missing broken; chmod 555 bin")
        before = describe(files.path), (files.path / "old").stat().st_mtime_ns
        hibernate.publish(folder=files.path.parent)
        await hibernate.sleep(86400)
        assert (describe(files.path), (files.path / "old").stat().st_mtime_ns) == before
        assert files.path.parent.stat().st_mode & 0o077 == 0
        return await shell(files, "bin/run")

    handle = hibernate_env.client.start(builder)
    hibernate_env.run_until_idle()
    assert not handle.published()["folder"].exists()
    assert {one.path: one.target for one in handle.files()} == {
        "bin/run": None,
        "broken": "missing",
        "old": None,
        "out": str(outside),
    }
    hibernate_env.advance(86400)
    assert handle.result() == "hi\n"
    assert not handle.published()["folder"].exists()
    assert (outside / "secret").read_text() == "not the agent's"


@pytest.mark.parametrize("way", WAYS)
def test_a_link_that_becomes_a_folder_is_not_written_through(
    hibernate_env, monkeypatch, tmp_path, placed, way
):
    (outside := tmp_path / "outside").mkdir()

    @placed
    async def work():
        files = hibernate.Workspace()
        await shell(files, f"ln -s {outside} place; ln -s {outside}/file file")
        assert (files.path / "place").is_symlink()
        await shell(files, "rm place file; mkdir place; echo a > place/inner; echo b > file")
        await hibernate.sleep(3600)
        return (files.path / "place/inner").read_text() + (files.path / "file").read_text()

    @hibernate.agent
    async def relinker():
        return await work()

    leave_at_every_boundary(monkeypatch, way)
    handle = hibernate_env.client.start(relinker)
    hibernate_env.advance(7200)
    assert (handle.result(), list(outside.iterdir())) == ("a\nb\n", [])


def test_a_wake_that_does_not_touch_it_loads_none_of_it(hibernate_env, loads):
    @hibernate.agent
    async def holder():
        files, other = hibernate.Workspace(), hibernate.Workspace()
        held = {"paths": {files.path / "a"}, "other": other.path}
        await append(str(files.path / "a"), "text")
        hibernate.publish(where=str(files.path))
        while await hibernate.receive("line") != "end":
            await echo(1)
        (path,) = held["paths"]
        return Path(path).read_text(), type(path), files.name

    handle = hibernate_env.client.start(holder)
    hibernate_env.run_until_idle()
    loads.clear()
    send(hibernate_env, handle, "one", "two")
    assert loads == []
    send(hibernate_env, handle, "end")
    assert handle.result() == ("text", pathlib.PosixPath, *loads)


USES = {
    "exists": lambda path: path.exists(),
    "os": lambda path: os.path.exists(path),
    "copy": lambda path: Path(path).exists(),
    "joined": lambda path: (Path("/") / path).exists(),
    "parent": lambda path: len(list(path.parent.iterdir())) == 1,
    "formatted": lambda path: subprocess.run(f"test -f {path}", shell=True).returncode == 0,
    "same class": lambda path: type(path)(path).exists(),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.quick
def test_any_use_of_a_restored_path_finds_its_file(hibernate_env, use):
    @hibernate.agent
    async def user():
        (path := hibernate.Workspace().path / "file").touch()
        await hibernate.sleep(60)
        return USES[use](path)

    handle = hibernate_env.client.start(user)
    hibernate_env.advance(60)
    assert handle.result() is True


@pytest.mark.parametrize("place", ["history", "artifact", "signal", "result", "long text", "parked task"])
@pytest.mark.quick
def test_a_path_that_comes_back_as_text_is_valid(hibernate_env, tmp_path, place):
    @hibernate.tool(effect="read")
    async def recall(memo):
        return {"found": Path(memo).read_text()}

    async def park(text):
        await hibernate.sleep(60)
        return text

    @hibernate.agent
    async def user(memo):
        files = hibernate.Workspace()
        (files.path / "file").write_text("there")
        Path(memo).write_text(text := str(files.path / "file"))
        held = None
        if place == "history":
            held = hibernate.History([text, *range(200)])
        elif place == "artifact":
            held = hibernate.Artifact("x" * (2**21 - 60) + text)
        elif place == "long text":
            held = "x" * 16370 + text
        elif place == "parked task":
            held = [asyncio.create_task(park(text if n == 70 else "")) for n in range(200)]
        if place not in ("signal", "result"):
            del files
        del text
        text = await hibernate.receive("line")
        if place == "history":
            text = (await held.load(0, 1))[0]
        elif place == "artifact":
            text = (await held.load()).lstrip("x")
        elif place == "long text":
            text = held.lstrip("x")
        elif place == "parked task":
            text = await held[70]
        elif place == "result":
            text = (await recall(memo))["found"]
        return Path(text).read_text()

    handle = hibernate_env.client.start(user, memo := tmp_path / "memo")
    hibernate_env.advance(30)
    handle.signal("line", memo.read_text() if place == "signal" else "")
    hibernate_env.advance(60)
    assert handle.result() == "there"


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_takes_back_what_the_call_wrote(hibernate_env, when):
    handle = hibernate_env.client.start(diary)
    send(hibernate_env, handle, "a")
    hibernate_env.crash(append, when)
    send(hibernate_env, handle, "b", "end")
    assert handle.result() == "ab"


def test_a_crash_around_an_inner_effect_repeats_no_write(hibernate_env, placed):
    @hibernate.tool(effect="idempotent")
    async def outer(path):
        with path.open("a") as file:
            file.write("<")
        await append(path, "inner")
        with path.open("a") as file:
            file.write(">")

    @placed
    async def work():
        await outer(path := hibernate.Workspace().path / "file")
        return path.read_text()

    @hibernate.agent
    async def nested():
        return await work()

    hibernate_env.crash(outer, "after")
    assert hibernate_env.client.start(nested).result() == "<inner>"


def test_a_retried_call_finds_what_its_inner_effect_wrote(hibernate_env):
    @hibernate.tool(effect="idempotent", retries=1)
    async def outer():
        files = hibernate.Workspace()
        assert list(files.path.iterdir()) == []
        (files.path / "file").write_text("draft")
        await shell(files, "echo final > file")
        if hibernate.current_call().attempt == 1:
            raise OSError
        return files

    @hibernate.agent
    async def nested():
        files = await outer()
        await hibernate.sleep(60)
        return (files.path / "file").read_text()

    handle = hibernate_env.client.start(nested)
    hibernate_env.advance(120)
    assert handle.result() == "final\n"


@pytest.mark.parametrize("kind", ["async", "thread"])
def test_files_agree_with_saved_progress(hibernate_env, placed, kind):
    def count(path):
        call = hibernate.current_call()
        for number in range(call.progress or 0, 4):
            with open(path, "a") as file:
                file.write(str(number))
            if number < 2:
                call.save_progress(number + 1)

    async def count_on_loop(path):
        count(path)

    counting = hibernate.tool(effect="idempotent", name="counting")(
        count_on_loop if kind == "async" else count
    )

    @placed
    async def work():
        await counting(path := hibernate.Workspace().path / "file")
        return path.read_text()

    @hibernate.agent
    async def counter():
        return await work()

    hibernate_env.crash(counting, "after")
    assert hibernate_env.client.start(counter).result() == "0123"


def test_files_outlast_a_long_wait_between_attempts(hibernate_env, placed):
    @hibernate.tool(effect="read", retries=3)
    async def download(files):
        with (part := files.path / "part").open("a") as file:
            file.write("x")
        if part.stat().st_size < 3:
            raise hibernate.RetryAfter(3600)
        return hibernate.current_call().attempt

    @placed
    async def work():
        return await download(hibernate.Workspace())

    @hibernate.agent
    async def downloader():
        return await work()

    handle = hibernate_env.client.start(downloader)
    hibernate_env.advance(86400)
    assert handle.result() == 3


@pytest.mark.parametrize("way", WAYS)
def test_a_file_that_stays_open_across_calls(hibernate_env, monkeypatch, way):
    async def work(files):
        (files.path / "log").touch()
        with (files.path / "log").open() as log:
            for number in range(3):
                (files.path / "input").write_text(f"{number}\n")
                await shell(files, "cat input >> log; rm input")
                assert (log.read(), os.listdir(files.path)) == (f"{number}\n", ["log"])
                await hibernate.sleep(60)

    @hibernate.agent
    async def logger():
        await work(files := hibernate.Workspace())
        return os.listdir(files.path), (files.path / "log").read_text()

    leave_at_every_boundary(monkeypatch, way)
    handle = hibernate_env.client.start(logger)
    hibernate_env.advance(3600)
    assert handle.result() == (["log"], "0\n1\n2\n")


def test_a_rollback_and_a_fork_take_the_files_of_their_checkpoint(hibernate_env):
    handle = hibernate_env.client.start(diary)
    send(hibernate_env, handle, "a", "b", "c")
    fork = handle.fork(at="after b", accept_effects=True)
    handle.rollback("after a", accept_effects=True, signals="drop")
    for one, line in ((handle, "x"), (fork, "y"), (handle, "end"), (fork, "end")):
        one.signal("line", line)
    assert (handle.result(), fork.result()) == ("ax", "aby")


def test_a_restart_keeps_only_the_workspace_that_it_is_given(hibernate_env):
    @hibernate.agent
    async def again(files=None):
        if files:
            await hibernate.receive("line")
            return (files.path / "file").read_text()
        files, scratch = hibernate.Workspace(), hibernate.Workspace()
        history = hibernate.History([str(scratch.path)])
        await append(scratch.path / "junk", str(len(history)))
        try:
            await hibernate.restart(again, files)
        finally:
            (files.path / "file").write_text("written last")

    handle = hibernate_env.client.start(again)
    hibernate_env.run_until_idle()
    assert [one.path for one in handle.files()] == ["file"]
    send(hibernate_env, handle, "")
    assert handle.result() == "written last"


def test_a_workspace_that_nothing_holds_is_forgotten(hibernate_env):
    @hibernate.agent
    async def jobs():
        history = hibernate.History()
        for number in range(110):
            files = hibernate.Workspace()
            (files.path / f"job {number}").touch()
            if number % 20 == 1:
                history.append(files)
                shutil.rmtree(files.path)
                history = hibernate.History()
            await hibernate.checkpoint()
        return len(list(files.path.parent.glob("files-*")))

    handle = hibernate_env.client.start(jobs)
    assert handle.result() == 1
    assert [one.path for one in handle.files()] == ["job 109"]


def test_tasks_each_get_their_own(hibernate_env, monkeypatch, placed):
    @placed
    async def job(number):
        files = hibernate.Workspace()
        await append(files.path / "file", str(number))
        await hibernate.sleep(60 * number)
        await append(files.path / "file", "!")
        return (files.path / "file").read_text()

    @hibernate.agent
    async def many():
        return await asyncio.gather(*map(job, range(4)))

    handle = hibernate_env.client.start(many)
    hibernate_env.advance(3600)
    assert handle.result() == ["0!", "1!", "2!", "3!"]


def test_it_is_refused_where_it_cannot_work(hibernate_env):
    @hibernate.agent
    async def parent():
        files, refusals = hibernate.Workspace(), []
        for value in (files, {"in": [files.path / "a"]}, str(files.path)):
            try:
                await hibernate.spawn("child", value)
            except hibernate.BadArgument as error:
                refusals.append(str(error))
        try:
            [hibernate.Workspace() for _ in range(100)]
        except hibernate.UnsaveableState as error:
            refusals.append(str(error))
        return files, refusals

    files, refusals = hibernate_env.client.start(parent).result()
    assert ["another agent cannot reach" in text for text in refusals] == [True, True, True, False]
    assert "at most 100 workspaces" in refusals[-1]
    with pytest.raises(hibernate.NotInAgent, match="copy_files"):
        _ = files.path
    with pytest.raises(hibernate.NotInAgent):
        hibernate.Workspace()


def test_copying_files_out(hibernate_env, tmp_path):
    @hibernate.agent
    async def maker(count):
        held = [hibernate.Workspace() for _ in range(count)]
        for files in held:
            await shell(
                files, "mkdir deep; echo report > deep/file; chmod 4755 deep/file; ln -s deep/file link"
            )
            (files.path / "last").write_text(files.name)
        return [files.name for files in held]

    none, one, two = (hibernate_env.client.start(maker, count) for count in range(3))
    hibernate_env.run_until_idle()
    copy = one.copy_files(tmp_path / "new/copy")
    assert ((copy / "link").read_text(), (copy / "last").read_text()) == ("report\n", *one.result())
    assert (copy / "deep/file").stat().st_mode & 0o7777 == 0o755
    with pytest.raises(hibernate.BadArgument, match="new or empty"):
        one.copy_files(copy)
    with pytest.raises(hibernate.WrongState, match="no workspace"):
        none.copy_files(tmp_path / "other")
    with pytest.raises(hibernate.BadArgument, match=two.result()[1]):
        two.copy_files(tmp_path / "other")
    assert not (tmp_path / "other").exists()

    async def with_async_client():
        handle = await hibernate.AsyncClient().get(two.id)
        return await handle.files(), await handle.copy_files(tmp_path / "other", workspace=two.result()[1])

    listed, other = asyncio.run(with_async_client())
    assert (len(listed), (other / "last").read_text()) == (6, two.result()[1])


def test_a_workspace_that_is_made_on_the_journal_keeps_its_path(hibernate_env):
    @hibernate.tool(approval=True)
    def ship(files):
        return (files.path / "file").read_text()

    @in_library
    async def work():
        ((files := hibernate.Workspace()).path / "file").write_text("x")
        return await ship(files)

    @hibernate.agent
    async def shipper():
        return await work()

    handle = hibernate_env.client.start(shipper)
    hibernate_env.run_until_idle()
    handle.approve(handle.status().pending_calls[0].id)
    assert handle.result() == "x"


def test_a_replay_sees_what_a_cancelled_call_wrote(hibernate_env):
    @hibernate.tool(effect="read")
    async def download(files):
        (files.path / "part").touch()
        await asyncio.sleep(5)

    @in_library
    async def work(files):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(download(files), 1.5)
        seen = os.listdir(files.path)
        await hibernate.sleep(60)
        return seen

    @hibernate.agent
    async def downloader():
        return await work(hibernate.Workspace())

    handle = hibernate_env.client.start(downloader)
    hibernate_env.advance(100)
    assert handle.result() == ["part"]


@pytest.mark.parametrize("way", WAYS)
def test_tasks_append_to_one_file_between_their_calls(hibernate_env, monkeypatch, placed, way):
    @placed
    async def job(files, name):
        for step in range(4):
            with (files.path / "log").open("a") as log:
                print(name, step, file=log)
            await (shell(files, f"echo {step} > {name}") if step % 2 == 0 else hibernate.sleep(10 * name + 1))

    @hibernate.agent
    async def team():
        files = hibernate.Workspace()
        await asyncio.gather(*(job(files, name) for name in range(5)))
        return sorted((files.path / "log").read_text().splitlines())

    leave_at_every_boundary(monkeypatch, way)
    handle = hibernate_env.client.start(team)
    hibernate_env.advance(200)
    assert handle.result() == [f"{name} {step}" for name in range(5) for step in range(4)]


@pytest.mark.parametrize("is_older", [True, False])
def test_a_compensation_sees_the_files_from_before_the_rollback(hibernate_env, is_older):
    @hibernate.tool
    def deploy(files):
        (files.path / "servers").touch()

    @deploy.compensate
    def tear_down(result, files):
        (files.path / "servers").rename(files.path / "gone")
        hibernate.emit("torn down")

    @hibernate.agent
    async def operator():
        files = hibernate.Workspace() if is_older else None
        await hibernate.checkpoint("start")
        await hibernate.receive("line")
        await deploy(files := files or hibernate.Workspace())
        await hibernate.receive("line")

    handle = hibernate_env.client.start(operator)
    send(hibernate_env, handle, "go")
    handle.rollback("start", compensate=True, signals="drop")
    hibernate_env.run_until_idle()
    assert [event.name for event in handle.events(follow=False)] == ["torn down"]
    assert (handle.status().state, handle.files()) == ("hibernated", [])


def test_a_hard_link_outlasts_a_move_after_a_wake(hibernate_env):
    @hibernate.agent
    async def linker():
        files = hibernate.Workspace()
        for command in ("mkdir d z; echo a > f; ln f d/g; cd z; touch $(seq 300)", "touch q; mv d e"):
            await shell(files, command)
            await hibernate.sleep(60)
        return (files.path / "f").samefile(files.path / "e/g")

    handle = hibernate_env.client.start(linker)
    hibernate_env.advance(200)
    assert handle.result() is True


def test_a_child_cannot_return_a_path_that_would_lead_nowhere(hibernate_env):
    @hibernate.agent
    async def child():
        return hibernate.Workspace().path

    @hibernate.agent
    async def parent():
        return await (await hibernate.spawn(child)).result()

    with pytest.raises(hibernate.AgentFailed, match="another agent cannot reach"):
        hibernate_env.client.start(parent).result()
